//! Writing and finding the records of jobs.

use std::collections::HashMap;

use parking_lot::MappedMutexGuard;
use rusqlite::{Connection, TransactionBehavior, params};

use super::database::Database;
use super::events::{self, now};
use super::{Error, blobs, eviction, index, usage};
use crate::job::{Crash, Outcome, Record};
use crate::util::{Contents, Digest, Text};

/// More variants of one key than this are not worth checking before a compile.
const MAX_CANDIDATES: u32 = 64;

pub struct Entry {
    pub record: Record,
    pub runs: u32,
    /// Whether this is a failure of a job that has since succeeded.
    pub is_superseded: bool,
}

/// A job that is a hit for its key if its manifest still matches.
#[derive(derive_more::From)]
pub struct Candidate {
    pub id: Digest,
    pub record: Digest,
    pub succeeded: bool,
    /// Runs since a success superseded it.
    pub streak: u32,
}

/// The blobs that a record requires. Dependencies are stored only up to a size limit.
pub fn essential_blobs(record: &Record) -> impl Iterator<Item = (Digest, &'static str)> {
    let inputs = record.job.inputs.iter().map(|input| (input.content, "input"));
    let outputs = record.outputs.iter().map(|output| (output.content, "output"));
    inputs.chain(outputs).chain(record.logs().map(|log| (log, "log")))
}

/// The jobs of one database.
pub struct Jobs<'a>(pub(super) &'a Database);

