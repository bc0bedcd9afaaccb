//! Finds comgr, what is installed around it, and the machine's GPUs, without running any of it.

mod discover;
mod environment;
pub mod gpus;
mod hip;
mod identity;
mod layout;
mod llvm;
pub mod miopen_checkout;
mod versions;

pub use discover::{
    Found, Installation, NotFound, Origin, comgr_beside, discover, discover_all, find_anywhere,
    installations, library_beside,
};
pub use environment::{ReadVariables, is_withheld, offered_variables, own_variables};
pub use hip::{BuiltinHeader, Hip, SystemHeaders};
pub use identity::{Toolchain, UnknownTarget, compiler_environment, hash_files, library_hashes};
pub use layout::{entries_named, find_library, path_list_variable, path_variable, prefix_of};
pub use llvm::{all_llvm_programs, llvm_programs};
pub use versions::{rocm_release, version_in_files, version_in_name, version_suffix};
