//! Reads whatever a user pasted, and says whose crash it is.

mod blame;
mod finding;
mod formats;
mod frame;
mod local;
mod prefix;
mod reader;
mod rules;
mod session;
mod trace;

pub use finding::{Certainty, Evidence, Finding, Kind};
pub use local::{name_stored_crash, resolve_address};
pub use reader::read;
