//! The keys under which a result is an IR hit, and results that were found by one.

use std::sync::Arc;

use rusqlite::Connection;

use super::Error;
use super::database::Database;
use crate::clang::similar::ir_keys;
use crate::job::Record;
use crate::util::{Contents, Digest};

/// Of the results with one key, only the newest are worth checking.
const MAX_FOUND: u32 = 8;

/// A result in this store or another, which is not copied.
pub struct Found<'a> {
    pub record: Record,
    database: Option<&'a Database>,
    contents: Contents,
    /// Whether a Slurm node has compiled it for this command.
    pub(super) is_delegated: bool,
}

impl Found<'_> {
    pub(super) fn in_bundle((record, contents): (Record, Contents)) -> Self {
        Self { record, database: None, contents, is_delegated: false }
    }

    pub(super) fn delegated_if(self, is_delegated: bool) -> Self {
        Self { is_delegated, ..self }
    }

    /// `None` if the blob is damaged, was evicted, or is a source that a shared store does not keep.
    pub fn blob(&self, digest: Digest) -> Option<Arc<[u8]>> {
        let in_bundle = self.contents.get(&digest).map(Arc::from);
        in_bundle.or_else(|| Some(self.database?.blob(digest).ok()?.into()))
    }

    /// The outputs and the logs.
    pub fn written(&self) -> Option<Contents> {
        let mut contents = Contents::default();
        for digest in self.record.written() {
            contents.add_hashed(digest, self.blob(digest)?);
        }
        Some(contents)
    }
}

pub fn load(database: &Database, record: Digest) -> Option<Found<'_>> {
    let record = Record::from_outside(&database.blob(record).ok()?)?;
    Some(Found { database: Some(database), ..Found::in_bundle((record, Contents::default())) })
}

/// The newest first.
pub fn find(database: &Database, key: Digest) -> Result<impl Iterator<Item = Found<'_>>, Error> {
    let select = "SELECT record FROM job_keys JOIN jobs ON number = job
                  WHERE job_keys.key = ? ORDER BY job DESC LIMIT ?";
    let rows = database.tolerating(|| database.rows(select, (key.0, MAX_FOUND)))?;
    Ok(rows.into_iter().filter_map(|(record,)| load(database, record)))
}

pub fn insert(connection: &Connection, job: i64, record: &Record) -> rusqlite::Result<()> {
    let mut insert = connection.prepare_cached("INSERT OR IGNORE INTO job_keys VALUES (?, ?)")?;
    ir_keys(record).into_iter().try_for_each(|key| insert.execute((key.0, job)).map(drop))
}
