//! Each command once, on one comgr. `scripts/test --quick` runs these.

use crate::support::{Comgr, Project, elf};

#[test]
fn build_show_compare_and_cache() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#define VALUE 111111");
    assert!(elf::stores(&project.built("k.hip", false), 111111));
    let id = project.build("k.hip").id();
    project.run(&format!("show {id} --temps temps")).exits(0).prints("temps/k.s");
    project.run("compare out out --check").exits(0).prints("1 same");
    project.run("cache export all.bundle").exits(0);
    project.run("cache import all.bundle --store other").exits(0);
    project.built("k.hip --store other", true);
    project.run("cache verify").exits(0).prints("1 job");
    assert_eq!(project.run("cache stats --json").row()["jobs"], 1);
    assert_eq!(project.run("cache gc --json").row()["evicted_results"], 0);
}

#[test]
fn crashes_minimize_and_triage() {
    let Some(project) = Project::any() else { return };
    project.write("k.hip", "int unrelated;\n#pragma clang __debug parser_crash\n");
    let id = project.build("k.hip").exits(3).id();
    assert_eq!(project.run("crashes --json").id(), id);
    project.run(&format!("minimize {id} --out small")).exits(0);
    assert!(!project.text("small/reduced.hip").contains("unrelated"));
    project.write("crash.log", "LLVM ERROR: unsupported libcall legalization\n");
    assert_eq!(project.run("triage crash.log --json").row()["compiler_crash"], true);
}

#[test]
fn run_and_replay() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.write("k.hip", "extern \"C\" __global__ void k(int *out) { *out = 111111; }");
    let program = format!("{} 1 k.hip --gpu-architecture=gfx90a", project.hiprtc_client());
    assert_eq!(project.under_run("--record calls", &program).exits(0).summary()["bypassed"], 0);
    assert!(elf::stores(&project.read("k.hip.co"), 111111));
    assert_eq!(project.run("build --replay calls --json").exits(0).row()["cached"], true);
}

#[test]
fn prewarm() {
    let Some(project) = Project::any().map(Project::with_tree) else { return };
    project.prewarm("a.log").exits(0).prints("2 compiled");
    project.run("prewarm --check out").exits(0).prints("2 kernels, 0 problems");
}

#[test]
fn capture() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let program = project.unknown_miopen();
    project.run(&format!("capture --gpu MI50 --out a.capture -- {program} 111111")).exits(0);
    project.run("prewarm a.capture --out out").exits(0).prints("1 compiled");
}

#[test]
fn doctor_completions_and_man() {
    let Some(project) = Project::any() else { return };
    project.run("doctor").exits(0).prints("compiles a small kernel");
    project.run("completions bash").exits(0).prints("prewarm");
    project.run("man --out man").exits(0);
    assert!(project.text("man/comgr-sandbox.1").contains("minimize"));
}
