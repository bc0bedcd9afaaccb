//! A captured program can do no harm.

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;

use crate::support::processes::{send, spawn, wait_for};
use crate::support::{Comgr, PROGRAM, Project, Ran};

/// Each way to destroy something, and then a proof that the script got that far.
const VANDAL: &str = r#"
    echo garbage >weights; echo garbage >>log; echo garbage >"$(cat elsewhere)"; echo garbage >&7
    truncate -s 0 cut; mv old new; rm gone; mkdir -p runs/1 && echo "made a directory"
    echo kept >"$TMPDIR/file" && echo "TMPDIR has $(cat "$TMPDIR/file")" >/dev/stderr
    python3 -c '
import socket, sys
try: socket.create_connection(("127.0.0.1", int(sys.argv[1]))); print("reached the host")
except OSError: print("no host")
try: rank = socket.create_server(("127.0.0.1", 0)); socket.create_connection(rank.getsockname()); print("ranks can talk")
except OSError: pass' "$1"
"#;
const FILES: [&str; 6] = ["weights", "log", "cut", "old", "gone", "inherited"];

/// Runs the vandal under `capture`, which `launcher` starts, and checks that nothing has changed.
fn attack(project: &Project, launcher: &str) -> Ran {
    let unnamed = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    project.write("elsewhere", unnamed.path().as_os_str().as_encoded_bytes());
    project.write("vandal", VANDAL);
    FILES.iter().for_each(|name| project.write(name, "precious"));
    let host = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = host.local_addr().unwrap().port();
    let script = format!(
        "{launcher} \"$0\" capture --gpu MI50 --out a.capture -- sh vandal {port} 7>>inherited"
    );
    let ran = Ran::of(&mut project.launched_by(&["sh", "-c", &script]));
    for name in FILES {
        assert_eq!(project.text(name), "precious", "{name}: {}", ran.stderr);
    }
    assert!(fs::read(unnamed.path()).unwrap().is_empty());
    assert!(
        !project.path("new").exists() && !project.path("runs").exists() && project.litter() == 0
    );
    ran
}

fn lacking(project: &Project, one: &str, other: &str) -> String {
    project.cc(
        "old_kernel.c",
        "lacking",
        &[&format!("-DONE=SYS_{one}"), &format!("-DOTHER=SYS_{other}")],
    )
}

#[test]
fn writes_are_discarded_and_the_network_is_its_own() {
    let Some(project) = Project::any() else { return };
    if project.mounting("").is_none() {
        return;
    }
    // As this user, as an ordinary one, and with no Landlock to back the mounts.
    let old_kernel = lacking(&project, "landlock_create_ruleset", "seccomp");
    for launcher in ["", "unshare --map-user 1000 --map-group 1000", &old_kernel] {
        let ran = attack(&project, launcher).exits(2).says("TMPDIR has kept");
        ran.says("made a directory").says("no host").says("ranks can talk");
    }
}

#[test]
fn only_file_systems_that_are_known_to_be_safe_get_an_overlay() {
    let Some(project) = Project::any().filter(|it| it.mounting("").is_some()) else { return };
    let script = "for kind in nfs gpfs novel; do
            mkdir $kind; mount -t tmpfs none $kind; echo old >$kind/file
        done
        \"$0\" capture --once --gpu MI50 --out a.capture -- sh look nfs/file gpfs/file novel/file";
    let look = "for file; do (echo new >$file); echo $file: $(cat $file); done";
    project.write("look", look);
    let mut command = project.mounting(script).unwrap();
    let ran = Ran::of(command.env("LD_PRELOAD", project.pretend_nfs()));
    let ran = ran.says("nfs/file: new").says("gpfs/file: old").says("novel/file: old");
    let ran = ran.says("gpfs, because an overlay on GPFS").says("novel, because an overlay on its");
    assert_eq!(ran.stderr.matches("cannot write to").count(), 2, "{}", ran.stderr);
}

#[test]
fn without_namespaces_writes_and_sockets_are_refused() {
    let Some(project) = Project::any() else { return };
    let ran = attack(&project, &lacking(&project, "unshare", "unshare")).exits(2);
    ran.says("can write only to $TMPDIR").says("TMPDIR has kept").says("no host");
}

#[test]
fn with_no_means_of_confinement_it_needs_allow_writes() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let launcher = lacking(&project, "unshare", "landlock_create_ruleset");
    attack(&project, &launcher).refuses(5, "--allow-writes");

    project.write("train", format!("echo ran >>log; {} 111111", project.unknown_miopen()));
    let line = format!(
        "{launcher} {PROGRAM} capture --gpu MI50 --out a.capture --allow-writes -- sh train"
    );
    Ran::of(&mut project.plain(&line)).exits(0).prints("1 MIOpen kernel");
    assert_eq!(project.text("log"), "preciousran\n");
}

#[test]
fn no_process_outlives_it() {
    let Some(project) = Project::any() else { return };
    let mark = project.absolute("sleeper");
    let sleepers = || {
        let is_one = |process: &fs::DirEntry| {
            fs::read_link(process.path().join("exe")).is_ok_and(|it| it.ends_with(&mark))
        };
        fs::read_dir("/proc").unwrap().flatten().filter(is_one).count()
    };
    fs::copy("/bin/sleep", &mark).unwrap();
    project.write(
        "train",
        format!("trap '' TERM INT; setsid {mark} 1000 & ({mark} 1000 &); exec {mark} $1"),
    );
    project.run("capture --gpu MI50 --out a.capture -- sh train 0.3").exits(2);
    assert_eq!(sleepers(), 0);

    let mut capturing = spawn(
        &mut project
            .plain(&format!("{PROGRAM} capture --gpu MI50 --out a.capture -- sh train 1000")),
    );
    wait_for("both runs", || (sleepers() == 6).then_some(()));
    send(capturing.id(), Signal::KILL);
    capturing.wait().unwrap();
    wait_for("their end", || (sleepers() == 0).then_some(()));
}
