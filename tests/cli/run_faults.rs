//! No fault of the machine's or of ours stops, stalls or silently exposes a program.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use bstr::ByteSlice;
use rustix::process::Signal;

use crate::support::processes::{is_gone, send, status_field, wait_for};
use crate::support::{Comgr, PROGRAM, Project, Ran, Session, fork_servers, worker};

fn project() -> Option<Project> {
    Project::with(Comgr::V2_4)
}

#[test]
fn a_killed_compile_gets_one_more_worker_and_never_runs_in_the_program() {
    let Some(project) = project() else { return };
    let mut session = project.session("");
    let run = session.process.id();
    session.send("spin()");
    let first = worker(run, None);
    send(first, Signal::KILL);
    let second = worker(run, Some(first));
    assert_eq!(fs::read_to_string(format!("/proc/{second}/oom_score_adj")).unwrap(), "1000\n");
    send(second, Signal::KILL);
    assert_eq!(session.reply(), "failed");
    session.expect("asm(111111)", "ok");
    session.finish().exits(0).counts(1, 0).says("killed from outside");
}

#[test]
fn a_suspended_or_killed_fork_server_costs_no_call() {
    let Some(project) = project() else { return };
    let mut session = project.session("");
    session.expect("asm(111111)", "ok");
    for (signal, value) in [(Signal::STOP, 222222), (Signal::KILL, 333333)] {
        send(fork_servers(session.process.id())[0], signal);
        session.expect(&format!("asm({value})"), "ok");
    }
    session.finish().exits(0).counts(3, 0);
}

#[test]
fn an_idle_fork_server_does_not_grow() {
    let Some(project) = project() else { return };
    let mut session = project.session("");
    session.expect("{asm(111111 + n) for n in range(8)}", "{'ok'}");
    let private = status_field(fork_servers(session.process.id())[0], "RssAnon:").unwrap();
    assert!(private.strip_suffix(" kB").unwrap().parse::<u32>().unwrap() < 64 << 10, "{private}");
    session.finish().exits(0);
}

#[test]
fn a_new_process_gets_the_comgr_that_has_replaced_the_old() {
    let Some(project) = project() else { return };
    let old = fs::read(project.comgr.library()).unwrap();
    project.write("lib/libamd_comgr.so.2", &old);
    project.write(
        "new",
        old.replace("Debian \0", "Update \0").replace("Debian clang", "Update clang"),
    );
    let library = project.path("lib/libamd_comgr.so.2");
    let start = || Session::start(&mut project.shell_with_env(""), &library);
    let mut before = start();
    before.expect("b'Update' in kernel(1)", "False");
    fs::rename(project.path("new"), &library).unwrap();
    let mut after = start();
    after.expect("b'Update' in kernel(1)", "True").expect("crash()", "failed");
    // No worker can load the old one any more.
    before.expect("b'Update' in kernel(1)", "False");
    assert_eq!(before.finish().exits(0).stderr.matches("restart it").count(), 1);
    assert_eq!(project.server_status()["bypassed"], 2);
}

