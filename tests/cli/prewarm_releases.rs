//! The sources must be those of the MIOpen that reads the cache, and each release has its recipe.

use crate::support::tree::{LOG_HEAD, log_line};
use crate::support::{Comgr, Project, Ran, elf};

fn project(version: &str) -> Option<Project> {
    let project = Project::with(Comgr::V2_4)?.with_tree();
    project.write("tree/CMakeLists.txt", format!("rocm_setup_version(VERSION {version})\n"));
    Some(project)
}

/// `a.log` as `b.log`, written by this MIOpen.
fn log_of(project: &Project, version: &str) {
    let line = format!("MIOpen(HIP): Info [] HIP version 7.2.53211, MIOpen version {version}\n");
    project.write("b.log", line + &project.text("a.log"));
}

/// With an installation of MIOpen that hides its sources.
fn prewarm_beside(project: &Project, version: &str, line: &str) -> Ran {
    let version = format!("-DVERSION=\"{version}\"");
    project.cc("hiding_miopen.c", "rocm/lib/libMIOpen.so", &["-shared", "-fPIC", &version]);
    let line = format!("prewarm --miopen tree --out out {line}");
    let mut command = project.command(&Vec::from_iter(line.split(' ')));
    Ran::of(command.env("ROCM_PATH", project.path("rocm")))
}

fn commit(project: &Project) -> String {
    let git = |line: &str| {
        let line = format!("git -C tree -c user.name=test -c user.email=test@localhost {line}");
        Ran::of(&mut project.plain(&line)).exits(0).stdout
    };
    ["init", "add .", "commit -m test"].into_iter().for_each(|line| _ = git(line));
    git("rev-parse --short=9 HEAD").trim().into()
}

#[test]
fn a_log_of_another_version_is_refused() {
    let Some(project) = project("3.5.1") else { return };
    for version in ["2.20.0", "3.5.0"] {
        log_of(&project, &format!("{version}."));
        project.prewarm("b.log").refuses(2, &format!("b.log is of MIOpen {version}, but"));
    }
    assert!(!project.path("out").exists());
    project.prewarm("b.log --allow-mismatch").exits(0).says("right only for the latter");

    log_of(&project, "3.5.1.abc1234");
    project.prewarm("b.log").exits(0).says("make sure that it is the same");
    project.write("c.log", project.text("b.log").replace("abc1234", "def5678"));
    project.prewarm("b.log c.log").exits(2).says("c.log is of MIOpen 3.5.1.def5678");
    project.write("c.log", project.text("b.log").replace("7.2.53211", "7.1.25424"));
    project.prewarm("b.log c.log").exits(2).says("built with HIP 7.2.53211 and not 7.1.25424");
}

#[test]
fn a_checkout_must_have_the_kernels_of_the_logs_commit() {
    let Some(project) = project("3.5.1") else { return };
    let first = commit(&project);
    log_of(&project, &format!("3.5.1.{first}-dirty"));
    assert!(!project.prewarm("b.log").exits(0).stderr.contains("commit"));
    project.write("tree/README.md", "no kernel");
    commit(&project);
    project.prewarm("b.log").exits(0);
    project.write("tree/src/kernels/value.h", "");
    let last = commit(&project);
    project.prewarm("b.log").refuses(2, &format!("at commit {last}"));
    log_of(&project, "3.5.1.0123456789");
    project.prewarm("b.log").refuses(2, &format!("at commit {last}"));
}

#[test]
fn a_checkout_takes_its_directory_and_the_vendors_files_from_the_installed_library() {
    let Some(project) = project("3.5.1") else { return };
    project.prewarm("a.log").exits(0).says("a directory named for its version and commit");
    project.prewarm("a.log --system").exits(0).says("found none of MIOpen's own databases");

    project.write("rocm/share/miopen/db/gfx90a68.HIP.fdb.txt", "found");
    prewarm_beside(&project, "3.5.0.abc1234", "a.log")
        .refuses(2, "libMIOpen.so is of MIOpen 3.5.0");
    prewarm_beside(&project, "3.5.1.abc1234", "a.log").exits(0);
    assert_eq!(project.cache("out/3.5.1.abc1234/gfx90a68.ukdb").len(), 2);
    prewarm_beside(&project, "3.5.1.abc1234", "a.log --system").exits(0);
    assert_eq!(project.text("out/gfx90a68.HIP.fdb.txt"), "found");
}

#[test]
fn a_repair_rebuilds_no_row_of_another_versions_cache() {
    let Some(project) = project("3.4.0") else { return };
    project.run("prewarm a.log --miopen tree --out 3.3.0.abc1234").exits(0);
    let cache = rusqlite::Connection::open(project.path("3.3.0.abc1234/gfx90a68.ukdb")).unwrap();
    cache.execute_batch("UPDATE kern_db SET kernel_hash = '' WHERE id = 1").unwrap();
    let ran = project.run("prewarm --check --repair 3.3.0.abc1234 --miopen tree");
    ran.exits(0).prints("rebuilt 0 and dropped 1").says("is of MIOpen 3.3.0");
}

#[test]
fn the_newest_checkouts_macro_directory_and_generated_header() {
    let Some(project) = project("3.5.1") else { return };
    let guarded =
        "#ifndef MIOPEN_HIP_RUNTIME_COMPILE\n#include <absent.h>\n#endif\n#define VALUE 111111";
    project.kernel("tree/src/legacy_composable_kernel/reduce.cpp", guarded);
    project.kernel("tree/src/kernels/dropout.cpp", "#include \"rocrand_xorwow_inlined.h\"");
    let keys = log_line("reduce.cpp", "") + &log_line("dropout.cpp", "");
    project.write("b.log", LOG_HEAD.to_owned() + &keys);
    project.prewarm("b.log").exits(1).prints("1 compiled").says("only MIOpen's build makes");
    project.write("tree/src/kernels/rocrand_xorwow_inlined.h", "#define VALUE 222222");
    project.prewarm("b.log").exits(0).prints("holds 2 kernels");
}

#[test]
fn opencl_is_1_2_before_rocm_6_1() {
    for (version, value) in [("3.0.0", 120_120), ("3.1.0", 200_200)] {
        let Some(project) = project(version) else { return };
        let options = "-DVALUE=__OPENCL_C_VERSION__*1000+__OPENCL_VERSION__";
        project.write("b.log", LOG_HEAD.to_owned() + &log_line("fill.cl", options));
        project.prewarm("b.log").exits(0);
        let object = project.cache("out/gfx90a68.ukdb").pop_first().unwrap().1;
        assert!(elf::stores(&object, value), "{version}");
    }
}

#[test]
fn a_system_cache_for_2_20_has_both_names() {
    let Some(project) = project("2.20.0") else { return };
    project.prewarm("a.log --system").exits(0);
    assert_eq!(["out/gfx90a.kdb", "out/gfx90a68.kdb"].map(|it| project.cache(it).len()), [2, 2]);
}
