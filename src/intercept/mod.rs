//! Sends an unmodified program's calls to comgr through the engine.

mod call;
mod caller;
mod captured;
mod child;
mod event;
mod handler;
mod inject;
mod libraries;
mod listener;
mod mappings;
mod options;
mod placeholders;
mod rescue;
mod run;
mod supervisor;
mod tally;
mod timeline;
mod whole_job;
#[path = "../../crates/interposer/src/wire.rs"]
pub mod wire;
mod witness;

pub use call::{Bypass, Control, ask};
pub use caller::{Scope, is_running};
pub use captured::Captured;
pub use child::exit_like;
pub use event::{Describe, Event, Message};
pub use handler::Handler;
pub use inject::{
    AUDIT_VARIABLE, Interposer, Variables, install_library, is_disabled,
    variables_without_interposer,
};
pub use listener::MAX_PATH;
pub use options::{CallOptions, Verbosity};
pub use run::{RunOptions, RunSummary, run};
pub use supervisor::{Role, Supervisor};
pub use tally::{Counts, ServerCounts, Tally};
pub use timeline::{TimedCall, Timeline};
pub use whole_job::WholeJob;
pub use witness::witness_if_asked;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    SetUp(#[from] crate::util::Cannot),
    #[error(transparent)]
    Recording(#[from] crate::recording::Error),
}
