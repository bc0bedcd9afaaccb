//! A kernel's later calls share its worker, and that changes nothing but the time.

use std::collections::BTreeMap;

use crate::support::miopen::{GFX90A, batch_norms, read_cache, workload};
use crate::support::processes::{children, wait_for};
use crate::support::{Comgr, PROGRAM, Project, Ran, corpus, elf, fork_servers};

/// The shortcuts of each job, by the name of its input.
fn shortcuts(project: &Project) -> BTreeMap<String, Vec<String>> {
    let of_job = |row: serde_json::Value| {
        let all = project.all_shortcuts(row["id"].as_str().unwrap());
        (row["source"].as_str().unwrap().into(), all)
    };
    project.run("jobs --json").exits(0).rows().into_iter().map(of_job).collect()
}

fn shared(project: &Project) -> Vec<String> {
    let all = shortcuts(project).into_iter();
    all.filter(|(_, it)| it.contains(&"same-worker".into())).map(|(name, _)| name).collect()
}

#[test]
fn later_stages_share_a_worker_unless_shortcuts_are_off() {
    for (options, expected) in [("", &["k.hip.bc", "k.hip.bc.o"][..]), ("--no-shortcuts", &[])] {
        let Some(project) = Project::with(Comgr::V2_8) else { return };
        project.kernel("k.hip", "#define VALUE 123456");
        let line = format!("{} k.hip -nogpuinc -O3 -cuid=1", project.comgr_client(&[]));
        Ran::of(&mut project.plain(&line)).exits(0);
        let alone = project.read("out");
        project.under_run(options, &line).exits(0).counts(3, 0);
        assert!(project.read("out") == alone);
        assert_eq!(shared(&project), expected);
    }
}

#[test]
fn a_later_stage_depends_on_what_the_driver_read_only_once() {
    let files_of_link = |options| {
        let project = Project::with(Comgr::V2_4)?;
        project.kernel("k.hip", "#define VALUE 1");
        let line = format!("{} k.hip -nogpuinc -O3", project.comgr_client(&[]));
        project.under_run(options, &line).exits(0);
        let rows = project.run("jobs --json").rows();
        let link = rows.iter().find(|it| it["source"].as_str().unwrap().ends_with(".o")).unwrap();
        let shown = project.run(&format!("show {} --json", link["id"].as_str().unwrap())).row();
        Some(shown["files_read"].as_array().unwrap().clone())
    };
    let Some((shared, alone)) = files_of_link("").zip(files_of_link("--no-shortcuts")) else {
        return;
    };
    assert!(!alone.is_empty() && alone.iter().all(|file| shared.contains(file)), "{shared:?}");
}

#[test]
fn an_option_for_llvm_does_not_reach_a_stage_that_lacks_it() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    let mut session = project.session("");
    let stages = |value, first: &str, second: &str| {
        let text = format!("'__attribute__((global)) void k(int *o) {{ *o = {value}; }}'");
        format!(
            "judge(act(CODEGEN, BITCODE, b'{value}.bc', front_end({text}{first}), RELOCATABLE, ['-O3'{second}]), {value})"
        )
    };
    let option = ", '-mllvm', '-amdgpu-early-inline-all'";
    session.expect(&stages(100_001, option, ""), "ok");
    session.expect(&stages(100_002, option, option), "ok");
    session.finish().exits(0);
    assert_eq!(shared(&project), ["100002.bc"]);
}

#[test]
fn a_crash_in_a_shared_worker_is_recorded_from_a_new_one() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.write("k.hip", std::fs::read(corpus("crashes/be-i128-libcall/kernel.hip")).unwrap());
    let line = format!("{} k.hip -nogpuinc -O3", project.comgr_client(&[]));
    let ran = project.under_run("", &line).exits(1).says("unsupported libcall legalization");
    assert_eq!(ran.summary()["crashes"], 1);
    assert_eq!((shortcuts(&project).len(), shared(&project)), (2, Vec::new()));
}

#[test]
fn workers_that_wait_in_vain_leave() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    let mut session = project.session("");
    session.expect("judge(kernel(100003), 100003)", "ok");
    let [server] = fork_servers(session.process.id())[..] else { panic!("no single fork server") };
    wait_for("the workers to leave", || children(server).is_empty().then_some(()));
    session.expect("judge(kernel(100004), 100004)", "ok");
    session.finish().exits(0).counts(4, 0);
}

/// By its kernels' names only, since MIOpen 7.2 puts an address among some options.
fn miopen_gets_its_own_code(project: &Project, file: &str, arch: &str, cache: &str) {
    let code = |dir: &str, wrapper: &[&str]| {
        Ran::of(project.rig(&["jit", dir, arch, file]).args(wrapper)).exits(0);
        let objects = read_cache(&project.path(dir).join(cache)).into_iter();
        let mut code = Vec::from_iter(objects.map(|((name, _), it)| (name, elf::substance(&it))));
        code.sort();
        code.dedup();
        code
    };
    let alone = code("alone", &[]);
    assert!(alone.len() > 2 && code("ours", &[PROGRAM, "run", "--strict", "--"]) == alone);
    let taken = shortcuts(project).into_values().flatten().collect::<Vec<_>>();
    assert!(["same-worker", "trimmed-libraries"].iter().all(|it| taken.contains(&it.to_string())));
    println!("{file}: {} objects are the same", alone.len());
}

#[test]
#[ignore = "slow; CI runs it"]
fn miopens_batch_norms_are_the_same_as_alone() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    project.write("bn.txt", batch_norms(4));
    miopen_gets_its_own_code(&project, "bn.txt", "gfx1100", "gfx1100_36.ukdb");
}

#[test]
#[ignore = "a soak"]
fn soak_of_the_rigs_workloads() {
    for name in ["mixed.txt", "resnet50.txt"] {
        let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
        miopen_gets_its_own_code(&project, &workload(name), GFX90A, "gfx90a68.ukdb");
    }
}
