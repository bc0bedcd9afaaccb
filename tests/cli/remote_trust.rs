//! Signing, and what becomes of objects that someone has changed.

use std::os::unix::fs::PermissionsExt;

use crate::remote::{build, counters};
use crate::support::elf::stores;
use crate::support::servers::Server;
use crate::support::{Comgr, Project};

pub fn keygen(project: &Project, file: &str) -> String {
    let ran = project.run(&format!("cache keygen {file}")).exits(0);
    assert!(
        ran.stdout.starts_with("ed25519:") && ran.stdout.lines().count() == 1,
        "{}",
        ran.stdout
    );
    ran.stdout.trim().into()
}

#[test]
fn with_trust_only_what_that_key_signed_is_a_hit() {
    for server in Server::each() {
        let Some(project) = Project::any() else { return };
        let [ci, other] = ["ci.key", "other.key"].map(|file| keygen(&project, file));
        project.kernel("k.hip", "#define VALUE 111111");
        let trusting = |store, line: &str, cached| {
            build(
                &project,
                &server,
                store,
                &format!("--remote-read-only --trust {ci} {line}"),
                cached,
            )
        };
        build(&project, &server, "unsigned", "", false);
        build(&project, &server, "other", "--sign-key other.key --retry", false);
        trusting("a", "", false);
        assert_eq!(project.run("cache stats --store a --json").row()["remote_untrusted"], 1);
        trusting("b", "-DUNUSED", false);
        trusting("c", &format!("--trust {other}"), true);

        // What was taken without trust is not trusted later, as either kind of hit.
        for (store, line) in [("d", ""), ("e", "-DUNUSED")] {
            build(&project, &server, store, "", true);
            build(&project, &server, store, "-DUNUSED", true);
            trusting(store, &format!("{line} --remote off"), false);
        }
        // A signer that trusts only itself compiles, and so never signs another's result.
        build(&project, &server, "ci", &format!("--sign-key ci.key --trust {ci}"), false);
        build(&project, &server, "unsigned", "--retry", false);
        trusting("f", "", true);
        trusting("g", "-DUNUSED", true);
        assert!(stores(&project.read("out"), 111111));
        let id = trusting("f", "--remote off", true).id();
        project.run(&format!("show {id} --store f")).exits(0).prints(&format!("signed by {ci}"));
    }
}

/// MIOpen 7.2 passes an address as a macro's value, so only the front end's digest makes these hits.
#[test]
fn a_front_ends_digest_is_taken_only_from_a_trusted_signer_and_for_the_same_headers() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    let ci = keygen(&project, "ci.key");
    project.kernel("k.hip", "#include \"value.h\"");
    project.write("value.h", "#define VALUE 111111\n");
    let mut addresses = (0..).map(|it| 0x7ffc_1234_5670_u64 + 16 * it);
    let client = format!("{} 1 k.hip -I. --offload-arch=gfx90a", project.hiprtc_client());
    // Returns whether a front end was run, alone or in a compile.
    let mut reads_source = |options: &str, is_hit: bool| {
        let address = addresses.next().unwrap();
        let options = format!("--remote team --debug-log {address}.log {options}");
        let summary =
            project.under_run(&options, &format!("{client} -DAT={address:#x}")).exits(0).summary();
        assert_eq!(summary["compiled"] == 0, is_hit, "{options}: {summary}");
        project.text(&format!("{address}.log")).contains("worker ended: ok source=k.hip ")
    };
    assert!(reads_source("--store ci --sign-key ci.key", false));
    assert!(!reads_source(&format!("--store a --trust {ci}"), true));
    assert!(!reads_source("--store b", true));
    let other = keygen(&project, "other.key");
    assert!(reads_source(&format!("--store b --trust {other} --remote-read-only"), false));
    project.write("value.h", "#define VALUE 222222\n");
    assert!(reads_source("--store c", false));
    assert!(stores(&project.read("k.hip.co"), 222222));
}

#[test]
fn an_object_that_is_altered_or_under_another_name_is_a_miss_and_is_replaced() {
    for server in Server::each() {
        let Some(project) = Project::any() else { return };
        let signing = format!("--sign-key ci.key --trust {}", keygen(&project, "ci.key"));
        project.kernel("k.hip", "#define VALUE 222222");
        build(&project, &server, "a", &signing, false);
        let other = server.objects().into_values().max_by_key(Vec::len).unwrap();
        project.kernel("k.hip", "#define VALUE 111111");
        build(&project, &server, "a", &signing, false);
        let changes: [&dyn Fn(Vec<u8>) -> Vec<u8>; 3] = [
            &|mut bytes| {
                *bytes.last_mut().unwrap() ^= 1;
                bytes
            },
            &|bytes| bytes[..bytes.len() / 2].into(),
            &|_| other.clone(),
        ];
        for (number, change) in changes.iter().enumerate() {
            server
                .objects()
                .into_iter()
                .for_each(|(name, bytes)| server.write(&name, &change(bytes)));
            let store = format!("after-{number}");
            let ran = build(&project, &server, &store, &signing, false).says("damaged or altered");
            assert!(ran.stderr.lines().count() == 1 && stores(&project.read("out"), 111111));
            assert!(counters(&project, &store)[4] > 0);
            build(&project, &server, &format!("repaired-{number}"), &signing, true);
        }
    }
}

#[test]
fn a_private_key_is_private_and_is_never_overwritten_or_shown() {
    let Some(project) = Project::any() else { return };
    let public = keygen(&project, "ci.key");
    let private = project.text("ci.key");
    assert_eq!(project.path("ci.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    project.run("cache keygen ci.key").prints(&public).refuses(2, "exists");
    assert_eq!(project.text("ci.key"), private);
    project.write("ci.pub", format!("\u{feff}{public}\r\n"));
    project.run("config --trust ci.pub").exits(0).prints(&public);
    let secret = private.trim().rsplit(':').next().unwrap();
    for (line, words) in [
        (format!("--trust {private}"), "this is a private key"),
        ("--trust ci.key".into(), "this is a private key"),
        (format!("--trust {}", &public[..30]), "expected a public key"),
        (format!("--sign-key {private}"), "and not a key"),
        ("--sign-key ci.pub".into(), "holds a public key"),
        ("--sign-key missing".into(), "cannot read missing"),
    ] {
        let ran = project.run(&format!("run --remote team {line} -- true"));
        assert!(!ran.stderr.contains(secret));
        ran.refuses(2, words);
    }
}
