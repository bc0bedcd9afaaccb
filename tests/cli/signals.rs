//! However the tool or a worker is killed, nothing is left behind and nobody is wrongly blamed.

use std::process::Child;

use rustix::process::Signal;

use crate::support::processes::{children, is_gone, send, spawn, status_field, wait_for};
use crate::support::{Case, Project, Ran};

struct Hanging {
    tool: Child,
    server: u32,
    worker: u32,
}

fn start_hanging(project: &Project) -> Hanging {
    // The first build runs a short job of its own, to learn about the toolchain.
    project.kernel("k.hip", "#define VALUE 1");
    project.build("k.hip").exits(0);
    // Tests that were started in the background ignore SIGINT, and would pass that on.
    let mut command = project.launched_by(&["env", "--default-signal=INT"]);
    command.args(["build", "--json", "--timeout", "60"]);
    let tool = spawn(command.args(Case::named("me-inline-blowup").arguments()));
    let server = wait_for("a fork server", || children(tool.id()).pop());
    let filters = |pid| status_field(pid, "Seccomp_filters:");
    let worker = wait_for("a confined worker", || {
        children(server).pop().filter(|worker| filters(*worker) != filters(server))
    });
    Hanging { tool, server, worker }
}

#[test]
fn killing_the_tool_leaves_no_worker_and_no_litter() {
    let Some(project) = Project::any() else { return };
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let Hanging { mut tool, server, worker } = start_hanging(&project);
        assert_eq!(status_field(server, "Threads:").unwrap(), "1");
        assert!(
            !std::fs::read_to_string(format!("/proc/{}/maps", tool.id()))
                .unwrap()
                .contains("libamd_comgr")
        );
        send(tool.id(), signal);
        assert!(!tool.wait().unwrap().success());
        wait_for("the workers to go", || (is_gone(server) && is_gone(worker)).then_some(()));
        assert_eq!(project.litter(), 0);
    }
    project.run("crashes").prints("no crashes");
}

#[test]
fn litter_is_swept_by_the_next_run_but_not_while_in_use() {
    let Some(project) = Project::any() else { return };
    let Hanging { mut tool, server, worker } = start_hanging(&project);
    project.build("k.hip").exits(0);
    assert_eq!(project.litter(), 1);
    // Neither gets the chance to clean up after the other.
    send(server, Signal::STOP);
    send(tool.id(), Signal::STOP);
    send(server, Signal::KILL);
    tool.kill().unwrap();
    tool.wait().unwrap();
    wait_for("the worker to go", || is_gone(worker).then_some(()));
    // A host that shares TMPDIR cannot tell whether the owner lives.
    let elsewhere = "hostname other && exec \"$0\" build k.hip -nogpuinc --retry";
    let launcher = ["unshare", "--map-root-user", "--uts", "sh", "-c", elsewhere];
    if project.mounting("").is_some() {
        Ran::of(&mut project.launched_by(&launcher)).exits(0);
    }
    assert_eq!(project.litter(), 1);
    project.build("k.hip").exits(0);
    assert_eq!(project.litter(), 0);
}

#[test]
fn a_worker_killed_from_outside_is_not_a_crash() {
    let Some(project) = Project::any() else { return };
    for (signal, kill_server) in
        [(Signal::KILL, false), (Signal::TERM, false), (Signal::SEGV, false), (Signal::KILL, true)]
    {
        let Hanging { tool, server, worker } = start_hanging(&project);
        send(if kill_server { server } else { worker }, signal);
        let output = tool.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(5));
        assert!(String::from_utf8_lossy(&output.stderr).contains("killed from outside"));
        assert!(String::from_utf8_lossy(&output.stdout).contains(r#""outcome":"killed""#));
    }
    project.run("crashes").prints("no crashes");
}
