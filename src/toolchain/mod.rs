//! Finds comgr, what is installed around it, and the machine's GPUs, without running any of it.

mod discover;
mod environment;
pub mod gpus;
mod hip;
mod identity;
mod layout;
mod llvm;

pub use discover::{Found, NotFound, Origin, discover, discover_all};
pub use environment::compiler_environment;
pub use hip::{BuiltinHeader, Hip, SystemHeaders};
pub use identity::{Toolchain, UnknownTarget};
pub use llvm::llvm_programs;
