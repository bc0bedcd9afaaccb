//! Raw bindings to `libamd_comgr`, loaded at run time. `comgr-sys/regenerate` writes the modules.
//!
//! Functions, data kinds and statuses are the same in every version, and stand at the top level.
//! comgr 3.0 renumbered actions and languages, so those stand in [`v2`] and [`v3`].

#![allow(non_camel_case_types, non_upper_case_globals)]
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

mod functions;
pub mod v2;
pub mod v3;

pub use functions::*;
pub use libloading;
