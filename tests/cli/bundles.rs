//! `cache export`, `cache import` and `--read-store`.

use std::fs;

use sha2::{Digest, Sha256};

use crate::support::{Case, Comgr, Project, Ran, elf::stores};

/// With a result and a crash, also in `all.bundle`. Returns the crash's ID.
fn filled(project: &Project) -> String {
    project.write("value.h", "#define VALUE 111111");
    project.kernel("k.hip", "#include \"value.h\"");
    project.built("k.hip", false);
    let id = Case::named("be-asm-memory-operand").build(project, "").exits(3).id();
    project.run("cache export all.bundle").exits(0).prints("1 result and 1 crash");
    id
}

#[test]
fn results_and_crashes_move_and_moving_them_twice_changes_nothing() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let id = filled(&project);
    project.run("cache import all.bundle all.bundle --store other").exits(0);
    assert!(stores(&project.built("k.hip --store other", true), 111111));
    assert_eq!(project.run("crashes --json --store other").row()["count"], 1);
    project.run("cache verify --store other").exits(0);

    project
        .run(&format!("cache export one.bundle --job {id:.8}"))
        .exits(0)
        .prints("0 results and 1 crash");
    project.run("cache import one.bundle --store third").exits(0);
    project.run(&format!("minimize {id} --out small --store third")).exits(0);
    project.run("cache export k.hip").refuses(2, "would be overwritten");
}

fn hash(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A bundle with right digests, as an attacker would write it.
fn forged(blobs: &[&[u8]], record: &[u8]) -> Vec<u8> {
    let mut bytes = b"comgr-sandbox bundle 1\n".to_vec();
    for blob in blobs.iter().chain([&record]) {
        let frame = zstd::encode_all(*blob, 1).unwrap();
        bytes.extend(
            format!(
                "{{\"blob\":{{\"digest\":\"{}\",\"size\":{},\"length\":{}}}}}\n",
                hash(blob),
                blob.len(),
                frame.len()
            )
            .bytes(),
        );
        bytes.extend(frame);
    }
    bytes.extend(
        format!("{{\"job\":{{\"record\":\"{}\",\"runs\":1,\"streak\":1}}}}\n", hash(record))
            .bytes(),
    );
    bytes.extend(format!("{{\"end\":\"{}\"}}\n", hash(&bytes)).bytes());
    bytes
}

/// Every blob of the store, and the crash's record.
fn parts(project: &Project) -> (Vec<Vec<u8>>, serde_json::Value) {
    let column = |query| {
        let frames: Vec<Vec<u8>> = project
            .database()
            .prepare(query)
            .unwrap()
            .query_map([], |row| row.get(0))
            .unwrap()
            .map(Result::unwrap)
            .collect();
        frames.iter().map(|frame| zstd::decode_all(&frame[..]).unwrap()).collect::<Vec<_>>()
    };
    let record =
        column("SELECT data FROM jobs JOIN blobs ON digest = record WHERE signature IS NOT NULL");
    (column("SELECT data FROM blobs"), serde_json::from_slice(&record[0]).unwrap())
}

#[test]
fn a_bad_bundle_is_refused_with_the_store_unchanged() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    filled(&project);
    let (good, (blobs, record)) = (project.read("all.bundle"), parts(&project));
    let blobs: Vec<&[u8]> = blobs.iter().map(Vec::as_slice).collect();
    let with = |pointer: &str, value| {
        let mut record = record.clone();
        *record.pointer_mut(pointer).unwrap() = value;
        forged(&blobs, record.to_string().as_bytes())
    };
    let mut altered = good.clone();
    altered[good.len() / 2] ^= 1;
    let huge = format!(
        "comgr-sandbox bundle 1\n{{\"blob\":{{\"digest\":\"{}\",\"size\":9000000000,\"length\":9}}}}\n",
        hash(b"")
    );
    project.run("cache stats --store other").exits(0);
    let before = project.read("other/store.sqlite");
    for (bundle, words) in [
        (good[..good.len() - 1].to_vec(), "is cut off"),
        (good[..good.len() / 2].to_vec(), "is cut off"),
        (altered, "altered"),
        (b"comgr-sandbox bundle 2\n".to_vec(), "a newer comgr-sandbox"),
        (Vec::new(), "is not a bundle"),
        (huge.into_bytes(), "more than 1 GiB"),
        (forged(&[], record.to_string().as_bytes()), "incomplete"),
        (
            with("/job/environment", serde_json::json!({ "LD_PRELOAD": "/tmp/evil.so" })),
            "no store could have recorded",
        ),
        (with("/outputs/0/action", 99.into()), "no store could have recorded"),
    ] {
        project.write("bad.bundle", bundle);
        project.run("cache import bad.bundle --store other").refuses(2, words);
        assert!(project.read("other/store.sqlite") == before, "{words}");
    }
    for cap in [1024, good.len() + 1] {
        project
            .run(&format!("cache import all.bundle --store other --max-size {cap}"))
            .refuses(2, "raise --max-size");
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn no_name_in_a_bundle_leads_out_of_a_directory() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    filled(&project);
    let (blobs, mut record) = parts(&project);
    for (index, name) in
        ["../../escaped.hip", &project.absolute("deep/escaped.hip"), ".."].into_iter().enumerate()
    {
        (record["job"]["inputs"][0]["name"], record["job"]["inputs"][0]["path"]) =
            (name.into(), name.into());
        project.write(
            "odd.bundle",
            forged(
                &blobs.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                record.to_string().as_bytes(),
            ),
        );
        project.run(&format!("cache import odd.bundle --store s{index}")).exits(0);
        let id = project.run(&format!("crashes --json --store s{index}")).id();
        project.run(&format!("show {id} --temps deep/er/temps --store s{index}")).exits(0);
        project.run(&format!("minimize {id} --out deep/er/temps --store s{index}"));
        assert_eq!(
            ["deep", "deep/er"].map(|dir| fs::read_dir(project.path(dir)).unwrap().count()),
            [1, 1]
        );
    }
}

#[test]
fn a_read_store_is_asked_first_and_never_written() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    filled(&project);
    fs::rename(project.store(), project.path("site")).unwrap();
    let state =
        || (project.read("site/store.sqlite"), fs::read_dir(project.path("site")).unwrap().count());
    let before = state();
    let id = project.build("k.hip --read-store site").exits(0).prints("\"cached\":true").id();
    project.run(&format!("show {id}")).exits(0);
    let mut through_variable = project.build_command("k.hip --store other");
    Ran::of(through_variable.env("COMGR_SANDBOX_READ_STORE", "gone:site"))
        .exits(0)
        .says("warning")
        .prints("\"cached\":true");

    project.write("value.h", "#define VALUE 222222");
    assert!(stores(&project.built("k.hip --read-store site --store third", false), 222222));
    assert!(state() == before);
    project.build("k.hip --read-store gone").refuses(2, "there is no store there");
}
