//! Results and crashes in one SQLite file, which any number of processes may share.

mod blobs;
mod claims;
mod crashes;
mod eviction;
mod jobs;
mod lineage;
mod memos;
mod reductions;
mod schema;
mod unpacked;
mod verify;

use std::collections::HashSet;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use rusqlite::Connection;

pub use crashes::CrashGroup;
pub use eviction::{Evicted, Stats};
pub use jobs::{Candidate, Entry};
pub use reductions::ReductionSize;
pub use verify::Verified;

use crate::job::{Digest, Size, Text};

pub const DEFAULT_MAX_SIZE: Size = Size(5 << 30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot create its folder: {0}")]
    Folder(io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("a newer comgr-sandbox wrote it (format {0}); upgrade, or give another --store")]
    Newer(u32),
    #[error("its file is another program's database")]
    Foreign,
    #[error("blob {} is missing or damaged; run `comgr-sandbox cache verify`", .0.short())]
    Damaged(Digest),
    #[error("no job has the ID {0}")]
    NoSuchJob(Text),
    #[error("several jobs have an ID that begins with {0}")]
    AmbiguousId(Text),
}

pub struct Store {
    folder: PathBuf,
    max_size: Size,
    connection: Mutex<Connection>,
    /// Blobs found damaged, which the next job that has them writes anew.
    damaged: Mutex<HashSet<Digest>>,
}

impl Store {
    /// `comgr-sandbox` in the user's cache folder.
    pub fn default_folder() -> Option<PathBuf> {
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|cache| cache.is_absolute());
        Some(cache.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("comgr-sandbox"))
    }

    /// Creates the store if there is none.
    pub fn open(folder: &Path, max_size: Size) -> Result<Self, Error> {
        // It will hold the user's sources.
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(Error::Folder)?;
        let folder = std::path::absolute(folder).map_err(Error::Folder)?;
        let connection = schema::open(&folder.join("store.sqlite"))?.into();
        Ok(Self { folder, max_size, connection, damaged: Mutex::default() })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().expect("no thread panics holding the lock")
    }

    fn damaged(&self) -> MutexGuard<'_, HashSet<Digest>> {
        self.damaged.lock().expect("no thread panics holding the lock")
    }
}
