//! Why a job has no outcome.

use crate::util::Text;
use crate::{sandbox, store};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Sandbox(#[from] sandbox::Error),
    #[error(transparent)]
    Unwritable(#[from] crate::util::write::Unwritable),
    #[error("{library} loads, but cannot compile: {reason}")]
    Unusable { library: Text, reason: String },
    #[error("{library} or a library that it loads was replaced during this run; run again")]
    Replaced { library: Text, has_crashed: bool },
    #[error("the compiler died ({signature}), and the store cannot record that: {source}")]
    Unrecorded { signature: Text, source: store::Error },
}

impl Error {
    pub fn is_cancellation(&self) -> bool {
        matches!(self, Self::Sandbox(sandbox::Error::Cancelled))
    }
}

/// `None` if the work was cancelled.
pub fn unless_cancelled<T>(result: Result<T, impl Into<Error>>) -> Result<Option<T>, Error> {
    match result.map_err(Into::into) {
        Err(error) if error.is_cancellation() => Ok(None),
        other => other.map(Some),
    }
}
