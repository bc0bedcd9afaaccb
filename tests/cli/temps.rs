//! Every job keeps its log and its files, and replays without its sources.

use std::fs;

use crate::support::{Project, Ran, elf};

/// Builds a tree, deletes it, and lists the temporary files of that job.
fn temps_of(project: &Project, statement: &str, code: i32) -> Vec<String> {
    project.write("tree/inc/value.h", "#pragma once\nconstexpr int kept_in_the_store = 123456;");
    let kernel =
        "extern \"C\" __attribute__((global)) void k(int *out) { int t = kept_in_the_store;";
    let includes = "#include <value.h>\n#include \"../inc/value.h\"";
    project.write("tree/src/k.hip", format!("{includes}\n{kernel}\n{statement}\n*out = t; }}"));
    let id = Ran::of(project.build_command("src/k.hip -Iinc").current_dir(project.path("tree")))
        .exits(code)
        .id();
    fs::remove_dir_all(project.path("tree")).unwrap();
    let _ = fs::remove_dir_all(project.path("temps"));

    project
        .run(&format!("show {id} --log"))
        .exits(0)
        .prints("amd_comgr_do_action:")
        .prints("\"-cc1\"");
    let written = project.run(&format!("show {id} --temps temps")).exits(0).stdout;
    assert_eq!(project.text("temps/k.i").matches("kept_in_the_store = 123456").count(), 1);
    let mut names: Vec<String> = written.lines().map(|line| line.replace("temps/", "")).collect();
    names.sort();
    names
}

#[test]
fn temps_go_as_far_as_the_job_got() {
    for project in Project::each() {
        assert_eq!(
            temps_of(&project, "", 0),
            ["k.bc", "k.hsaco", "k.i", "k.o", "k.s", "k.source.hip"]
        );
        assert_eq!(project.read("temps/k.hsaco"), project.read("out"));
        assert!(
            project.text("temps/k.s").contains("0x1e240")
                && elf::stores(&project.read("temps/k.o"), 123456)
        );

        let in_the_back_end = "asm volatile(\"\" : \"+m\"(t));";
        assert_eq!(temps_of(&project, in_the_back_end, 3), ["k.bc", "k.i", "k.source.hip"]);
        project.build("temps/k.bc").exits(3).says("Could not match memory address");

        assert_eq!(temps_of(&project, "undeclared();", 1), ["k.i", "k.source.hip"]);
    }
}

#[test]
fn temps_are_of_the_headers_as_they_were() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#include \"a.h\"");
    project.write("inc/a.h", "#define VALUE was_this");
    let id = project.build("k.hip -Iinc").exits(1).id();
    project.write("inc/a.h", "#define VALUE edited");
    project.write("a.h", "#define VALUE shadowed");
    project.run(&format!("show {id} --temps .")).exits(0);
    assert!(project.text("k.i").contains("*out = was_this;"));
}

#[test]
fn a_log_without_end_keeps_its_start_and_its_end() {
    let Some(project) = Project::any() else { return };
    let line = format!("#pragma message \"{}\"\n", "x".repeat(2_000));
    project.kernel("k.hip", &format!("{}#warning last\n#define VALUE 1", line.repeat(2_000)));
    let id = project.build("k.hip").exits(0).id();
    let log = project
        .run(&format!("show {id} --log"))
        .prints("\"-cc1\"")
        .prints("bytes left out")
        .prints("warning: last");
    assert!(log.stdout.len() < 3 << 20);
}
