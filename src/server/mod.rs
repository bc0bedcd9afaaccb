//! The per-user server, which serves every program of a shell that `env` has set up.

mod address;
mod client;
mod daemon;

pub use address::Address;
pub use client::{Delegate, Status, start, status, stop};
pub use daemon::{bind_unless_running, detach};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] crate::util::Cannot),
    #[error("the server (process {0}) does not answer; it may be suspended")]
    Silent(i32),
    #[error("no private directory can be made for the server's socket in any temporary directory")]
    NoDir,
}