#[test]
fn a_call_that_cannot_be_sandboxed_is_counted_or_refused_and_the_next_is_protected() {
    for (option, outcome) in [("", "ok"), ("--strict", "failed")] {
        let Some(project) = project() else { return };
        let mut session = project.session(option);
        let limit = |soft| {
            let hard = "resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE)[1]";
            format!("resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, ({soft}, {hard}))")
        };
        session.ask(&limit("len(os.listdir(f'/proc/{os.getppid()}/fd')) + 3"));
        session.expect("asm(111111)", outcome).expect("asm(222222)", outcome);
        session.ask(&limit("1000"));
        session.expect("crash()", "failed");
        let ran = session.finish().exits(0);
        let (counted, warnings) = if option.is_empty() { ("bypassed", 1) } else { ("errors", 0) };
        assert_eq!((&ran.summary()[counted], &ran.summary()["crashes"]), (&2.into(), &1.into()));
        assert_eq!(
            ran.stderr.matches("goes to comgr directly").count(),
            warnings,
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn a_program_stays_protected_whatever_it_removes() {
    for removal in [
        "os.mkdir('gone'), os.chdir('gone'), os.rmdir('../gone')",
        "os.environ.clear(), ctypes.CDLL(None).clearenv()",
        "os.system('rm -r \"$TMPDIR\"/*')",
        "os.system('rm -r \"$TMPDIR\"')",
        "os.system('rm -r \"$COMGR_SANDBOX_STORE\"')",
        "os.system('truncate -s 0 \"$COMGR_SANDBOX_STORE\"/store.sqlite*')",
        "os.system('truncate -s 0 \"$COMGR_SANDBOX_STORE\"/store.sqlite-shm')",
        "os.system('truncate -s 5000 \"$COMGR_SANDBOX_STORE\"/store.sqlite')",
    ] {
        let Some(project) = project() else { return };
        let mut session = project.session("");
        session.expect("asm(111111)", "ok").ask(removal);
        session.expect("asm(222222), asm(222222), crash()", "('ok', 'ok', 'failed')");
        let id = session.finish().exits(0).counts(2, 1).summary()["crash_ids"][0].clone();
        project.run(&format!("show {}", id.as_str().expect(removal))).exits(0);
    }
}

#[test]
fn a_full_disk_stops_no_compile() {
    for (variable, hits) in [("TMPDIR", 2), ("COMGR_SANDBOX_STORE", 1)] {
        let Some(project) = project() else { return };
        fs::create_dir(project.path("disk")).unwrap();
        let script = format!(
            "mount -t tmpfs -o size=16m none disk && {variable}=$PWD/disk exec \"$0\" run --json -- \"$@\""
        );
        let Some(mut command) = project.mounting(&script) else { return };
        let mut session = Session::start(&mut command, &project.comgr.library());
        session.expect("asm(111111)", "ok").ask("os.system('cat /dev/zero >disk/filler')");
        session
            .expect("{asm(111111), asm(222222), asm(222222)}", "{'ok'}")
            .expect("crash()", "failed");
        let ran = session.finish().exits(0).counts(4 - hits, hits);
        assert_eq!(
            ran.stderr.matches("not being stored").count() as u64,
            2 - hits,
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn without_a_store_or_a_temporary_directory_compiles_are_still_sandboxed() {
    let Some(project) = project() else { return };
    let mut command = project.command(&["run", "--json", "--"]);
    command.env_remove("COMGR_SANDBOX_STORE").env("HOME", "/proc/none").env("TMPDIR", "/proc/none");
    let mut session = Session::start(&mut command, &project.comgr.library());
    session.expect("asm(111111), asm(111111), crash()", "('ok', 'ok', 'failed')");
    session.finish().exits(0).counts(2, 0).says("cannot use the store").says("cannot record that");
}

/// Sends the call to a session with `--debug-log log`, and returns once its worker has ended.
fn until_compiled(project: &Project, session: &mut Session, call: &str) {
    let ended = || project.text("log").matches("worker ended").count();
    let before = ended();
    session.send(call);
    wait_for("the worker to end", || (ended() > before).then_some(()));
}

const MISS_IN_BACKGROUND: &str = "(miss := threading.Thread(target=asm, args=[222222])).start()";

#[test]
fn a_hit_does_not_wait_for_a_writer_and_a_miss_does_not_wait_for_ever() {
    let Some(project) = project() else { return };
    let mut session = project.session("--debug-log log");
    session.expect("asm(111111)", "ok");
    let writer = project.database();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    until_compiled(&project, &mut session, MISS_IN_BACKGROUND);
    session.reply();
    session.expect("asm(111111), miss.is_alive()", "('ok', True)").ask("miss.join()");
    drop(writer);
    session.expect("asm(222222), asm(222222)", "('ok', 'ok')");
    session.finish().exits(0).counts(3, 2).says("database is locked");
}

#[test]
fn a_crash_waits_for_a_writer_that_an_earlier_miss_gave_up_on() {
    let Some(project) = project() else { return };
    let mut session = project.session("--debug-log log");
    session.expect("all(front_end('int i;', f'-DUNUSED={n}') for n in range(2))", "True");
    let writer = project.database();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    until_compiled(&project, &mut session, MISS_IN_BACKGROUND);
    session.reply();
    session.expect("bool(front_end('int i;', '-DUNUSED=7')), miss.is_alive()", "(True, True)");
    session.ask("miss.join()");
    until_compiled(&project, &mut session, "crash()");
    // Longer than a miss would wait now. A busy machine only lengthens this.
    std::thread::sleep(std::time::Duration::from_millis(300));
    drop(writer);
    assert_eq!(session.reply(), "failed");
    session.finish().exits(0).counts(2, 2).says("recorded as job");
}

#[test]
#[ignore = "slow; CI runs it"]
fn nobody_waits_for_a_suspended_compile() {
    let Some(project) = project() else { return };
    let [mut suspended, mut other] = [(); 2].map(|()| project.session(""));
    let slow = "spin(3_000_000)";
    suspended.send(slow);
    let its_worker = worker(suspended.process.id(), None);
    [suspended.process.id(), its_worker].into_iter().for_each(|pid| send(pid, Signal::STOP));
    other.expect(slow, "ok");
    other.finish().exits(0);
    [suspended.process.id(), its_worker].into_iter().for_each(|pid| send(pid, Signal::CONT));
    assert_eq!(suspended.reply(), "ok");
    assert_eq!(suspended.finish().exits(0).summary()["bypassed"], 0);
}

#[test]
fn ranks_run_a_job_that_hangs_only_once() {
    let Some(project) = project() else { return };
    let mut ranks = [(); 4].map(|()| project.session("--timeout 3"));
    ranks.iter_mut().for_each(|rank| _ = rank.expect("asm(111111)", "ok"));
    ranks.iter_mut().for_each(|rank| rank.send("spin()"));
    for mut rank in ranks {
        assert_eq!(rank.reply(), "failed");
        rank.finish().exits(0).says("time limit");
    }
    assert_eq!(project.run("crashes --json").row()["count"], 1);
}

#[test]
fn a_dead_callers_compile_gives_up_its_slot() {
    let Some(project) = project() else { return };
    let mut session = project.session("-j1");
    let child: u32 = session.ask("os.fork() or os._exit(bool(spin()))").parse().unwrap();
    let its_worker = worker(session.process.id(), None);
    send(child, Signal::KILL);
    wait_for("the worker to go", || is_gone(its_worker).then_some(()));
    session.expect("asm(111111)", "ok");
    session.finish().exits(0).counts(1, 0);
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_server_stands_in_for_a_run_that_is_suspended() {
    let Some(project) = project() else { return };
    let mut session = project.session("");
    send(session.process.id(), Signal::STOP);
    session.expect("asm(111111), crash()", "('ok', 'failed')");
    send(session.process.id(), Signal::CONT);
    // `run` now finds the first call, which the program has given up on.
    session.ask("time.sleep(1)");
    let summary = session.finish().exits(0).says("next: comgr-sandbox minimize").summary();
    let counts = ["served_elsewhere", "bypassed", "compiled", "hits"].map(|name| &summary[name]);
    assert_eq!(counts, [2, 0, 0, 0], "{summary}");
}

#[test]
fn a_child_that_sees_other_files_is_not_given_ours() {
    let Some(project) = project().filter(|it| it.mounting("").is_some()) else { return };
    project.write("outer/value.h", "#define VALUE 111111");
    project.write("inner/value.h", "#define VALUE 222222");
    let mut command = project.command(&["run", "--", "unshare", "--map-root-user", "--mount"]);
    command.args(["sh", "-c", "mount --bind inner outer && exec \"$@\"", "sh"]);
    let mut session = Session::start(&mut command, &project.comgr.library());
    let header = project.absolute("outer/value.h");
    session.expect(&format!("judge(kernel('VALUE', '#include <{header}>'), 222222)"), "ok");
    session.finish().exits(0).says("2 calls went to the per-user server");
}

#[test]
fn a_build_needs_no_particular_signal_state() {
    let Some(project) = project() else { return };
    project.write("k.s", "s_nop 1");
    for state in ["--ignore-signal", "--block-signal"] {
        let mut command = project.launched_by(&["env", state]);
        Ran::of(command.args(["build", "k.s", "--arch", "gfx906", "--retry"])).exits(0);
    }
}

#[test]
fn low_limits_get_a_message_and_no_panic() {
    let Some(project) = project() else { return };
    project.write("k.s", ".fill 3000000, 1, 1");
    let build = |limit: &str| {
        let script = format!("{limit} ./tool build k.s --arch gfx906 --store store --retry");
        Ran::of(project.program(&["sh", "-c", &script]).env("TMPDIR", project.path("")))
    };
    fs::copy(PROGRAM, project.path("tool")).unwrap();
    if rustix::process::geteuid().is_root() {
        fs::set_permissions(project.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        // Identifying comgr takes up to seven threads and processes at once.
        for count in 1..9 {
            let ran = build(&format!(
                "prlimit --nproc={count} setpriv --reuid 54321 --regid 54321 --clear-groups"
            ));
            assert!(ran.code == 0 || ran.code == 5 && count < 8, "{count}: {}", ran.stderr);
        }
    }
    build("rm -rf store; prlimit --fsize=2000000").exits(4).says("`ulimit -f`");
    build("rm -rf store; prlimit --fsize=8000").refuses(5, "cannot use the store");
}

#[test]
fn a_stored_log_cannot_write_to_the_terminal() {
    let Some(project) = project() else { return };
    project.kernel("k.hip", "#define VALUE 1");
    let id = project.build("k.hip -DV=\x1b]0;title\x07").exits(0).id();
    project.run(&format!("show {id} --log")).exits(0).prints("V=?]0;title?");
}
