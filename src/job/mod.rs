//! The plain data that describes a compile: jobs, outcomes and records.

mod chain;
mod limits;
mod outcome;
mod product;
mod record;
mod shortcut;
mod side_output;
mod signature;
mod target;
mod version;

pub use chain::{Action, ActionKind, DataKind, Environment, Input, Job, Language, Stage};
pub use limits::{Limits, Size};
pub use outcome::{Crash, CrashKind, Frame, Outcome, signal_name};
pub use product::Product;
pub use record::{Compiler, Origin, Output, Printed, Record, same_data};
pub use shortcut::{Shortcut, Shortcuts};
pub use side_output::{SideOutput, SidePlace};
pub use signature::{normalize, signature, stack_digest};
pub use target::{Target, is_amdgpu_triple};
pub use version::{ClangVersion, ComgrVersion, HipVersion};
