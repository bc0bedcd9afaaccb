//! Where installations keep their libraries.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use crate::util::version_numbers;

const LIBRARY_DIRS: [&str; 7] = [
    "lib",
    "lib64",
    "lib/x86_64-linux-gnu",
    "",
    "usr/lib/x86_64-linux-gnu",
    "usr/lib64",
    "usr/lib",
];
/// Name prefixes of the Python packages that contain ROCm's libraries.
const WHEEL_PACKAGES: [&str; 2] = ["torch", "_rocm_sdk_"];

/// An empty variable counts as unset, as in `COMGR_SANDBOX_STORE= command`.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The directories that a colon-separated variable lists.
pub fn path_list_variable(name: &str) -> Vec<PathBuf> {
    path_variable(name).map(|list| std::env::split_paths(&list).collect()).unwrap_or_default()
}

/// The entries of `dir` whose names begin with `start`, highest version first.
pub fn entries_named(dir: &Path, start: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> = names.filter(|name| name.starts_with(start)).collect();
    names.sort_by_cached_key(|name| Reverse((version_numbers(name), name.clone())));
    names.into_iter().map(|name| dir.join(name)).collect()
}

/// Gives what [`entries_named`] gives, perhaps from a cache.
pub type List<'a> = &'a dyn Fn(&Path, &str) -> Vec<PathBuf>;

/// The real path of the newest `<stem>.so*` under an installation's or an environment's directory.
pub fn find_library(root: &Path, stem: &str) -> Option<PathBuf> {
    find_library_with(root, stem, &entries_named)
}

pub fn find_library_with(root: &Path, stem: &str, list: List) -> Option<PathBuf> {
    let is_library = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        !name.ends_with(".debug") && path.is_file()
    };
    let within = |dir: PathBuf| list(&dir, &format!("{stem}.so")).into_iter().find(is_library);
    let in_wheels = || {
        let pythons = entries_named(&root.join("lib"), "python3");
        let packages = pythons
            .iter()
            .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)));
        let mut dirs = packages
            .chain([root.into()])
            .flat_map(|packages| WHEEL_PACKAGES.map(|name| entries_named(&packages, name)))
            .flatten()
            .map(|package| package.join("lib"));
        dirs.find_map(within)
    };
    let installed = LIBRARY_DIRS.iter().find_map(|dir| within(root.join(dir)));
    installed.or_else(in_wheels)?.canonicalize().ok()
}

/// Where distributions install the LLVM of one major version.
pub fn distributed_llvms(major: u32) -> [PathBuf; 3] {
    [
        format!("/usr/lib/llvm-{major}").into(),
        format!("/usr/lib64/llvm{major}").into(),
        "/usr".into(),
    ]
}

/// Where the LLVM that belongs to the installation at `root` may be.
pub fn llvm_roots(root: &Path, major: u32) -> impl Iterator<Item = PathBuf> + use<> {
    let beside = ["llvm", "lib/llvm", "lib64/rocm/llvm", ""].map(|dir| root.join(dir));
    path_variable("LLVM_PATH").into_iter().chain(beside).chain(distributed_llvms(major))
}

/// The installation's directory, as comgr itself works it out from its library's path.
pub fn prefix_of(library: &Path) -> &Path {
    let is_library_dir = |dir: &&Path| dir.ends_with("lib") || dir.ends_with("lib64");
    let above_libraries =
        library.ancestors().skip(1).take(2).find(is_library_dir).and_then(Path::parent);
    above_libraries.or(library.parent()).unwrap_or(library)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prefix_is_above_the_library_dir() {
        for (library, prefix) in [
            ("/usr/lib/x86_64-linux-gnu/libamd_comgr.so.2", "/usr"),
            ("/opt/rocm/lib64/libamd_comgr.so", "/opt/rocm"),
            ("/somewhere/else/libamd_comgr.so", "/somewhere/else"),
        ] {
            assert_eq!(prefix_of(Path::new(library)), Path::new(prefix));
        }
    }

    #[test]
    fn versions_sort_by_number() {
        let dir = tempfile::tempdir().unwrap();
        for name in ["rocm-6.9.0", "rocm-6.10.0", "other"] {
            fs::create_dir(dir.path().join(name)).unwrap();
        }
        let newest_first = ["rocm-6.10.0", "rocm-6.9.0"].map(|name| dir.path().join(name));
        assert_eq!(entries_named(dir.path(), "rocm"), newest_first);
    }
}
