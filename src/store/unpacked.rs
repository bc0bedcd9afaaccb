//! Large blobs as plain files, of which the compiler maps only the parts that it needs.

use std::cmp::Reverse;
use std::fs;
use std::path::PathBuf;

use super::Store;
use crate::deps::FileStat;
use crate::util::write::{AtomicFile, PRIVATE_MODE};
use crate::util::{CancelToken, Digest};

const MAX_FILES: usize = 8;

impl Store {
    /// Returns `None` on any failure, which only makes the compile slower.
    pub fn unpacked(&self, digest: Digest, prepare: fn(&mut [u8])) -> Option<PathBuf> {
        let dir = self.dir.join("unpacked");
        let path = dir.join(digest.to_string());
        let memo = Digest::of_value(&("unpacked", digest));
        let is_there =
            || FileStat::of(&path).is_some_and(|now| self.memo(memo).ok().flatten() == Some(now));
        if is_there() {
            return Some(path);
        }
        let _lock = self.lock_key(memo, std::time::Duration::from_secs(5), &CancelToken::default());
        if !is_there() {
            fs::create_dir_all(&dir).ok()?;
            self.prune_unpacked(MAX_FILES - 1);
            let mut bytes = self.blob(digest).ok()?;
            prepare(&mut bytes);
            AtomicFile::write(&path, PRIVATE_MODE, &bytes).ok()?;
            self.set_memo(memo, &FileStat::of(&path)?).ok()?;
        }
        Some(path)
    }

    /// Keeps the newest.
    pub(super) fn prune_unpacked(&self, kept: usize) {
        let mut entries: Vec<_> =
            fs::read_dir(self.dir.join("unpacked")).into_iter().flatten().flatten().collect();
        entries.sort_by_cached_key(|entry| {
            Reverse(entry.metadata().and_then(|it| it.modified()).ok())
        });
        entries.iter().skip(kept).for_each(|entry| _ = fs::remove_file(entry.path()));
    }
}
