//! Replaces a corrupt database with a new one, and keeps the old file.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering;

use rusqlite::{Connection, ErrorCode};

use super::{DATABASE, Error, Store, schema};
use crate::util::Text;
use crate::util::sqlite::journals;

impl Error {
    pub(super) fn is_corruption(&self) -> bool {
        let codes = [ErrorCode::DatabaseCorrupt, ErrorCode::NotADatabase].map(Some);
        matches!(self, Self::Sqlite(error) if codes.contains(&error.sqlite_error_code()))
    }
}

fn inode(file: &Path) -> Option<u64> {
    fs::metadata(file).ok().map(|found| found.ino())
}

impl Store {
    /// Does the work again in a new database if it finds the old one corrupt.
    pub(super) fn recovering<T>(&self, work: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
        let before = self.inode.load(Ordering::Relaxed);
        match work() {
            Err(error) if error.is_corruption() && !self.is_read_only => {
                self.set_aside(before, &error.to_string())?;
                work()
            }
            other => other,
        }
    }

    /// Opens the database, unless it is open and still in its place.
    pub(super) fn connect(&self) -> Result<(), Error> {
        let file = self.dir.join(DATABASE);
        if inode(&file) == Some(self.inode.load(Ordering::Relaxed)) {
            return Ok(());
        }
        super::create_private(&self.dir)?;
        // The database and its journals must not be renamed while they are opened.
        let lock = File::open(&self.dir).and_then(|dir| dir.lock_shared().map(|()| dir));
        let opened = schema::open(&file);
        let found = inode(&file).unwrap_or_default();
        drop(lock);
        match opened {
            Err(error) if error.is_corruption() => self.set_aside(found, &error.to_string()),
            other => other.map(|connection| self.take(connection, found)),
        }
    }

    fn take(&self, connection: Connection, inode: u64) {
        *self.connection() = connection;
        self.inode.store(inode, Ordering::Relaxed);
    }

    /// Another thread or process may have been first, and then the file has another inode.
    pub(super) fn set_aside(&self, corrupt: u64, reason: &str) -> Result<(), Error> {
        let file = self.dir.join(DATABASE);
        let lock = File::open(&self.dir).and_then(|dir| dir.lock().map(|()| dir));
        let mut names = (1..).map(|number| self.dir.join(format!("corrupt-{number}.sqlite")));
        let kept = names.find(|name| !name.exists()).filter(|_| inode(&file) == Some(corrupt));
        if let Some(kept) = &kept {
            fs::rename(&file, kept).map_err(Error::Dir)?;
            for (old, new) in journals(&file).iter().zip(journals(kept)) {
                let _ = fs::rename(old, new);
            }
        }
        self.take(schema::open(&file)?, inode(&file).unwrap_or_default());
        drop(lock);
        if let Some(kept) = kept {
            let saved = Self::open_to_salvage(&kept).map_or(0, |old| old.copy_crashes_to(self));
            let kept = Text::from(kept);
            *self.set_aside.lock() = Some(kept.clone());
            (self.settings.warn)(format!(
                "the store was corrupt ({reason}), so a new one was begun. The old file is kept as {kept}; crashes copied from it: {saved}"
            ));
        }
        Ok(())
    }
}
