//! LLVM's own programs, where they are installed beside a comgr.

use std::path::PathBuf;

use super::layout::{llvm_roots, path_list_variable, prefix_of};
use crate::job::Compiler;

/// The programs of this name that may be of the compiler's LLVM, likeliest first. Only running one
/// can tell its version.
pub fn llvm_programs(compiler: &Compiler, name: &str) -> Vec<PathBuf> {
    let major = compiler.clang.major;
    let beside =
        llvm_roots(prefix_of(compiler.library.as_path()), major).map(|root| root.join("bin"));
    let dirs: Vec<PathBuf> =
        beside.chain(path_list_variable("PATH")).filter(|dir| dir.is_absolute()).collect();
    let names = [format!("{name}-{major}"), name.into()];
    let mut seen = std::collections::HashSet::new();
    let programs = dirs.iter().flat_map(|dir| names.iter().map(|name| dir.join(name)));
    programs
        .filter(|program| program.is_file() && seen.insert(program.canonicalize().ok()))
        .collect()
}
