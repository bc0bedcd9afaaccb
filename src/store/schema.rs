//! Opens the database, and creates or migrates its tables.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::{Error, migration};
use crate::util::file_system::shared_kind;
use crate::util::sqlite::{self, Access};
use crate::util::write::DEFAULT_MODE;

/// Raise this with any change to the tables or to a record's JSON, and migrate from each before.
/// A record's field that may be absent needs no new version.
const VERSION: u32 = 2;
const APPLICATION_ID: u32 = u32::from_be_bytes(*b"cmgS");

pub fn open(path: &Path, max_wait: Duration) -> Result<Connection, Error> {
    // SQLite would give a new file 0644, whatever the umask. Its journals get the file's mode.
    let _ = mknodat(CWD, path, FileType::RegularFile, Mode::from(DEFAULT_MODE), 0);
    let mut connection = Connection::open(path)?;
    if connection.is_readonly(rusqlite::MAIN_DB)? {
        return Err(Error::ReadOnly);
    }
    connection.busy_timeout(max_wait)?;
    // Otherwise SQLite prepares a cached statement again for each new value.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL")?;
    let deadline = Instant::now() + max_wait;
    loop {
        match prepare(&mut connection, path) {
            // Switching to WAL fails at once, not after the timeout, if another process does too.
            Err(Error::Sqlite(error)) if is_busy(&error) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            other => break other?,
        }
    }
    migration::remove_old_hits(path);
    Ok(connection)
}

/// Takes no lock and writes no journal, unless a process on this host has the database open.
pub fn open_to_read(path: &Path) -> Result<Connection, Error> {
    let connection = read_only(path)?;
    version(&connection)?.map(|_| connection).ok_or(Error::NoStore)
}

pub fn is_outdated(path: &Path) -> Result<bool, Error> {
    Ok(version(&read_only(path)?)?.is_some_and(|found| found < VERSION))
}

pub fn open_to_salvage(path: &Path) -> Result<Connection, Error> {
    let connection = read_only(path)?;
    // SQLite then reads on in a file that is shorter than its header says.
    connection.execute_batch("PRAGMA writable_schema = ON")?;
    Ok(connection)
}

fn read_only(path: &Path) -> rusqlite::Result<Connection> {
    let is_live = path.with_extension("sqlite-wal").exists() && shared_kind(path).is_none();
    let works = |it: &Connection| it.query_row("PRAGMA user_version", [], |_| Ok(())).is_ok();
    let live =
        is_live.then(|| sqlite::open_to_read(path, Access::Locking).ok().filter(works)).flatten();
    live.map_or_else(|| sqlite::open_to_read(path, Access::Immutable), Ok)
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

fn prepare(connection: &mut Connection, path: &Path) -> Result<(), Error> {
    match version(connection)? {
        Some(VERSION) => return Ok(()),
        Some(_) => {}
        None => connection
            .execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")?,
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have been first.
    let found = version(&transaction)?;
    match found {
        Some(VERSION) => return Ok(()),
        Some(_) => migration::from_version_1(&transaction, path)?,
        None => {
            transaction.execute_batch(include_str!("schema.sql"))?;
            transaction.execute_batch(include_str!("schema_2.sql"))?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        }
    }
    transaction.pragma_update(None, "user_version", VERSION)?;
    transaction.commit()?;
    if found.is_some() {
        migration::erase_old_pages(connection, path);
    }
    Ok(())
}

/// `None` for an empty database.
fn version(connection: &Connection) -> Result<Option<u32>, Error> {
    let query = "SELECT *, EXISTS (SELECT 1 FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    match connection.query_row(query, [], |row| <(u32, u32, bool)>::try_from(row))? {
        (APPLICATION_ID, version @ 1..=VERSION, _) => Ok(Some(version)),
        (APPLICATION_ID, version, _) if version > VERSION => Err(Error::Newer(version)),
        (0, 0, false) => Ok(None),
        _ => Err(Error::Foreign),
    }
}
