//! Results reach other machines through a remote store.

use std::fs;
use std::process::Command;
use std::time::Duration;

use bstr::ByteSlice;
use serde_json::Value;

use crate::support::elf::stores;
use crate::support::miopen::workload;
use crate::support::servers::{Proxy, Server};
use crate::support::{Comgr, KERNEL, PROGRAM, Project, Ran};

pub fn counters(project: &Project, store: &str) -> [u64; 5] {
    let row = project.run(&format!("cache stats --json --store {store}")).exits(0).row();
    ["direct_hits", "ir_hits", "remote_hits", "misses", "remote_errors"]
        .map(|it| row[it].as_u64().unwrap())
}

/// Builds `k.hip` with this store and the server, and checks whether that was a hit.
#[track_caller]
pub fn build(project: &Project, server: &Server, store: &str, line: &str, cached: bool) -> Ran {
    let mut command = project.build_command(&format!("k.hip --store {store} {line}"));
    let ran = Ran::of(server.serve(&mut command)).exits(0);
    assert_eq!(ran.row()["cached"], cached, "{store} {line}: {}", ran.stderr);
    ran
}

fn on(machine: &[String], project: &Project, line: &str) -> Command {
    project
        .program(&Vec::from_iter(machine.iter().map(String::as_str).chain(line.split_whitespace())))
}

#[test]
fn both_kinds_of_hit_travel_and_a_local_hit_makes_no_request() {
    for server in Server::each() {
        let Some(project) = Project::any() else { return };
        project.kernel("k.hip", "#include \"value.h\"");
        project.write("value.h", "#define VALUE 111111\n");
        assert_eq!(build(&project, &server, "a", "", false).stderr, "");
        let compiled = project.read("out");
        build(&project, &server, "b", "", true);
        assert_eq!((project.read("out"), counters(&project, "b")), (compiled, [1, 0, 1, 0, 0]));

        // The server has no header, so this rests on the first machine's IR.
        project.write("value.h", "// edited\n#define VALUE 111111\n");
        build(&project, &server, "c", "-DUNUSED", true);
        assert_eq!(counters(&project, "c"), [0, 1, 1, 0, 0]);
        let proxy = Proxy::to(&server, Duration::ZERO);
        let through_proxy = format!("--remote {}", server.url_at(proxy.port));
        for (store, line) in [("a", ""), ("b", "-DOTHER"), ("c", "-DUNUSED"), ("c", "-DOTHER")] {
            build(&project, &server, store, &format!("{line} {through_proxy}"), true);
        }
        assert_eq!(proxy.requests(), 0);

        // Each variant of a header has an entry of its own under the one key.
        project.write("value.h", "#define VALUE 222222\n");
        build(&project, &server, "d", &through_proxy, false);
        assert!(proxy.requests() > 0);
        for value in [111111, 222222] {
            project.write("value.h", format!("#define VALUE {value}\n"));
            build(&project, &server, &format!("f{value}"), "", true);
            assert!(stores(&project.read("out"), value));
            assert_eq!(counters(&project, &format!("f{value}")), [1, 0, 1, 0, 0]);
        }
        project.run("cache verify --store c").exits(0);
    }
}

#[test]
fn a_directory_is_a_remote_and_a_read_only_user_sends_nothing() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#define VALUE 111111");
    project
        .build("k.hip --store a --remote team/kernels --remote-read-only")
        .exits(0)
        .says("no such directory");
    assert!(!project.path("team").exists());
    project.built("k.hip --store b --remote team/kernels", false);
    let url = format!("file://{}", project.absolute("team/kernels"));
    assert!(stores(&project.built(&format!("k.hip --store c --remote {url}"), true), 111111));
    project
        .run(&format!("cache stats --store c --remote {url} --zero"))
        .prints("remote 1 of the hits, 0 refused as untrusted, 0 errors; /");
    assert_eq!(counters(&project, "c"), [0; 5]);
}

