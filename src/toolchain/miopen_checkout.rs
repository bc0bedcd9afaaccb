//! The layout of a checkout of MIOpen, whose build embeds each kernel and header by its name alone.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

pub const KERNEL_DIRS: [&str; 3] =
    ["src/kernels", "src/composable_kernel", "src/legacy_composable_kernel"];
pub const MAX_ENTRIES: usize = 200_000;
const EXTENSIONS: [&str; 5] = ["cl", "cpp", "s", "hpp", "h"];

/// The sources below these directories, or `None` past [`MAX_ENTRIES`].
pub fn files_by_name(dirs: &[PathBuf]) -> Option<HashMap<String, PathBuf>> {
    let mut pending = Vec::from_iter(dirs.iter().rev().cloned());
    let mut files = HashMap::new();
    let mut count = 0;
    while let Some(next) = pending.pop() {
        let mut entries: Vec<_> = fs::read_dir(next).into_iter().flatten().flatten().collect();
        entries.sort_by_key(fs::DirEntry::file_name);
        count += entries.len();
        if count > MAX_ENTRIES {
            return None;
        }
        for entry in entries {
            let path = entry.path();
            let name = entry.file_name().to_string_lossy().into_owned();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                // Composable Kernel's host code has headers with the names of its kernels' ones.
                pending.extend((name != "host" && !name.starts_with('.')).then_some(path));
            } else if path
                .extension()
                .is_some_and(|own| EXTENSIONS.iter().any(|known| own == *known))
                && path.is_file()
            {
                files.entry(name).or_insert(path);
            }
        }
    }
    Some(files)
}
