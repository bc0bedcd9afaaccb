//! One SQLite file: its two connections, and recovery from its faults. Reads have their own
//! connection, so that a hit never waits for a writer.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite::ffi::SQLITE_BUSY;

use super::{Error, blobs, schema};
use crate::job::{Record, Size};
use crate::util::file_system::lock_dir;
use crate::util::mapped::lost_pages;
use crate::util::process::umask;
use crate::util::sqlite::journals;
use crate::util::{Digest, Text};

pub const FILE: &str = "store.sqlite";
/// How long to wait for another process's lock.
const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_WAIT_IF_OPTIONAL: Duration = Duration::from_secs(5);
/// Also used after a failure, so that a suspended writer delays one call, and not each.
const BRIEF_WAIT: Duration = Duration::from_millis(50);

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

/// Copies the crashes of a corrupt database into a new one, and returns how many.
type Salvage = fn(&Database, &Database) -> u32;

pub struct Database {
    dir: PathBuf,
    settings: Settings,
    /// `None` for a database that is only read.
    salvage: Option<Salvage>,
    /// Opened by the first write. Lock the writer before the reader.
    writer: Mutex<Option<Connection>>,
    reader: Mutex<Connection>,
    opened: Mutex<Option<Opened>>,
    is_failing: AtomicBool,
    /// A corrupt file that this process renamed, until `verify` reports it.
    set_aside: Mutex<Option<Text>>,
    /// Blobs found damaged, which the next job that has them writes anew.
    damaged: Mutex<HashSet<Digest>>,
}

/// The connections stay usable while this is unchanged.
#[derive(Clone, Copy, PartialEq)]
struct Opened {
    inode: u64,
    lost_pages: u64,
}

impl Database {
    /// Opens nothing before [`Self::connect`]. With an empty `dir`, every use fails.
    pub fn new(dir: &Path, settings: Settings, salvage: Salvage) -> Result<Self, Error> {
        let unopened = Self::read_only(Connection::open_in_memory()?);
        Ok(Self { dir: dir.into(), settings, salvage: Some(salvage), ..unopened })
    }

    pub fn read_only(reader: Connection) -> Self {
        let (dir, settings, writer, opened, is_failing, set_aside, damaged) = Default::default();
        let (reader, salvage) = (Mutex::new(reader), None);
        Self { dir, settings, salvage, writer, reader, opened, is_failing, set_aside, damaged }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A file beside the database.
    pub fn file(&self, name: &str) -> Option<PathBuf> {
        Some(self.dir.join(name)).filter(|path| path.is_absolute())
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// Checked against its digest.
    pub fn blob(&self, digest: Digest) -> Result<Vec<u8>, Error> {
        let data = self.tolerating(|| Ok(blobs::compressed(&self.connection(), digest)?))?;
        data.and_then(|data| blobs::decompress(&data, digest)).ok_or_else(|| {
            self.damaged.lock().insert(digest);
            Error::Damaged(digest)
        })
    }

    pub fn has_blob(&self, digest: Digest) -> Result<bool, Error> {
        let is_damaged = self.damaged.lock().contains(&digest);
        Ok(!is_damaged && blobs::number(&self.connection(), digest)?.is_some())
    }

    pub fn record(&self, digest: Digest) -> Result<Record, Error> {
        serde_json::from_slice(&self.blob(digest)?).map_err(|_| Error::Damaged(digest))
    }

    /// All the rows of a query.
    pub fn rows<T>(&self, select: &str, values: impl rusqlite::Params) -> Result<Vec<T>, Error>
    where
        T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
    {
        let connection = self.connection();
        let mut select = connection.prepare_cached(select)?;
        Ok(select.query_map(values, |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    pub fn take_set_aside(&self) -> Option<Text> {
        self.set_aside.lock().take()
    }

    /// For reading only.
    pub fn connection(&self) -> MutexGuard<'_, Connection> {
        self.reader.lock()
    }

    pub fn writer(&self) -> Result<MappedMutexGuard<'_, Connection>, Error> {
        self.open_writer(self.writer.lock(), self.max_wait())
    }

    /// For a write that a hit would otherwise wait for. An optional store gives up at once.
    pub fn writer_unless_busy(&self) -> Result<MappedMutexGuard<'_, Connection>, Error> {
        if !self.settings.is_optional {
            return self.writer();
        }
        let busy = || rusqlite::Error::SqliteFailure(rusqlite::ffi::Error::new(SQLITE_BUSY), None);
        self.open_writer(self.writer.try_lock_for(BRIEF_WAIT).ok_or_else(busy)?, BRIEF_WAIT)
    }

    /// Does a write that is not worth waiting for, unless another is in progress.
    pub fn write_if_idle(&self, write: impl FnOnce(&mut Connection) -> rusqlite::Result<()>) {
        if let Some(writer) = self.writer.try_lock()
            && let Ok(mut writer) = self.open_writer(writer, Duration::ZERO)
        {
            let _ = write(&mut writer);
        }
    }

    fn open_writer<'a>(
        &self,
        mut writer: MutexGuard<'a, Option<Connection>>,
        max_wait: Duration,
    ) -> Result<MappedMutexGuard<'a, Connection>, Error> {
        let open = || schema::open(&self.file(FILE).ok_or(Error::NoStore)?, max_wait);
        let connection = writer.take().map_or_else(open, Ok)?;
        connection.busy_timeout(max_wait)?;
        Ok(MutexGuard::map(writer, |writer| writer.insert(connection)))
    }

    fn max_wait(&self) -> Duration {
        match self.settings.is_optional {
            false => MAX_WAIT,
            true if self.is_failing() => BRIEF_WAIT,
            true => MAX_WAIT_IF_OPTIONAL,
        }
    }

