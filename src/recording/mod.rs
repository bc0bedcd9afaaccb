//! A program's calls to comgr, saved in a file and compiled again later.

mod file;
mod placeholder;
mod replay;

use std::io;

pub use file::{Answer, FORMAT, Recorder, Recording};
pub use placeholder::{is_placeholder, placeholder};
pub use replay::{Chain, ReplayOptions, Replayed, chains, replay};

use crate::util::Text;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write {path}: {source}")]
    Unwritable { path: Text, source: io::Error },
    #[error("cannot read {path}: {source}")]
    Unreadable { path: Text, source: io::Error },
    #[error("{path} {defect}")]
    BadRecording { path: Text, defect: &'static str },
    #[error("one of its inputs is the result of a call that does not compile")]
    Placeholder,
    #[error("it is not in the store")]
    NotCached,
    #[error(transparent)]
    Target(#[from] crate::toolchain::UnknownTarget),
    #[error(transparent)]
    Engine(#[from] crate::engine::Error),
}
