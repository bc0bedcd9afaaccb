//! Runs LLVM's own programs, and reads how they ended.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use derive_more::Display;

use super::bug::Bug;
use crate::job::{Compiler, CrashKind, Limits, normalize, signal_name};
use crate::sandbox::{Ended, Error, Scratch};
use crate::toolchain::llvm_programs;
use crate::util::CancelToken;

/// Past the signal handler's frames, and a few into the compiler's.
const FINGERPRINT_FRAMES: usize = 7;

pub struct Tools<'a> {
    pub scratch: &'a Scratch,
    pub compiler: &'a Compiler,
    pub bug: &'a Bug,
    pub cancel: &'a CancelToken,
}

pub struct Program {
    pub path: PathBuf,
    /// Such as `15.0.6`.
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Display)]
pub enum Ending {
    /// With the message as comgr would print it, made into a signature.
    #[display("stops with a fatal error")]
    FatalError(String),
    /// With the page offsets of the top frames, which ASLR does not change.
    #[display("dies of {}", signal_name(*_0))]
    Signal(i32, Vec<String>),
    #[display("is still running at the time limit")]
    Timeout,
    #[display("runs out of memory")]
    OutOfMemory,
    #[display("exits with status {_0}")]
    Exit(i32),
    /// It printed the error or the diagnostic that is being reduced.
    #[display("prints the same message")]
    Reported,
}

impl Tools<'_> {
    /// The program of this name from the same major version of LLVM as comgr's.
    pub fn find(&self, name: &str) -> Option<Program> {
        let major = format!("{}.", self.compiler.clang.major);
        let programs =
            llvm_programs(self.compiler, name).into_iter().filter_map(|path| self.identify(&path));
        programs.into_iter().find(|program| program.version.starts_with(&major))
    }

    pub fn identify(&self, path: &Path) -> Option<Program> {
        let ended = self
            .scratch
            .run(self.scratch.command(path).arg("--version"), Limits::default(), &|| false)
            .ok()?;
        let version = ended.output.split_once("version ")?.1.split_whitespace().next()?;
        Some(Program { path: path.into(), version: version.into() })
    }

    /// Under the limits at which the bug shows.
    pub fn run(&self, command: &mut Command) -> Result<Ended, Error> {
        let must_stop = || self.cancel.is_cancelled();
        if must_stop() {
            return Err(Error::Cancelled);
        }
        let ended =
            self.scratch.run(command.envs(self.bug.variable()), self.bug.limits, &must_stop)?;
        if ended.status.is_none() && must_stop() { Err(Error::Cancelled) } else { Ok(ended) }
    }

    /// Quickly, with no names in a stack dump.
    pub fn ending(&self, program: &Path, arguments: &[String]) -> Result<(Ending, Ended), Error> {
        let ended = self.run(
            self.scratch.command(program).args(arguments).env("LLVM_DISABLE_SYMBOLIZATION", "1"),
        )?;
        Ok((Ending::of(&ended, self.bug), ended))
    }
}

impl Ending {
    pub fn of(ended: &Ended, bug: &Bug) -> Self {
        let Some(status) = ended.status else { return Self::Timeout };
        let fatal = |line: &str| {
            let message = line
                .strip_prefix("LLVM ERROR: ")
                .or(line.split_once("error: error in backend: ").map(|(_, rest)| rest));
            message.map(|message| normalize(&format!("LLVM ERROR: {message}")))
        };
        let is_full = |line: &str| {
            line.starts_with("LLVM ERROR: out of memory") || line.ends_with("std::bad_alloc")
        };
        match (ended.output.lines().find_map(fatal), status.signal()) {
            _ if bug.is_reported_in(&ended.output) => Self::Reported,
            _ if ended.output.lines().any(is_full) => Self::OutOfMemory,
            (Some(message), _) => Self::FatalError(message),
            // The frame at which a recursion overflows varies.
            (None, Some(signal)) if bug.kind() == Some(CrashKind::StackOverflow) => {
                Self::Signal(signal, Vec::new())
            }
            (None, Some(signal)) => Self::Signal(signal, fingerprint(&ended.output)),
            (None, None) => Self::Exit(status.code().unwrap_or_default()),
        }
    }

    /// Whether this is how the bug looks from outside comgr.
    pub fn shows(&self, bug: &Bug) -> bool {
        let Some(kind) = bug.kind() else { return *self == Self::Reported };
        match (self, kind) {
            (Self::FatalError(message), CrashKind::FatalError) => *message == bug.signature,
            (Self::Signal(signal, _), CrashKind::Signal(expected)) => *signal == expected,
            (Self::Signal(libc::SIGSEGV, _), CrashKind::StackOverflow) => true,
            (Self::Timeout, CrashKind::Timeout) | (Self::OutOfMemory, CrashKind::OutOfMemory) => {
                true
            }
            _ => false,
        }
    }
}

fn fingerprint(output: &str) -> Vec<String> {
    let dump = output.split_once("Stack dump without symbol names").unwrap_or_default().1;
    let in_page = |line: &str| {
        let mut numbers = line
            .split("0x")
            .skip(1)
            .filter_map(|rest| rest.split(|c: char| !c.is_ascii_hexdigit()).next());
        numbers
            .find(|digits| digits.len() >= 12)
            .map(|address| address[address.len() - 3..].to_owned())
    };
    dump.lines().filter_map(in_page).take(FINGERPRINT_FRAMES).collect()
}
