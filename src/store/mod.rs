//! Results and crashes in one SQLite file, which any number of processes on one host may share.

mod blobs;
pub mod bundle;
mod connections;
mod crashes;
mod eviction;
mod exchange;
mod export;
mod import;
mod jobs;
mod key_locks;
mod lineage;
mod memos;
mod migration;
mod recovery;
mod reductions;
mod schema;
mod sharing;
mod similar;
mod unpacked;
mod usage;
mod verify;

use std::collections::HashSet;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;

pub use blobs::unless_damaged;
pub use crashes::CrashGroup;
pub use eviction::{Evicted, Stats};
pub use export::Moved;
pub use jobs::{Candidate, Entry};
pub use reductions::ReductionSize;
pub use usage::Usage;
pub use verify::Verified;

use crate::job::Size;
use crate::util::file_system::shared_kind;
use crate::util::{Digest, Text};
use connections::Connections;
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
    /// Receives warnings that do not stop the operation.
    pub warn: fn(String),
    /// For serving a program, which must not stop or wait long for the store. What cannot be read
    /// is a miss, and the database is reopened after a fault.
    pub is_optional: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_size: Size(5 << 30), warn: drop, is_optional: false }
    }
}

pub struct Store {
    /// The directory that the user named.
    home: PathBuf,
    /// Contains the database. It differs from `home` if that is shared between hosts.
    dir: PathBuf,
    settings: Settings,
    connections: Connections,
    is_read_only: bool,
    /// A corrupt database that this process renamed, until `verify` reports it.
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
        // The file server sees a local disk, but must follow the same protocol as its clients.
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

    /// An optional store that could not be opened. Each use tries again.
    pub fn unopened(dir: Option<&Path>, settings: Settings) -> Result<Self, Error> {
        let is_local = |dir: &PathBuf| {
            dir.ancestors().find(|it| it.exists()).and_then(shared_kind).is_none()
                && !Exchange::of_store(dir).dir().is_dir()
        };
        let dir = dir.and_then(|dir| std::path::absolute(dir).ok()).filter(is_local);
        // Nothing can be created there.
        let dir = dir.unwrap_or("/dev/null/store".into());
        Ok(Self { settings, ..Self::new(&dir, Connection::open_in_memory()?) })
    }

    /// Keeps the database in `local`, and writes results and crashes to `home` as bundles.
    pub fn open_shared(home: &Path, local: &Path, settings: Settings) -> Result<Self, Error> {
        let exchange = Exchange::of_store(home);
        Self::make_shared(home).map_err(Error::Dir)?;
        if let Err(error) = sharing::migrate_own_database(home, local) {
            tracing::debug!("the shared store's own database stays as it is: {error}");
        }
        let own = Source::open(home).or_else(|error| match error {
            _ if error.is_corruption() => {
                (settings.warn)(format!(
                    "{} is corrupt, and is ignored",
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
            connections: Connections::new(connection),
            is_read_only: false,
            set_aside: Mutex::default(),
            damaged: Mutex::default(),
            exchange: None,
            prunes_exchange: false,
            sources: Vec::new(),
        }
    }

    pub fn is_optional(&self) -> bool {
        self.settings.is_optional
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// On this host's own disk.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Explains to the user where a shared store keeps its data.
    pub fn sharing_note(&self) -> Option<String> {
        let bundles = Text::from(self.exchange.as_ref()?.dir());
        let local = Text::from(&*self.dir);
        let place = shared_kind(&self.home).map_or("shared".into(), |kind| format!("on {kind}"));
        Some(format!(
            "the store is {place}, so this host keeps its database in {local}, and shares results and crashes as files in {bundles}"
        ))
    }

    fn damaged(&self) -> MutexGuard<'_, HashSet<Digest>> {
        self.damaged.lock()
    }
}

/// In milliseconds.
fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

/// It will hold the user's sources.
fn create_private(dir: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(Error::Dir)
}
