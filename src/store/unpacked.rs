//! Large blobs as plain files, of which the compiler maps only the parts that it needs.

use std::cmp::Reverse;
use std::fs;
use std::path::PathBuf;

use super::database::Database;
use super::key_locks::lock_key;
use super::memos::{Memo, MemoKind};
use crate::deps::FileStat;
use crate::util::write::{AtomicFile, DEFAULT_MODE};
use crate::util::{CancelToken, Digest};

const DIR: &str = "unpacked";
const MAX_FILES: usize = 8;
const STATS: MemoKind<FileStat> = MemoKind::new("unpacked");

/// Each `prepare` needs a `suffix` of its own. Returns `None` on any failure, which only makes the compile
/// slower.
pub fn unpacked(
    database: &Database,
    digest: Digest,
    suffix: &str,
    prepare: fn(&mut [u8]),
) -> Option<PathBuf> {
    let dir = database.file(DIR)?;
    let path = dir.join(format!("{digest}{suffix}"));
    let memo = Memo::new(database, STATS, &(digest, suffix));
    let is_there = || FileStat::of(&path).is_some_and(|now| memo.get().ok().flatten() == Some(now));
    if is_there() {
        return Some(path);
    }
    let _lock =
        lock_key(database, digest, std::time::Duration::from_secs(5), &CancelToken::default());
    if !is_there() {
        fs::create_dir_all(&dir).ok()?;
        prune(database, MAX_FILES - 1);
        let mut bytes = database.blob(digest).ok()?;
        prepare(&mut bytes);
        AtomicFile::write(&path, DEFAULT_MODE, &bytes).ok()?;
        memo.set(&FileStat::of(&path)?).ok()?;
    }
    Some(path)
}

/// Keeps the newest.
pub fn prune(database: &Database, kept: usize) {
    let mut entries: Vec<_> =
        fs::read_dir(database.dir().join(DIR)).into_iter().flatten().flatten().collect();
    entries.sort_by_cached_key(|entry| Reverse(entry.metadata().and_then(|it| it.modified()).ok()));
    entries.iter().skip(kept).for_each(|entry| _ = fs::remove_file(entry.path()));
}
