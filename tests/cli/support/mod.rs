//! What the tests share.

mod cases;
mod clients;
pub mod comgr;
pub mod elf;
mod machines;
pub mod miopen;
pub mod processes;
mod project;
mod random;
pub mod reduction;
pub mod servers;
pub mod session;
pub mod slurm;
pub mod spills;
pub mod tree;

use std::path::{Path, PathBuf};

pub use cases::{Case, stale_header};
pub use comgr::{Comgr, installed_program};
pub use project::{PROGRAM, Project, Ran};
pub use random::Random;
pub use session::{Session, fork_servers, worker};

/// A kernel that needs no HIP header and so compiles in a moment. It stores `VALUE`.
pub const KERNEL: &str =
    "extern \"C\" __attribute__((global)) void k(int *out) { *out = VALUE; }\n";

pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn corpus(path: &str) -> String {
    in_checkout("corpus").join(path).into_os_string().into_string().unwrap()
}

/// What a page of the manual shows as shell code.
pub fn shell_blocks(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(in_checkout(page)).unwrap();
    text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}
