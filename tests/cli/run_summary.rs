//! What `run` says is true.

use crate::support::{Comgr, Project, Ran, Session};

#[test]
fn the_compiler_is_cleared_only_if_every_call_was_seen() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let cleared = "the compiler is not the cause";
    let dies = |launcher: &[&str], first: &str, last: &str| {
        let mut command = project.command(&["run", "--"]);
        let mut session = Session::start(command.args(launcher), &project.comgr.library());
        session.ask(first);
        session.expect(last, "");
        session.finish().says("the program died of").stderr
    };
    assert!(dies(&[], "asm(111111)", "os.abort()").contains(cleared));
    assert!(!dies(&["env", "-i"], "0", "crash()").contains(cleared));
    let unknown_action = "act(99, SOURCE, b'k', b'k', SOURCE)";
    let said = dies(&[], unknown_action, "os.abort()");
    assert!(said.contains("1 call went to comgr directly") && !said.contains(cleared), "{said}");
}

#[test]
#[ignore = "slow; CI runs it"]
fn time_is_saved_once_for_ranks_and_repeated_calls() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let saved = |expression: &str| {
        let mut session = project.session("");
        session.ask(expression);
        session.finish().exits(0).summary()["seconds_saved"].as_f64().unwrap()
    };
    assert_eq!(saved("spin(2_000_000)"), 0.0);
    let compile_time = project.run("jobs --json").row()["seconds"].as_f64().unwrap();
    let ranks = "[(spin(2_000_000), os.fork() and os.wait()) for _ in range(2)]";
    let ranks = format!(
        "(parent := os.getpid()), {ranks}, spin(2_000_000), os.getpid() == parent or os._exit(0)"
    );
    let seconds = saved(&ranks);
    assert!(seconds > 0.0 && seconds < compile_time, "{seconds} of {compile_time}");
}

#[test]
fn verbose_names_each_compile_and_quiet_only_crashes() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let said = |option: &str, calls: &str| {
        let mut command = project.command(&["run", option, "--"]);
        let mut session = Session::start(&mut command, &project.comgr.library());
        session.ask(calls);
        session.finish().exits(0)
    };
    let verbose = said("-v", "asm(111111), asm(111111), asm(1, 'nonsense')");
    let lines = verbose.stderr.lines().take_while(|line| !line.contains("the slowest"));
    assert_eq!(lines.count(), 4, "{}", verbose.stderr);
    verbose.says("k.s [gfx906]: compiled in").says("k.s [gfx906]: hit in").says("rejected in");
    assert_eq!(said("-q", "asm(111111), asm(222222), asm(1, 'nonsense')").stderr, "");
    said("-q", "crash()").says("recorded as job").says("next: comgr-sandbox minimize");
    Ran::of(&mut project.command(&["run", "-q", "-v", "true"])).exits(2);
}
