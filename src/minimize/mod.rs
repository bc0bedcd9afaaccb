//! From a failed compile to a small reproducer and a report: confirm, isolate, reduce, write up.

mod bug;
mod checkpoint;
mod command;
mod findings;
mod first_failure;
pub mod inputs;
pub mod interestingness;
mod oracle;
mod original;
mod own_tool;
mod preprocessed;
mod report;
mod scrub;
mod session;
mod setup;
mod stack_dump;
mod stages;
mod state;
mod subject;
mod tools;
mod users_files;

pub use command::Tool;
pub use first_failure::first_failure;
pub use session::{Done, Options, Progress, Session};
pub use stages::llvm_reduce::test_if_asked;
pub use subject::Subject;
pub use tools::Program;

use crate::util::Text;
use crate::{engine, sandbox, store};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] engine::Error),
    #[error("stopped before the first compile had failed, so there is nothing to write")]
    StoppedEarly,
    #[error("this comgr does not know an option; `build` names it")]
    UnknownOption,
    #[error("there is no crash to minimize")]
    NoBug,
    #[error("the command succeeds, so there is no crash to minimize")]
    Succeeds,
    #[error("{program} reports errors, and does not crash")]
    Rejected { program: Text, log: Vec<u8> },
    #[error(
        "{0} crashes, but clang, llc and opt do not on what it was given; --test reduces with any command"
    )]
    NotIsolated(Text),
    #[error("no diagnostic matches --match")]
    NoMatch,
    #[error("{path} {problem}")]
    BadInput { path: Text, problem: String },
    #[error("--test does not exit with 0 on the unchanged {name}: {how}")]
    Uninteresting { name: Text, how: String },
    #[error("it no longer crashes: {0} runs of it ended otherwise")]
    Gone(u32),
    #[error("--clang {0} does not run, or does not tell its version")]
    NotClang(Text),
    #[error("comgr logged no `clang -cc1` line for the reduced source")]
    NoCommand,
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        Self::Engine(error.into())
    }
}

impl From<sandbox::Error> for Error {
    fn from(error: sandbox::Error) -> Self {
        match error {
            sandbox::Error::Cancelled => Self::StoppedEarly,
            _ => Self::Engine(error.into()),
        }
    }
}
