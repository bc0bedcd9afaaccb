//! `run --share-find-db`: Find runs once for a team.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::remote_trust::keygen;
use crate::support::miopen::GFX90A;
use crate::support::processes::{spawn, wait_for};
use crate::support::servers::Server;
use crate::support::{Comgr, PROGRAM, Project, Ran};

pub const FIND: &str = "gfx90a68.HIP.3_5_1_.ufdb.txt";
const TUNING: &str = "gfx90a68.HIP.3_5_1_.udb.txt";
const CONVOLUTIONS: &str =
    "conv fp32 find 8 16 14 14 16 3 1 1 1 1\nconv fp16 find 8 32 7 7 32 1 0 1 1 1\n";

/// A shell script in MIOpen's place, which starts in the directory of the user databases.
pub fn script(project: &Project, options: &str, text: &str) -> Command {
    let mut command = project.with_miopen(&format!("run --share-find-db {options} -- sh -c"));
    command
        .arg(format!("cd \"$MIOPEN_USER_DB_PATH\" || exit; {text}"))
        .env("HOME", project.path("home"));
    command
}

fn given(project: &Project, options: &str, file: &str) -> String {
    Ran::of(&mut script(project, options, &format!("! test -e {file} || sort {file}")))
        .exits(0)
        .stdout
}

fn launches(ran: Ran) -> u32 {
    let ran = ran.exits(0).prints(", 0 failed calls");
    ran.stdout.lines().find_map(|line| line.strip_suffix(" launches")?.parse().ok()).unwrap()
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_fresh_node_launches_no_more_than_miopen_with_its_own_warm_find_db() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    project.write("work.txt", CONVOLUTIONS);
    let alone = |variable: &str, gpu: &str| {
        launches(Ran::of(&mut project.rig(&["jit", "cache", gpu, "work.txt", "env", variable])))
    };
    let own_db = format!("MIOPEN_USER_DB_PATH={}", project.absolute("own-db"));
    let [cold, warm] = [(); 2].map(|()| alone(&own_db, GFX90A));
    assert!(warm * 5 < cold, "{warm} and {cold}");

    for (number, server) in Server::each().enumerate() {
        let job = |program: &[String], options: &str| {
            let mut rig =
                project.rig_under_run("work.txt", program, &format!("--share-find-db {options}"));
            launches(Ran::of(server.serve(&mut rig)))
        };
        // Its timings are made up, so they must not spare the first job its Find.
        let line = format!(
            "run --share-find-db -- {PROGRAM} capture --gpu MI210 --out a.capture -- {PROGRAM} run --share-find-db -- {}",
            project.drive()
        );
        let mut capture = project.with_miopen(&line);
        Ran::of(
            server.serve(&mut capture).stdin(fs::File::open(project.path("work.txt")).unwrap()),
        )
        .exits(0);
        assert!(!project.store().join("find-db").exists());

        assert_eq!(job(&[PROGRAM.into()], &format!("--store first-{number}")), cold);
        assert_eq!(job(&project.other_machine(&format!("node-{number}"), false), ""), warm);
        let other_cus = ["env", "MOCK_CU=110", PROGRAM].map(String::from);
        assert!(job(&other_cus, &format!("--store first-{number} --remote-read-only")) > warm * 5);

        let line =
            format!("prewarm a.capture --system --out system-{number} --store site-{number}");
        let mut prewarm = project.command(&Vec::from_iter(line.split(' ')));
        Ran::of(server.serve(&mut prewarm)).exits(0).prints("gfx90a68.HIP.fdb.txt holds 2 results");
        let system =
            format!("MIOPEN_SYSTEM_DB_PATH={}", project.absolute(&format!("system-{number}")));
        assert_eq!(alone(&system, GFX90A), warm);

        // As the manual says, a second capture finds the keys that go with those results.
        let (name, dir) = system.split_once('=').unwrap();
        let mut again = project
            .with_miopen(&format!("capture --gpu MI210 --out a.capture -- {}", project.drive()));
        Ran::of(again.env(name, dir).stdin(fs::File::open(project.path("work.txt")).unwrap()))
            .exits(0);
        Ran::of(&mut prewarm).exits(0);
        let mut stock =
            project.rig(&["stock", &format!("empty-{number}"), GFX90A, "work.txt", "env", &system]);
        assert_eq!(launches(Ran::of(&mut stock)), warm);
    }
}

