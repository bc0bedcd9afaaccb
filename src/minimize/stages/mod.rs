//! The steps from a failed compile to the findings of a report, in the order that `session` runs them:
//! `confirm`, `ir`, `start`, `narrow`, `source` and `investigate`. The other modules are parts of those.

pub mod confirm;
pub mod investigate;
pub mod ir;
mod ir_command;
pub mod isolate;
pub mod llvm_reduce;
pub mod locate;
pub mod narrow;
pub mod options;
mod place;
pub mod reproducer;
mod slice;
pub mod source;
mod standalone;
pub mod start;
mod variants;
