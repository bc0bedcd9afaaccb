//! Large blobs as plain files, of which the compiler maps only the parts that it needs.

use std::cmp::Reverse;
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use super::Store;
use crate::deps::Stamp;
use crate::util::Digest;

const MOST_FILES: usize = 8;

impl Store {
    /// None if it cannot be had, which only costs time.
    pub fn unpacked(&self, digest: Digest, prepare: fn(&mut [u8])) -> Option<PathBuf> {
        let folder = self.folder.join("unpacked");
        let (path, memo) =
            (folder.join(digest.to_string()), Digest::of_value(&("unpacked", digest)));
        let is_there =
            || Stamp::of(&path).is_some_and(|now| self.memo(memo).ok().flatten() == Some(now));
        if is_there() {
            return Some(path);
        }
        let _claim = self.claim(memo, std::time::Duration::from_secs(5));
        if !is_there() {
            fs::create_dir_all(&folder).ok()?;
            self.prune_unpacked(MOST_FILES - 1);
            let mut draft = tempfile::NamedTempFile::new_in(&folder).ok()?;
            let mut bytes = self.blob(digest).ok()?;
            prepare(&mut bytes);
            draft.write_all(&bytes).ok()?;
            draft.persist(&path).ok()?;
            self.set_memo(memo, &Stamp::of(&path)?).ok()?;
        }
        Some(path)
    }

    /// Keeps the newest.
    pub(super) fn prune_unpacked(&self, kept: usize) {
        let mut entries: Vec<_> =
            fs::read_dir(self.folder.join("unpacked")).into_iter().flatten().flatten().collect();
        entries.sort_by_cached_key(|entry| {
            Reverse(entry.metadata().and_then(|it| it.modified()).ok())
        });
        entries.iter().skip(kept).for_each(|entry| _ = fs::remove_file(entry.path()));
    }
}
