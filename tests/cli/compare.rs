//! `compare` builds its inputs with two sets of flags, and reports what changed.

use std::fs;

use quick_xml::events::Event;
use serde_json::json;

use crate::support::spills::{HOT, PRESSURE};
use crate::support::{Case, Comgr, PROGRAM, Project, Ran};

/// For gfx90a, with no HIP header.
fn compare(project: &Project, old_flags: &str, rest: &str) -> Ran {
    let mut command = project.command(&["compare", "--arch", "gfx90a", "-nogpuinc", "--old-flags"]);
    Ran::of(command.arg(format!("-nogpuinc {old_flags}")).args(rest.split_whitespace()))
}

#[test]
fn a_spill_is_worse_and_a_kernel_that_is_the_same_is_only_counted() {
    for project in Project::each() {
        project.write("k.hip", PRESSURE);
        let ran = compare(&project, "-DN=4", "k.hip -DN=200 --json").exits(0);
        assert_eq!(ran.verdicts(), [format!("worse {HOT}"), "same calm".into()]);
        let row = &ran.rows()[0];
        let number = |side: &str, field: &str| row[side][field].as_u64().unwrap();
        assert_eq!(
            [&row["source"], &row["arch"], &row["new"]["outcome"]],
            ["k.hip", "gfx90a", "ok"]
        );
        assert_eq!([number("old", "vgpr_spills"), number("old", "occupancy")], [0, 8]);
        for field in ["vgprs", "vgpr_spills", "scratch_bytes", "code_bytes"] {
            assert!(number("new", field) > number("old", field), "{field}");
        }
        assert!(number("new", "occupancy") == 4 && row["new"]["seconds"].as_f64() > Some(0.0));

        let text = compare(&project, "-DN=4", "k.hip -DN=200 --check").exits(1);
        let text = text.prints("VGPR spills 0 -> ").prints("2 kernels: 1 worse, 1 same.");
        let text = text.prints("Seconds to compile").prints("measure no speed");
        assert!(!text.stdout.contains("calm"));
        compare(&project, "-DN=200", "k.hip -DN=4 --check").exits(0).prints("1 better");
        compare(&project, "-DN=4", "k.hip -DN=8 --check").exits(0).prints("1 changed");
        compare(&project, "-DN=4", "k.hip -DN=4 --check --retry")
            .exits(0)
            .prints("2 kernels: 2 same.")
            .says("the same compiler and flags");
    }
}

#[test]
fn what_no_longer_compiles_comes_first_with_a_command_that_reduces_it() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    let crash =
        fs::read_to_string(Case::named("be-asm-memory-operand").file("kernel.hip")).unwrap();
    let when_new = |text: &str| format!("#if N > 4\n{text}\n#endif\n");
    project.write("a-spills.hip", PRESSURE.replace("N;", "N * 2;").replace("[N]", "[N * 2]"));
    project.write("b-occupancy.hip", PRESSURE);
    project.kernel("crashes.hip", &(when_new(&crash) + "#define VALUE 1"));
    project
        .kernel("error.hip", &(when_new("#warning first\nint a = gone(1);") + "#define VALUE 1"));
    project.kernel("fixed.hip", "#if N > 4\n#define VALUE 1\n#endif");
    project.kernel("never.hip", "");
    let files = "b-occupancy.hip never.hip fixed.hip error.hip crashes.hip a-spills.hip";
    let ran = compare(&project, "-DN=4", &format!("{files} -DN=100 --json --check")).exits(1);
    let rows = ran.rows();
    let order = Vec::from_iter(rows.iter().map(|it| json!([it["verdict"], it["source"]])));
    let expected = [
        ["broken", "crashes.hip"],
        ["broken", "error.hip"],
        ["worse", "a-spills.hip"],
        ["worse", "b-occupancy.hip"],
        ["fixed", "fixed.hip"],
    ];
    assert_eq!(json!(order[..5]), json!(expected));
    assert_eq!([&rows[0]["old"]["outcome"], &rows[0]["new"]["outcome"]], ["ok", "crash"]);
    for row in &rows[..2] {
        assert_eq!((&row["kernel"], &row["kernel_names"]), (&json!(null), &json!(["k"])));
        let next = row["next"].as_str().unwrap().replace("comgr-sandbox", PROGRAM);
        Ran::of(&mut project.program(&["sh", "-c", &next])).exits(0).prints("report.md");
    }
    compare(&project, "-DN=4", &format!("{files} -DN=100"))
        .exits(0)
        .prints("next: comgr-sandbox minimize ")
        .prints("compiles neither way")
        .prints("4 sources did not compile both ways: 2 broken, 1 fixed, 1 same.");
}

