//! clang's options, logs and file formats.

pub mod bitcode;
pub mod bitstream;
pub mod code_object;
pub mod commands;
pub mod ir;
pub mod log;
pub mod magic;
mod object_target;
mod occupancy;
pub mod offload_bundle;
mod option_table;
pub mod options;
pub mod pch;
pub mod scan;
pub mod similar;

pub use object_target::ObjectTarget;
