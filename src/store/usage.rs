//! Who asked for each job, and the counts of hits and misses.

use std::collections::BTreeMap;
use std::time::Duration;

use bstr::ByteSlice;
use rusqlite::{Connection, TransactionBehavior, params};

use super::Error;
use super::database::Database;
use super::events::{self, Counter, Event, now};
use crate::job::Record;
use crate::util::{Digest, Text};

/// Past this size, a hit applies the file of events itself if nobody is writing.
const MAX_EVENTS: u64 = 256 << 10;
const MAX_RELATED: u32 = 500;

pub struct Usage {
    pub record: Record,
    pub program: Option<Text>,
    pub hits: u32,
    /// Since it was last compiled or a hit.
    pub age: Duration,
}

/// A failure only loses the counts, and the job's place in the eviction order.
pub fn count(
    database: &Database,
    used: Option<Digest>,
    program: Option<&Text>,
    counts: &[(Counter, f64)],
) {
    let event = Event { id: used, time: now(), program: program.cloned(), counts: counts.into() };
    let size = database.file(events::FILE).and_then(|file| events::append(&file, &event).ok());
    if size > Some(MAX_EVENTS) {
        database.write_if_idle(|writer| commit_events(database, writer, ""));
    }
}

fn commit_events(database: &Database, writer: &mut Connection, then: &str) -> rusqlite::Result<()> {
    let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
    events::apply(&transaction, database.dir())?;
    transaction.execute_batch(then)?;
    transaction.commit()
}

fn catch_up(database: &Database) {
    if database.file(events::FILE).is_some_and(|file| file.exists()) {
        database.write_if_idle(|writer| commit_events(database, writer, ""));
    }
}

pub fn counters(database: &Database) -> Result<BTreeMap<Counter, f64>, Error> {
    catch_up(database);
    let rows = database.recovering(|| database.rows("SELECT name, value FROM counters", []))?;
    let rows: BTreeMap<String, f64> = rows.into_iter().collect();
    Ok(Counter::ALL.map(|it| (it, rows.get(it.name()).copied().unwrap_or(0.0))).into())
}

pub fn zero_counters(database: &Database) -> Result<(), Error> {
    database.recovering(|| {
        Ok(commit_events(database, &mut *database.writer()?, "DELETE FROM counters")?)
    })
}

/// Up to `count` of the `wanted` jobs, the most recently used first.
pub fn recent(
    database: &Database,
    count: usize,
    only_failed: bool,
    wanted: impl Fn(&Record) -> bool,
) -> Result<Vec<Usage>, Error> {
    catch_up(database);
    let select = "SELECT record, program, ifnull(hits, 0), last_used
                  FROM jobs LEFT JOIN job_usage ON job = number
                  WHERE NOT ? OR outcome != 'ok' ORDER BY last_used DESC, number DESC";
    let rows: Vec<(_, Option<Vec<u8>>, _, i64)> =
        database.recovering(|| database.rows(select, [only_failed]))?;
    let usages = rows.into_iter().filter_map(|(record, program, hits, last_used)| {
        Some(Usage {
            record: database.record(Digest(record)).ok().filter(&wanted)?,
            program: program.as_deref().map(Text::from),
            hits,
            age: Duration::from_millis((now() - last_used).max(0) as u64),
        })
    });
    Ok(usages.take(count).collect())
}

/// The jobs stored before this one whose source has its name or its content, the newest first.
pub fn earlier_related(database: &Database, record: &Record) -> Result<Vec<Record>, Error> {
    let select = "SELECT record FROM jobs WHERE number < (SELECT number FROM jobs WHERE id = ?1)
        AND number IN (SELECT job FROM job_usage WHERE source = ?2 UNION
                       SELECT job FROM blobs JOIN job_blobs ON blob = blobs.number
                       WHERE digest = ?3 AND role = 'input')
        ORDER BY number DESC LIMIT ?4";
    let content = record.job.source().map(|source| source.content.0);
    let values = params![record.id().to_string(), &*file_name(record), content, MAX_RELATED];
    let rows = database.recovering(|| database.rows(select, values))?;
    Ok(rows.into_iter().filter_map(|(digest,)| database.record(Digest(digest)).ok()).collect())
}

fn file_name(record: &Record) -> Text {
    record.job.source_name().rsplit_str("/").next().unwrap_or_default().into()
}

pub fn insert(connection: &Connection, job: i64, record: &Record) -> rusqlite::Result<()> {
    let insert = "INSERT OR IGNORE INTO job_usage (job, source) VALUES (?, ?)";
    connection.prepare_cached(insert)?.execute(params![job, &*file_name(record)]).map(drop)
}

pub fn set_program(
    connection: &Connection,
    job: i64,
    program: Option<&Text>,
) -> rusqlite::Result<()> {
    let Some(program) = program else { return Ok(()) };
    let update = "UPDATE job_usage SET program = ? WHERE job = ?";
    connection.prepare_cached(update)?.execute(params![&**program, job]).map(drop)
}
