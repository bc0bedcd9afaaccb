//! A real Slurm, started by `tests/rig/slurm`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::comgr::skip;
use super::processes::wait_for;
use super::{PROGRAM, Project, Ran, in_checkout, installed_program};

pub struct Slurm<'a> {
    project: &'a Project,
    daemons: Child,
}

impl<'a> Slurm<'a> {
    pub fn start(project: &'a Project) -> Option<Self> {
        Self::configured(project, &[])
    }

    /// With more lines of `slurm.conf`.
    pub fn configured(project: &'a Project, lines: &[&str]) -> Option<Self> {
        installed_program("sbatch")?;
        if !rustix::process::geteuid().is_root() {
            skip("root, which Slurm needs");
            return None;
        }
        let mut script = Command::new(in_checkout("tests/rig/slurm"));
        script.arg(project.path("slurm")).args(lines).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        let mut daemons = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let first = BufReader::new(daemons.stdout.take().unwrap()).lines().next();
        assert_eq!(first.map(Result::unwrap).as_deref(), Some("ready"));
        Some(Self { project, daemons })
    }

    /// On the cluster's network. The words are split at white space.
    pub fn command(&self, line: &str) -> Command {
        let mut command =
            self.project.plain(&format!("nsenter --net=/proc/{}/ns/net {line}", self.daemons.id()));
        command.env("SLURM_CONF", self.project.path("slurm/slurm.conf"));
        command
    }

    pub fn output(&self, line: &str) -> String {
        Ran::of(&mut self.command(line)).exits(0).stdout
    }

    /// The ID of an array that has a task in this state, once there is one.
    pub fn array_in(&self, state: &str) -> String {
        let list = format!("squeue --noheader --states={state} --format=%F");
        wait_for("the array", || self.output(&list).lines().next().map(String::from))
    }

    /// Into `out`, from the tree.
    pub fn prewarm(&self, line: &str) -> Command {
        self.command(&format!("{PROGRAM} prewarm --slurm --miopen tree --out out {line}"))
    }
}

impl Drop for Slurm<'_> {
    fn drop(&mut self) {
        // This closes its stdin.
        let _ = self.daemons.wait();
    }
}
