//! A safe wrapper around `libamd_comgr`. Only workers and their fork server load it.

#![allow(unsafe_code)]

mod actions;
mod handles;
mod library;
pub mod numbering;

pub use handles::DataSet;
pub use library::{Comgr, Status};
