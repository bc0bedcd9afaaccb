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
mod find_db;
mod find_results;
mod import;
mod index;
mod jobs;
mod key_locks;
mod lineage;
mod memos;
mod migration;
mod reductions;
mod remote;
mod schema;
mod shared_dir;
mod sharing;
mod tier;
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
pub use find_db::FindDb;
pub use find_results::FindResults;
pub use index::Found;
pub use jobs::{Candidate, Entry, Jobs};
pub use key_locks::KeyLock;
pub use memos::{Memo, MemoKind};
pub use reductions::{ReductionSize, Reductions};
pub use remote::Remote;
pub use tiers::{Reach, Tiers};
pub use usage::{Usage, Usages};
pub use verify::{Problem, Verified};

use crate::job::{Job, Record};
use crate::util::file_system::shared_kind;
use crate::util::signing::PublicKey;
use crate::util::{CancelToken, Contents, Digest, Text};
use database::Database;
use exchange::Exchange;
use shared_dir::is_shared;
use tier::Tier;
use tiers::OtherStore;

pub struct Store {
    /// The directory that the user named. The database is elsewhere if hosts share that.
    home: PathBuf,
    database: Database,
    exchange: Option<Exchange>,
    prunes_exchange: bool,
    tiers: Tiers,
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
        database::create_dir(dir)?;
        let home = std::path::absolute(dir).map_err(Error::Dir)?;
        if rustix::fs::access(&home, rustix::fs::Access::WRITE_OK).is_err() {
            return Err(Error::ReadOnly);
        }
        if is_shared(&home) {
            let local = shared_dir::local_dir(&home).map_err(Error::Dir)?;
            let mut store = Self::open_shared(&home, &local, settings)?;
            store.prunes_exchange = true;
            return Ok(store);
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
        if let Err(error) = shared_dir::migrate_own_database(home, local) {
            tracing::debug!("the shared store's own database stays as it is: {error}");
        }
        let own = match OtherStore::open(home) {
            Err(error) if error.is_corruption() => {
                let file = Text::from(home.join(database::FILE));
                (settings.warn)(format!("{file} is corrupt, and is ignored"));
                OtherStore::of_bundles(home)
            }
            other => other?,
        };
        let mut store = Self::new(local, settings)?;
        (store.home, store.exchange) = (home.into(), Some(Exchange::of_store(home)));
        store.tiers.others.push(own);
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
        let other = Some(OtherStore::open(dir)?).filter(OtherStore::exists);
        self.tiers.others.push(other.ok_or(Error::NoStore)?);
        Ok(())
    }

    /// Adds a read store that other hosts fill for this command. Its results go on to the remote.
    pub fn delegate_to(&mut self, dir: &Path) -> Result<(), Error> {
        self.also_read(dir)?;
        self.tiers.others.last_mut().into_iter().for_each(|other| other.is_delegate = true);
        Ok(())
    }

    /// `trusted` also applies to what an earlier command has taken from a remote.
    pub fn use_remote(&mut self, remote: Option<crate::remote::Settings>, trusted: &[PublicKey]) {
        self.tiers.remote = remote.map(|settings| Remote::new(&self.database, settings));
        self.tiers.trusted = trusted.into();
    }

    /// For the per-user server, to which a later program's hit must look like a later command's.
    pub fn serve_many_commands(&mut self) {
        self.tiers.remote.iter_mut().for_each(|remote| remote.sent = None);
    }

    pub fn tiers(&self) -> &Tiers {
        &self.tiers
    }

    /// Sends every result to the remote. Returns the count of jobs, and that of Find's results.
    pub fn push(&self) -> Result<(usize, usize), Error> {
        let Some(remote) = self.tiers.remote() else { return Ok((0, 0)) };
        let find_db = |scope| FindDb { home: &self.home, tiers: &self.tiers, scope };
        let found = find_db::scopes_in(&self.home).into_iter().map(|it| find_db(it).push()).sum();
        remote.client.wait_for_uploads();
        Ok((remote.push(&self.database)?, found))
    }

    /// Waits briefly for what is being sent to the remote. Dropping the store does that too.
    pub fn finish_sending(&self) {
        self.tiers.remote.iter().for_each(|remote| remote.finish(&self.database));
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

    pub fn find_db(&self, scope: Digest) -> FindDb<'_> {
        FindDb { home: &self.home, tiers: &self.tiers, scope: scope.short() }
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

    pub fn unpacked(
        &self,
        digest: Digest,
        suffix: &str,
        prepare: fn(&mut [u8]),
    ) -> Option<PathBuf> {
        unpacked::unpacked(&self.database, digest, suffix, prepare)
    }

    /// Keeps another tier's result, unless an input is missing or the store is busy.
    pub fn copy_in(
        &self,
        found: &Found,
        program: Option<&Text>,
        contents: &Contents,
    ) -> Result<(), Error> {
        let record = &found.record;
        if found.is_delegated {
            self.send(record, contents);
        }
        if record.job.inputs.iter().all(|it| contents.get(&it.content).is_some()) {
            self.jobs().put_unless_busy(program, record, contents)?;
        }
        Ok(())
    }

    /// Tells the remote that waiting for it has paid.
    pub fn credit_remote(&self, saved: Duration) {
        self.tiers.remote.iter().for_each(|remote| remote.client.credit(saved));
    }

    /// The results with this IR key that are trusted. Of the local ones, this host's come first.
    pub fn by_ir_key(
        &self,
        key: Digest,
        reach: Reach,
    ) -> Result<impl Iterator<Item = Found<'_>>, Error> {
        let own = (reach == Reach::Local).then(|| index::find(&self.database, key)).transpose()?;
        let all = own.into_iter().flatten().chain(self.tiers.by_ir_key(key, reach));
        Ok(all.filter(|found| self.tiers.trusts(&found.record)))
    }

    /// Offers a job that was just compiled to the remote. `contents` has its outputs and its logs.
    pub fn send(&self, record: &Record, contents: &Contents) {
        if let Some(remote) = self.tiers.remote().filter(|_| record.is_reusable()) {
            let _ = remote.offer(record, contents);
        }
    }

    /// Hands a stored job to the hosts that share the store, if there are any.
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
            if let Some(old) = &self.tiers.others[0].database {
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

    pub fn bugs(&self) -> Result<Vec<Vec<CrashGroup>>, Error> {
        crashes::bugs(self.with_all_crashes()?, |record| self.record(record).ok())
    }

    pub fn crash_jobs(&self) -> Result<Vec<Record>, Error> {
        let records = crashes::records(self.with_all_crashes()?);
        Ok(records.into_iter().filter_map(|digest| self.record(digest).ok()).collect())
    }

    pub fn joined(&self, record: &Record) -> Result<Record, Error> {
        lineage::joined(&self.database, record)
    }

    /// The kernels in the job's result, or in that of a later stage which the store has.
    pub fn kernel_names(&self, record: &Record) -> Vec<String> {
        lineage::kernel_names(&self.database, record)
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

impl Drop for Store {
    fn drop(&mut self) {
        self.finish_sending();
    }
}
