//! Sends an unmodified program's calls to comgr through the engine.

mod call;
mod child;
mod inject;
mod libraries;
mod recording;
mod replay;
mod rescue;
mod supervisor;
#[path = "interposer/wire.rs"]
mod wire;

use std::io;

pub use child::{exit_like, run_command};
pub use inject::Interposer;
pub use libraries::Settings;
pub use recording::{Recorder, Recording};
pub use replay::{Chain, chains};
pub use supervisor::{Bypass, Event, Listener, Supervisor};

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
    Engine(#[from] crate::engine::Error),
}

impl Error {
    fn set_up(what: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| Self::SetUp { what, source }
    }
}
