//! The store's size, and keeping it under its cap.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::database::Database;
use super::{Error, blobs, events, lineage};
use crate::job::Size;

pub struct Stats {
    pub jobs_by_outcome: BTreeMap<String, u32>,
    pub blobs: u32,
    pub uncompressed: Size,
    pub size: Size,
    pub max_size: Size,
}

#[derive(Default)]
pub struct Evicted {
    pub results: u32,
    pub crashes: u32,
}

/// The job that room is being made for.
#[derive(Clone, Copy)]
pub struct NewJob {
    /// `None` when importing a bundle.
    pub job: Option<i64>,
    pub is_crash: bool,
}

pub fn stats(database: &Database) -> Result<Stats, Error> {
    let mut connection = database.connection();
    let snapshot = connection.transaction()?;
    let jobs_by_outcome = snapshot
        .prepare("SELECT outcome, count(*) FROM jobs GROUP BY outcome")?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    let (blobs, bytes): (u32, f64) =
        snapshot.query_row("SELECT count(*), total(size) FROM blobs", [], |row| row.try_into())?;
    let uncompressed = Size(bytes as u64);
    let size = used_size(&snapshot)?;
    Ok(Stats { jobs_by_outcome, blobs, uncompressed, size, max_size: database.settings().max_size })
}

/// Evicts down to the cap, and gives the free space back to the file system.
pub fn shrink(database: &Database) -> Result<Evicted, Error> {
    let mut connection = database.writer()?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    events::apply(&transaction, database.dir())?;
    let evicted = evict(&transaction, database.settings().max_size, None)?;
    if used_size(&transaction)? > database.settings().max_size {
        transaction.execute("DELETE FROM memos", [])?;
    }
    transaction.commit()?;
    for pragma in ["PRAGMA incremental_vacuum", "PRAGMA wal_checkpoint(TRUNCATE)"] {
        // A vacuum frees one page for each row that is fetched.
        connection.prepare(pragma)?.query_map([], |_| Ok(()))?.collect::<Result<(), _>>()?;
    }
    Ok(evicted)
}

fn used_size(connection: &Connection) -> rusqlite::Result<Size> {
    let mut select = connection.prepare_cached(
        "SELECT (page_count - freelist_count) * page_size
         FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
    )?;
    select.query_row([], |row| Ok(Size(row.get::<_, i64>(0)? as u64)))
}

/// Removes the least recently used jobs, crashes last, and the steps that led to a crash only after
/// it. The new job is kept, so that the ID just shown to the user stays valid. It evicts a crash only
/// if it is a crash itself.
pub fn evict(
    connection: &Connection,
    max_size: Size,
    new_job: Option<NewJob>,
) -> rusqlite::Result<Evicted> {
    let mut evicted = Evicted::default();
    let spared = new_job.and_then(|new_job| new_job.job);
    let spares_crashes = new_job.is_some_and(|new_job| !new_job.is_crash);
    let mut steps_of_crashes = None;
    while used_size(connection)? > max_size {
        let kept = match &steps_of_crashes {
            Some(steps) => steps,
            None => steps_of_crashes.insert(lineage::steps_of_crashes(connection)?),
        };
        let mut oldest = connection.prepare_cached(
            "SELECT number, signature IS NOT NULL FROM jobs
             WHERE number IS NOT ? AND number NOT IN (SELECT value FROM json_each(?))
             ORDER BY signature IS NOT NULL, last_used LIMIT 1",
        )?;
        let found = oldest.query_row(params![spared, kept], |row| <(i64, bool)>::try_from(row));
        match found.optional()? {
            Some((job, is_crash)) if !(is_crash && spares_crashes) => {
                delete_job(connection, job)?;
                *if is_crash { &mut evicted.crashes } else { &mut evicted.results } += 1;
                steps_of_crashes.take_if(|_| is_crash);
            }
            _ => break,
        }
    }
    Ok(evicted)
}

pub fn delete_job(connection: &Connection, job: i64) -> rusqlite::Result<()> {
    let released = blobs::release(connection, job)?;
    connection.prepare_cached("DELETE FROM jobs WHERE number = ?")?.execute([job])?;
    blobs::delete_unheld(connection, &released)
}
