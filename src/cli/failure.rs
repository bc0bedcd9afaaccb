//! Maps errors to exit codes.

use super::print;
use crate::job::Outcome;
use crate::util::Cannot;
use crate::util::write::Unwritable;
use crate::{
    build, capture, cluster, compare, engine, intercept, minimize, miopen, recording, server,
    store, toolchain,
};

/// With several jobs, the highest is the program's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done = 0,
    Rejected = 1,
    Usage = 2,
    Crashed = 3,
    Limit = 4,
    Environment = 5,
    /// As a shell reports Ctrl-C.
    Interrupted = 130,
}

impl From<&Outcome> for Exit {
    fn from(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Ok => Self::Done,
            Outcome::Error(_) => Self::Rejected,
            Outcome::Crashed(crash) if crash.kind.is_limit() => Self::Limit,
            Outcome::Crashed(_) => Self::Crashed,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    exit: Exit,
    message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl ToString) -> Self {
        Self { exit, message: message.to_string() }
    }

    pub fn usage(message: impl ToString) -> Self {
        Self::new(Exit::Usage, message)
    }

    pub fn environment(message: impl ToString) -> Self {
        Self::new(Exit::Environment, message)
    }

    pub fn about(self, subject: &str) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub fn report(self) -> Exit {
        print::error(self.message);
        self.exit
    }
}

/// Implements `From` for each type of error, with the arms of a `match` on `error`.
macro_rules! failures {
    ($error:ident: $($source:ty { $($arms:tt)* })*) => {$(
        impl From<$source> for Failure {
            fn from($error: $source) -> Self {
                match $error { $($arms)* }
            }
        }
    )*};
}

failures! { error:
    build::Error {
        build::Error::Engine(error) => error.into(),
        build::Error::NoHeaders { .. } => Self::environment(error),
        _ => Self::usage(error),
    }
    store::Error {
        store::Error::NoSuchJob(_) | store::Error::AmbiguousId(_) => Self::usage(error),
        store::Error::BadBundle { .. } | store::Error::Unwritable { .. } => Self::usage(error),
        _ => Self::environment(format!("cannot use the store: {error}")),
    }
    engine::Error {
        engine::Error::Store(error) => error.into(),
        engine::Error::Unwritable(error) => error.into(),
        engine::Error::Sandbox(error) if error.is_limit() => Self::new(Exit::Limit, error),
        _ => Self::environment(error),
    }
    minimize::Error {
        minimize::Error::Engine(error) => error.into(),
        minimize::Error::StoppedEarly => Self::new(Exit::Limit, error),
        minimize::Error::Rejected { ref log, .. } => {
            print::diagnostics(log);
            Self::new(Exit::Rejected, error)
        }
        minimize::Error::NoCommand => Self::environment(error),
        _ => Self::usage(error),
    }
    miopen::Error {
        miopen::Error::Engine(error) => error.into(),
        miopen::Error::Missing(_) | miopen::Error::Worklist(_) => Self::environment(error),
        _ => Self::usage(error),
    }
    compare::Error {
        compare::Error::Build(error) => error.into(),
        compare::Error::Miopen(error) => error.into(),
        compare::Error::Recording(error) => error.into(),
        compare::Error::Engine(error) => error.into(),
        _ => Self::usage(error),
    }
    capture::Error {
        capture::Error::Miopen(error) => error.into(),
        capture::Error::NotStarted(_) => Self::usage(error),
        _ => Self::environment(error),
    }
    cluster::Error {
        cluster::Error::Miopen(error) => error.into(),
        cluster::Error::Engine(error) => error.into(),
        cluster::Error::OwnOption(_) | cluster::Error::Busy(_) => Self::usage(error),
        cluster::Error::Interrupted => Self::new(Exit::Interrupted, error),
        _ => Self::environment(error),
    }
    intercept::Error {
        intercept::Error::Recording(error) => error.into(),
        intercept::Error::SetUp(error) => error.into(),
    }
    recording::Error {
        recording::Error::Engine(error) => error.into(),
        _ => Self::usage(error),
    }
    server::Error { _ => Self::environment(error) }
    toolchain::NotFound { _ => Self::environment(error) }
    toolchain::UnknownTarget { _ => Self::usage(error) }
    Cannot { _ => Self::environment(error) }
    Unwritable { _ => Self::usage(error) }
}
