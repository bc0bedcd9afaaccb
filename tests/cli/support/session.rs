//! A living program that compiles on request: `fixtures/comgr_session.py`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use super::processes::{children, spawn, status_field, wait_for};
use super::{PROGRAM, Project, Ran, in_checkout};

pub struct Session {
    /// `run`, or else the program itself.
    pub process: Child,
    replies: BufReader<ChildStdout>,
}

impl Session {
    /// The command must end where the program's own words begin.
    pub fn start(command: &mut Command, library: &Path) -> Self {
        command.arg("python3").arg(in_checkout("tests/cli/fixtures/comgr_session.py")).arg(library);
        let mut process = spawn(command.stdin(Stdio::piped()));
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut session = Self { process, replies };
        session.expect("'ready'", "ready");
        session
    }

    pub fn send(&mut self, expression: &str) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{expression}").unwrap();
    }

    /// Empty if the program has died.
    pub fn reply(&mut self) -> String {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn ask(&mut self, expression: &str) -> String {
        self.send(expression);
        self.reply()
    }

    #[track_caller]
    pub fn expect(&mut self, expression: &str, reply: &str) -> &mut Self {
        assert_eq!(self.ask(expression), reply, "{expression}");
        self
    }

    pub fn finish(self) -> Ran {
        self.process.wait_with_output().unwrap().into()
    }
}

/// The fork servers of `run` or of the per-user server.
pub fn fork_servers(supervisor: u32) -> Vec<u32> {
    let is_one = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|it| it.contains("--fork-server"))
    };
    children(supervisor).into_iter().filter(is_one).collect()
}

/// Waits for a worker that is compiling.
pub fn worker(supervisor: u32, other_than: Option<u32>) -> u32 {
    let filters = |pid| status_field(pid, "Seccomp_filters:");
    let is_wanted = |pid: &u32| Some(*pid) != other_than && filters(*pid) > filters(supervisor);
    // No short compile takes a fifth of a second of CPU time, however busy the machine is.
    let is_busy = |pid: &u32| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        let fields = stat.rsplit(')').next().unwrap().split_whitespace();
        fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>() >= 20
    };
    wait_for("a worker", || {
        fork_servers(supervisor).into_iter().flat_map(children).filter(is_wanted).find(is_busy)
    })
}

impl Project {
    pub fn session(&self, options: &str) -> Session {
        let mut command = self.plain(&format!("{PROGRAM} run --json --memory 4G {options} --"));
        Session::start(&mut command, &self.comgr.library())
    }

    /// A shell that `env` has set up with these options. It runs the words that are appended.
    pub fn shell_with_env(&self, options: &str) -> Command {
        let script = format!("eval \"$(\"$0\" env --memory 4G {options})\" && exec \"$@\"");
        self.launched_by(&["sh", "-c", &script])
    }

    pub fn session_with_env(&self, options: &str) -> Session {
        Session::start(&mut self.shell_with_env(options), &self.comgr.library())
    }

    pub fn server_status(&self) -> serde_json::Value {
        self.run("server status --json").exits(0).row()
    }

    pub fn server_pid(&self) -> u32 {
        self.server_status()["pid"].as_u64().expect("a server is running") as u32
    }
}
