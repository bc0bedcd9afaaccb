//! Results and crashes in one SQLite file, which any number of processes on one host may share.

mod blobs;
pub mod bundle;
mod crashes;
mod eviction;
mod exchange;
mod export;
mod import;
mod jobs;
mod key_locks;
mod lineage;
mod memos;
mod recovery;
mod reductions;
mod schema;
mod sharing;
mod unpacked;
mod verify;

use std::collections::HashSet;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;

pub use crashes::CrashGroup;
pub use eviction::{Evicted, Stats};
pub use export::Moved;
pub use jobs::{Candidate, Entry};
pub use reductions::ReductionSize;
pub use verify::Verified;

use crate::job::Size;
use crate::util::file_system::shared_kind;
use crate::util::{Digest, Text};
use exchange::Exchange;
use sharing::Source;

const DATABASE: &str = "store.sqlite";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot create or use its directory: {0}")]
    Dir(io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("a newer comgr-sandbox wrote it (format {0}); upgrade, or give another --store")]
    Newer(u32),
    #[error("its file is another program's database")]
    Foreign,
    #[error("it is not writable; give another --store, and this one as --read-store")]
    ReadOnly,
    #[error("there is no store there")]
    NoStore,
    #[error("blob {} is missing or damaged; run `comgr-sandbox cache verify`", .0.short())]
    Damaged(Digest),
    #[error("no job has the ID {0}")]
    NoSuchJob(Text),
    #[error("several jobs have an ID that begins with {0}")]
    AmbiguousId(Text),
    #[error("{path} {defect}")]
    BadBundle { path: Text, defect: bundle::Defect },
    #[error("cannot write {path}: {source}")]
    Unwritable { path: Text, source: io::Error },
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub max_size: Size,
    /// Is told of trouble that stops nothing.
    pub warn: fn(String),
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_size: Size(5 << 30), warn: drop }
    }
}

pub struct Store {
    /// The directory that the user named.
    home: PathBuf,
    /// Holds the database. It is another than `home` if hosts share that.
    dir: PathBuf,
    settings: Settings,
    connection: Mutex<Connection>,
    /// Of the file that the connection is to.
    inode: AtomicU64,
    is_read_only: bool,
    /// The corrupt database that this process has put away, until `verify` has told of it.
    set_aside: Mutex<Option<Text>>,
    /// Blobs found damaged, which the next job that has them writes anew.
    damaged: Mutex<HashSet<Digest>>,
    exchange: Option<Exchange>,
    prunes_exchange: bool,
    /// With an exchange, the first is `home`.
    sources: Vec<Source>,
}

impl Store {
    /// `comgr-sandbox` in the user's cache directory.
    pub fn default_dir() -> Option<PathBuf> {
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|cache| cache.is_absolute());
        Some(cache.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("comgr-sandbox"))
    }

    /// Creates the store if there is none.
    pub fn open(dir: &Path, settings: Settings) -> Result<Self, Error> {
        create_private(dir)?;
        let home = std::path::absolute(dir).map_err(Error::Dir)?;
        if rustix::fs::access(&home, rustix::fs::Access::WRITE_OK).is_err() {
            return Err(Error::ReadOnly);
        }
        // The file server itself sees a local disk, and must keep to what its clients do.
        if shared_kind(&home).is_some() || Exchange::of_store(&home).dir().is_dir() {
            let local = sharing::local_dir(&home).map_err(Error::Dir)?;
            return Ok(Self {
                prunes_exchange: true,
                ..Self::open_shared(&home, &local, settings)?
            });
        }
        let store = Self { settings, ..Self::new(&home, Connection::open_in_memory()?) };
        store.connect().map(|()| store)
    }

    /// Works in `local`, and leaves all that is worth keeping in `home` as bundles.
    pub fn open_shared(home: &Path, local: &Path, settings: Settings) -> Result<Self, Error> {
        let exchange = Exchange::of_store(home);
        Self::make_shared(home).map_err(Error::Dir)?;
        let own = Source::open(home).or_else(|error| match error {
            _ if error.is_corruption() => {
                (settings.warn)(format!(
                    "{} is corrupt, and is passed over",
                    Text::from(home.join(DATABASE))
                ));
                Ok(Source::of_bundles(home))
            }
            _ => Err(error),
        })?;
        let unshared = Self::new(local, Connection::open_in_memory()?);
        let store = Self {
            home: home.into(),
            settings,
            exchange: Some(exchange),
            sources: vec![own],
            ..unshared
        };
        store.connect().map(|()| store)
    }

    pub fn make_shared(home: &Path) -> io::Result<()> {
        std::fs::create_dir_all(Exchange::of_store(home).dir())
    }

    fn open_to_read(file: &Path) -> Result<Self, Error> {
        Ok(Self { is_read_only: true, ..Self::new(file, schema::open_to_read(file)?) })
    }

    fn open_to_salvage(file: &Path) -> Result<Self, Error> {
        Ok(Self { is_read_only: true, ..Self::new(file, schema::open_to_salvage(file)?) })
    }

    fn new(dir: &Path, connection: Connection) -> Self {
        Self {
            home: dir.into(),
            dir: dir.into(),
            settings: Settings::default(),
            connection: connection.into(),
            inode: AtomicU64::new(0),
            is_read_only: false,
            set_aside: Mutex::default(),
            damaged: Mutex::default(),
            exchange: None,
            prunes_exchange: false,
            sources: Vec::new(),
        }
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// On this host's own disk.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Says how a store that hosts share is kept safe.
    pub fn sharing_note(&self) -> Option<String> {
        let (bundles, local) = (Text::from(self.exchange.as_ref()?.dir()), Text::from(&*self.dir));
        let place = shared_kind(&self.home).map_or("shared".into(), |kind| format!("on {kind}"));
        Some(format!(
            "the store is {place}, so this host keeps its database in {local}, and shares results and crashes as files in {bundles}"
        ))
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock()
    }

    fn damaged(&self) -> MutexGuard<'_, HashSet<Digest>> {
        self.damaged.lock()
    }
}

/// It will hold the user's sources.
fn create_private(dir: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(Error::Dir)
}
