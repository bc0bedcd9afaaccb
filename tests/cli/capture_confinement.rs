//! A captured program can do no harm.

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;

use crate::support::comgr::skip;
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

/// What a training script does to its run directories, in the working directory and on a volume.
const HOUSEKEEPING: &str = r#"set -e
    for place in . data; do (
        cd $place
        mkdir -p logs/run/2; echo new >>logs/old/log; [ "$(cat logs/old/log)" = "$(printf 'old\nnew')" ]
        chgrp 54399 logs/old/log; python3 -c 'import os; os.fchmod(os.open("spare/x/y", os.O_RDONLY), 0o600)'
        mv logs/old logs/older; [ -s logs/older/a/b/c/d/e/f/g/file ]; rm -r logs/older
        echo small >next; mv next checkpoint; [ $(cat checkpoint) = small ]
        cp -r runs/. logs/run; chmod +x logs/run/1/script; logs/run/1/script; ln runs/1/script linked
        python3 -c 'import os, shutil; os.rename("runs/1", "logs/1"); shutil.rmtree("spare"); os.rmdir("runs")'
        rm -r deep; [ "$(echo *)" = "checkpoint $([ $place = data ] || echo 'data ')linked logs" ]
    ) done
    echo "all went well"
"#;

#[test]
fn an_ordinary_user_works_in_a_groups_tree_with_a_mount_below_it() {
    let Some(project) = Project::any() else { return };
    if !rustix::process::geteuid().is_root() {
        return skip("right to act as another user");
    }
    let nested = "a/b/c/d/e/f/g/file";
    for place in ["tree", "volume"] {
        for file in
            ["logs/old/log", "spare/x/y", &format!("logs/old/{nested}"), &format!("deep/{nested}")]
        {
            project.write(format!("{place}/{file}"), "old\n");
        }
        project.write(format!("{place}/runs/1/script"), "true\n");
        project.write(format!("{place}/checkpoint"), vec![7; 3 << 20]);
    }
    project.write("housekeeping", HOUSEKEEPING);
    let shell = |script: &str| {
        Ran::of(&mut project.launched_by(&["unshare", "--mount", "sh", "-c", script]))
    };
    shell("mkdir tree/data; cp \"$0\" cs; chown -R 54321 ..; chown -R 54322:54399 tree volume; chmod -R g+ws tree volume").exits(0);
    let state = || shell("find tree volume -printf '%p %m %s %T@ %C@\\n' | sort").exits(0).stdout;
    let before = state();
    let no_network = project.cc("old_kernel.c", "no_network", &["-DNO_NETWORK_NAMESPACES"]);
    for launcher in ["", &no_network] {
        let ran = shell(&format!(
            "mount --bind volume tree/data; cd tree; setpriv --reuid 54321 --regid 54321 --groups 54399 {launcher} \
             ../cs capture --gpu MI50 --out ../a.capture -- sh ../housekeeping"
        ));
        let ran = ran.says("all went well");
        assert_eq!(
            ran.stderr.contains("no network namespaces"),
            !launcher.is_empty(),
            "{}",
            ran.stderr
        );
        assert_eq!(state(), before);
    }
    let ran = attack(&project, &no_network).exits(2).says("made a directory").says("no host");
    assert!(!ran.stderr.contains("ranks can talk"));
}

#[test]
fn a_mount_that_arrives_later_can_be_read_and_is_not_changed() {
    let Some(project) = Project::any().filter(|it| it.mounting("").is_some()) else { return };
    project.write("volume/file", "precious\n");
    project.write("train", "echo started; until [ -e auto/file ]; do sleep 0.05; done; cat auto/file; echo garbage >auto/file; cat auto/file");
    let script = "mkdir auto; mount --make-rshared /
        \"$0\" capture --once --time-limit 20 --gpu MI50 --out a.capture -- sh train 2>&1 | { read line; mount --bind volume auto; cat; }";
    Ran::of(&mut project.mounting(script).unwrap()).prints("precious\ngarbage\n");
    assert_eq!(project.text("volume/file"), "precious\n");
}

#[test]
fn a_write_that_cannot_be_discarded_is_explained_first() {
    let Some(project) = Project::any().filter(|it| it.mounting("").is_some()) else { return };
    project.write("train", "echo >crowd/new || echo died");
    let script = "mkdir crowd; mount -t tmpfs none crowd; (cd crowd; seq 20001 | xargs touch)
        \"$0\" capture --once --gpu MI50 --out a.capture -- sh train";
    let ran = Ran::of(&mut project.mounting(script).unwrap()).says("more than 20000 entries");
    let at = |words| ran.stderr.find(words).expect(&ran.stderr);
    assert!(at("/crowd, because") < at("died"));
}

#[test]
fn without_namespaces_writes_and_sockets_are_refused() {
    let Some(project) = Project::any() else { return };
    let launcher = lacking(&project, "unshare", "unshare");
    let ran = attack(&project, &launcher).exits(2);
    let ran = ran.says("can write only to $TMPDIR").says("TMPDIR has kept").says("no host");
    ran.says("/project, because namespaces are not allowed");

    let theirs = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let (theirs, new) = (theirs.path(), theirs.path().with_extension("new"));
    let script = format!(
        "echo garbage >{0}; mkdir {1} && echo shared >{1}/file && cat {1}/file; chmod 0 weights; touch -cd 2001-01-01 weights",
        theirs.display(),
        new.display()
    );
    project.write("train", script);
    let stat = || {
        fs::metadata(project.path("weights"))
            .map(|it| (it.permissions(), it.modified().unwrap()))
            .unwrap()
    };
    let before = stat();
    let line = format!("{launcher} {PROGRAM} capture --gpu MI50 --out a.capture -- sh train");
    Ran::of(&mut project.plain(&line)).says("shared\n");
    assert!(fs::read(theirs).unwrap().is_empty() && !new.exists() && stat() == before);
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
