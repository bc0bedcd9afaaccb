//! `env` protects every later program, through a server that looks after itself.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::Signal;

use crate::support::processes::{is_gone, send, wait_for};
use crate::support::{Comgr, PROGRAM, Project, Ran, Session, elf, installed_program, worker};

fn project() -> Option<Project> {
    Project::with(Comgr::V2_4)
}

#[test]
fn a_program_survives_a_crash_and_a_second_shell_gets_hits() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.write("bad.hip", "#pragma clang __debug parser_crash");
    project.kernel("good.hip", "#define VALUE 111111");
    let line = format!("{} 1 bad.hip good.hip --gpu-architecture=gfx90a", project.hiprtc_client());
    assert_eq!(project.server_status()["running"], false);
    for _ in 0..2 {
        let ran = Ran::of(project.shell_with_env("").args(line.split(' '))).exits(1);
        let id = project.run("crashes --json").id();
        ran.prints("good.hip: status 0").says(&format!("next: comgr-sandbox minimize {id:.12}"));
        assert!(elf::stores(&project.read("good.hip.co"), 111111));
    }
    let status = project.server_status();
    assert_eq!(["compiled", "hits", "crashes", "bypassed"].map(|name| &status[name]), [2, 2, 2, 0]);
    let socket = Path::new(status["socket"].as_str().unwrap());
    for private in [socket, socket.parent().unwrap()] {
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    let jobs = project.run("jobs --json").rows();
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| &job["hits"])), [1, 1, 0]);
    assert!(jobs.iter().all(|job| job["program"].as_str().unwrap().contains("hiprtc_client")));

    let pid = project.server_pid();
    project.run("server stop").exits(0).prints("stopped");
    assert!(is_gone(pid) && !socket.exists() && project.litter() == 0);
    project.run("server stop").exits(0).prints("no server");
}

