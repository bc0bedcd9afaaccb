//! LLVM's own programs, where they are installed.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::installations;
use super::layout::{entries_named, llvm_roots, path_list_variable};

/// The programs of this name that may be of the installation at `root` or of its major version,
/// likeliest first. Only running one can tell its version.
pub fn llvm_programs(root: &Path, major: u32, name: &str) -> Vec<PathBuf> {
    let beside = llvm_roots(root, major).map(|root| root.join("bin"));
    let names = [format!("{name}-{major}"), name.into()];
    let dirs = beside.chain(path_list_variable("PATH"));
    distinct(dirs.flat_map(|dir| names.clone().map(|name| dir.join(name))))
}

/// Every program of this name, except those whose names give a version below `least`.
pub fn all_llvm_programs(name: &str, least: u32) -> Vec<PathBuf> {
    let is_recent = |path: &PathBuf, stem: &str| {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        file[stem.len()..].trim_start_matches('-').parse().is_ok_and(|major: u32| major >= least)
    };
    let numbered = |dir: &Path, stem: &str| {
        Vec::from_iter(entries_named(dir, stem).into_iter().filter(|path| is_recent(path, stem)))
    };
    let distributed = ["/usr/lib", "/usr/lib64"].map(|dir| numbered(dir.as_ref(), "llvm")).concat();
    let of_rocm = installations().into_iter().flat_map(|it| llvm_roots(&it.root, least));
    let dirs = of_rocm.chain(distributed).map(|root| root.join("bin"));
    let dirs = path_list_variable("PATH").into_iter().chain(dirs);
    distinct(dirs.flat_map(|dir| [vec![dir.join(name)], numbered(&dir, name)].concat()))
}

fn distinct(programs: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    programs
        .filter(|it| it.is_absolute() && it.is_file() && seen.insert(it.canonicalize().ok()))
        .collect()
}
