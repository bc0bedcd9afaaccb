//! A precompiled header changes nothing but the time.

use std::fs;

use crate::support::{Comgr, Project, Ran, corpus, elf};

/// Each is an option that a header may depend on.
const CHANGES: [&str; 6] =
    ["", "-DNDEBUG", "-std=c++20", "-O1", "-ffast-math", "--arch gfx1030 -mwavefrontsize64"];

/// Also returns whether a precompiled header was used.
fn build(project: &Project, line: &str) -> (Vec<Vec<u8>>, bool) {
    let id = project.run(&format!("build {line} --json --retry -o out")).exits(0).id();
    let commands = project.run(&format!("show {id} --json")).row()["commands"].to_string();
    (elf::substance(&project.read("out")), commands.contains("/unpacked/"))
}

fn headers_made(project: &Project) -> usize {
    fs::read_dir(project.store().join("unpacked")).map_or(0, Iterator::count)
}

/// The everyday suite gives each version a third of the changes.
fn the_corpus_is_the_same_with_and_without(comgr: Comgr, third: usize) {
    let Some(project) = Project::with(comgr) else { return };
    let mut names = vec!["naive_conv.cpp", "hip/softmax.hip", "hip/histogram.cu"];
    // conda has no headers for host code.
    names.extend((comgr != Comgr::V2_8).then_some("hip/saxpy_program.cpp"));
    let [files, hiprtc_files] = [&names[..], &names[..2]]
        .map(|names| names.iter().map(|name| corpus(name)).collect::<Vec<_>>().join(" "));
    for change in CHANGES.iter().skip(third).step_by(3) {
        // The system's HIP headers refuse a wave size that the runtime does not support.
        let files = if change.contains("wavefront") && comgr != Comgr::V2_8 {
            &hiprtc_files
        } else {
            &files
        };
        let _ = ["off", "on"].map(|folder| fs::remove_dir_all(project.path(folder)));
        for (folder, more) in [("off", "--no-pch"), ("on", ""), ("on", "")] {
            project.run(&format!("build {files} {change} --retry -o {folder}/ {more}")).exits(0);
        }
        for output in
            fs::read_dir(project.path("off")).unwrap().map(|entry| entry.unwrap().file_name())
        {
            let [off, on] = ["off", "on"]
                .map(|folder| elf::substance(&project.read(project.path(folder).join(&output))));
            assert!(off == on, "{output:?} {change}");
        }
        for row in project.run(&format!("build {files} {change} --json -o on/")).exits(0).rows() {
            let shown = project.run(&format!("show {}", row["id"].as_str().unwrap())).exits(0);
            let is_safe = *change != "-std=c++20" || comgr == Comgr::V3_0;
            assert_eq!(shown.stdout.contains("/unpacked/"), is_safe, "{change}: {}", shown.stdout);
        }
    }
}

#[test]
fn the_corpus_is_the_same_on_2_4() {
    the_corpus_is_the_same_with_and_without(Comgr::V2_4, 0);
}

#[test]
fn the_corpus_is_the_same_on_2_8() {
    the_corpus_is_the_same_with_and_without(Comgr::V2_8, 1);
}

#[test]
fn the_corpus_is_the_same_on_3_0() {
    the_corpus_is_the_same_with_and_without(Comgr::V3_0, 2);
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_corpus_is_the_same_under_the_other_changes() {
    for (own, comgr) in [Comgr::V2_4, Comgr::V2_8, Comgr::V3_0].into_iter().enumerate() {
        (0..3)
            .filter(|third| *third != own)
            .for_each(|third| the_corpus_is_the_same_with_and_without(comgr, third));
    }
}

#[test]
fn a_header_is_made_for_the_second_job_and_shared_across_their_own_macros() {
    for project in Project::each() {
        project.kernel("k.hip", "");
        for (value, is_precompiled) in [(111111, false), (222222, true), (333333, true)] {
            assert_eq!(build(&project, &format!("k.hip -DVALUE={value}")).1, is_precompiled);
            assert!(elf::stores(&project.read("out"), value));
        }
        assert_eq!(headers_made(&project), 1);
    }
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

/// With a HIP header of the user's own, which comes before the system's.
fn with_own_runtime_header() -> Option<Project> {
    let project = Project::with(Comgr::V2_4)?;
    let header = "#pragma once\n#ifdef TESTED\nenum { VALUE = TESTED };\n#else\nenum { VALUE = 111111 };\n#endif\n";
    project.write("own/hip/hip_runtime.h", header);
    project.kernel("k.hip", "#include <hip/hip_runtime.h>");
    assert_eq!([(); 2].map(|()| build(&project, "k.hip -Iown").1), [false, true]);
    Some(project)
}

#[test]
fn a_macro_that_the_header_sees_gets_another_header() {
    let Some(project) = with_own_runtime_header() else { return };
    for (options, value) in [
        ("-DTESTED=222222", 222222),
        ("-DTESTED=INNER -DINNER=333333", 333333),
        ("-DTESTED=INNER -DINNER=444444", 444444),
    ] {
        for is_precompiled in [false, true] {
            assert_eq!(build(&project, &format!("k.hip -Iown {options}")).1, is_precompiled);
            assert!(elf::stores(&project.read("out"), value), "{options}");
        }
    }
    project.kernel("k.hip", "#define TESTED 555555\n#include <hip/hip_runtime.h>");
    assert_eq!([(); 2].map(|()| build(&project, "k.hip -Iown").1), [false, true]);
    assert!(elf::stores(&project.read("out"), 555555));
}

#[test]
fn an_edit_inside_the_header_is_no_hit() {
    let Some(project) = with_own_runtime_header() else { return };
    project.write(
        "own/hip/hip_runtime.h",
        project.text("own/hip/hip_runtime.h").replace("111111", "222222"),
    );
    assert_eq!(project.run("build k.hip -Iown --json -o out").exits(0).row()["cached"], false);
    assert!(elf::stores(&project.read("out"), 222222));
}

#[test]
fn a_failure_is_told_and_recorded_without_the_header() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.kernel("k.hip", "#define VALUE 111111");
    assert_eq!([(); 2].map(|()| build(&project, "k.hip").1), [false, true]);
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
    assert!(build(&project, "k.hip").1 && elf::stores(&project.read("out"), 111111));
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
fn no_header_is_made_for_a_clang_that_would_merge_host_and_device_overloads() {
    for (comgr, headers) in [(Comgr::V2_4, 0), (Comgr::V2_8, 0), (Comgr::V3_0, 1)] {
        let Some(project) = Project::with(comgr) else { continue };
        project.kernel("k.hip", "#define VALUE 111111");
        let [_, (_, is_precompiled)] = [(); 2].map(|()| build(&project, "k.hip -std=gnu++2a"));
        assert_eq!((headers_made(&project), usize::from(is_precompiled)), (headers, headers));
    }
}
