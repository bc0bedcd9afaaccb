//! ROCm as people install it: wheels, AMD's own builds, and the newest releases.

use std::fs;

use crate::support::{Comgr, Project, Ran, corpus, elf, installed_program};

const TORCH: &str = "env/lib/python3.12/site-packages/torch";
const HIP_VERSION: &str = "#ifdef __HIPCC_RTC__\n\
    #define VALUE (HIP_VERSION_MAJOR * 1000000 + HIP_VERSION_MINOR * 100000 + HIP_VERSION_PATCH + 0 * __popc(*out))\n\
    #endif";

#[test]
fn a_newer_built_in_header_is_found_in_a_large_directory() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let line = format!("build k.hip --headers builtin --comgr {}", project.wrapped_comgr(&[]));
    (0..1_000).for_each(|number| project.write(format!("rocm/lib/libother{number}.so.1"), ""));
    project.kernel("k.hip", "");
    let text = format!("-DTEXT=\"{}\"", project.absolute("builtin.h"));
    for (version, value) in [("5.2.1", 111_111), ("5.2.2", 222_222)] {
        project.write("builtin.h", format!("enum {{ VALUE = {value} }};\n"));
        let library = format!("rocm/lib/libhiprtc-builtins.so.{version}");
        project.cc("builtin_header.c", &library, &["-shared", &text]);
        // The listing of a directory that has just changed is not cached.
        std::thread::sleep(std::time::Duration::from_millis(50));
        for is_hit in [false, true] {
            let row = project.run(&format!("{line} --json -o out")).exits(0).row();
            assert_eq!(row["cached"], is_hit);
            assert!(elf::stores(&project.read("out"), value));
        }
    }
}

#[test]
fn a_real_convolution_builds_with_each() {
    for project in Project::among([Comgr::Rocm7_2, Comgr::Wheel]) {
        project.run(&format!("build {} --arch gfx90a -o out", corpus("naive_conv.cpp"))).exits(0);
        assert_eq!(elf::kernels(&project.read("out")).len(), 13);
    }
}

#[test]
fn a_crash_is_recorded_with_each() {
    for project in Project::among([Comgr::Rocm7_2, Comgr::Wheel]) {
        project.write("k.hip", "#pragma clang __debug parser_crash");
        assert_eq!(project.build("k.hip").exits(3).id(), project.run("crashes --json").id());
    }
}

/// Copies libraries as PyTorch does: without their versions, and without libhiprtc-builtins.
fn as_in_pytorch(project: &Project, names: &[&str]) {
    for name in names {
        project.write(
            format!("{TORCH}/lib/{name}.so"),
            fs::read(project.comgr.beside(format!("{name}.so"))).unwrap(),
        );
    }
    if project.comgr == Comgr::V2_8 {
        project.comgr.link_dependencies_into(&project.path(TORCH).join("lib"));
    }
}

#[track_caller]
fn kernels_see(project: &Project, version: u32, more: &str) {
    project.kernel("k.hip", HIP_VERSION);
    project.run(&format!("build k.hip --arch gfx90a {more}")).exits(0);
    assert!(elf::stores(&project.read("k.hsaco"), version));
}

#[test]
#[ignore = "slow; CI runs it"]
fn pytorchs_libraries_give_the_header_and_the_version() {
    for (comgr, version, shown) in
        [(Comgr::V2_8, 6_342_134, "6.3.42134"), (Comgr::Rocm7_2, 7_253_211, "7.2.53211")]
    {
        let Some(project) = Project::with(comgr) else { continue };
        as_in_pytorch(&project, &["libamd_comgr", "libhiprtc", "libamdhip64"]);
        kernels_see(&project, version, "--comgr env");

        let rows = project.run("doctor --comgr env --json").rows();
        let version_of =
            |name: &str| rows.iter().find(|row| row["name"] == name).unwrap()["version"].clone();
        let comgr_version = if comgr == Comgr::V2_8 { "2.8" } else { "3.0" };
        assert_eq!(
            ["libamd_comgr", "libhiprtc", "libamdhip64"].map(version_of),
            [comgr_version, shown, shown]
        );
    }
}

#[test]
fn amds_wheel_gives_the_header_and_the_version() {
    let Some(project) = Project::with(Comgr::Wheel) else { return };
    kernels_see(&project, 5_422_803, "");
}

#[test]
fn pytorchs_own_record_serves_when_no_library_can_be_loaded() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    as_in_pytorch(&project, &["libamd_comgr", "libhiprtc"]);
    let needed = project.path(TORCH).join("lib/libnuma.so.1");
    fs::remove_file(&needed).unwrap();
    project
        .write(needed, "not a library, and long enough to be read as the start of one".repeat(2));
    project.write(format!("{TORCH}/version.py"), "hip: Optional[str] = '6.3.12345-abcdef'\n");
    kernels_see(&project, 6_312_345, "--comgr env");
}

#[test]
fn the_newest_comgrs_log_lines_are_not_shown_and_stop_no_header() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let comgr = project.wrapped_comgr(&["-DNEWEST"]);
    project.kernel("k.hip", "");
    let build = |value| {
        project
            .run(&format!("build k.hip --arch gfx90a --json --comgr {comgr} -DVALUE={value}"))
            .exits(0)
    };
    let [first, second] = [1, 2].map(build);
    assert_eq!([&first.stderr, &second.stderr], [""; 2]);
    assert_eq!(project.shortcuts(&second.id()), ["precompiled-header"]);
    project.run(&format!("show {} --log", second.id())).prints("Embedded 12 libc++ headers");
}

#[test]
#[ignore = "slow; CI runs it"]
fn every_release_under_opt_rocm_is_found() {
    let (Some(_), Some(project)) = (installed_program("bwrap"), Project::with(Comgr::V2_4)) else {
        return;
    };
    for release in ["core-7.9", "core-7.10"] {
        project.wrapped_comgr(&[]);
        fs::create_dir_all(project.path("opt/rocm")).unwrap();
        fs::rename(project.path("rocm"), project.path("opt/rocm").join(release)).unwrap();
    }
    project.kernel("k.hip", "#define VALUE 1");
    let opt = project.absolute("opt");
    let run = |line: &str| {
        let mut command =
            project.launched_by(&["bwrap", "--dev-bind", "/", "/", "--bind", &opt, "/opt"]);
        Ran::of(command.args(line.split(' ')).env_remove("COMGR_SANDBOX_COMGR"))
    };
    for more in ["", " --comgr /opt/rocm"] {
        run(&format!("build k.hip -nogpuinc{more}"))
            .exits(0)
            .says("/opt/rocm/core-7.10/lib/libamd_comgr.so");
    }
    run("doctor")
        .prints("/opt/rocm/core-7.9/lib/libamd_comgr.so")
        .prints("/opt/rocm/core-7.10/lib/");
}
