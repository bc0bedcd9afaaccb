//! Checks the whole store: SQLite's structure, every blob's digest, and every job's references.

use rusqlite::{Connection, Row, TransactionBehavior};

use super::database::Database;
use super::jobs::essential_blobs;
use super::{Error, blobs, eviction};
use crate::job::Record;
use crate::util::{Digest, Text};

#[derive(Default)]
pub struct Verified {
    pub jobs: u32,
    pub blobs: u32,
    pub problems: Vec<Problem>,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("the database is damaged: {0}")]
    Structure(String),
    #[error("blob {} does not match its digest; it belongs to {}", digest.short(), jobs.join(", "))]
    Blob { digest: Digest, jobs: Vec<String> },
    #[error("job {0} lacks a part of its record, or is filed under another's ID")]
    Job(String),
    #[error("the database was corrupt, and is now {0}")]
    SetAside(Text),
}

/// Reads one snapshot of the store, even while other processes write.
pub fn verify(database: &Database) -> Result<Verified, Error> {
    let mut verified = match check_all(database) {
        Err(error) if error.is_corruption() => Verified {
            problems: vec![Problem::Structure(error.to_string())],
            ..Verified::default()
        },
        other => other?,
    };
    verified.problems.extend(database.take_set_aside().map(Problem::SetAside));
    Ok(verified)
}

fn check_all(database: &Database) -> Result<Verified, Error> {
    let mut connection = database.connection();
    let snapshot = connection.transaction()?;
    let mut verified = Verified::default();
    let structure = "SELECT * FROM pragma_integrity_check WHERE integrity_check != 'ok'
         UNION ALL SELECT 'a job holds a blob that is gone' FROM pragma_foreign_key_check
         UNION ALL SELECT 'no job holds a blob' FROM blobs WHERE number NOT IN (SELECT blob FROM job_blobs)";
    each_row(&snapshot, structure, |row| {
        verified.problems.push(Problem::Structure(row.get(0)?));
        Ok(())
    })?;
    each_row(&snapshot, "SELECT number, digest, data FROM blobs", |row| {
        let (number, digest, data): (i64, _, Vec<u8>) = row.try_into()?;
        verified.blobs += 1;
        if blobs::decompress(&data, digest).is_none() {
            verified.problems.push(Problem::Blob { digest, jobs: holders(&snapshot, number)? });
        }
        Ok(())
    })?;
    each_row(&snapshot, "SELECT id, key, record FROM jobs", |row| {
        let (id, key, record): (String, _, _) = row.try_into()?;
        verified.jobs += 1;
        if !is_whole(&snapshot, &id, key, record)? {
            verified.problems.push(Problem::Job(id));
        }
        Ok(())
    })?;
    Ok(verified)
}

/// Removes the jobs that these problems touch, and returns how many. Crashes are kept, since
/// what is left of one may still be of use, and it may not come again.
pub fn drop_damaged(database: &Database, problems: &[Problem]) -> Result<u32, Error> {
    if let Some(Problem::Structure(reason)) = problems.first() {
        return database.set_aside(database.open_inode(), reason).map(|()| {
            database.take_set_aside();
            0
        });
    }
    let mut connection = database.writer()?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let ids = problems.iter().flat_map(|problem| match problem {
        Problem::Structure(_) | Problem::SetAside(_) => &[],
        Problem::Blob { jobs, .. } => &jobs[..],
        Problem::Job(id) => std::slice::from_ref(id),
    });
    let mut dropped = 0;
    for id in ids {
        let mut select = transaction
            .prepare_cached("SELECT number FROM jobs WHERE id = ? AND signature IS NULL")?;
        for job in select.query_map([id], |row| row.get(0))?.collect::<Result<Vec<_>, _>>()? {
            eviction::delete_job(&transaction, job)?;
            dropped += 1;
        }
    }
    transaction.commit()?;
    Ok(dropped)
}

fn each_row(
    connection: &Connection,
    query: &str,
    mut visit: impl FnMut(&Row) -> rusqlite::Result<()>,
) -> rusqlite::Result<()> {
    connection.prepare(query)?.query_map([], |row| visit(row))?.collect()
}

fn holders(connection: &Connection, blob: i64) -> rusqlite::Result<Vec<String>> {
    let select = "SELECT DISTINCT id FROM job_blobs JOIN jobs ON number = job WHERE blob = ?";
    connection.prepare(select)?.query_map([blob], |row| row.get(0))?.collect()
}

fn is_whole(
    connection: &Connection,
    id: &str,
    key: Digest,
    digest: Digest,
) -> rusqlite::Result<bool> {
    let Some(record) = blobs::json::<Record>(connection, digest)? else { return Ok(false) };
    for (digest, _) in essential_blobs(&record) {
        if blobs::number(connection, digest)?.is_none() {
            return Ok(false);
        }
    }
    Ok(record.key == key && record.id().to_string() == id)
}
