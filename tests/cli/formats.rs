//! What each release has written must open in every later one. `corpus/formats` keeps samples,
//! which are never rewritten.

use std::fs;

use crate::support::{Comgr, Project, corpus, elf::stores};

#[test]
fn every_releases_store_bundle_and_recording_open_whole() {
    for release in fs::read_dir(corpus("formats")).unwrap().map(|entry| entry.unwrap().path()) {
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
