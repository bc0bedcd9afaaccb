//! Finding comgr.

use std::os::unix::fs::symlink;

use crate::support::{Comgr, Project, Ran, installed_program};

fn build_with(project: &Project, variable: &str, value: &str) -> Ran {
    project.kernel("k.hip", "#define VALUE 1");
    Ran::of(project.build_command("k.hip").env_remove("COMGR_SANDBOX_COMGR").env(variable, value))
}

#[test]
fn it_is_found_where_users_have_it_and_named() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    for (variable, dir) in [
        ("ROCM_PATH", "lib"),
        ("CONDA_PREFIX", "lib"),
        ("VIRTUAL_ENV", "lib/python3.12/site-packages/torch/lib"),
        ("CONDA_PREFIX", "lib/python3.11/site-packages/_rocm_sdk_core/lib"),
        ("COMGR_SANDBOX_COMGR", "lib64"),
    ] {
        let _ = std::fs::remove_dir_all(project.path("root"));
        let dir = project.path("root").join(dir);
        std::fs::create_dir_all(&dir).unwrap();
        symlink(project.comgr.library(), dir.join("libamd_comgr.so")).unwrap();
        let origin = if variable == "COMGR_SANDBOX_COMGR" { "--comgr" } else { variable };
        build_with(&project, variable, &project.absolute("root"))
            .exits(0)
            .says(&format!("using comgr 2.8 (clang 19.1.7) from {origin}: "));
    }
}

#[test]
fn a_place_without_one_is_passed_over() {
    let Some(project) = Project::any() else { return };
    build_with(&project, "ROCM_PATH", &project.absolute("")).exits(0).says("using comgr ");
}

#[test]
fn with_none_it_says_where_it_looked_and_what_to_install() {
    let (Some(_), Some(project)) = (installed_program("bwrap"), Project::any()) else { return };
    project.kernel("k.hip", "");
    let library = project.comgr.library().canonicalize().unwrap();
    let hidden = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--tmpfs",
        "/opt",
        "--dev-bind",
        "/dev/null",
        library.to_str().unwrap(),
    ];
    let ran = Ran::of(
        project.launched_by(&hidden).args(["build", "k.hip"]).env_remove("COMGR_SANDBOX_COMGR"),
    );
    ran.says("/opt/rocm, /usr").says("ROCM_PATH").refuses(5, "apt install");
}

#[test]
fn what_is_not_a_known_comgr_is_refused() {
    let Some(project) = Project::any() else { return };
    project.write("text.so", "text");
    let odd = |major: u32| {
        project.cc(
            "odd_comgr.c",
            &format!("{major}.so"),
            &["-shared", "-fPIC", &format!("-DMAJOR={major}")],
        )
    };
    for (library, words) in [
        (odd(4), "it is comgr 4.0, and only versions 2.x and 3.x are known"),
        (odd(3), "undefined symbol: amd_comgr_"),
        (odd(0), "it ended the process that loaded it (SIGABRT)"),
        ("text.so".into(), "cannot load"),
        ("missing".into(), "there is no comgr at missing"),
        (".".into(), "there is no comgr at ."),
    ] {
        build_with(&project, "COMGR_SANDBOX_COMGR", &library).refuses(5, words);
    }
    assert_eq!(project.litter(), 0);
}