#[test]
fn push_sends_what_was_compiled_here_before_there_was_a_remote() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#define VALUE 111111");
    project.built("k.hip", false);
    project.run("cache push").refuses(2, "--remote");
    project.run("cache push --remote k.hip/team").exits(5).says("Not a directory");
    project.run("cache push --remote team").exits(0).prints("sent 1 result");
    project.built("k.hip --store b --remote team", true);
    project.run("cache push --store b --remote other").exits(0).prints("sent 0 results");
}

#[test]
fn a_batch_asks_for_its_keys_before_their_jobs_start() {
    let (Some(project), Some(server)) = (Project::any(), Server::nginx("")) else { return };
    let files = Vec::from_iter((0..12).map(|number| format!("k{number}.s")));
    files
        .iter()
        .enumerate()
        .for_each(|(number, file)| project.write(file, format!(".long {number}\n")));
    // One command each, so that there is no list of objects to read ahead from.
    for file in &files {
        Ran::of(server.serve(&mut project.build_command(file))).exits(0);
    }
    // The first answer is too late, so only what was asked for by then is asked for at all.
    let proxy = Proxy::to(&server, Duration::from_secs(600));
    let line = format!(
        "build -j1 -nogpuinc --arch gfx90a -o all/ --store b --remote-read-only --remote {}",
        server.url_at(proxy.port)
    );
    project.run(&format!("{line} {}", files.join(" "))).exits(0).says("too slow");
    assert!(proxy.requests() >= 12, "{}", proxy.requests());
    let rows = project
        .run(&format!(
            "build -nogpuinc --arch gfx90a -o all/ --store c --json --remote {} {}",
            server.url(),
            files.join(" ")
        ))
        .rows();
    assert!(rows.len() == 12 && rows.iter().all(|row| row["cached"] == true));
}

#[test]
fn a_nameless_hiprtc_program_compiles_nothing_on_a_second_machine() {
    for server in Server::each() {
        let Some(project) = Project::with(Comgr::V2_8) else { return };
        let client = project.hiprtc_client();
        let machine = project.other_machine("second", true);
        let run = |mut command: Command, dir: &str| {
            project.write(format!("{dir}/k.hip"), format!("#define VALUE 111111\n{KERNEL}"));
            let ran = Ran::of(server.serve(&mut command).current_dir(project.path(dir))).exits(0);
            assert!(stores(&project.read(format!("{dir}/k.hip.co")), 111111));
            ran
        };
        let line = format!("run --json -- {client} 1 k.hip as= --offload-arch=gfx90a");
        let calls = run(on(&[PROGRAM.into()], &project, &line), ".").summary()["compiled"]
            .as_u64()
            .unwrap();
        let moved = line.replace(
            project.hiprtc().to_str().unwrap(),
            &project.absolute("second/rocm/lib/libhiprtc.so.6"),
        );
        let second = run(on(&machine, &project, &moved), "second").counts(0, calls);
        assert!(calls > 0 && second.summary()["remote_hits"] == calls, "{}", second.stderr);
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn resnet50_compiles_nothing_on_a_second_machine() {
    for server in Server::each() {
        let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
        let run = |program: &[String]| {
            let mut rig = project.rig_under_run(&workload("resnet50.txt"), program, "");
            Ran::of(server.serve(&mut rig)).exits(0).prints(", 0 failed calls")
        };
        let first = run(&[PROGRAM.into()]).summary();
        let calls = first["compiled"].as_u64().unwrap() + first["hits"].as_u64().unwrap();
        assert!(first["compiled"].as_u64() > Some(20), "{first}");
        run(&project.other_machine("second", true)).counts(0, calls);
        let [direct, by_ir, remote, ..] = counters(&project, "second/store");
        assert!(by_ir > direct && remote > 20, "the other machine used this ROCm");
    }
}

#[test]
fn prewarm_takes_from_the_remote_and_the_server_of_env_sends_to_it() {
    let (Some(project), Some(server)) = (Project::with(Comgr::V2_4), Server::s3()) else { return };
    let capture = crate::support::corpus("formats/capture-1/kernels.capture");
    let prewarm = |store: &str| {
        let line =
            format!("prewarm {capture} --out out-{store} --allow-mismatch --json --store {store}");
        let rows = Ran::of(server.serve(&mut project.with_miopen(&line))).exits(0).rows();
        Vec::from_iter(rows.iter().map(|row| row["cached"].clone()))
    };
    assert!(prewarm("a").contains(&Value::Bool(false)));
    assert_eq!(prewarm("b"), [true; 3]);

    project.kernel("k.hip", "#define VALUE 333333");
    let client = format!("{} 1 k.hip --offload-arch=gfx90a", project.hiprtc_client());
    let script = format!(
        "eval \"$({PROGRAM} env)\" && {client}; status=$?; {PROGRAM} server stop; exit $status"
    );
    Ran::of(server.serve(&mut project.program(&["sh", "-c", &script])))
        .exits(0)
        .prints("stopped the server");
    let mut second = project.with_miopen(&format!("run --json --store c -- {client}"));
    let summary = Ran::of(server.serve(&mut second)).exits(0).summary();
    assert!(summary["compiled"] == 0 && summary["hits"] != 0, "{summary}");
}

/// What one who has the source could decrypt, by the recipe in `docs/reference.md`.
fn opened(server: &Server, key: &[u8]) -> Option<Vec<u8>> {
    use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
    const HEADER: &[u8] = b"comgr-sandbox remote 1\n";
    let derived = |purpose: &[u8]| {
        ring::digest::digest(&ring::digest::SHA256, &[HEADER, purpose, key].concat())
    };
    let mut object = server.read(&hex::encode(derived(b"name")))?;
    let (nonce, sealed) = object[HEADER.len()..].split_first_chunk_mut().unwrap();
    let cipher =
        LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, derived(b"cipher").as_ref()).unwrap());
    let plain =
        cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed).unwrap();
    let frame = &plain[plain.find(b"\x28\xb5\x2f\xfd").unwrap()..];
    Some(
        zstd::decode_all(&frame[..zstd::zstd_safe::find_frame_compressed_size(frame).unwrap()])
            .unwrap(),
    )
}

