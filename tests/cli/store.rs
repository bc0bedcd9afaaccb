//! Looking after the store.

use crate::support::{Case, Comgr, Project, Ran, elf::stores};

/// Builds a job that takes about 100 KB in the store, and returns its ID.
fn build_large(project: &Project, seed: u64, more: &str) -> String {
    let step = |state: &u64| {
        Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407))
    };
    let noise: Vec<u8> = std::iter::successors(Some(seed), step)
        .map(|state| (state >> 56) as u8)
        .take(33_000)
        .collect();
    project.write("noise.bin", noise);
    project.write("k.s", ".rodata\n.incbin \"noise.bin\"\n");
    project.build(&format!("k.s {more}")).exits(0).id()
}

#[test]
fn stats_count_jobs_and_blobs_are_shared_and_compressed() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", &"// padding\n".repeat(10_000));
    project.build("k.hip -DVALUE=1").exits(0);
    project.build("k.hip").exits(1);
    let stats = project.run("cache stats --json").exits(0).row();
    assert_eq!(stats["outcomes"], serde_json::json!({ "ok": 1, "error": 1 }));
    let query = "SELECT count(*), length(data) FROM blobs JOIN job_blobs ON blob = number WHERE size > 100000";
    let (holders, stored): (u32, u32) =
        project.database().query_row(query, [], |row| row.try_into()).unwrap();
    assert!(holders == 2 && stored < 1000);
    project.run("cache stats").prints("2 in all, 1 error, 1 ok");
}

#[test]
fn the_cap_evicts_the_oldest_successes_and_keeps_crashes() {
    let Some(project) = Project::any() else { return };
    let crash = Case::named("be-asm-memory-operand").build(&project, "").exits(3).id();
    let ids: Vec<String> =
        (0..8).map(|seed| build_large(&project, seed, "--max-size 500K")).collect();
    assert!(project.run("cache stats --json").row()["bytes"].as_u64().unwrap() <= 500 << 10);
    let is_kept = |id: &String| project.run(&format!("show {id}")).code == 0;
    assert_eq!([&crash, &ids[0], &ids[6], &ids[7]].map(is_kept), [true, false, true, true]);

    let newest = build_large(&project, 9, "--max-size 1K");
    assert_eq!([&crash, &ids[7], &newest].map(is_kept), [true, false, true]);
    project.run("cache verify").exits(0);
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_crash_keeps_the_earlier_stages_that_hold_its_source() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("k.hip", "#define VALUE *(__int128 *)out / ((__int128 *)out)[1]");
    project.kernel("good.hip", "#define VALUE 1");
    let line = format!("{} good.hip k.hip -nogpuinc -O3", project.comgr_client(&[]));
    project.under_run("", &line).exits(1);
    let crash = project.run("crashes --json").id();
    build_large(&project, 0, "--max-size 1K");
    let sources =
        project.run("jobs --json").rows().into_iter().map(|row| row["source"].to_string());
    assert_eq!(Vec::from_iter(sources), ["\"k.s\"", "\"k.hip.bc\"", "\"k.hip\""]);
    project.run(&format!("minimize {crash} --out crash --time-limit 20")).exits(0);
    assert!(project.text("crash/reduced.hip").contains("__int128"));
    project.run("cache gc --max-size 0").exits(0).prints("evicted 2 results and 1 crash");
}

#[test]
fn gc_gives_space_back_and_takes_crashes_last() {
    let Some(project) = Project::any() else { return };
    Case::named("be-asm-memory-operand").build(&project, "").exits(3);
    for seed in 0..5 {
        build_large(&project, seed, "");
    }
    let size = || std::fs::metadata(project.store().join("store.sqlite")).unwrap().len();
    project.run("cache gc").exits(0).prints("evicted 0 results and 0 crashes");
    assert!(size() > 500_000);
    project.run("cache gc --max-size 140K").exits(0).prints("evicted 5 results and 0 crashes");
    assert!(size() < 150_000);
    project.run("cache gc --max-size 0").exits(0).prints("evicted 0 results and 1 crash");
    assert_eq!(project.run("cache verify --json").exits(0).row()["blobs"], 0);
}

#[test]
fn a_damaged_blob_is_reported_with_its_job_and_never_served() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#define VALUE 1000");
    let damage = || {
        let other = zstd::encode_all(&b"another object"[..], 1).unwrap();
        let update = "UPDATE blobs SET data = ? WHERE number IN (SELECT blob FROM job_blobs WHERE role = 'output')";
        project.database().execute(update, [other]).unwrap();
    };
    let id = project.build("k.hip").id();
    damage();
    project.run("cache verify").exits(5).says(&id);
    assert!(stores(&project.built("k.hip", false), 1000));
    project.built("k.hip", true);
    damage();
    project.run("cache verify --repair").exits(0).says("removed 1 damaged result");
}

#[test]
fn a_newer_or_foreign_database_is_refused_untouched() {
    let Some(project) = Project::any() else { return };
    project.run("cache stats").exits(0);
    for (pragma, words) in [
        ("user_version = 999", "a newer comgr-sandbox"),
        ("application_id = 7", "another program's"),
    ] {
        project.database().execute_batch(&format!("PRAGMA {pragma}")).unwrap();
        let before = std::fs::read(project.store().join("store.sqlite")).unwrap();
        project.run("cache gc").refuses(5, words);
        assert_eq!(std::fs::read(project.store().join("store.sqlite")).unwrap(), before);
    }
}

#[test]
fn the_default_store_is_in_the_users_cache_directory() {
    let Some(project) = Project::any() else { return };
    for (variable, store) in
        [("HOME", "HOME/.cache/comgr-sandbox"), ("XDG_CACHE_HOME", "XDG_CACHE_HOME/comgr-sandbox")]
    {
        let mut command = project.command(&["cache", "stats", "--json"]);
        let ran =
            Ran::of(command.env("COMGR_SANDBOX_STORE", "").env(variable, project.path(variable)));
        assert_eq!(ran.row()["store"], project.absolute(store));
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn an_id_must_name_one_job() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "");
    // Seventeen IDs cannot all begin differently.
    let ids: Vec<String> =
        (0..17).map(|value| project.build(&format!("k.hip -DVALUE={value}")).id()).collect();
    let shared = ids
        .iter()
        .map(|id| &id[..1])
        .find(|start| ids.iter().filter(|id| id.starts_with(start)).count() > 1);
    project.run(&format!("show {}", shared.unwrap())).refuses(2, "several jobs");
    project.run(&format!("show {:.12}", ids[0].to_uppercase())).exits(0).prints(&ids[0]);
    for id in ["%", "'or'1'='1", "0000000000000000"] {
        project.run(&format!("show {id}")).refuses(2, "no job has the ID");
    }
}
