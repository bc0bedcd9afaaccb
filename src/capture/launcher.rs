//! The captured program's parent. It confines itself, starts the program, and in the end kills every
//! process that is left, so that none can save its state.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::confine::Confinement;
use crate::intercept::exit_like;
use crate::util::Text;
use crate::util::process::{
    is_ignored, keep_exit_statuses, pass_on_inherited_state, set_variables,
};

pub const ARGUMENT: &str = "--capture-launcher";
/// In the scratch directory: why the program was not started.
pub const FAILURE_FILE: &str = "failure";

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub confinement: Option<Confinement>,
    pub scratch: Text,
    /// To set, or with `None` to unset.
    pub variables: Vec<(String, Option<Text>)>,
}

impl Launch {
    /// With no words, it only tries the confinement. SIGTERM stops it.
    pub fn command(&self, words: &[OsString]) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command
            .arg(ARGUMENT)
            .arg(serde_json::to_string(self).expect("it is plain data"))
            .args(words);
        command
    }

    fn run(&self, words: &[OsString]) -> io::Result<ExitStatus> {
        let parent = process::getppid();
        keep_exit_statuses();
        let confined = self.confinement.map(|it| it.prepare(self.scratch.as_path(), words));
        let confined = confined.transpose()?;
        let from_terminal =
            [SIGINT, SIGHUP, SIGQUIT].into_iter().filter(|signal| !is_ignored(*signal));
        let mut signals = Signals::new(from_terminal.chain([SIGTERM, SIGCHLD]))?;
        process::set_child_subreaper(Some(process::getpid()))?;
        process::set_parent_process_death_signal(Some(Signal::TERM))?;
        let words = words.split_first().filter(|_| process::getppid() == parent);
        let start = || words.map(|(program, arguments)| self.spawn(program, arguments)).transpose();
        let Some(child) = confined.as_ref().map_or_else(start, |it| it.start(start)?)? else {
            return Ok(ExitStatus::default());
        };
        let status = signals.forever().find_map(|signal| {
            let mut reaped =
                std::iter::from_fn(|| process::wait(WaitOptions::NOHANG).ok().flatten());
            let own = reaped.find(|(pid, _)| *pid == child).map(|(_, status)| status.as_raw());
            own.or((signal != SIGCHLD).then_some(signal))
        });
        kill_descendants();
        Ok(ExitStatus::from_raw(status.unwrap_or_default()))
    }

    fn spawn(&self, program: &OsString, arguments: &[OsString]) -> io::Result<Pid> {
        let mut command = Command::new(program);
        set_variables(command.args(arguments), &self.variables);
        pass_on_inherited_state(&mut command);
        command.spawn().map(|child| Pid::from_child(&child)).map_err(|error| {
            io::Error::other(format!("cannot run {}: {error}", Text::from(program.clone())))
        })
    }
}

pub fn serve(launch: &OsStr, words: &[OsString]) -> ! {
    let launch: Launch = serde_json::from_slice(launch.as_encoded_bytes()).expect("we wrote it");
    exit_like(launch.run(words).unwrap_or_else(|error| {
        let _ = fs::write(launch.scratch.as_path().join(FAILURE_FILE), error.to_string());
        ExitStatus::from_raw(126 << 8)
    }))
}

/// Only children are killed, since their IDs cannot be reused yet. Their own children then become ours.
fn kill_descendants() {
    let own = std::process::id().to_string();
    let child = |entry: fs::DirEntry| {
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let parent = String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split(' ').nth(2)? == own;
        Pid::from_raw(entry.file_name().to_str()?.parse().ok()?).filter(|_| parent)
    };
    loop {
        let children = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child);
        let killed =
            children.filter(|pid| process::kill_process(*pid, Signal::KILL).is_ok()).count();
        if killed == 0 || process::wait(WaitOptions::empty()).is_err() {
            return;
        }
    }
}
