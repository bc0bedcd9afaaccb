//! Finds LLVM's own programs and runs them.

use std::path::{Path, PathBuf};
use std::process::Command;

use derive_more::Display;

use super::bug::Bug;
use super::stack_dump;
use crate::job::{Compiler, CrashKind, Limits, Outcome, Stage, signal_name};
use crate::sandbox::{Ended, Error, Scratch};
use crate::toolchain::{all_llvm_programs, llvm_programs, prefix_of};
use crate::util::{CancelToken, version_numbers};

/// One installation of LLVM.
#[derive(Clone)]
pub struct Llvm {
    pub root: PathBuf,
    pub major: u32,
}

#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    /// Such as `15.0.6`.
    pub version: String,
    /// The line that has the version, which names the vendor too.
    pub banner: String,
}

pub struct Tools<'a> {
    pub scratch: &'a Scratch,
    pub llvm: &'a Llvm,
    pub bug: &'a Bug,
    pub cancel: &'a CancelToken,
}

#[derive(Clone, Debug, PartialEq, Display)]
pub enum Ending {
    /// With the signature.
    #[display("stops with a fatal error")]
    FatalError(String),
    /// With the signature, which holds for this program only.
    #[display("dies of {}", signal_name(*_0))]
    Signal(i32, String),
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

impl Llvm {
    pub fn of(compiler: &Compiler) -> Self {
        Self { root: prefix_of(compiler.library.as_path()).into(), major: compiler.clang.major }
    }

    /// Its program of this name, or that of another installation of the same major version.
    pub fn find(&self, name: &str) -> Option<Program> {
        let programs = llvm_programs(&self.root, self.major, name).into_iter();
        programs.filter_map(|path| Program::at(&path)).find(|it| it.major() == self.major)
    }
}

impl Program {
    pub fn at(path: &Path) -> Option<Self> {
        let scratch = Scratch::create().ok()?;
        let mut command = scratch.command(path);
        let ended = scratch.run(command.arg("--version"), Limits::default(), &|| false).ok()?;
        let banner = ended.output.lines().find(|line| line.contains("version "))?.trim();
        let version = banner.split_once("version ")?.1.split_whitespace().next()?;
        Some(Self { path: path.into(), version: version.into(), banner: banner.into() })
    }

    /// One for each version above `major` that is installed, the oldest first.
    pub fn newer_than(major: u32, name: &str) -> Vec<Self> {
        let paths = all_llvm_programs(name, major + 1);
        let mut programs = Vec::from_iter(paths.iter().filter_map(|path| Self::at(path)));
        programs.retain(|program| program.major() > major);
        programs.sort_by_cached_key(|program| version_numbers(&program.version));
        programs.dedup_by_key(|program| program.version.clone());
        programs
    }

    pub fn major(&self) -> u32 {
        major_version(&self.version).unwrap_or(0)
    }

    pub fn llvm(&self) -> Llvm {
        let path = self.path.canonicalize().unwrap_or(self.path.clone());
        Llvm { root: path.ancestors().nth(2).unwrap_or(&path).into(), major: self.major() }
    }
}

pub fn major_version(version: &str) -> Option<u32> {
    version_numbers(version).first().map(|major| *major as u32)
}

/// Runs a program to its end, or to a limit. Only a stop is an error.
pub fn run(
    scratch: &Scratch,
    command: &mut Command,
    limits: Limits,
    cancel: &CancelToken,
) -> Result<Ended, Error> {
    let must_stop = || cancel.is_cancelled();
    if must_stop() {
        return Err(Error::Cancelled);
    }
    let ended = scratch.run(command, limits, &must_stop)?;
    if ended.status.is_none() && must_stop() { Err(Error::Cancelled) } else { Ok(ended) }
}

/// Naming the frames of a stack dump takes longer than most compiles.
pub fn without_symbols(command: &mut Command) -> &mut Command {
    command.env("LLVM_DISABLE_SYMBOLIZATION", "1")
}

impl Tools<'_> {
    /// Under the limits at which the bug shows.
    pub fn run(&self, command: &mut Command) -> Result<Ended, Error> {
        run(self.scratch, command.envs(self.bug.variable()), self.bug.limits, self.cancel)
    }

    pub fn ending(&self, program: &Path, arguments: &[String]) -> Result<(Ending, Ended), Error> {
        let ended = self.run(without_symbols(self.scratch.command(program).args(arguments)))?;
        Ok((Ending::of(&ended, self.bug), ended))
    }
}

impl Ending {
    pub fn of(ended: &Ended, bug: &Bug) -> Self {
        let exit = Self::Exit(ended.status.and_then(|status| status.code()).unwrap_or_default());
        match stack_dump::outcome(ended, Stage::Compile) {
            _ if bug.is_reported_in(&ended.output) => Self::Reported,
            Outcome::Crashed(crash) => match crash.kind {
                CrashKind::FatalError => Self::FatalError(crash.signature),
                CrashKind::Signal(signal) => Self::Signal(signal, crash.signature),
                CrashKind::StackOverflow => Self::Signal(libc::SIGSEGV, crash.signature),
                CrashKind::Timeout => Self::Timeout,
                CrashKind::OutOfMemory => Self::OutOfMemory,
                CrashKind::Exit(_) => exit,
            },
            _ => exit,
        }
    }

    /// Whether this is how the bug looks in another program.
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
