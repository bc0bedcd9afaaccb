//! What is known about a reduced crash. The stages collect it, and the report renders it.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::bug::{Bug, Rate};
use super::command::{Tool, ToolCommand, shell_line};
use super::setup::Setup;
use super::tools::Ending;
use crate::workaround::{Change, RunningPass};

pub struct Findings {
    pub location: Location,
    pub foreign_header: Option<String>,
    /// Of the reduced source, if the crash is flaky.
    pub rate: Option<Rate>,
    pub reproducer: Reproducer,
    /// `None` if only the user's own tool shows the bug.
    pub comgr_command: Option<String>,
    /// With the user's own program, or the clang that matches comgr.
    pub attempt: Option<Attempt>,
    /// With the clang that the user named.
    pub retest: Option<Attempt>,
    /// With each newer version that is installed.
    pub newer: Vec<Attempt>,
    pub as_host: Option<AsHost>,
    pub place: Option<Place>,
    /// In the original job.
    pub pass: Option<RunningPass>,
    /// Each change that was tried on the original job.
    pub workarounds: Vec<Variant>,
    /// These two are of the reduced source.
    pub other_targets: Vec<Variant>,
    pub other_compilers: Vec<Variant>,
    /// Whether the run was stopped, and some of the above left out.
    pub is_cut_short: bool,
}

/// The crash outside comgr.
pub struct Reproducer {
    pub program_name: String,
    pub command: ToolCommand,
    /// clang may need heap poisoning where comgr does not.
    pub bug: Bug,
    /// The command's input, if the bug needs the device libraries: the source's IR, linked with them.
    pub linked_ir: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "lowercase")]
pub enum Component {
    #[display("front end")]
    FrontEnd,
    Optimizer,
    #[display("back end")]
    BackEnd,
    Assembler,
    Linker,
    /// An empty source crashes too.
    Option,
    #[display("precompiled header")]
    PrecompiledHeader,
    /// The verifier rejects the IR that the user gave.
    #[display("invalid IR")]
    InvalidIr,
    /// The user's own clang ran every stage at once, and there was no time to tell them apart.
    #[display("compiler")]
    Unknown,
}

pub struct Location {
    pub component: Component,
    /// The verifier's message, if this component produced invalid IR that crashed a later one.
    pub invalid_ir: Option<String>,
}

/// In the user's files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[display("{file}:{line}")]
pub struct Place {
    pub file: String,
    pub line: usize,
}

/// What the front end does with the reduced source as C++ for the host.
pub struct AsHost {
    pub command: ToolCommand,
    pub ending: Ending,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Ir {
    pub text: String,
    /// Under which the oracle shows the bug with it.
    pub setup: Setup,
    pub component: Component,
    /// In the IR before it was reduced.
    pub pass: Option<RunningPass>,
    pub is_finished: bool,
    /// `opt` or `llc`, with its arguments.
    pub command: Vec<String>,
    pub check: Check,
}

/// What the command did with the IR.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    NoTool,
    NotRun,
    DoesNotReproduce,
    Reproduces,
}

/// One run of `repro.sh`.
pub struct Attempt {
    /// Such as `clang 15.0.6`.
    pub program: String,
    pub ending: Ending,
    pub is_same: bool,
    pub output: String,
}

pub struct Variant {
    pub change: Change,
    pub effect: Effect,
}

#[derive(PartialEq)]
pub enum Effect {
    Compiles,
    SameCrash,
    /// With its signature.
    Crash(String),
    /// With the first error.
    Rejected(String),
}

impl AsHost {
    pub fn crashes(&self) -> bool {
        !matches!(self.ending, Ending::Exit(_))
    }
}

impl Ir {
    pub fn tool(&self) -> Tool {
        Tool::named(&self.command[0]).unwrap_or(Tool::Llc)
    }

    /// The options, without the file names.
    pub fn options(&self) -> impl Iterator<Item = &String> {
        self.command[1..].iter().filter(|word| word.starts_with('-') && *word != "-o")
    }

    /// As a regression test for LLVM's `lit`.
    pub fn with_run_line(&self) -> String {
        let words = [&self.command[0]].into_iter().chain(self.options());
        let output =
            if self.command.iter().any(|word| word == "-o") { " -o /dev/null" } else { "" };
        format!("; RUN: {}{output} %s\n{}", shell_line(words).replace('\n', " "), self.text)
    }
}
