//! Sends an unmodified program's calls to comgr through the engine.

mod call;
mod child;
mod inject;
mod libraries;
mod listener;
mod recording;
mod replay;
mod rescue;
mod run;
mod supervisor;
#[path = "interposer/wire.rs"]
mod wire;

use std::io;

pub use call::Bypass;
pub use child::exit_like;
pub use recording::Recording;
#[cfg(feature = "fuzzing")]
pub use replay::chains;
pub use replay::{ReplayOptions, Replayed, replay};
pub use run::{RunOptions, run};
pub use supervisor::Event;

use crate::util::Text;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {what}: {source}")]
    SetUp { what: &'static str, source: io::Error },
    #[error("cannot write {path}: {source}")]
    Unwritable { path: Text, source: io::Error },
    #[error("cannot read {path}: {source}")]
    Unreadable { path: Text, source: io::Error },
    #[error("{path} {defect}")]
    BadRecording { path: Text, defect: &'static str },
    #[error(transparent)]
    Target(#[from] crate::toolchain::UnknownTarget),
    #[error(transparent)]
    Engine(#[from] crate::engine::Error),
}

impl Error {
    fn set_up(what: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| Self::SetUp { what, source }
    }
}
