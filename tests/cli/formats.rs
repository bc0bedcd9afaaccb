//! What each release has written must open in every later one. `corpus/formats` keeps samples,
//! which are never rewritten.

use std::fs;
use std::path::PathBuf;

use crate::support::{Comgr, PROGRAM, Project, Ran, corpus, elf::stores, installed_program};

fn samples_with(file: &str) -> Vec<PathBuf> {
    let dirs = fs::read_dir(corpus("formats")).unwrap().map(|entry| entry.unwrap().path());
    let found = Vec::from_iter(dirs.filter(|dir| dir.join(file).exists()));
    assert!(!found.is_empty());
    found
}

#[test]
fn every_versions_capture_opens_whole() {
    for sample in samples_with("kernels.capture") {
        let Some(project) = Project::with(Comgr::V2_4) else { return };
        // The libraries that comgr loads have been updated since.
        let line =
            format!("prewarm {}/kernels.capture --out out --allow-mismatch", sample.display());
        project.run(&line).exits(0).prints("1 of 1 other compile");
        let cache = project.cache("out/next/kernels.ukdb");
        assert!(
            cache.len() == 2
                && cache.values().zip([111111, 222222]).all(|(code, value)| stores(code, value))
        );
    }
}

#[test]
fn every_releases_store_bundle_and_recording_open_whole() {
    for release in samples_with("store.sqlite") {
        let Some(project) = Project::with(Comgr::V2_4) else { return };
        project.write("old/store.sqlite", fs::read(release.join("store.sqlite")).unwrap());
        project
            .run(&format!("cache import {}/all.bundle --store imported", release.display()))
            .exits(0);
        for store in ["old", "imported"] {
            let run = |line: &str| project.run(&format!("{line} --store {store} --json")).exits(0);
            assert_eq!(run("cache verify").row()["jobs"], 4);
            let rows = fs::read_to_string(release.join("rows.jsonl")).unwrap();
            for then in
                rows.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap())
            {
                let now =
                    run(&format!("show {} --temps temps-{store}", then["id"].as_str().unwrap()))
                        .row();
                assert!(
                    ["id", "source", "arch", "outcome", "signature"]
                        .iter()
                        .all(|field| now[field] == then[field]),
                    "{now}"
                );
            }
            assert!(stores(&project.read(format!("temps-{store}/good.hsaco")), 111111));
            let crash = run("crashes").id();
            assert_eq!(run(&format!("minimize {crash} --out small")).row()["reduced"], true);
        }
        let replayed = project
            .run(&format!("build --replay {}/calls.recording --json", release.display()))
            .exits(0)
            .row();
        assert_eq!(replayed["recorded_outcome"], "ok");
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_last_stores_of_version_1_open_whole_and_lose_only_their_programs_arguments() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let sample = corpus("formats/store-1");
    for (from, to) in
        [("local", "local"), ("local", "read"), ("shared", "shared"), ("local", "moved")]
    {
        Ran::of(&mut project.plain(&format!("cp -r {sample}/{from} {to}"))).exits(0);
    }
    fs::create_dir(project.path("moved/exchange")).unwrap();
    let run =
        |line: &str, store: &str| project.run(&format!("{line} --store {store} --json")).exits(0);
    let has_token = |store: &str| {
        Ran::of(&mut project.plain(&format!("grep -rq hf_not_a_real {store}"))).code == 0
    };
    let hit = r#"{"id":"046cf45d70bce2e15567b40f307f428a5eca53574e2e45d0f57e6269b51d4667","time":1,"program":"a hf_not_a_real"}"#;
    project.write("local/hits", hit);

    let jobs = run("jobs", "local").rows();
    assert!(jobs.len() == 3 && jobs.iter().all(|row| row["program"] == "python3 train.py"));
    assert_eq!(jobs.iter().map(|row| row["hits"].as_u64().unwrap()).sum::<u64>(), 4);
    assert_eq!(run("cache verify", "local").row()["jobs"], 3);
    for store in ["local", "shared", "moved"] {
        let crash = run("crashes", store).id();
        let row = run(&format!("minimize {crash} --out {store}-crash"), store).row();
        assert!(row["source"] == "k.hip" && row["reduced"] == true, "{row}");
        assert_eq!(row["cached"], store == "local");
        assert!(!has_token(store), "{store}");
    }

    // A store that is only read stays as it is.
    project.write("good.s", "s_mov_b32 s0, 111111\n");
    let client = format!("{} 10 1 7 good.s -w", project.ctypes_client(&project.comgr.library()));
    project.under_run("--read-store read", &client).exits(0).counts(1, 0);
    assert_eq!(
        project.read("read/store.sqlite"),
        fs::read(format!("{sample}/local/store.sqlite")).unwrap()
    );
}

#[test]
fn a_users_file_is_not_taken_for_an_old_stores() {
    let Some(project) = Project::any() else { return };
    project.write("hits", "mine");
    project.run("cache stats --store .").exits(0);
    assert_eq!(project.text("hits"), "mine");
}

/// `strace` kills the program as it enters the n-th call of one kind, for each n.
#[test]
fn a_migration_that_is_killed_at_any_write_loses_nothing() {
    let (Some(_), Some(project)) = (installed_program("strace"), Project::any()) else { return };
    let sample = fs::read(corpus("formats/store-1/local/store.sqlite")).unwrap();
    let hit = r#"{"id":"046cf45d70bce2e15567b40f307f428a5eca53574e2e45d0f57e6269b51d4667","time":1,"program":"b hf_not_a_real"}"#;
    let restore = || {
        let _ = fs::remove_dir_all(project.path("old"));
        project.write("old/store.sqlite", &sample);
        project.write("old/hits", hit);
    };
    let contents = || {
        let mut jobs = project.run("jobs --json --store old").exits(0).rows();
        jobs.iter_mut()
            .for_each(|job| job.as_object_mut().unwrap().retain(|name, _| name != "seconds_ago"));
        project.run("cache verify --store old").exits(0).prints("3 jobs");
        (jobs, project.run("crashes --json --store old").exits(0).rows())
    };
    restore();
    let whole = contents();
    assert!(whole.0.len() == 3 && !whole.1[0]["minimized"].is_null());

    let mut kills = 0;
    for (call, step) in [("pwrite64", 7), ("fsync", 1), ("ftruncate", 1), ("unlink", 1)] {
        for count in (1..).step_by(step) {
            restore();
            let line = format!(
                "strace -o /dev/null -e inject={call}:signal=KILL:when={count} {PROGRAM} jobs --store old"
            );
            if Ran::of(&mut project.plain(&line)).code == 0 {
                break;
            }
            kills += 1;
            assert_eq!(contents(), whole, "{call} {count}");
            assert!(!project.path("old/hits").exists() && kills < 500);
        }
    }
    assert!(kills >= 10, "{kills}");
}

#[test]
fn every_versions_find_results_open_from_a_store_and_from_a_remote() {
    for sample in samples_with("remote") {
        let Some(project) = Project::any() else { return };
        let sample = sample.display();
        Ran::of(&mut project.plain(&format!("cp -r {sample}/store old"))).exits(0);
        let remote =
            format!("--remote {sample}/remote --remote-read-only --trust {sample}/signer.pub");
        for options in ["--store old", &remote] {
            let mut program = crate::find_db::script(&project, options, "cat *.ufdb.txt");
            Ran::of(&mut program).exits(0).prints("problem=Solver:0.5,0,algorithm\n");
        }
    }
}