#[test]
fn no_source_header_or_argument_is_sent_even_in_encrypted_form() {
    const MARKER: &str = "MARKER_4f1c9e";
    for (server, comgr) in Server::each().zip([Comgr::V2_4, Comgr::V2_8]) {
        let Some(project) = Project::with(comgr) else { return };
        project.write(
            "value.h",
            format!(
                "// {MARKER}\nstatic const char unused[] = \"{MARKER}\";\n#define VALUE 111111\n"
            ),
        );
        project.kernel("k.hip", &format!("// {MARKER}\n#include \"value.h\""));
        project.kernel("crash.hip", &format!("// {MARKER}\n#pragma clang __debug parser_crash"));
        project.kernel("error.hip", MARKER);
        let run = |line: &str| Ran::of(server.serve(&mut project.with_miopen(line)));
        for emit in ["code-object", "preprocessed", "bc", "ir", "asm"] {
            run(&format!("build k.hip -nogpuinc --arch gfx90a -o out --emit {emit} -MD")).exits(0);
        }
        run("build crash.hip error.hip -nogpuinc --arch gfx90a -o all/").exits(3);
        let client = project.hiprtc_client();
        fs::rename(project.path("hiprtc_client"), project.path(MARKER)).unwrap();
        let client = client.replace("hiprtc_client", MARKER);
        // The second compile precompiles hiprtc's header.
        project.kernel("l.hip", &format!("// {MARKER} too\n#include \"value.h\""));
        run(&format!("run -- env X={MARKER} {client} 1 k.hip l.hip -I. --offload-arch=gfx90a"))
            .exits(0);

        let objects = server.objects();
        assert!(
            objects
                .iter()
                .all(|(name, bytes)| !name.contains(MARKER) && !bytes.contains_str(MARKER))
        );
        let database = project.database();
        let mut select = database.prepare("SELECT DISTINCT key FROM jobs").unwrap();
        let keys = select.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap();
        let sent = Vec::from_iter(keys.filter_map(|key| opened(&server, &key.unwrap())));
        assert!(
            sent.len() >= 8 && sent.iter().all(|it| it.contains_str("gfx90a")),
            "{}",
            sent.len()
        );
        assert!(sent.iter().all(|it| !it.contains_str(MARKER) && !it.contains_str("CPCH")));
    }
}