#[test]
fn ranks_share_one_server_and_notice_no_child() {
    let Some(project) = project() else { return };
    let mut ranks = [(); 6].map(|()| project.session_with_env(""));
    for rank in &mut ranks {
        rank.ask("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD]), (open_files := os.listdir('/proc/self/fd'))");
    }
    ranks.iter_mut().for_each(|rank| rank.send("asm(111111)"));
    for mut rank in ranks {
        assert_eq!(rank.reply(), "ok");
        rank.expect(
            "signal.sigpending(), open_files == os.listdir('/proc/self/fd')",
            "(set(), True)",
        );
        rank.expect("open(f'/proc/self/task/{os.getpid()}/children').read()", "");
        // This would not return if the server had kept the pipe.
        assert_eq!(rank.finish().exits(0).stderr, "");
    }
    let status = project.server_status();
    assert_eq!([&status["compiled"], &status["hits"]], [1, 5]);
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_killed_or_suspended_server_costs_one_retry() {
    let Some(project) = project() else { return };
    let mut session = project.session_with_env("");
    session.expect("asm(111111)", "ok");
    send(project.server_pid(), Signal::KILL);
    session.expect("asm(222222)", "ok").send("spin(3_000_000)");
    let second = project.server_pid();
    worker(second, None);
    send(second, Signal::KILL);
    assert_eq!(session.reply(), "ok");

    let third = project.server_pid();
    send(third, Signal::STOP);
    project.run("server status").refuses(5, "does not answer");
    session.expect("asm(333333)", "ok");
    send(third, Signal::CONT);
    wait_for("the old server to leave", || is_gone(third).then_some(()));
    assert_eq!(project.server_status()["compiled"], 1);
    assert_eq!(session.finish().exits(0).stderr, "");
}

#[test]
fn a_compile_that_loses_two_servers_fails_and_is_not_run_in_the_program() {
    let Some(project) = project() else { return };
    let mut session = project.session_with_env("");
    session.send("spin()");
    let mut killed = None;
    for _ in 0..2 {
        let is_new = |pid: &u64| Some(*pid as u32) != killed;
        let server =
            wait_for("a server", || project.server_status()["pid"].as_u64().filter(is_new)) as u32;
        worker(server, None);
        send(server, Signal::KILL);
        killed = Some(server);
    }
    assert_eq!(session.reply(), "failed");
    session.expect("asm(111111)", "ok");
    session.finish().exits(0).says("not repeated inside the program");
}

#[test]
fn the_server_leaves_when_idle_and_comes_back() {
    let Some(project) = project() else { return };
    let mut shell = project.shell_with_env("");
    let mut session =
        Session::start(shell.env("COMGR_SANDBOX_IDLE_TIMEOUT", "0.5"), &project.comgr.library());
    for _ in 0..2 {
        session.expect("crash()", "failed");
        wait_for("the server to leave", || (project.litter() == 0).then_some(()));
        assert_eq!(project.server_status()["running"], false);
    }
    session.finish().exits(0);
}

#[test]
fn an_upgrade_replaces_the_server_and_a_removal_is_announced_once() {
    for (option, outcome) in [("", "ok"), ("--strict", "failed")] {
        let Some(project) = project() else { return };
        let install = || {
            Ran::of(&mut project.program(&["cp", PROGRAM, "new"])).exits(0);
            fs::rename(project.path("new"), project.path("tool")).unwrap();
        };
        let status = || Ran::of(&mut project.plain("./tool server status --json")).row();
        install();
        let script = format!("eval \"$(./tool env {option})\" && exec \"$@\"");
        let mut session = Session::start(
            &mut project.program(&["sh", "-c", &script, "sh"]),
            &project.comgr.library(),
        );
        session.expect("asm(111111)", "ok");
        let old = status()["pid"].as_u64().unwrap() as u32;
        install();
        session.expect("asm(111111)", "ok");
        wait_for("the old server to leave", || is_gone(old).then_some(()));
        assert_eq!(status()["hits"], 1);

        fs::remove_file(project.path("tool")).unwrap();
        session.expect("asm(222222)", outcome).expect("asm(333333)", outcome);
        install();
        session.expect("crash()", "failed");
        assert_eq!(status()["bypassed"], if option.is_empty() { 2 } else { 0 });
        let said = session.finish().exits(0).says("cannot run").stderr;
        assert_eq!(said.matches("warning: ").count(), usize::from(option.is_empty()), "{said}");
    }
}

#[test]
fn only_processes_with_the_same_files_limits_and_store_share_a_server() {
    let Some(project) = project().filter(|it| it.mounting("").is_some()) else { return };
    let socket = |launcher: &str| {
        let status =
            Ran::of(&mut project.plain(&format!("{launcher} {PROGRAM} server status --json")));
        status.exits(0).row()["socket"].as_str().unwrap().to_owned()
    };
    let launchers = [
        "",
        "env COMGR_SANDBOX_STORE=other",
        "env SLURM_JOB_ID=7",
        "unshare --map-root-user --mount",
        "prlimit --as=8000000000",
    ];
    assert_eq!(BTreeSet::from(launchers.map(socket)).len(), launchers.len());
    assert_eq!(socket("env -C / TMPDIR=/var/tmp"), socket(""));

    // A process that changes its limits or its cgroup moves to another server.
    let mut session = project.session_with_env("");
    session
        .expect("asm(111111)", "ok")
        .ask("resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))");
    session.expect("asm(222222)", "ok");
    assert_eq!(project.server_status()["compiled"], 1);
    session.finish().exits(0);
    let hierarchies = ["/sys/fs/cgroup/pids", "/sys/fs/cgroup"].map(Path::new);
    let Some(cgroup) = hierarchies
        .iter()
        .find(|it| it.join("cgroup.procs").exists())
        .and_then(|it| tempfile::tempdir_in(it).ok())
    else {
        return println!("no cgroup can be made here");
    };
    let mut session = project.session_with_env("");
    session.expect("asm(333333)", "ok");
    fs::write(cgroup.path().join("cgroup.procs"), session.process.id().to_string()).unwrap();
    session
        .expect("asm(444444)", "ok")
        .expect(&format!("os.system('{PROGRAM} server stop | grep -q stopped')"), "0");
    assert_eq!(project.server_status()["compiled"], 2);
    session.finish().exits(0);
    wait_for("the cgroup to empty", || fs::remove_dir(cgroup.path()).ok());
}

#[test]
fn each_program_has_its_own_options() {
    let Some(project) = project() else { return };
    let [mut hasty, mut verbose] = ["--timeout 0.5", "-v"].map(|it| project.session_with_env(it));
    // A hit needs no time, however busy the machine is.
    verbose.expect("asm(111111), asm(111111)", "('ok', 'ok')");
    hasty.expect("spin(), asm(111111)", "('failed', 'ok')");
    assert!(!hasty.finish().says("time limit of 0.5 s").stderr.contains("hit in"));
    verbose.finish().says("hit in");
    assert_eq!(project.server_status()["hits"], 2);
}

#[test]
fn every_shell_turns_it_on_and_off_and_keeps_the_users_own() {
    let Some(project) = Project::any() else { return };
    let own = project.cc("novel_setter.c", "own.so", &["-shared"]);
    let earlier = project.cc("novel_setter.c", "sandbox-interposer-0.so", &["-shared"]);
    let store = project.absolute("it's $a \\ \"store\"!x");
    for (shell, syntax, eval) in [
        ("dash", "sh", "eval \"$(%)\""),
        ("fish", "fish", "% | source"),
        ("tcsh", "csh", "eval \"`%`\""),
    ] {
        let Some(shell) = installed_program(shell) else { continue };
        let env = |options| eval.replace('%', &format!("{PROGRAM} env --shell {syntax} {options}"));
        let script = [
            env(""),
            env("--strict"),
            "env".into(),
            "echo =====".into(),
            env("--unset"),
            "env".into(),
        ];
        let mut command = project.program(&[shell.to_str().unwrap(), "-c", &script.join("; ")]);
        command
            // An earlier release preloaded its interposer.
            .env("LD_PRELOAD", format!("{own}:{earlier}"))
            .env("COMGR_SANDBOX_STORE", &store)
            .env("HOME", project.path("home"));
        let ran = Ran::of(&mut command).exits(0);
        let (on, off) = ran.stdout.split_once("=====").unwrap();
        let installed = project.absolute("home/.local/share/comgr-sandbox");
        assert!(on.contains(&format!("LD_AUDIT={installed}/")), "{on}");
        assert!(
            on.contains(&format!("COMGR_SANDBOX_STORE={store}\n")) && on.contains("STRICT=1"),
            "{on}"
        );
        assert_eq!((on.matches("interposer").count(), &*ran.stderr), (1, ""));
        assert!(off.contains(&format!("LD_PRELOAD={own}\n")), "{off}");
        assert!(!["LD_AUDIT", "STRICT", "_PROGRAM"].iter().any(|name| off.contains(name)), "{off}");
    }
}

#[test]
fn a_program_without_comgr_starts_nothing_and_sees_nothing() {
    let Some(project) = Project::any() else { return };
    let script = "ls /proc/self/fd; grep -E '^(Sig[BIC]|Threads)' /proc/self/status";
    let plain = Ran::of(&mut project.program(&["sh", "-c", script]));
    let ours = Ran::of(project.shell_with_env("").args(["sh", "-c", script])).exits(0);
    assert_eq!((ours.stdout, ours.stderr), (plain.stdout, plain.stderr));
    assert_eq!(project.server_status()["running"], false);
}
