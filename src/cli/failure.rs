//! Maps errors to exit codes.

use super::print;
use crate::job::Outcome;
use crate::util::write::Unwritable;
use crate::{
    build, capture, cluster, engine, intercept, minimize, miopen, recording, server, store,
    toolchain,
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

    pub fn about(self, subject: &str) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub fn report(self) -> Exit {
        print::error(self.message);
        self.exit
    }
}

impl From<build::Error> for Failure {
    fn from(error: build::Error) -> Self {
        match error {
            build::Error::Engine(error) => error.into(),
            build::Error::NoHeaders { .. } => Self::new(Exit::Environment, error),
            _ => Self::new(Exit::Usage, error),
        }
    }
}

impl From<store::Error> for Failure {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::NoSuchJob(_)
            | store::Error::AmbiguousId(_)
            | store::Error::BadBundle { .. }
            | store::Error::Unwritable { .. } => Self::new(Exit::Usage, error),
            _ => Self::new(Exit::Environment, format!("cannot use the store: {error}")),
        }
    }
}

impl From<engine::Error> for Failure {
    fn from(error: engine::Error) -> Self {
        match error {
            engine::Error::Store(error) => error.into(),
            engine::Error::Unwritable(error) => error.into(),
            engine::Error::Sandbox(error) if error.is_limit() => Self::new(Exit::Limit, error),
            _ => Self::new(Exit::Environment, error),
        }
    }
}

impl From<minimize::Error> for Failure {
    fn from(error: minimize::Error) -> Self {
        match error {
            minimize::Error::Engine(error) => error.into(),
            minimize::Error::StoppedEarly => Self::new(Exit::Limit, error),
            minimize::Error::NoCommand => Self::new(Exit::Environment, error),
            _ => Self::new(Exit::Usage, error),
        }
    }
}

impl From<miopen::Error> for Failure {
    fn from(error: miopen::Error) -> Self {
        match error {
            miopen::Error::Engine(error) => error.into(),
            miopen::Error::Missing(_) | miopen::Error::Worklist(_) => {
                Self::new(Exit::Environment, error)
            }
            _ => Self::new(Exit::Usage, error),
        }
    }
}

impl From<capture::Error> for Failure {
    fn from(error: capture::Error) -> Self {
        match error {
            capture::Error::Miopen(error) => error.into(),
            capture::Error::NotStarted(_) => Self::new(Exit::Usage, error),
            _ => Self::new(Exit::Environment, error),
        }
    }
}

impl From<cluster::Error> for Failure {
    fn from(error: cluster::Error) -> Self {
        match error {
            cluster::Error::Miopen(error) => error.into(),
            cluster::Error::Engine(error) => error.into(),
            cluster::Error::OwnOption(_) | cluster::Error::Busy(_) => Self::new(Exit::Usage, error),
            cluster::Error::Interrupted => Self::new(Exit::Interrupted, error),
            _ => Self::new(Exit::Environment, error),
        }
    }
}

impl From<intercept::Error> for Failure {
    fn from(error: intercept::Error) -> Self {
        match error {
            intercept::Error::Recording(error) => error.into(),
            intercept::Error::SetUp { .. } => Self::new(Exit::Environment, error),
        }
    }
}

impl From<recording::Error> for Failure {
    fn from(error: recording::Error) -> Self {
        match error {
            recording::Error::Engine(error) => error.into(),
            _ => Self::new(Exit::Usage, error),
        }
    }
}

impl From<server::Error> for Failure {
    fn from(error: server::Error) -> Self {
        Self::new(Exit::Environment, error)
    }
}

impl From<toolchain::NotFound> for Failure {
    fn from(error: toolchain::NotFound) -> Self {
        Self::new(Exit::Environment, error)
    }
}

impl From<toolchain::UnknownTarget> for Failure {
    fn from(error: toolchain::UnknownTarget) -> Self {
        Self::new(Exit::Usage, error)
    }
}

impl From<Unwritable> for Failure {
    fn from(error: Unwritable) -> Self {
        Self::new(Exit::Usage, error)
    }
}
