//! Shares jobs with other hosts, and fetches them from other hosts and read-only stores.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::OptionalExtension;

use super::exchange::Exchange;
use super::jobs::essential_blobs;
use super::{DATABASE, Error, Store, schema, usage};
use crate::deps::FileStat;
use crate::job::{Outcome, Record};
use crate::util::file_system::{private_dir_in, shared_kind};
use crate::util::write::AtomicFile;
use crate::util::{Contents, Digest, Text};

/// Another store, opened read-only. It may be damaged or in use.
pub struct Source {
    dir: PathBuf,
    database: Option<Store>,
}

impl Source {
    pub(super) fn open(dir: &Path) -> Result<Self, Error> {
        let file = dir.join(DATABASE);
        let database = file
            .try_exists()
            .map_err(Error::Dir)?
            .then(|| Store::open_to_read(&file))
            .transpose()?;
        Ok(Self { dir: dir.into(), database })
    }

    pub(super) fn of_bundles(dir: &Path) -> Self {
        Self { dir: dir.into(), database: None }
    }

    /// The successes that are `wanted`, each with what it wrote.
    fn results(
        &self,
        key: Digest,
        wanted: &mut dyn FnMut(&Record) -> bool,
    ) -> Vec<(Record, Contents)> {
        let mut found = Vec::from_iter(
            Exchange::of_store(&self.dir).result(key).filter(|(record, _)| wanted(record)),
        );
        if let Some(store) = &self.database {
            let candidates =
                store.candidates(key).unwrap_or_default().into_iter().filter(|it| it.succeeded);
            let records = candidates
                .filter_map(|it| Record::from_outside(&store.blob(it.record).ok()?))
                .filter(|it| wanted(it));
            found.extend(records.filter_map(|record| {
                store.written_by(&record).ok().map(|contents| (record, contents))
            }));
        }
        found
    }
}

/// A private directory on this host for the database of a store that hosts share.
pub fn local_dir(shared: &Path) -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let name = format!(
        "comgr-sandbox-{user}-{}",
        Digest::of_value(&Text::from(shared.canonicalize()?)).short()
    );
    let places = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
    let mut local = places.iter().filter(|place| shared_kind(place).is_none());
    let found = local.find_map(|place| private_dir_in(place, &name));
    found.ok_or(io::Error::other("no temporary directory is local and writable; set TMPDIR"))
}

/// A store that has become shared keeps its database from before. Hosts read that without locks,
/// so it is migrated in `local`, and then replaced whole.
pub fn migrate_own_database(home: &Path, local: &Path) -> Result<(), Error> {
    let file = home.join(DATABASE);
    // A journal belongs to the file as it is.
    if !file.exists() || file.with_extension("sqlite-wal").exists() || !schema::is_outdated(&file)?
    {
        return Ok(());
    }
    let scratch = tempfile::tempdir_in(local).map_err(Error::Dir)?;
    let copy = scratch.path().join(DATABASE);
    fs::copy(&file, &copy).map_err(Error::Dir)?;
    drop(schema::open(&copy, Duration::ZERO)?);
    let replace = || {
        let mut new = AtomicFile::create(&file, fs::metadata(&file)?.mode())?;
        io::copy(&mut File::open(&copy)?, &mut new)?;
        new.sync()?;
        new.commit()
    };
    replace().map_err(Error::Dir)?;
    let _ = fs::remove_file(home.join(usage::HITS_FILE));
    Ok(())
}

impl Store {
    /// Adds the store in this directory as a read-only fallback.
    pub fn also_read(&mut self, dir: &Path) -> Result<(), Error> {
        let source = Source::open(dir)?;
        if source.database.is_none() && !Exchange::of_store(dir).dir().is_dir() {
            return Err(Error::NoStore);
        }
        self.sources.push(source);
        Ok(())
    }

