//! A precompiled header changes nothing but the time.

use std::fs;

use crate::support::{Comgr, Project, Ran, corpus, elf};

/// Each is an option that a header may depend on.
const CHANGES: [&str; 6] =
    ["-O0", "-DNDEBUG", "-std=c++20", "-O1", "-ffast-math", "--arch gfx1030 -mwavefrontsize64"];

fn is_precompiled(project: &Project, id: &str) -> bool {
    project.shortcuts(id) == ["precompiled-header"]
}

/// Returns whether a precompiled header was used.
fn build(project: &Project, line: &str) -> bool {
    is_precompiled(
        project,
        &project.run(&format!("build {line} --json --retry -o out")).exits(0).id(),
    )
}

fn headers_made(project: &Project) -> usize {
    fs::read_dir(project.store().join("unpacked")).map_or(0, Iterator::count)
}

/// The everyday suite gives each version a third of the changes.
fn the_corpus_is_the_same_with_and_without(comgr: Comgr, third: usize) {
    let Some(project) = Project::with(comgr) else { return };
    let files = ["naive_conv.cpp", "hip/softmax.hip", "hip/histogram.cu"].map(corpus).join(" ");
    for change in CHANGES.iter().skip(third).step_by(3) {
        let build = |more: &str| {
            project
                .run(&format!("build {files} {change} --headers builtin --json --retry {more}"))
                .exits(0)
                .rows()
        };
        build("--no-pch -o off/");
        build("-o on/");
        for row in build("-o on/") {
            let is_safe = *change != "-std=c++20" || comgr.root().is_some();
            assert_eq!(
                is_precompiled(&project, row["id"].as_str().unwrap()),
                is_safe,
                "{change}: {row}"
            );
            let on = row["output"].as_str().unwrap();
            assert!(
                project.read(on) == project.read(on.replacen("on/", "off/", 1)),
                "{on} {change}"
            );
        }
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn diagnostics_about_the_options_macros_are_the_same() {
    for project in Project::each() {
        project.write("k.hip", "#define OWN 1\n__global__ void k(int *a) { *a = TILE; }\n");
        build(&project, "k.hip -DTILE=1 -Werror");
        assert!(build(&project, "k.hip -DTILE=2 -Werror"));
        for macros in ["-DTILE=3 -DTILE=4 -Werror", "-DTILE=3 -DTILE=4", "-DTILE=3 -DOWN=2"] {
            let build = |more| {
                let ran = project.run(&format!("build k.hip {macros} {more} --retry -o out"));
                let about_macros = ran.stderr.lines().filter(|it| it.contains("<command line>"));
                (ran.code, Vec::from_iter(about_macros.map(String::from)))
            };
            let [first, second, expected] = ["", "", "--no-shortcuts"].map(build);
            assert!(!expected.1.is_empty() && first == expected && second == expected, "{macros}");
        }
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_corpus_is_the_same_on_2_4() {
    the_corpus_is_the_same_with_and_without(Comgr::V2_4, 0);
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_corpus_is_the_same_on_2_8() {
    the_corpus_is_the_same_with_and_without(Comgr::V2_8, 1);
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_corpus_is_the_same_on_3_0() {
    the_corpus_is_the_same_with_and_without(Comgr::V3_0, 2);
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_corpus_is_the_same_under_the_other_changes() {
    for (own, comgr) in Comgr::ALL.into_iter().enumerate() {
        (0..3)
            .filter(|third| *third != own)
            .for_each(|third| the_corpus_is_the_same_with_and_without(comgr, third));
    }
}

#[test]
fn a_header_is_made_for_the_second_job_and_shared_across_their_own_macros_and_directories() {
    for project in Project::among(Comgr::ALL) {
        project.kernel("k.hip", "");
        for (value, is_precompiled) in [(111111, false), (222222, true), (333333, true)] {
            assert_eq!(
                build(&project, &format!("k.hip -DVALUE={value} -I{value}")),
                is_precompiled
            );
            assert!(elf::stores(&project.read("out"), value));
        }
        assert_eq!(headers_made(&project), 1);
    }
}

#[test]
fn even_the_first_of_many_files_gets_the_header() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    let names = Vec::from_iter((0..8).map(|number| format!("k{number}.hip")));
    for (value, name) in names.iter().enumerate() {
        project.kernel(name, &format!("#define VALUE {value}"));
    }
    let rows = project.run(&format!("build {} --json", names.join(" "))).exits(0).rows();
    assert!(rows.iter().all(|row| is_precompiled(&project, row["id"].as_str().unwrap())));
    assert_eq!((rows.len(), headers_made(&project)), (8, 1));
}

#[test]
fn what_was_compiled_beside_the_headers_making_is_a_hit_later() {
    for project in Project::each() {
        ["a", "b", "c"]
            .iter()
            .for_each(|name| project.kernel(&format!("{name}.hip"), "#define VALUE 1"));
        fs::create_dir(project.path("scratch")).unwrap();
        let mut build = project.command(&["build", "a.hip", "b.hip", "c.hip", "-j1", "--json"]);
        Ran::of(build.env("TMPDIR", project.path("scratch"))).exits(0);
        assert_eq!(headers_made(&project), 1);
        fs::remove_dir(project.path("scratch")).unwrap();
        project.run("cache gc").exits(0);
        assert!(Ran::of(&mut build).exits(0).rows().iter().all(|row| row["cached"] == true));
    }
}

/// The options that choose an installation whose built-in header is `text`.
fn with_builtin_header(project: &Project, text: &str) -> String {
    project.write("builtin.h", text);
    let file = format!("-DTEXT=\"{}\"", project.absolute("builtin.h"));
    project.cc("builtin_header.c", "rocm/lib/libhiprtc-builtins.so.5.2.1", &["-shared", &file]);
    format!("--headers builtin --comgr {}", project.wrapped_comgr(&[]))
}

#[test]
fn a_macro_that_the_header_sees_gets_another_header() {
    for (header, name) in [("TESTED", "TESTED"), ("CAT(PAS, TED)", "PASTED")] {
        let Some(project) = Project::with(Comgr::V2_4) else { return };
        let pasting = if name == "PASTED" { "#define CAT(a, b) a##b" } else { "" };
        let text = format!("{pasting}\nenum {{ PASTED_OR_NOT, VALUE = {header} }};\n");
        let options = with_builtin_header(&project, &text);
        project.kernel("k.hip", "");
        for (macros, value) in
            [("222222", 222222), ("INNER -DINNER=333333", 333333), ("INNER -DINNER=444444", 444444)]
        {
            for is_precompiled in [false, true] {
                assert_eq!(
                    build(&project, &format!("k.hip {options} -D{name}={macros}")),
                    is_precompiled
                );
                assert!(elf::stores(&project.read("out"), value), "{macros}");
            }
        }
    }
}

#[test]
fn a_file_that_the_header_includes_counts_with_its_macros() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let options = with_builtin_header(&project, "#include <value.h>\n");
    project.kernel("k.hip", "");
    for (dir, own, more) in [("a", 111000, 1), ("a", 222000, 1), ("a", 222000, 2), ("b", 333000, 2)]
    {
        let text =
            format!("#ifndef MORE\n#define MORE 0\n#endif\nenum {{ VALUE = {own} + MORE }};\n");
        project.write(format!("{dir}/value.h"), text);
        let line = format!("k.hip {options} -I{dir} -DMORE={more}");
        assert_eq!(
            project.run(&format!("build {line} --json -o out")).exits(0).row()["cached"],
            false
        );
        assert!(elf::stores(&project.read("out"), own + more));
        build(&project, &line);
        assert!(build(&project, &line) && elf::stores(&project.read("out"), own + more));
    }
}

#[test]
fn a_header_with_an_error_that_clang_puts_off_is_not_precompiled() {
    for project in Project::among([Comgr::V2_4, Comgr::V2_8]) {
        let text = "int host_only();\n__attribute__((host, device)) inline int both() { return host_only(); }\n";
        let options = with_builtin_header(&project, text);
        project.kernel("k.hip", "");
        for value in 1..4 {
            assert!(!build(&project, &format!("k.hip {options} -DVALUE={value}")));
        }
        project.run(&format!("build k.hip {options} -DVALUE=both()")).exits(1).says("host_only");
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn an_error_in_a_standard_header_is_reported_on_a_warm_store_too() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("k.hip", "#include <string>\n#include <hip/hip_runtime.h>");
    project.run("build k.hip --arch gfx90a,gfx906 -DVALUE=1").exits(0);
    project.run("build k.hip --arch gfx90a -DVALUE=2").exits(0);
    let reaches_host_code = "-DVALUE=std::string_view(\"hello\",5).substr(1).size()";
    project.run(&format!("build k.hip --arch gfx90a {reaches_host_code}")).exits(1);
}

fn with_a_header() -> Option<Project> {
    let project = Project::with(Comgr::V2_8)?;
    project.kernel("k.hip", "#define VALUE 111111");
    assert_eq!([(); 2].map(|()| build(&project, "k.hip")), [false, true]);
    Some(project)
}

#[test]
fn no_pch_gets_no_result_that_was_built_with_one() {
    let Some(project) = with_a_header() else { return };
    project.kernel("new.hip", "#define VALUE 222222");
    for (more, cached) in [
        ("", false),
        ("--no-pch", false),
        ("--no-pch", true),
        ("--no-shortcuts", false),
        ("", true),
    ] {
        let ran = project.run(&format!("build new.hip --json {more}")).exits(0);
        assert_eq!(ran.row()["cached"], cached, "{more}");
        assert!(more.is_empty() || project.shortcuts(&ran.id()).is_empty());
    }
}

#[test]
fn an_unknown_option_gets_no_header() {
    let Some(project) = with_a_header() else { return };
    assert_eq!([(); 2].map(|()| build(&project, "k.hip -fno-signaling-math")), [false; 2]);
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_hang_is_waited_for_once_and_confirmed_without_the_header() {
    let Some(project) = with_a_header() else { return };
    project.write("hang.hip", "#pragma clang __debug overflow_stack");
    let ids = [(); 2].map(|()| project.run("build hang.hip --json --timeout 1.5").exits(4).id());
    assert_eq!(ids.map(|id| is_precompiled(&project, &id)), [true, false]);
}

#[test]
fn a_failure_is_told_and_recorded_without_the_header() {
    let Some(project) = with_a_header() else { return };
    for (source, code) in
        [("__device__ int f() { return __popc(); }", 1), ("#pragma clang __debug parser_crash", 3)]
    {
        project.write("bad.hip", source);
        let [on, off] = ["", "--no-pch"]
            .map(|more| project.run(&format!("build bad.hip --json {more}")).exits(code));
        assert_eq!((&on.stderr, on.id()), (&off.stderr, off.id()));
    }
    let header =
        fs::read_dir(project.store().join("unpacked")).unwrap().next().unwrap().unwrap().path();
    fs::write(header, "spoiled").unwrap();
    assert!(build(&project, "k.hip") && elf::stores(&project.read("out"), 111111));
    Ran::of(&mut project.command(&["cache", "gc"])).exits(0);
    assert_eq!(headers_made(&project), 0);
}

#[test]
fn a_function_macro_that_is_defined_again_keeps_its_last_definition() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.kernel("k.hip", "#ifdef F\n#define VALUE F(111111)\n#else\n#define VALUE 7\n#endif");
    for _ in 0..3 {
        build(&project, "k.hip -DF(x)=x -UF -DF(x)=x*2");
        assert!(elf::stores(&project.read("out"), 222222));
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn no_header_is_made_for_a_clang_that_would_merge_host_and_device_overloads() {
    for (comgr, headers) in [(Comgr::V2_4, 0), (Comgr::V2_8, 0), (Comgr::V3_0, 1)] {
        let Some(project) = Project::with(comgr) else { continue };
        project.kernel("k.hip", "#define VALUE 111111");
        let [_, is_precompiled] = [(); 2].map(|()| build(&project, "k.hip -std=gnu++2a"));
        assert_eq!((headers_made(&project), usize::from(is_precompiled)), (headers, headers));
    }
}

#[test]
fn skipping_unused_device_libraries_is_recorded_and_can_be_turned_off() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.kernel("k.hip", "#define VALUE 1");
    for (options, expected) in [("", vec!["unused-libraries"]), ("--no-shortcuts", vec![])] {
        let row = project.build(&format!("k.hip {options}")).exits(0).row();
        let shown = project.run(&format!("show {} --json", row["id"].as_str().unwrap())).row();
        assert_eq!((&row["cached"], &shown["shortcuts"]), (&false.into(), &expected.into()));
    }
}
