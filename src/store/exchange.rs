//! A directory of bundles, through which hosts share a store without sharing a database.
//!
//! Files are created and replaced only by rename. A crash's bundle is complete. A result's bundle
//! omits the inputs, since any host that looks up its key has them. For each of the result's IR keys,
//! a small file holds its direct key.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::blobs;
use super::bundle::{self, Defect, Entry, Job, Writer};
use super::index::Found;
use super::tier::{Results, Tier};
use crate::clang::similar::ir_keys;
use crate::job::{Record, Size};
use crate::util::write::{AtomicFile, DEFAULT_MODE};
use crate::util::{Contents, Digest};

const PRUNING_INTERVAL: Duration = Duration::from_secs(3_600);

pub struct Exchange(PathBuf);

impl Exchange {
    pub fn of_store(dir: &Path) -> Self {
        Self(dir.join("exchange"))
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    fn file(&self, key: Digest, extension: &str) -> PathBuf {
        self.0.join(format!("results/{:.2}/{key}.{extension}", key.short()))
    }

    /// Also creates its directory.
    pub fn crash_file(&self, id: Digest) -> io::Result<PathBuf> {
        fs::create_dir_all(self.0.join("crashes"))?;
        Ok(self.0.join(format!("crashes/{id}.bundle")))
    }

    pub fn crash_files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        within(self.0.join("crashes")).filter(|file| is_bundle(file))
    }

    /// A damaged bundle is a miss.
    fn result(&self, key: Digest) -> Option<(Record, Contents)> {
        let mut contents = Contents::default();
        let mut record = None;
        let keep = |entry| {
            match entry {
                Entry::Blob(blob) if blob.is_sound() => {
                    _ = contents.add_hashed(blob.digest, zstd::decode_all(&blob.frame[..])?.into())
                }
                Entry::Blob(_) => return Err(Defect::Altered),
                Entry::Job(job) => record = Some(job.record),
            }
            Ok(())
        };
        bundle::read(File::open(self.file(key, "bundle")).ok()?, keep).ok()?;
        Some((Record::from_outside(contents.get(&record?)?)?, contents))
    }

    pub fn is_due_for_pruning(&self) -> bool {
        let last = fs::metadata(self.0.join("pruned")).and_then(|found| found.modified());
        last.map_or(true, |last| last.elapsed().is_ok_and(|time| time > PRUNING_INTERVAL))
    }

    /// Removes the oldest results until the rest fit, and never a crash. Returns how many went.
    pub fn prune(&self, max_size: Size) -> u32 {
        let _ = fs::write(self.0.join("pruned"), "\n");
        let dated = |file: PathBuf| {
            let found = fs::metadata(&file).ok()?;
            Some((Reverse(found.modified().unwrap_or(SystemTime::UNIX_EPOCH)), found.len(), file))
        };
        let mut files: Vec<_> =
            within(self.0.join("results")).flat_map(within).filter_map(dated).collect();
        files.sort();
        let mut total = 0;
        let mut removed = 0;
        for (_, size, file) in files {
            total += size;
            let is_removed = Size(total) > max_size && fs::remove_file(&file).is_ok();
            removed += u32::from(is_removed && is_bundle(&file));
        }
        removed
    }
}

impl Tier for Exchange {
    fn by_direct_key(&self, key: Digest) -> Results<'_> {
        Box::new(self.result(key).map(Found::in_bundle).into_iter())
    }

    /// The latest result that was offered with this IR key, unless another has since replaced it.
    fn by_ir_key(&self, key: Digest) -> Results<'_> {
        let link = fs::read(self.file(key, "key")).ok().and_then(|it| it.try_into().ok());
        Box::new(link.into_iter().flat_map(|key| self.by_direct_key(Digest(key))))
    }

    /// Replaces any earlier result with the same key.
    fn offer(&self, record: &Record, contents: &Contents) -> io::Result<()> {
        let file = self.file(record.key, "bundle");
        let json = serde_json::to_vec(record)?;
        fs::create_dir_all(file.with_file_name(""))?;
        let mut writer = Writer::create(&file)?;
        let own = Digest::of(&json);
        for (digest, bytes) in contents.iter().chain([(own, &json[..])]) {
            writer.add(&Entry::Blob(blobs::pack(digest, bytes)))?;
        }
        writer.add(&Entry::Job(Job { record: own, runs: 1, streak: 1 }))?;
        writer.finish(false)?;
        for link in ir_keys(record).into_iter().map(|key| self.file(key, "key")) {
            fs::create_dir_all(link.with_file_name(""))?;
            AtomicFile::write(&link, DEFAULT_MODE, &record.key.0)?;
        }
        Ok(())
    }
}

fn is_bundle(file: &Path) -> bool {
    file.extension().is_some_and(|it| it == "bundle")
}

pub fn within(dir: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
