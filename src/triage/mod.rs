//! Analyzes a pasted log, and identifies the component that crashed.

mod blame;
mod build;
mod context;
mod finding;
mod formats;
mod frame;
mod local;
mod messages;
mod prefix;
mod reader;
mod rules;
mod session;
mod trace;

pub use finding::{Certainty, Evidence, Finding, Kind};
pub use local::{name_stored_crash, resolve_address};
pub use reader::{Analysis, read};
pub use rules::REDUCE_LOG;