    /// Whether an operation has failed since a job was last stored.
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Ordering::Relaxed)
    }

    pub fn set_failing(&self, is_failing: bool) {
        self.is_failing.store(is_failing, Ordering::Relaxed);
    }

    fn inode_on_disk(&self) -> Option<u64> {
        fs::metadata(self.file(FILE)?).ok().map(|found| found.ino())
    }

    pub fn open_inode(&self) -> Option<u64> {
        self.opened.lock().map(|opened| opened.inode)
    }

    /// Whether the database is open, still in its place, and has not been truncated.
    fn is_connected(&self) -> bool {
        let now = self.inode_on_disk().map(|inode| Opened { inode, lost_pages: lost_pages() });
        now.is_some() && now == *self.opened.lock()
    }

    fn reconnect_before_next_use(&self) {
        *self.opened.lock() = None;
    }

    /// Hold the directory's lock for this.
    fn reconnect(&self) -> Result<(), Error> {
        let mut writer = self.writer.lock();
        let mut reader = self.connection();
        if self.is_connected() {
            return Ok(());
        }
        // SQLite shares the WAL index between a process's connections, so both must close first.
        let old_reader = std::mem::replace(&mut *reader, Connection::open_in_memory()?);
        for old in writer.take().into_iter().chain([old_reader]) {
            // Its view of the WAL may be wrong.
            let _ = old.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
        self.reconnect_before_next_use();
        let lost_pages = lost_pages();
        *reader = schema::open(&self.dir.join(FILE), self.max_wait())?;
        *self.opened.lock() = self.inode_on_disk().map(|inode| Opened { inode, lost_pages });
        Ok(())
    }

    /// Does the work again in a new database if it finds the old one corrupt.
    pub fn recovering<T>(&self, work: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
        let attempt = || {
            if self.settings.is_optional {
                self.connect()?;
            }
            let before = self.open_inode();
            match work() {
                Err(error) if error.is_corruption() && self.salvage.is_some() => {
                    self.set_aside(before, &error.to_string())?;
                    work()
                }
                other => other,
            }
        };
        let result = attempt().or_else(|error| {
            if !self.settings.is_optional || error.is_busy_or_full() {
                return Err(error);
            }
            self.reconnect_before_next_use();
            attempt()
        });
        // A busy database is noted only by those who have waited for it.
        if result.as_ref().is_err_and(|error| !error.is_busy_or_full()) {
            self.set_failing(true);
        }
        result
    }

    /// For work that a compile can do without. In an optional store, a failure gives the default.
    pub fn tolerating<T: Default>(&self, work: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
        match self.recovering(work) {
            Err(error) if self.settings.is_optional => {
                tracing::debug!("going on without the store: {error}");
                Ok(T::default())
            }
            other => other,
        }
    }

    /// Opens the database, unless it is open and still in its place.
    pub fn connect(&self) -> Result<(), Error> {
        if self.is_connected() {
            return Ok(());
        }
        if self.dir.as_os_str().is_empty() {
            return Err(Error::NoStore);
        }
        create_dir(&self.dir)?;
        // This keeps the database and its journals from being renamed while they are opened.
        let lock = lock_dir(&self.dir, File::try_lock_shared, self.max_wait());
        let opened = self.reconnect();
        let found = self.inode_on_disk();
        drop(lock);
        match opened {
            Err(error) if error.is_corruption() => self.set_aside(found, &error.to_string()),
            other => other,
        }
    }

    /// Another thread or process may have been first, and then the file has another inode.
    pub fn set_aside(&self, corrupt: Option<u64>, reason: &str) -> Result<(), Error> {
        let file = self.dir.join(FILE);
        let lock = lock_dir(&self.dir, File::try_lock, self.max_wait());
        let is_still_there = corrupt.is_some() && self.inode_on_disk() == corrupt;
        let mut names = (1..).map(|number| self.dir.join(format!("corrupt-{number}.sqlite")));
        let kept = names.find(|name| !name.exists()).filter(|_| is_still_there);
        if let Some(kept) = &kept {
            fs::rename(&file, kept).map_err(Error::Dir)?;
            for (old, new) in journals(&file).iter().zip(journals(kept)) {
                let _ = fs::rename(old, new);
            }
        }
        self.reconnect()?;
        drop(lock);
        if let Some(kept) = kept {
            let old = schema::open_to_salvage(&kept).ok().map(Self::read_only);
            let saved = old.zip(self.salvage).map_or(0, |(old, salvage)| salvage(&old, self));
            let kept = Text::from(kept);
            *self.set_aside.lock() = Some(kept.clone());
            (self.settings.warn)(format!(
                "the store was corrupt ({reason}), so a new one was begun. The old file is kept as {kept}; crashes copied from it: {saved}"
            ));
        }
        Ok(())
    }
}

/// The directory will hold the user's sources, so it is private, unless it is made in a setgid directory
/// under a umask that lets the group write. All that is in it follows the umask.
pub fn create_dir(dir: &Path) -> Result<(), Error> {
    if dir.is_dir() {
        return Ok(());
    }
    let dir = std::path::absolute(dir).map_err(Error::Dir)?;
    let above = dir.ancestors().find_map(|it| it.metadata().ok());
    let is_groups =
        above.is_some_and(|it| it.mode() & libc::S_ISGID != 0) && umask() & libc::S_IWGRP == 0;
    DirBuilder::new()
        .recursive(true)
        .mode(if is_groups { 0o770 } else { 0o700 })
        .create(dir)
        .map_err(Error::Dir)
}
