//! The directory that the submitter and the nodes share, beside the cache that they are building.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::Error;
use crate::store::Store;
use crate::toolchain::entries_named;
use crate::util::write::{AtomicFile, PRIVATE_MODE};
use crate::util::{Digest, Text};

pub const SCRIPT: &str = "shard.sh";
const CLUSTER: &str = "cluster";

pub struct WorkDir {
    path: PathBuf,
    /// Held by the submitter only.
    _lock: Option<File>,
}

impl WorkDir {
    /// Keeps the files of an earlier run.
    pub fn lock(out: &Path) -> Result<Self, Error> {
        let dir =
            Self::at(std::path::absolute(out).unwrap_or(out.into()).join(".comgr-sandbox-slurm"));
        let create = || {
            Store::make_shared(&dir.path)?;
            File::create(dir.path.join("lock"))
        };
        let lock = create().map_err(|error| dir.io_error(error))?;
        // Lustre may not support locks, and then concurrent runs are not detected.
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => Err(Error::Busy(out.into())),
            _ => Ok(Self { _lock: Some(lock), ..dir }),
        }
    }

    pub fn at(path: PathBuf) -> Self {
        Self { path, _lock: None }
    }

    /// It is also the shards' store.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether an earlier run submitted an array.
    pub fn has_submitted(&self) -> bool {
        self.path.join(SCRIPT).exists()
    }

    /// Where the latest array was submitted, if sbatch chose among clusters.
    pub fn cluster(&self) -> Option<String> {
        self.read(CLUSTER).filter(|name| !name.is_empty())
    }

    pub(super) fn record_cluster(&self, name: Option<&str>) -> Result<(), Error> {
        self.write(CLUSTER, name.unwrap_or_default().as_bytes()).map(drop)
    }

    pub fn job_name(&self) -> String {
        let path = Text::from(self.path.canonicalize().unwrap_or(self.path.clone()));
        format!("prewarm-{}", Digest::of_value(&path).short())
    }

    pub(super) fn io_error(&self, source: io::Error) -> Error {
        Error::Dir { path: Text::from(&self.path), source }
    }

    pub(super) fn write(&self, name: &str, bytes: &[u8]) -> Result<PathBuf, Error> {
        let path = self.path.join(name);
        AtomicFile::write(&path, PRIVATE_MODE, bytes).map_err(|error| self.io_error(error))?;
        Ok(path)
    }

    pub(super) fn read(&self, name: &str) -> Option<String> {
        fs::read(self.path.join(name))
            .ok()
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Records how many of a shard's keys have finished, and whether the shard is done.
    pub fn report(&self, shard: u32, ended: usize, is_done: bool) -> Result<(), Error> {
        let text = format!("{ended}{}\n", if is_done { " done" } else { "" });
        self.write(&format!("shard-{shard}.progress"), text.as_bytes()).map(drop)
    }

    pub(super) fn progress(&self, shard: u32) -> (usize, bool) {
        let text = self.read(&format!("shard-{shard}.progress")).unwrap_or_default();
        (
            text.split_whitespace().next().and_then(|count| count.parse().ok()).unwrap_or(0),
            text.contains("done"),
        )
    }

    pub fn refuse(&self, shard: u32, reason: &str) -> Result<(), Error> {
        let node = std::env::var("SLURMD_NODENAME").unwrap_or("a node".into());
        self.write(&format!("shard-{shard}.refused"), format!("{node}: {reason}").as_bytes())
            .map(drop)
    }

    pub(super) fn refusal(&self, shard: u32) -> Option<String> {
        self.read(&format!("shard-{shard}.refused"))
    }

    pub(super) fn forget_reports(&self) {
        entries_named(&self.path, "shard-").iter().for_each(|file| _ = fs::remove_file(file));
    }

    pub fn remove(self) {
        // NFS cannot remove a file that is still open.
        let Self { path, _lock: lock } = self;
        drop(lock);
        let _ = fs::remove_dir_all(path);
    }
}