impl Jobs<'_> {
    /// Stores one run, all or nothing, and makes room for it.
    ///
    /// `program` is the name of the program that asked for the job.
    pub fn put(
        &self,
        program: Option<&Text>,
        record: &Record,
        contents: &Contents,
    ) -> Result<(), Error> {
        if record.outcome.crash().is_some() {
            // A crash may never come back, so it gets the whole wait.
            self.0.set_failing(false);
        }
        let stored = self.0.connect().and_then(|()| {
            self.0.recovering(|| self.write(Database::writer, program, record, contents))
        });
        self.0.set_failing(stored.is_err());
        stored
    }

    /// Returns false if an optional store is busy or cannot be written.
    pub fn put_unless_busy(
        &self,
        program: Option<&Text>,
        record: &Record,
        contents: &Contents,
    ) -> Result<bool, Error> {
        self.0.tolerating(|| {
            self.0.connect()?;
            self.write(Database::writer_unless_busy, program, record, contents).map(|()| true)
        })
    }

    fn write(
        &self,
        writer: fn(&Database) -> Result<MappedMutexGuard<'_, Connection>, Error>,
        program: Option<&Text>,
        record: &Record,
        contents: &Contents,
    ) -> Result<(), Error> {
        let json = serde_json::to_vec(record).expect("a record is plain data");
        let record_digest = Digest::of(&json);
        let read = record.manifest.files().map(|(_, digest)| (digest, "read"));
        let at_hand = |(digest, role)| Some((digest, role, contents.get(&digest)?));
        let all = essential_blobs(record).chain(read);
        let (held, shared): (Vec<_>, Vec<_>) =
            all.partition(|(digest, _)| contents.get(digest).is_some());
        let mut held: Vec<_> = held.into_iter().filter_map(at_hand).collect();
        held.push((record_digest, "record", &json));

        // Compressing is the slow part, so it is done before the store is locked.
        let mut fresh = HashMap::new();
        for (digest, _, bytes) in &held {
            if !fresh.contains_key(digest) && !self.0.has_blob(*digest)? {
                fresh.insert(*digest, blobs::pack(*digest, bytes));
            }
        }

        let mut connection = writer(self.0)?;
        // A result can be compiled again after a power cut; a crash may never come back.
        let durability = if record.outcome.crash().is_some() { "FULL" } else { "NORMAL" };
        connection.pragma_update(None, "synchronous", durability)?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        events::apply(&transaction, self.0.dir())?;
        let counted = "record = excluded.record, runs = runs + 1, streak = streak + 1";
        let (job, _) = insert_job(&transaction, record, record_digest, (1, 1), counted)?;
        program.iter().try_for_each(|program| usage::set_program(&transaction, job, program))?;
        let released = blobs::release(&transaction, job)?;
        for (digest, role, bytes) in held {
            let blob = match (fresh.remove(&digest), blobs::number(&transaction, digest)?) {
                (Some(blob), _) => blobs::write(&transaction, &blob)?,
                (None, Some(number)) => number,
                // Another process has evicted it since we looked.
                (None, None) => blobs::write(&transaction, &blobs::pack(digest, bytes))?,
            };
            blobs::hold(&transaction, job, blob, role)?;
        }
        // What was read through a precompiled header is here already, unless it was too large to keep.
        for (digest, role) in shared {
            let hold =
                "INSERT OR IGNORE INTO job_blobs SELECT ?, number, ? FROM blobs WHERE digest = ?";
            transaction.prepare_cached(hold)?.execute(params![job, role, digest.0])?;
        }
        blobs::delete_unheld(&transaction, &released)?;
        let new_job =
            eviction::NewJob { job: Some(job), is_crash: record.outcome.crash().is_some() };
        eviction::evict(&transaction, self.0.settings().max_size, Some(new_job))?;
        Ok(transaction.commit()?)
    }

    /// Successes first, then the most recently used.
    pub fn candidates(&self, key: Digest) -> Result<Vec<Candidate>, Error> {
        let select = "SELECT unhex(id), record, signature IS NULL AS succeeded, streak FROM jobs
                      WHERE key = ? AND can_answer ORDER BY succeeded DESC, last_used DESC LIMIT ?";
        let rows: Vec<(_, _, _, _)> =
            self.0.tolerating(|| self.0.rows(select, (key.0, MAX_CANDIDATES)))?;
        Ok(rows.into_iter().map(Candidate::from).collect())
    }

    /// The one job whose ID begins with `prefix`.
    pub(super) fn find(&self, prefix: &str) -> Result<Entry, Error> {
        let select = "SELECT record, runs, streak FROM jobs WHERE id >= ?1 AND id < ?1 || 'g' AND ?2 LIMIT 2";
        let is_id = !prefix.is_empty() && prefix.chars().all(|c| c.is_ascii_hexdigit());
        let values = params![prefix.to_ascii_lowercase(), is_id];
        let rows: Vec<(Digest, u32, u32)> = self.0.recovering(|| self.0.rows(select, values))?;
        match rows[..] {
            [] => Err(Error::NoSuchJob(prefix.into())),
            [(record, runs, streak)] => {
                Ok(Entry { record: self.0.record(record)?, runs, is_superseded: streak == 0 })
            }
            _ => Err(Error::AmbiguousId(prefix.into())),
        }
    }

    /// Whether the latest job with this key was rejected or uncacheable.
    pub fn has_uncacheable(&self, key: Digest) -> Result<bool, Error> {
        let select = "SELECT 1 FROM jobs WHERE key = ? AND NOT can_answer AND last_used >=
                      (SELECT max(last_used) FROM jobs WHERE key = ?1)";
        self.0.tolerating(|| Ok(self.0.connection().prepare_cached(select)?.exists([key.0])?))
    }

    /// Keeps a failure on record, but stops it from being a hit.
    pub fn supersede(&self, candidate: &Candidate) -> Result<(), Error> {
        let update = "UPDATE jobs SET streak = 0 WHERE id = ?";
        self.0.tolerating(|| {
            Ok(self.0.writer()?.execute(update, [candidate.id.to_string()]).map(drop)?)
        })
    }
}

/// `update` says how to change a job that is there already. Returns its number and its record.
pub fn insert_job(
    connection: &Connection,
    record: &Record,
    digest: Digest,
    (runs, streak): (u32, u32),
    update: &str,
) -> rusqlite::Result<(i64, Digest)> {
    let signature = record.outcome.crash().map(Crash::current_signature);
    let can_answer =
        record.manifest.uncacheable.is_none() && !matches!(record.outcome, Outcome::Error(_));
    let mut upsert = connection.prepare_cached(&format!(
        "INSERT INTO jobs (id, key, record, outcome, signature, can_answer, runs, streak, first_run, last_used)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?9)
         ON CONFLICT DO UPDATE SET {update}, last_used = ?9 RETURNING number, record"
    ))?;
    let id = record.id().to_string();
    let outcome = record.outcome.name();
    let values =
        params![id, record.key.0, digest.0, outcome, signature, can_answer, runs, streak, now()];
    let (job, kept) = upsert.query_row(values, |row| row.try_into())?;
    usage::insert(connection, job, record)?;
    index::insert(connection, job, record)?;
    Ok((job, kept))
}
