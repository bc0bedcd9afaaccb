//! The command runs as if nothing stood in between.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};

use rustix::process::Signal;

use crate::support::processes::{children, is_gone, send, spawn, wait_for};
use crate::support::{Case, Comgr, PROGRAM, Project, Ran, Session, elf};

/// Starts the script, and returns once it has printed a line.
fn started(project: &Project, script: &str) -> Child {
    let mut child =
        spawn(project.command(&["run", "--", "sh", "-c", script]).stdin(Stdio::piped()));
    BufReader::with_capacity(1, child.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    child
}

#[test]
fn input_output_and_status_pass_through() {
    let Some(project) = Project::any() else { return };
    let mut child = started(&project, "echo ready; cat; exit 42");
    child.stdin.take().unwrap().write_all(b"typed").unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap()).exits(42).says("no call to comgr");
    assert_eq!(ran.stdout, "typed");
    project.run("run -- ./absent").exits(127).says("cannot run ./absent");
    project.run("run echo --json -O3").exits(0).prints("--json -O3");
    assert_eq!(project.litter(), 0);
}

#[test]
fn a_signal_reaches_the_command_and_its_death_is_ours() {
    let Some(project) = Project::any() else { return };
    let child = started(&project, "trap 'exit 7' USR1; echo ready; while :; do sleep 0.05; done");
    send(child.id(), Signal::USR1);
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(7));

    let child = started(&project, "echo ready; exec sleep 60");
    send(child.id(), Signal::TERM);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGTERM));
    Ran::from(output).says("died of SIGTERM; no compile was under way");

    let ignoring = ["run", "--", "sh", "-c", "kill -HUP $$; echo alive"];
    Ran::of(project.launched_by(&["nohup"]).args(ignoring)).exits(0).prints("alive");
}

#[test]
fn the_users_own_libraries_stay_loaded() {
    let Some(project) = Project::any() else { return };
    let own = project.cc("novel_setter.c", "own.so", &["-shared"]);
    let mut command =
        project.command(&["run", "--", "sh", "-c", "cat /proc/self/maps; echo $LD_AUDIT"]);
    let ran = Ran::of(command.env("LD_PRELOAD", &own).env("LD_AUDIT", "theirs.so"));
    ran.exits(0).prints(&own).prints("\ntheirs.so:/");
}

#[test]
fn awkward_directories_are_no_obstacle() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("k.hip", "#define VALUE 1");
    let line = [&*project.comgr_client(&[]), "k.hip", "-nogpuinc"];
    let long = project.path("t".repeat(120));
    std::fs::create_dir(&long).unwrap();
    let mut spaced = project.command(&["run", "--json", "--store", "my store", "--"]);
    Ran::of(spaced.args(line).env("TMPDIR", long)).exits(0).counts(3, 0);

    std::fs::create_dir(project.path("noexec")).unwrap();
    let Some(mut noexec) =
        project.mounting("mount -t tmpfs -o noexec none noexec && exec \"$0\" \"$@\"")
    else {
        return;
    };
    Ran::of(noexec.args(["run", "--json", "--store", "noexec", "--"]).args(line))
        .exits(0)
        .counts(3, 0);
}

#[test]
fn a_program_outlives_its_supervisor() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("k.hip", "#define VALUE 111111");
    let mut child = started(
        &project,
        &format!("echo ready; read go; {} k.hip -nogpuinc", project.comgr_client(&[])),
    );
    send(child.id(), Signal::KILL);
    wait_for("its end", || is_gone(child.id()).then_some(()));
    child.stdin.take().unwrap().write_all(b"go\n").unwrap();
    assert_eq!(child.wait_with_output().unwrap().stderr, b"");
    assert!(elf::stores(&project.read("out"), 111111));
}

#[test]
fn a_program_that_dies_during_a_compile_takes_the_worker_with_it() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.write(
        "slow.hip",
        std::fs::read(Case::named("fe-hang-requires-pack").file("kernel.hip")).unwrap(),
    );
    let client = project.comgr_client(&[]);
    project.kernel("k.hip", "#define VALUE 1");
    project.under_run("", &format!("{client} k.hip -nogpuinc")).exits(0);
    let child =
        started(&project, &format!("echo ready; exec {client} slow.hip -nogpuinc -std=c++20"));
    let worker =
        wait_for("a worker", || children(child.id()).into_iter().flat_map(children).next());
    send(child.id(), Signal::TERM);
    Ran::from(child.wait_with_output().unwrap()).says("while slow.hip was compiling");
    assert!(is_gone(worker) && project.litter() == 0);
    project.run("crashes").prints("no crashes recorded");
}

