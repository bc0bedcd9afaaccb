//! Imports a bundle atomically. Its content is untrusted.

use std::fs::File;
use std::path::Path;

use rusqlite::{Connection, TransactionBehavior};

use super::bundle::{self, Defect, Entry, Job};
use super::database::Database;
use super::events::{self, now};
use super::export::{Moved, export};
use super::jobs::{essential_blobs, insert_job};
use super::{Error, blobs, crashes, eviction};
use crate::job::{Record, Size};
use crate::util::Digest;

/// The highest accepted compression ratio. Real content compresses by 2 to 10 times.
const MAX_UNPACKED: u64 = 50;
const MAX_RECORD: u64 = 64 << 20;
const MAX_RUNS: u32 = 1 << 20;

/// Copies each crash of `other` that can still be read, and returns how many.
pub fn copy_crashes(other: &Database, database: &Database) -> u32 {
    let Ok(carrier) = tempfile::NamedTempFile::new_in(database.dir()) else { return 0 };
    let copy = |digest| {
        export(other, carrier.path(), Some(&[other.record(digest)?]))?;
        take_crash(database, carrier.path())
    };
    crashes::records(other).into_iter().filter_map(|digest| copy(digest).ok()).sum()
}

/// Imports a crash from this store's own exchange, ignoring the size cap.
pub fn take_crash(database: &Database, path: &Path) -> Result<u32, Error> {
    merge(database, path, Size(u64::MAX)).map(|moved| moved.crashes)
}

pub fn merge(database: &Database, path: &Path, max_size: Size) -> Result<Moved, Error> {
    // Unpacking is the slow part, so it is done before the store is locked.
    let checked = check(path, max_size).map_err(Error::from);
    checked.and_then(|it| insert_all(database, path, it, max_size)).map_err(|error| match error {
        Error::BadBundle { defect, .. } => Error::BadBundle { path: path.into(), defect },
        other => other,
    })
}

fn insert_all(
    database: &Database,
    path: &Path,
    checked: Digest,
    cap: Size,
) -> Result<Moved, Error> {
    let mut connection = database.writer()?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let last_old: i64 =
        transaction.query_row("SELECT ifnull(max(number), 0) FROM blobs", [], |row| row.get(0))?;
    events::apply(&transaction, database.dir())?;
    let mut moved = Moved::default();
    let started = now();
    let digest = bundle::read(File::open(path).map_err(Defect::from)?, |entry| {
        match entry {
            Entry::Blob(blob) => _ = blobs::write(&transaction, &blob)?,
            Entry::Job(job) => moved.count(insert(&transaction, &job)?.outcome.crash().is_some()),
        }
        Ok::<_, Error>(())
    })?;
    if digest != checked {
        return Err(Defect::Altered.into());
    }
    let unheld = "DELETE FROM blobs WHERE number > ? AND NOT EXISTS (SELECT 1 FROM job_blobs WHERE blob = number)";
    transaction.execute(unheld, [last_old])?;
    let new_job = eviction::NewJob { job: None, is_crash: false };
    let count_new = || {
        transaction.query_row("SELECT count(*) FROM jobs WHERE last_used >= ?", [started], |row| {
            row.get::<_, u32>(0)
        })
    };
    let imported = count_new()?;
    eviction::evict(&transaction, cap, Some(new_job))?;
    if count_new()? < imported {
        return Err(Defect::TooLarge(cap).into());
    }
    transaction.commit()?;
    Ok(moved)
}

fn check(path: &Path, max_size: Size) -> Result<Digest, Defect> {
    let found = path.metadata()?;
    let mut unpacked = 0;
    if !found.is_file() {
        return Err(std::io::Error::other("it is not a regular file").into());
    } else if Size(found.len()) > max_size {
        return Err(Defect::TooLarge(max_size));
    }
    bundle::read(File::open(path)?, |entry| {
        let Entry::Blob(blob) = entry else { return Ok(()) };
        unpacked += blob.size;
        if Size(unpacked / MAX_UNPACKED) > max_size {
            return Err(Defect::TooLarge(max_size));
        }
        blob.is_sound().then_some(()).ok_or(Defect::Altered)
    })
}

/// Importing a bundle again changes nothing, so the counts are not added up.
fn insert(connection: &Connection, job: &Job) -> Result<Record, Error> {
    let size = "SELECT total(size) FROM blobs WHERE digest = ?";
    let size: f64 = connection.prepare_cached(size)?.query_row([job.record.0], |row| row.get(0))?;
    let data = blobs::compressed(connection, job.record)?.filter(|_| size <= MAX_RECORD as f64);
    let json = data.and_then(|data| blobs::decompress(&data, job.record));
    let record = json.and_then(|json| Record::from_outside(&json)).ok_or(Defect::BadJob)?;
    let counts = (job.runs.clamp(1, MAX_RUNS), job.streak.min(MAX_RUNS));
    let merged = "streak = iif(excluded.runs > runs, excluded.streak, streak), runs = max(runs, excluded.runs)";
    let (number, kept) = insert_job(connection, &record, job.record, counts, merged)?;
    if kept != job.record {
        return Ok(record);
    }
    let read = record.manifest.files().map(|(_, digest)| (digest, "read"));
    for (digest, role) in essential_blobs(&record).chain([(job.record, "record")]).chain(read) {
        match blobs::number(connection, digest)? {
            Some(blob) => blobs::hold(connection, number, blob, role)?,
            None if role == "read" => {}
            None => return Err(Defect::BadJob.into()),
        }
    }
    Ok(record)
}