#[test]
fn a_known_option_that_restores_a_kernel_is_named_and_nothing_is_recorded() {
    for project in Project::among([Comgr::V2_8, Comgr::Rocm7_2, Comgr::V2_4]) {
        project.write("k.hip", PRESSURE);
        let old = "-DN=200 --gpu-max-threads-per-block=256";
        let row = compare(&project, old, "k.hip -DN=200 --find-flags --json").exits(0).rows();
        let [cure] = &row[0]["restored_by"].as_array().unwrap()[..] else { panic!("{row:?}") };
        assert_eq!(cure["flags"], "--gpu-max-threads-per-block=256");
        assert!(cure["reference"].as_str().unwrap().starts_with("https://"));
        compare(&project, "-DN=4", "k.hip -DN=200 --find-flags")
            .prints("no known option restores it");
        assert_eq!(project.run("crashes --json").exits(0).stdout, "");
    }
}

#[test]
fn a_compilation_database_and_a_recording_keep_their_own_flags() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.write("k.hip", format!("#ifndef N\n#define N OWN\n#endif\n{PRESSURE}"));
    let entries = json!([
        { "directory": ".", "file": "k.hip", "command": "hipcc -c k.hip -nogpuinc -DOWN=4 --offload-arch=gfx906" },
        { "directory": ".", "file": "host.c", "command": "gcc -c host.c" },
    ]);
    project.write("compile_commands.json", entries.to_string());
    let client = format!("{} 1 k.hip --gpu-architecture=gfx906 -DOWN=4", project.hiprtc_client());
    project.under_run("--record k.recording", &client).exits(0);
    for input in ["--compile-commands compile_commands.json", "k.recording"] {
        let ran = project.run(&format!("compare {input} --old-flags= -DN=200 --json")).exits(0);
        assert_eq!(ran.verdicts(), [format!("worse {HOT}"), "same calm".into()]);
        assert_eq!(ran.rows()[0]["arch"], "gfx906");
    }
    project.run("compare k.recording --old-flags= --arch gfx90a").refuses(2, "nothing to compile");
}

#[test]
fn a_template_whose_size_changes_is_still_one_kernel() {
    let Some(project) = Project::any() else { return };
    project.write("k.hip", PRESSURE.replace("<class T>", "<class T, int = N>"));
    let verdicts = compare(&project, "-DN=4", "k.hip -DN=200 --json").verdicts();
    assert_eq!(verdicts, ["worse void hot<float, 200>(float volatile*)", "same calm"]);
}

#[test]
fn what_cannot_be_told_is_skipped_and_a_limit_fails_the_check() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.write("k.hip", PRESSURE);
    let ran = compare(&project, "-DN=4", "k.hip -DN=4 --timeout 0.001 --check --json");
    assert_eq!(ran.exits(4).says("no kernel is on both sides").verdicts(), ["skipped k.hip"]);
    let ran =
        project.run("compare k.hip --arch gfx906 --old-flags=-DN=4 -DN=4 -mcode-object-version=2");
    ran.exits(0).prints("has no metadata of code object version 3");
}

#[test]
fn names_stay_text_in_markdown_and_in_the_plot() {
    let Some(project) = Project::any() else { return };
    let name = "a|b`<script>&\u{1b}.hip";
    project.write(name, PRESSURE);
    compare(&project, "-DN=4", &format!("{name} -DN=200 --markdown k.md --plot k.svg")).exits(0);
    let markdown = project.text("k.md");
    let row = markdown.lines().find(|line| line.starts_with("| **worse**")).unwrap();
    assert_eq!(row.replace("\\|", "").matches('|').count(), 5);
    assert!(
        row.contains("`` a\\|b`<script>&\\u{1b}.hip [gfx90a] ``") && markdown.contains("no speed")
    );

    let (svg, mut elements) = (project.text("k.svg"), Vec::new());
    let mut reader = quick_xml::Reader::from_str(&svg);
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag) => elements.push(format!("{:?}", tag.name())),
            Event::Eof => break,
            _ => {}
        }
    }
    assert!(elements.iter().all(|it| ["svg", "rect", "text"].iter().any(|name| it.contains(name))));
    assert!(svg.contains("hot&lt;float&gt;") && !svg.contains("calm") && !svg.contains('\u{1b}'));
}

#[test]
fn bad_usage_gets_one_message_before_anything_is_compiled() {
    let Some(project) = Project::any() else { return };
    project.write("k.hip", PRESSURE);
    for (old_flags, rest, words) in [
        ("'-DN", "k.hip", "open quote"),
        ("stray", "k.hip", "stray in --old-flags"),
        ("--offload-arch=gfx906", "k.hip", "the same targets"),
        ("", "k.hip gone.hip", "cannot read gone.hip"),
        ("", "k.hip --markdown k.hip", "would be overwritten"),
        ("", "k.hip --plot none/k.svg", "cannot write none/k.svg"),
        ("-fbogus", "k.hip", "the old flags fail even on an empty source"),
        ("", "k.hip -mllvm -bogus", "the new flags fail"),
        ("", "compile_commands.json", "as --compile-commands"),
        ("", ". ..", "give only OLD and NEW"),
    ] {
        compare(&project, old_flags, rest).refuses(2, words);
    }
    project.run("compare k.hip").refuses(2, "--old-comgr or --old-flags");
    project.run("compare k.hip --old-comgr none").refuses(5, "no comgr at none");
    assert_eq!(project.run("jobs --json").exits(0).stdout, "");
}