#[test]
fn a_signal_arrives_once_however_it_was_sent() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let mut command = project.command(&["run", "--"]);
    let mut session = Session::start(command.process_group(0), &project.comgr.library());
    // Unlike others, two of these do not merge into one.
    let signal = libc::SIGRTMIN() + 1;
    session.ask(&format!("signal.pthread_sigmask(signal.SIG_BLOCK, [{signal}])"));
    let run = session.process.id();
    let each_process = [run].into_iter().chain(children(run)).map(|pid| pid.to_string()).collect();
    for targets in [vec![format!("-{run}")], vec![run.to_string()], each_process] {
        let script = format!("kill -{signal} \"$@\"");
        Ran::of(project.program(&["sh", "-c", &script, "sh"]).args(targets)).exits(0);
        let wait = |seconds| format!("bool(signal.sigtimedwait([{signal}], {seconds}))");
        session.expect(&wait(60.0), "True").expect(&wait(0.5), "False");
    }
    session.finish().exits(0);
}

#[test]
fn the_command_inherits_what_we_did() {
    let Some(project) = Project::any() else { return };
    let report = "grep -E ^Sig[BI]|open.files /proc/self/status /proc/self/limits";
    for state in
        ["", "--ignore-signal", "--block-signal", "--ignore-signal=PIPE,CHLD --block-signal=TERM"]
    {
        let launcher = format!("prlimit --nofile=100: env {state}");
        let [plain, ours] = ["", &format!("{PROGRAM} run --")].map(|run| {
            Ran::of(&mut project.plain(&format!("{launcher} {run} {report}"))).exits(0).stdout
        });
        assert_eq!(ours, plain, "{state}");
    }
    let descriptors = |run: &str| {
        let script = format!("exec 7</dev/null; {run} ls /proc/self/fd");
        Ran::of(&mut project.program(&["sh", "-c", &script])).exits(0).stdout
    };
    assert_eq!(descriptors(&format!("{PROGRAM} run --")), descriptors(""));
}

#[test]
#[ignore = "slow; CI runs it"]
fn programs_with_allocators_sanitizers_and_namespaces_are_protected() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.write("bad.hip", "#pragma clang __debug parser_crash");
    project.kernel("good.hip", "#define VALUE 111111");
    for (linking, variable) in [
        ("-Wl,--no-as-needed,-l:libjemalloc.so.2", "GLIBC_TUNABLES=glibc.malloc.perturb=0"),
        ("-O0", "LD_PRELOAD=libjemalloc.so.2"),
        ("-fsanitize=address", "ASAN_OPTIONS=detect_leaks=0"),
        ("-fsanitize=thread", "TSAN_OPTIONS=report_bugs=0"),
        ("-O0", "OWN_NAMESPACE=1"),
    ] {
        let client = project.hiprtc_client_with(&[linking]);
        // These sanitizers cannot cope with the address randomization of newer kernels.
        let line = format!("setarch -R {client} 1 bad.hip good.hip --gpu-architecture=gfx90a");
        let mut command = project.plain(&format!("env {variable} {PROGRAM} run --json -- {line}"));
        // A sanitizer's `dlopen` ignores hiprtc's own search path.
        let ran =
            Ran::of(command.env("LD_LIBRARY_PATH", project.comgr.library().with_file_name("")));
        let summary = ran.exits(1).prints("good.hip: status 0").summary();
        assert_eq!(
            (&summary["crashes"], &summary["bypassed"]),
            (&1.into(), &0.into()),
            "{linking}"
        );
        assert!(elf::stores(&project.read("good.hip.co"), 111111));
    }
}

#[test]
fn a_restart_for_static_tls_leaves_the_program_as_it_was() {
    let Some(project) = Project::any() else { return };
    project.write(
        "script",
        "#!/bin/sh\necho \"$0\" \"$#\" \"$2\" \"$GLIBC_TUNABLES\"; cat - /proc/$$/comm\n",
    );
    let script =
        "chmod +x script; echo typed | LD_PRELOAD=$LD_PRELOAD:libjemalloc.so.2 ./script '' 'a b'";
    let mut command = project.command(&["run", "-q", "--", "sh", "-c", script]);
    let ran = Ran::of(command.env("GLIBC_TUNABLES", "glibc.malloc.perturb=0")).exits(0);
    assert_eq!(
        (&*ran.stdout, &*ran.stderr),
        ("./script 2 a b glibc.malloc.perturb=0\ntyped\nscript\n", "")
    );
}

#[test]
fn a_program_keeps_its_spare_static_tls() {
    let Some(project) = Project::any() else { return };
    let library = |size: u32| {
        let options = ["-shared", "-fPIC", "-ftls-model=initial-exec", &format!("-DSIZE={size}")];
        project.cc("static_tls.c", &format!("tls{size}.so"), &options)
    };
    let script = format!(
        "LD_PRELOAD=$LD_PRELOAD:{} python3 -c \"import ctypes; ctypes.CDLL('{}')\"",
        library(300),
        library(1500)
    );
    Ran::of(&mut project.program(&["sh", "-c", &script])).exits(0);
    Ran::of(project.shell_with_env("").args(["sh", "-c", &script])).exits(0);
}
