//! Sends this host's jobs to the directory that hosts share, and receives the others' crashes.

use std::path::Path;

use super::database::Database;
use super::exchange::Exchange;
use super::memos::{Memo, MemoKind};
use super::tier::Tier;
use super::{Error, crashes, export, import};
use crate::deps::FileStat;
use crate::job::{Outcome, Record};
use crate::util::Contents;

/// By the stat of the file that was read.
const RECEIVED: MemoKind<()> = MemoKind::new("received");

/// A failure only draws a warning.
pub fn send(database: &Database, exchange: &Exchange, record: &Record) {
    let unwritable = |source| Error::Unwritable { path: exchange.dir().into(), source };
    let hand_over = || match record.outcome {
        Outcome::Crashed(_) => {
            let file = exchange.crash_file(record.id()).map_err(unwritable)?;
            export::export(database, &file, Some(std::slice::from_ref(record))).map(drop)
        }
        _ if record.is_reusable() => {
            exchange.offer(record, &written(database, record)?).map_err(unwritable)
        }
        _ => Ok(()),
    };
    if let Err(error) = hand_over() {
        let id = record.id().short();
        (database.settings().warn)(format!("job {id} is stored on this host only: {error}"));
    }
}

fn written(database: &Database, record: &Record) -> Result<Contents, Error> {
    let mut written = Contents::default();
    for digest in record.written() {
        written.add_hashed(digest, database.blob(digest)?.into());
    }
    Ok(written)
}

pub fn send_since(database: &Database, exchange: &Exchange, time: i64) -> Result<(), Error> {
    let select = "SELECT number, record FROM jobs WHERE number > ? AND +last_used >= ? ORDER BY number LIMIT 1";
    let mut last = 0_i64;
    while let Some((number, digest)) = database.rows(select, (last, time))?.pop() {
        database.record(digest).iter().for_each(|record| send(database, exchange, record));
        last = number;
    }
    Ok(())
}

/// From the database that a store had before it became shared, which is in `file`.
pub fn receive_old_crashes(database: &Database, old: &Database, file: &Path) -> Result<u32, Error> {
    let has_all =
        crashes::records(old).into_iter().all(|it| database.has_blob(it).unwrap_or(false));
    unless_known(database, file, has_all, || Ok(import::copy_crashes(old, database)))
}

/// Returns how many were new.
pub fn receive_crashes(database: &Database, exchange: &Exchange) -> Result<u32, Error> {
    let mut received = 0;
    for file in exchange.crash_files() {
        let id = file.file_stem().unwrap_or_default().to_string_lossy();
        let select = "SELECT 1 FROM jobs WHERE id = ?";
        let is_here = database.connection().query_row(select, [id], |_| Ok(())).is_ok();
        let take = || database.recovering(|| import::take_crash(database, &file));
        match unless_known(database, &file, is_here, take) {
            Err(error @ Error::BadBundle { .. }) => (database.settings().warn)(error.to_string()),
            other => received += other?,
        }
    }
    Ok(received)
}

/// A file is read again if it has changed, or if its crashes have since been evicted.
fn unless_known(
    database: &Database,
    file: &Path,
    is_here: bool,
    read: impl FnOnce() -> Result<u32, Error>,
) -> Result<u32, Error> {
    let memo = Memo::new(database, RECEIVED, &FileStat::of(file));
    if is_here && memo.get()?.is_some() {
        return Ok(0);
    }
    read().and_then(|count| memo.set(&()).map(|()| count))
}