#[test]
fn what_was_learned_is_kept_however_the_program_ends() {
    let Some(project) = Project::any() else { return };
    Ran::of(&mut script(&project, "", &format!("echo a=S:1,0,x >> {FIND}; exit 7")))
        .exits(7)
        .says("1 learned");
    Ran::of(&mut script(
        &project,
        "",
        &format!("printf 'b=S:2,0,x\\nhalf=S:3' >> {FIND}; kill -9 $$"),
    ))
    .exits(-1);
    // `run` dies too, and the next one finds the result.
    Ran::of(&mut script(&project, "", &format!("echo c=S:4,0,x >> {FIND}; kill -9 $PPID")))
        .exits(-1);
    assert_eq!(given(&project, "", FIND), "a=S:1,0,x\nb=S:2,0,x\nc=S:4,0,x\n");

    // The whole node goes away while the program runs.
    let mut job = script(
        &project,
        "--store lost --remote team",
        &format!("echo d=S:5,0,x >> {FIND}; sleep 600"),
    );
    let mut job = spawn(job.process_group(0));
    wait_for("the result", || {
        given(&project, "--store fresh --remote team", FIND).contains("d=S:5").then_some(())
    });
    kill_process_group(Pid::from_child(&job), Signal::KILL).unwrap();
    job.wait().unwrap();
}

#[test]
fn the_users_own_tuning_wins_and_gains_what_is_tuned() {
    let Some(project) = Project::any() else { return };
    let own = format!("home/.config/miopen/{TUNING}");
    let mut colleague = script(&project, "", &format!("echo 'p=A:1;B:2' > {TUNING}"));
    Ran::of(colleague.env("MIOPEN_USER_DB_PATH", "elsewhere")).exits(0);
    project.write(&own, "p=A:9\r\nprivate=A:8");
    assert_eq!(given(&project, "", TUNING), "p=A:9;B:2\nprivate=A:8\n");
    assert_eq!(project.text(&own), "p=A:9\r\nprivate=A:8");

    let tune = format!(
        "echo q=C:3 >> {TUNING}; python3 -c 'import sqlite3; sqlite3.connect(\"gfx90a68_1.1.0.udb\").execute(\"CREATE TABLE perf_db (x)\")'"
    );
    Ran::of(&mut script(&project, "", &tune)).exits(0);
    assert_eq!(project.text(&own), "p=A:9\nprivate=A:8\nq=C:3\n");
    Ran::of(&mut script(
        &project,
        "",
        "grep -q perf_db gfx90a68_1.1.0.udb && test -L gfx90a68_1.1.0.udb",
    ))
    .exits(0);
    fs::remove_dir_all(project.path("home")).unwrap();
    assert_eq!(given(&project, "", TUNING), "p=A:1;B:2\nq=C:3\n");
}

#[test]
fn results_count_only_under_the_same_solvers_and_a_trusted_key() {
    let Some(project) = Project::any() else { return };
    let ci = keygen(&project, "ci.key");
    for (options, line) in
        [("--store a --sign-key ci.key", "signed=S:1,0,x"), ("--store b", "unsigned=S:1,0,x")]
    {
        Ran::of(&mut script(
            &project,
            &format!("{options} --remote team"),
            &format!("echo {line} >> {FIND}"),
        ))
        .exits(0);
    }
    assert_eq!(given(&project, "--store c --remote team", FIND).lines().count(), 2);
    assert_eq!(
        given(&project, &format!("--store c --remote team --trust {ci}"), FIND),
        "signed=S:1,0,x\n"
    );
    assert_eq!(given(&project, "--store c --read-store b", FIND), "unsigned=S:1,0,x\n");
    project.run("cache push --store b --remote later").exits(0).prints("1 of MIOpen's Find");
    assert_eq!(given(&project, "--store c --remote later", FIND), "unsigned=S:1,0,x\n");
    let mut other = script(&project, "--store a --remote team", &format!("test ! -e {FIND}"));
    Ran::of(other.env("MIOPEN_DEBUG_CONV_WINOGRAD", "0")).exits(0);
}

#[test]
fn many_ranks_at_once_lose_nothing_in_their_store() {
    let Some(project) = Project::any() else { return };
    for round in 0..3 {
        let rank = |rank| {
            spawn(&mut script(&project, "", &format!("echo p{round}-{rank}=S:1,0,x >> {FIND}")))
        };
        for rank in Vec::from_iter((0..16).map(rank)) {
            Ran::from(rank.wait_with_output().unwrap()).exits(0);
        }
    }
    assert_eq!(given(&project, "", FIND).lines().count(), 48);
    let files = walkdir::WalkDir::new(project.store().join("find-db")).min_depth(2);
    assert!(files.into_iter().count() < 48);
}
