//! clang's options, logs and file formats.

mod bitstream;
pub mod code_object;
mod known_options;
pub mod log;
mod object_target;
pub mod options;
pub mod pch;
pub mod scan;

pub use object_target::ObjectTarget;
