//! Plain data that every other module speaks: jobs, outcomes, records, and the formats in them.

mod bitstream;
mod chain;
pub mod code_object;
mod digest;
mod known_options;
mod limits;
pub mod log;
mod manifest;
pub mod miopen_recipe;
mod object_target;
pub mod opencl_header;
pub mod options;
mod outcome;
pub mod pch;
mod product;
pub mod recipe;
mod record;
mod shard;
mod shortcut;
mod signature;
pub mod skim;
mod target;
mod text;

pub use chain::{
    Action, ActionKind, DataKind, Environment, Input, Job, Language, Stage, VARIABLES,
};
pub use digest::{Contents, Digest};
pub use limits::{Limits, Size};
pub use manifest::{Aliases, Answer, Gap, Manifest, Observation, Question, Stamp};
pub use object_target::ObjectTarget;
pub use outcome::{Crash, Death, Frame, Outcome, signal_name};
pub use product::Product;
pub use recipe::ComgrVersion;
pub use record::{ClangVersion, Compiler, Output, Record, same_data};
pub use shard::Shard;
pub use shortcut::{Shortcut, Shortcuts};
pub use signature::{normalize, signature};
pub use target::Target;
pub use text::Text;
