//! Writes jobs into a bundle.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use super::bundle::{self, Blob, Entry, Job, Writer};
use super::database::Database;
use super::{Error, lineage};
use crate::job::Record;
use crate::util::Digest;

#[derive(Default)]
pub struct Moved {
    /// The count of jobs that did not crash.
    pub results: u32,
    pub crashes: u32,
    /// Those that were left out.
    pub damaged: u32,
}

impl Moved {
    pub(super) fn count(&mut self, is_crash: bool) {
        *if is_crash { &mut self.crashes } else { &mut self.results } += 1;
    }
}

/// Every job; or the chosen ones, with the earlier steps that `minimize` needs of them.
pub fn export(database: &Database, path: &Path, chosen: Option<&[Record]>) -> Result<Moved, Error> {
    database.recovering(|| write_bundle(database, path, chosen))
}

fn write_bundle(
    database: &Database,
    path: &Path,
    chosen: Option<&[Record]>,
) -> Result<Moved, Error> {
    let unwritable = |source| Error::Unwritable { path: path.into(), source };
    if !bundle::FORMAT.may_replace(path) {
        return Err(unwritable(io::Error::other("it is not a bundle, and would be overwritten")));
    }
    let mut ids = Vec::new();
    for record in chosen.into_iter().flatten() {
        ids.extend(lineage::ancestors(database, record)?.iter().chain([record]).map(Record::id));
    }
    let mut writer = Writer::create(path).map_err(unwritable)?;
    let moved = each_entry(database, chosen.map(|_| &ids[..]), |entry| {
        writer.add(&entry).map_err(unwritable)
    })?;
    writer.finish(true).map_err(unwritable)?;
    Ok(moved)
}

/// Reads one snapshot of the store. All the blobs come first.
fn each_entry(
    database: &Database,
    ids: Option<&[Digest]>,
    mut visit: impl FnMut(Entry) -> Result<(), Error>,
) -> Result<Moved, Error> {
    let (jobs, ids) = match ids {
        Some(ids) => (
            "FROM jobs WHERE id IN (SELECT value FROM json_each(?))",
            Some(serde_json::json!(ids).to_string()),
        ),
        None => ("FROM jobs WHERE ? IS NULL", None),
    };
    let mut connection = database.connection();
    let snapshot = connection.transaction()?;
    let mut select = snapshot.prepare(&format!(
        "SELECT number, digest, size, data FROM blobs
         WHERE number IN (SELECT blob FROM job_blobs WHERE job IN (SELECT number {jobs}))"
    ))?;
    let mut rows = select.query([&ids])?;
    let mut damaged = HashSet::<i64>::new();
    while let Some(row) = rows.next()? {
        let (number, digest, size, frame): (i64, _, i64, _) = row.try_into()?;
        let blob = Blob { digest, size: size.max(0) as u64, frame };
        if blob.is_sound() {
            visit(Entry::Blob(blob))?;
            continue;
        }
        let mut holders =
            snapshot.prepare("SELECT job FROM job_blobs WHERE blob = ? AND role != 'read'")?;
        for holder in holders.query_map([number], |row| row.get(0))? {
            damaged.insert(holder?);
        }
    }

    let mut select = snapshot
        .prepare(&format!("SELECT number, record, runs, streak, signature IS NOT NULL {jobs}"))?;
    let mut rows = select.query([&ids])?;
    let mut moved = Moved::default();
    while let Some(row) = rows.next()? {
        let (number, record, runs, streak, is_crash): (i64, _, _, _, _) = row.try_into()?;
        if damaged.contains(&number) {
            moved.damaged += 1;
        } else {
            visit(Entry::Job(Job { record, runs, streak }))?;
            moved.count(is_crash);
        }
    }
    Ok(moved)
}