    /// Copies in the results of other stores that are `wanted`, and returns whether there were any.
    pub fn fetch(
        &self,
        key: Digest,
        inputs: &Contents,
        mut wanted: impl FnMut(&Record) -> bool,
    ) -> Result<bool, Error> {
        let mut wanted = |it: &Record| {
            it.key == key
                && it.outcome == Outcome::Ok
                && it.manifest.uncacheable.is_none()
                && wanted(it)
        };
        let mut has_any = false;
        for (record, mut contents) in
            self.sources.iter().flat_map(|source| source.results(key, &mut wanted))
        {
            contents.extend(inputs);
            if essential_blobs(&record).all(|(digest, _)| contents.get(&digest).is_some()) {
                has_any |= self.put_unless_busy(None, &record, &contents)?;
            }
        }
        Ok(has_any)
    }

    /// Hands a stored job to the other hosts, if there are any.
    pub fn share(&self, record: &Record) {
        let Some(exchange) = &self.exchange else { return };
        let unwritable = |source| Error::Unwritable { path: exchange.dir().into(), source };
        let hand_over = || match record.outcome {
            Outcome::Crashed(_) => {
                let file = exchange.crash_file(record.id()).map_err(unwritable)?;
                self.export(&file, Some(std::slice::from_ref(record))).map(drop)
            }
            Outcome::Ok if record.manifest.uncacheable.is_none() => {
                exchange.offer(record, &self.written_by(record)?).map_err(unwritable)
            }
            _ => Ok(()),
        };
        if let Err(error) = hand_over() {
            (self.settings.warn)(format!(
                "job {} is stored on this host only: {error}",
                record.id().short()
            ));
        }
        if self.prunes_exchange && exchange.is_due_for_pruning() {
            exchange.prune(self.settings.max_size);
        }
    }

    pub(super) fn share_since(&self, time: i64) -> Result<(), Error> {
        let select = "SELECT number, record FROM jobs WHERE number > ? AND +last_used >= ? ORDER BY number LIMIT 1";
        let next = |after: i64| {
            self.connection().query_row(select, (after, time), |row| row.try_into()).optional()
        };
        let mut last = 0;
        while self.exchange.is_some()
            && let Some((number, digest)) = next(last)?
        {
            self.record(Digest(digest)).iter().for_each(|record| self.share(record));
            last = number;
        }
        Ok(())
    }

    /// Takes in the crashes that other hosts have recorded in this store.
    pub(super) fn receive_crashes(&self) -> Result<(), Error> {
        let Some(own) = self.exchange.as_ref().and(self.sources.first()) else { return Ok(()) };
        // The store had a database before it became shared.
        if let Some(database) = &own.database {
            let has_all = database
                .crash_records()
                .into_iter()
                .all(|digest| self.has_blob(digest).unwrap_or(false));
            let file = own.dir.join(DATABASE);
            self.unless_known(&file, has_all, || Ok(database.copy_crashes_to(self)))?;
        }
        self.receive_crashes_from(&own.dir)
    }

    /// From the bundles in another store's directory.
    pub fn receive_crashes_from(&self, dir: &Path) -> Result<(), Error> {
        let started = super::now();
        let mut received = 0;
        for file in Exchange::of_store(dir).crash_files() {
            let id = file.file_stem().unwrap_or_default().to_string_lossy();
            let is_here = self
                .connection()
                .query_row("SELECT 1 FROM jobs WHERE id = ?", [id], |_| Ok(()))
                .is_ok();
            match self.unless_known(&file, is_here, || self.recovering(|| self.take_crash(&file))) {
                Err(error @ Error::BadBundle { .. }) => (self.settings.warn)(error.to_string()),
                other => received += other?,
            }
        }
        if received > 0 && dir != self.home {
            self.share_since(started)?;
        }
        Ok(())
    }

    /// A file is read again if it has changed, or if what it gave has since been evicted.
    fn unless_known(
        &self,
        file: &Path,
        is_here: bool,
        work: impl FnOnce() -> Result<u32, Error>,
    ) -> Result<u32, Error> {
        let memo = Digest::of_value(&("received", FileStat::of(file)));
        if is_here && self.memo::<()>(memo)?.is_some() {
            return Ok(0);
        }
        work().and_then(|count| self.set_memo(memo, &()).map(|()| count))
    }

    fn written_by(&self, record: &Record) -> Result<Contents, Error> {
        let mut contents = Contents::default();
        for digest in record.outputs.iter().map(|output| output.content).chain(record.logs()) {
            contents.add_hashed(digest, self.blob(digest)?.into());
        }
        Ok(contents)
    }
}
