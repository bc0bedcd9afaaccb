//! The command runs as if nothing stood in between.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

use rustix::process::Signal;

use crate::support::processes::{children, is_gone, send, spawn, wait_for};
use crate::support::{Case, Comgr, Project, Ran, elf};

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
