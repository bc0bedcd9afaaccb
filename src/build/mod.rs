//! Turns source files and flags into jobs, and writes their outputs.

mod batch;
mod command_line;
mod compile_commands;
mod dependency_file;
mod driver;
mod driver_errors;
mod flags;
mod headers;
mod outputs;
mod plan;
mod recipes;
mod response_file;
mod scan;
mod settings;
mod source;

use std::io;

pub use batch::{Batch, Event};
pub use command_line::{CommandLine, CountValues};
#[cfg(feature = "fuzzing")]
pub use compile_commands::parse_compile_commands;
pub use compile_commands::{Entry, read_compile_commands};
pub use dependency_file::DependencyFiles;
pub use driver::count_values;
pub use driver_errors::as_under_clang;
pub use flags::{Flags, HipccOutput};
pub use headers::Headers;
pub use outputs::{Destination, Layout, Unit, is_dir};
pub use plan::{Plan, Planner};
pub use settings::{Like, Origin, Settings};
pub use source::{Source, SourceKind};

use crate::job::{Size, Target};
use crate::util::Text;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {source}")]
    Unreadable { path: Text, source: io::Error },
    #[error("{path} {defect}")]
    BadFile { path: Text, defect: Defect },
    #[error("{option}: {advice}")]
    BadOption { option: Text, advice: &'static str },
    #[error(transparent)]
    Unwritable(#[from] crate::util::write::Unwritable),
    #[error("{path} is an input, and would be overwritten; name another output with {option}")]
    OutputIsInput { path: Text, option: &'static str },
    #[error(
        "-o {path} names one file, but there are {count} outputs; end a directory's name with /, or put all targets in one file with --emit bundle"
    )]
    OneFileForSeveral { path: Text, count: usize },
    #[error("a bundle cannot hold both {0} and {1}, since one GPU could run either")]
    ConflictingTargets(Target, Target),
    #[error("{path} needs {wanted}, and none are installed with this comgr; {remedy}")]
    NoHeaders { path: Text, wanted: &'static str, remedy: String },
    #[error(transparent)]
    Engine(#[from] crate::engine::Error),
}

impl From<crate::store::Error> for Error {
    fn from(error: crate::store::Error) -> Self {
        Self::Engine(error.into())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Defect {
    #[error("is a directory, not a file")]
    Dir,
    #[error("is not a regular file")]
    Special,
    #[error("is empty")]
    Empty,
    #[error("is a binary file, not source text")]
    Binary,
    #[error("is larger than the limit of {0}")]
    TooLarge(Size),
    #[error("has no known extension (.hip .cpp .cu .cl .s .ll .bc); name its language with -x")]
    UnknownLanguage,
    #[error("is not LLVM bitcode")]
    NotBitcode,
    #[error("is not a clang precompiled header")]
    NotPrecompiledHeader,
    #[error("is past the stage that --emit asks for")]
    PastThatStage,
    #[error("is assembly, and --link joins bitcode")]
    NotLinkable,
    #[error("is not a compilation database: {0}")]
    NotCompileCommands(String),
    #[error("has an entry with no command, or with an open quote in it")]
    NoCommand,
}
