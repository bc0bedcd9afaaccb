//! A store on a file system that hosts share. A host is a temporary directory of its own here.

use std::fs;
use std::process::Command;

use crate::support::{Case, Comgr, Project, Ran, elf::stores};

/// Whatever the host had on its own disk is gone afterwards, as at the end of a job.
fn on_a_new_host(project: &Project, mut command: Command) -> Ran {
    let disk = tempfile::tempdir_in(project.path("")).unwrap();
    command.env("TMPDIR", disk.path()).env("COMGR_SANDBOX_STORE", project.path("nfs"));
    Ran::of(command.env("LD_PRELOAD", project.pretend_nfs())).says("the store is on NFS")
}

fn run(project: &Project, line: &str) -> Ran {
    on_a_new_host(project, project.command(&line.split(' ').collect::<Vec<_>>()))
}

#[test]
fn results_reach_other_hosts_and_no_database_is_shared() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#include \"value.h\"");
    for (value, cached) in [(111111, false), (111111, true), (222222, false), (222222, true)] {
        project.write("value.h", format!("#define VALUE {value}"));
        assert_eq!(
            on_a_new_host(&project, project.build_command("k.hip")).exits(0).row()["cached"],
            cached
        );
        assert!(stores(&project.read("out"), value));
    }
    assert!(!project.path("nfs/store.sqlite").exists());
    project.built("k.hip --read-store nfs", true);
    // The file server sees a local disk.
    project
        .build("k.hip --store nfs")
        .exits(0)
        .says("the store is shared")
        .prints("\"cached\":true");
    run(&project, "cache gc --max-size 0").exits(0).prints("evicted 1 result");
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_crash_under_run_outlives_its_node() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.write("bad.hip", fs::read(Case::named("be-i128-libcall").file("kernel.hip")).unwrap());
    let line = format!(
        "run --memory 4G --json -- {} 1 bad.hip --gpu-architecture=gfx90a",
        project.hiprtc_client()
    );
    let id = run(&project, &line).exits(1).summary()["crash_ids"][0].as_str().unwrap().to_owned();
    assert_eq!(run(&project, "crashes --json").exits(0).id(), id);
    run(&project, &format!("minimize {id} --out small")).exits(0);
    assert!(project.text("small/reduced.hip").contains("__int128"));
}

#[test]
fn a_store_that_was_one_hosts_keeps_all_that_it_had() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("k.hip", "#define VALUE 1");
    project.built("k.hip --store nfs", false);
    let id = Case::named("be-asm-memory-operand").build(&project, "--store nfs").id();
    let before = project.read("nfs/store.sqlite");
    assert_eq!(run(&project, "crashes --json").id(), id);
    on_a_new_host(&project, project.build_command("k.hip")).exits(0).prints("\"cached\":true");
    assert!(project.read("nfs/store.sqlite") == before);

    // Eviction on one host takes no crash from the shared directory.
    project.write("bad.hip", "#pragma clang __debug parser_crash");
    project.build("bad.hip --store nfs").exits(3);
    for _ in 0..2 {
        assert_eq!(project.run("crashes --json --store nfs --max-size 1K").rows().len(), 2);
        project.run("cache gc --store nfs --max-size 0").exits(0).prints("2 crashes");
    }
}

#[test]
fn what_is_imported_reaches_other_hosts() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#define VALUE 1");
    project.built("k.hip", false);
    project.run("cache export all.bundle").exits(0);
    run(&project, "cache import all.bundle").exits(0);
    on_a_new_host(&project, project.build_command("k.hip")).exits(0).prints("\"cached\":true");
}

#[test]
fn miopens_cache_is_replaced_there_and_not_written_in_place() {
    let Some(project) = Project::with(Comgr::V2_4).map(Project::with_tree) else { return };
    run(&project, "prewarm a.log --miopen tree --out nfs-cache").exits(0);
    fs::hard_link(project.path("nfs-cache/gfx90a68.ukdb"), project.path("old.ukdb")).unwrap();
    project.write("b.log", project.text("a.log").replace("222222", "333333"));
    run(&project, "prewarm b.log --miopen tree --out nfs-cache").exits(0);
    assert_eq!(
        ["old.ukdb", "nfs-cache/gfx90a68.ukdb"].map(|file| project.cache(file).len()),
        [2, 3]
    );
}
