//! Results and crashes in one SQLite file, which any number of processes on one host may share.
//!
//! [`Store`] joins the parts below. Each part works on a `Database`, and none knows `Store`.

mod blobs;
pub mod bundle;
mod crashes;
mod database;
mod error;
mod events;
mod eviction;
mod exchange;
mod export;
mod import;
mod index;
mod jobs;
mod key_locks;
mod lineage;
mod memos;
mod migration;
mod reductions;
mod schema;
mod sharing;
mod tiers;
mod unpacked;
mod usage;
mod verify;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crashes::CrashGroup;
pub use database::Settings;
pub use error::{Error, unless_damaged};
pub use events::Counter;
pub use eviction::{Evicted, Stats};
pub use export::Moved;
pub use index::Found;
pub use jobs::{Candidate, Entry, Jobs};
pub use key_locks::KeyLock;
pub use memos::{Memo, MemoKind};
pub use reductions::{ReductionSize, Reductions};
pub use usage::{Usage, Usages};
pub use verify::{Problem, Verified};

use crate::job::{Job, Record};
use crate::util::file_system::shared_kind;
use crate::util::{CancelToken, Contents, Digest, Text};
use database::Database;
use exchange::Exchange;
use tiers::Tier;

pub struct Store {
    /// The directory that the user named. The database is elsewhere if hosts share that.
    home: PathBuf,
    database: Database,
    exchange: Option<Exchange>,
    prunes_exchange: bool,
    /// With an exchange, the first is `home`.
    tiers: Vec<Tier>,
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
        database::create_private(dir)?;
        let home = std::path::absolute(dir).map_err(Error::Dir)?;
        if rustix::fs::access(&home, rustix::fs::Access::WRITE_OK).is_err() {
            return Err(Error::ReadOnly);
        }
        if is_shared(&home) {
            let local = tiers::local_dir(&home).map_err(Error::Dir)?;
            let store = Self::open_shared(&home, &local, settings)?;
            return Ok(Self { prunes_exchange: true, ..store });
        }
        let store = Self::new(&home, settings)?;
        store.database.connect().map(|()| store)
    }

    /// An optional store that could not be opened. Each use tries again, unless hosts share it.
    pub fn unopened(dir: Option<&Path>, settings: Settings) -> Result<Self, Error> {
        let dir = dir.and_then(|dir| std::path::absolute(dir).ok()).filter(|dir| !is_shared(dir));
        Self::new(&dir.unwrap_or_default(), settings)
    }

    /// Keeps the database in `local`, and writes results and crashes to `home` as bundles.
    pub fn open_shared(home: &Path, local: &Path, settings: Settings) -> Result<Self, Error> {
        Self::make_shared(home).map_err(Error::Dir)?;
        if let Err(error) = tiers::migrate_own_database(home, local) {
            tracing::debug!("the shared store's own database stays as it is: {error}");
        }
        let own = match Tier::open(home) {
            Err(error) if error.is_corruption() => {
                let file = Text::from(home.join(database::FILE));
                (settings.warn)(format!("{file} is corrupt, and is ignored"));
                Tier::of_bundles(home)
            }
            other => other?,
        };
        let exchange = Some(Exchange::of_store(home));
        let store =
            Self { home: home.into(), exchange, tiers: vec![own], ..Self::new(local, settings)? };
        store.database.connect().map(|()| store)
    }

    pub fn make_shared(home: &Path) -> io::Result<()> {
        std::fs::create_dir_all(Exchange::of_store(home).dir())
    }

    fn new(dir: &Path, settings: Settings) -> Result<Self, Error> {
        let database = Database::new(dir, settings, import::copy_crashes)?;
        let (exchange, prunes_exchange, tiers) = Default::default();
        Ok(Self { home: dir.into(), database, exchange, prunes_exchange, tiers })
    }

    /// Adds the store in this directory as a read-only tier.
    pub fn also_read(&mut self, dir: &Path) -> Result<(), Error> {
        self.tiers.push(Some(Tier::open(dir)?).filter(Tier::exists).ok_or(Error::NoStore)?);
        Ok(())
    }

    pub fn is_optional(&self) -> bool {
        self.database.settings().is_optional
    }

    /// Whether an operation has failed since a job was last stored.
    pub fn is_failing(&self) -> bool {
        self.database.is_failing()
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// On this host's own disk. Empty if the store has no directory.
    pub fn dir(&self) -> &Path {
        self.database.dir()
    }

    /// Explains to the user where a shared store keeps its data.
    pub fn sharing_note(&self) -> Option<String> {
        let bundles = Text::from(self.exchange.as_ref()?.dir());
        let local = Text::from(self.dir());
        let place = shared_kind(&self.home).map_or("shared".into(), |kind| format!("on {kind}"));
        Some(format!(
            "the store is {place}, so this host keeps its database in {local}, and shares results and crashes as files in {bundles}"
        ))
    }

    pub fn jobs(&self) -> Jobs<'_> {
        Jobs(&self.database)
    }

    pub fn reductions(&self) -> Reductions<'_> {
        Reductions(&self.database)
    }

    pub fn memo<T: Serialize + DeserializeOwned>(
        &self,
        kind: MemoKind<T>,
        name: &impl Serialize,
    ) -> Memo<'_, T> {
        Memo::new(&self.database, kind, name)
    }

    pub fn memos<T: DeserializeOwned>(&self, kind: MemoKind<T>) -> Result<Vec<T>, Error> {
        kind.all(&self.database)
    }

    pub fn blob(&self, digest: Digest) -> Result<Vec<u8>, Error> {
        self.database.blob(digest)
    }

    pub fn record(&self, digest: Digest) -> Result<Record, Error> {
        self.database.record(digest)
    }

    /// comgr's log, and then what the compiler printed besides.
    pub fn whole_log(&self, record: &Record) -> Result<Vec<u8>, Error> {
        Ok(record.logs().map(|it| self.blob(it)).collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn inputs_of(&self, job: &Job) -> Result<Contents, Error> {
        let mut contents = Contents::default();
        for input in &job.inputs {
            contents.add_hashed(input.content, self.blob(input.content)?.into());
        }
        Ok(contents)
    }

    pub fn lock_key(
        &self,
        key: Digest,
        max_wait: Duration,
        cancel: &CancelToken,
    ) -> Option<KeyLock> {
        key_locks::lock_key(&self.database, key, max_wait, cancel)
    }

    pub fn unpacked(&self, digest: Digest, prepare: fn(&mut [u8])) -> Option<PathBuf> {
        unpacked::unpacked(&self.database, digest, prepare)
    }

    /// Copies in the other tiers' results that are `wanted`, and returns whether there were any.
    pub fn fetch(
        &self,
        key: Digest,
        inputs: &Contents,
        mut wanted: impl FnMut(&Record) -> bool,
    ) -> Result<bool, Error> {
        let mut has_any = false;
        for found in self.tiers.iter().flat_map(|tier| tier.by_direct_key(key)) {
            let record = &found.record;
            if record.key == key
                && record.is_reusable()
                && record.job.inputs.iter().all(|it| inputs.get(&it.content).is_some())
                && wanted(record)
                && let Some(mut contents) = found.written()
            {
                contents.extend(inputs);
                has_any |= self.jobs().put_unless_busy(None, record, &contents)?;
            }
        }
        Ok(has_any)
    }

    /// The results of every tier with this IR key, this host's first.
    pub fn by_ir_key(&self, key: Digest) -> Result<impl Iterator<Item = Found<'_>>, Error> {
        let others = self.tiers.iter().flat_map(move |tier| tier.by_ir_key(key));
        Ok(index::find(&self.database, key)?.chain(others))
    }

    /// Hands a stored job to the other hosts, if there are any.
    pub fn share(&self, record: &Record) {
        if let Some(exchange) = &self.exchange {
            sharing::send(&self.database, exchange, record);
            if self.prunes_exchange && exchange.is_due_for_pruning() {
                exchange.prune(self.database.settings().max_size);
            }
        }
    }

    fn share_since(&self, time: i64) -> Result<(), Error> {
        self.exchange.iter().try_for_each(|it| sharing::send_since(&self.database, it, time))
    }

    /// From the bundles in another store's directory.
    pub fn receive_crashes_from(&self, dir: &Path) -> Result<(), Error> {
        let started = events::now();
        let received = sharing::receive_crashes(&self.database, &Exchange::of_store(dir))?;
        if received > 0 && dir != self.home { self.share_since(started) } else { Ok(()) }
    }

    /// The database, once it has the crashes that other hosts have recorded.
    fn with_all_crashes(&self) -> Result<&Database, Error> {
        if self.exchange.is_some() {
            if let Some(old) = self.tiers[0].database() {
                sharing::receive_old_crashes(&self.database, old, &self.home.join(database::FILE))?;
            }
            self.receive_crashes_from(&self.home)?;
        }
        Ok(&self.database)
    }

    /// The one job whose ID begins with `prefix`.
    pub fn find(&self, prefix: &str) -> Result<Entry, Error> {
        Jobs(self.with_all_crashes()?).find(prefix)
    }

    pub fn crashes(&self) -> Result<Vec<CrashGroup>, Error> {
        crashes::groups(self.with_all_crashes()?)
    }

    pub fn crash_jobs(&self) -> Result<Vec<Record>, Error> {
        let records = crashes::records(self.with_all_crashes()?);
        Ok(records.into_iter().filter_map(|digest| self.record(digest).ok()).collect())
    }

    pub fn joined(&self, record: &Record) -> Result<Record, Error> {
        lineage::joined(&self.database, record)
    }

    pub fn usages(&self) -> Usages<'_> {
        Usages(&self.database)
    }

    /// With the crashes of other hosts too.
    pub fn all_usages(&self) -> Result<Usages<'_>, Error> {
        self.with_all_crashes().map(Usages)
    }

    pub fn stats(&self) -> Result<Stats, Error> {
        self.with_all_crashes()?.recovering(|| eviction::stats(&self.database))
    }

    pub fn collect_garbage(&self) -> Result<Evicted, Error> {
        unpacked::prune(&self.database, 0);
        let mut evicted = self.database.recovering(|| eviction::shrink(&self.database))?;
        let max_size = self.database.settings().max_size;
        evicted.results += self.exchange.as_ref().map_or(0, |exchange| exchange.prune(max_size));
        Ok(evicted)
    }

    pub fn verify(&self) -> Result<Verified, Error> {
        verify::verify(&self.database)
    }

    pub fn drop_damaged(&self, problems: &[Problem]) -> Result<u32, Error> {
        verify::drop_damaged(&self.database, problems)
    }

    pub fn export(&self, path: &Path, chosen: Option<&[Record]>) -> Result<Moved, Error> {
        export::export(self.with_all_crashes()?, path, chosen)
    }

    pub fn import(&self, path: &Path) -> Result<Moved, Error> {
        let (started, max_size) = (events::now(), self.database.settings().max_size);
        let moved = self.database.recovering(|| import::merge(&self.database, path, max_size))?;
        self.share_since(started).map(|()| moved)
    }
}

/// The file server sees a local disk, but must follow the same protocol as its clients.
fn is_shared(dir: &Path) -> bool {
    shared_kind(dir).is_some() || Exchange::of_store(dir).dir().is_dir()
}
