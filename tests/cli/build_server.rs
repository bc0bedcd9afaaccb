//! `build` hands its jobs to the per-user server, and does not depend on that server.

use std::fs;
use std::process::Child;

use rustix::process::Signal;

use crate::support::processes::{children, is_gone, send, spawn, status_field, wait_for};
use crate::support::{Case, Comgr, PROGRAM, Project, Ran, elf, fork_servers, worker};

fn with_server() -> Option<Project> {
    let project = Project::with(Comgr::V2_4)?;
    project.run("server start").exits(0).prints("is running");
    project.kernel("k.hip", "");
    Some(project)
}

fn builds(project: &Project) -> u64 {
    project.server_status()["builds"].as_u64().unwrap()
}

/// A build that hangs in the optimizer for this long, and its worker.
fn hanging(project: &Project, seconds: &str) -> (Child, u32) {
    let mut command = project.command(&["build", "--json", "--retry", "--timeout", seconds]);
    let tool = spawn(command.args(Case::named("me-inline-blowup").arguments()));
    let worker = worker(project.server_pid(), None);
    assert_eq!(children(tool.id()), [0; 0]);
    (tool, worker)
}

#[test]
fn the_object_is_the_same_and_the_server_can_be_left_out() {
    let Some(project) = with_server() else { return };
    let shared = project.built("k.hip -DVALUE=111111", false);
    assert!(elf::stores(&shared, 111111));
    for more in ["--retry --no-server", "--retry --no-shortcuts"] {
        assert_eq!(project.built(&format!("k.hip -DVALUE=111111 {more}"), false), shared);
    }
    project.built("k.hip -DVALUE=111111", true);
    assert_eq!((builds(&project), &project.server_status()["compiled"]), (1, &1.into()));
    project.built("k.hip -DVALUE=222222 --hermetic", false);
    assert_eq!((builds(&project), fork_servers(project.server_pid()).len()), (2, 1));

    project.write("bad.hip", "#pragma clang __debug parser_crash");
    let crashes = ["", "--no-server"].map(|more| project.build(&format!("bad.hip {more}")).id());
    assert_eq!(crashes[0], crashes[1]);
    project.run("crashes").prints("bad.hip");
}

#[test]
fn it_starts_a_server_only_after_env() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("k.hip", "#define VALUE 1");
    let line = format!("{PROGRAM} build k.hip -nogpuinc --retry");
    Ran::of(&mut project.plain(&line)).exits(0);
    project.under_run("", &line).exits(0);
    assert_eq!(project.server_status()["running"], false);
    // This would not return if the server had kept the pipes.
    Ran::of(project.shell_with_env("").args(line.split(' '))).exits(0);
    assert_eq!(builds(&project), 1);
}

#[test]
fn a_build_with_other_settings_keeps_them() {
    let Some(project) = with_server() else { return };
    let line = format!("{PROGRAM} build k.hip -nogpuinc -DVALUE=1 --retry");
    for launcher in ["nice", "chrt --idle 0", "prlimit --cpu=100:", "prlimit --data=8000000000:"] {
        Ran::of(&mut project.plain(&format!("{launcher} {line}"))).exits(0);
        assert_eq!(builds(&project), 0, "{launcher}");
    }

    project.write("variable.hip", "#include <value.h>\n#include \"k.hip\"");
    for value in [111111, 222222] {
        project.write(format!("{value}/value.h"), format!("#define VALUE {value}"));
        Ran::of(project.build_command("variable.hip").env("CPATH", value.to_string())).exits(0);
        assert!(elf::stores(&project.read("out"), value));
    }
    assert_eq!(builds(&project), 2);
}

#[test]
fn an_upgraded_comgr_is_loaded_anew() {
    let Some(project) = with_server() else { return };
    let mut loaded = Vec::new();
    for release in ["-Wl,--build-id=0x01", "-Wl,--build-id=0x02"] {
        let _ = fs::remove_file(project.path("rocm/lib/libamd_comgr.so"));
        let line = format!("k.hip -DVALUE=1 --comgr {}", project.wrapped_comgr(&[release]));
        project.built(&line, false);
        // The first build had to load it for itself, to identify it.
        project.built(&format!("{line} --retry"), false);
        loaded.push(fork_servers(project.server_pid()));
    }
    assert!(loaded.iter().all(|it| it.len() == 1) && loaded[0] != loaded[1], "{loaded:?}");
}

#[test]
#[ignore = "slow; CI runs it"]
fn losing_the_server_costs_a_build_one_retry() {
    let faults: [fn(&Project); 3] = [
        |project| _ = project.run("server stop").exits(0),
        |project| send(fork_servers(project.server_pid())[0], Signal::KILL),
        |project| send(project.server_pid(), Signal::KILL),
    ];
    for fault in faults {
        let Some(project) = with_server() else { return };
        let (tool, _) = hanging(&project, "3");
        fault(&project);
        let ran = Ran::from(tool.wait_with_output().unwrap());
        assert_eq!(ran.row()["outcome"], "timeout", "{}", ran.stderr);
    }
}

#[test]
fn a_suspended_server_only_delays_a_build() {
    let Some(project) = with_server() else { return };
    project.built("k.hip -DVALUE=1", false);
    let server = project.server_pid();
    let fork_server = fork_servers(server)[0];
    send(fork_server, Signal::STOP);
    assert!(elf::stores(&project.built("k.hip -DVALUE=111111", false), 111111));
    assert!(status_field(fork_server, "State:").unwrap().starts_with(['R', 'S', 'D']));

    send(server, Signal::STOP);
    let ran = project.build("k.hip -DVALUE=222222");
    send(server, Signal::CONT);
    ran.exits(0);
    assert!(elf::stores(&project.read("out"), 222222));
}

#[test]
fn a_server_whose_temporary_directory_is_gone_is_still_used() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    Ran::of(project.command(&["server", "start"]).env("TMPDIR", project.path("gone"))).exits(0);
    project.kernel("k.hip", "#define VALUE 1");
    project.built("k.hip", false);
    assert_eq!(builds(&project), 1);
}

#[test]
fn a_killed_build_leaves_no_worker_and_no_litter() {
    let Some(project) = with_server() else { return };
    let (mut tool, worker) = hanging(&project, "60");
    tool.kill().and_then(|()| tool.wait()).unwrap();
    // The fork server's own directory stays.
    wait_for("its leftovers to go", || (is_gone(worker) && project.litter() == 1).then_some(()));

    // The server tries twice, and then the build tries for itself.
    let (tool, first) = hanging(&project, "60");
    send(first, Signal::KILL);
    send(crate::support::worker(project.server_pid(), Some(first)), Signal::KILL);
    send(crate::support::worker(tool.id(), None), Signal::KILL);
    Ran::from(tool.wait_with_output().unwrap()).exits(5).says("killed from outside");
    project.run("crashes").prints("no crashes");
}
