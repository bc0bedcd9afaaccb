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

pub struct Usages<'a>(pub(super) &'a Database);

impl Usages<'_> {
    /// A failure only loses the counts, and the job's place in the eviction order.
    pub fn count(&self, used: Option<Digest>, program: Option<&Text>, counts: &[(Counter, f64)]) {
        let event =
            Event { id: used, time: now(), program: program.cloned(), counts: counts.into() };
        let size = self.0.file(events::FILE).and_then(|file| events::append(&file, &event).ok());
        if size > Some(MAX_EVENTS) {
            self.catch_up();
        }
    }

    fn commit_events(&self, writer: &mut Connection, then: &str) -> rusqlite::Result<()> {
        let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
        events::apply(&transaction, self.0.dir())?;
        transaction.execute_batch(then)?;
        transaction.commit()
    }

    fn catch_up(&self) {
        if self.0.file(events::FILE).is_some_and(|file| file.exists()) {
            self.0.write_if_idle(|writer| self.commit_events(writer, ""));
        }
    }

    pub fn counters(&self) -> Result<BTreeMap<Counter, f64>, Error> {
        self.catch_up();
        let rows = self.0.recovering(|| self.0.rows("SELECT name, value FROM counters", []))?;
        let rows: BTreeMap<String, f64> = rows.into_iter().collect();
        Ok(Counter::ALL.map(|it| (it, rows.get(it.name()).copied().unwrap_or(0.0))).into())
    }

    pub fn zero_counters(&self) -> Result<(), Error> {
        let delete = "DELETE FROM counters";
        self.0.recovering(|| Ok(self.commit_events(&mut *self.0.writer()?, delete)?))
    }

    /// The most recently used first.
    pub fn recent(&self, only_failed: bool) -> Result<impl Iterator<Item = Usage>, Error> {
        self.catch_up();
        let select = "SELECT record, program, ifnull(hits, 0), last_used
                      FROM jobs LEFT JOIN job_usage ON job = number
                      WHERE NOT ? OR outcome != 'ok' ORDER BY last_used DESC, number DESC";
        let rows: Vec<(_, Option<Vec<u8>>, _, i64)> =
            self.0.recovering(|| self.0.rows(select, [only_failed]))?;
        Ok(rows.into_iter().filter_map(|(record, program, hits, last_used)| {
            let program = program.as_deref().map(Text::from);
            let age = Duration::from_millis((now() - last_used).max(0) as u64);
            Some(Usage { record: self.0.record(record).ok()?, program, hits, age })
        }))
    }

    /// The jobs stored before this one whose source has its name or its content, the newest first.
    pub fn earlier_related(&self, record: &Record) -> Result<Vec<Record>, Error> {
        let select =
            "SELECT record FROM jobs WHERE number < (SELECT number FROM jobs WHERE id = ?1)
            AND number IN (SELECT job FROM job_usage WHERE source = ?2 UNION
                           SELECT job FROM blobs JOIN job_blobs ON blob = blobs.number
                           WHERE digest = ?3 AND role = 'input')
            ORDER BY number DESC LIMIT ?4";
        let content = record.job.source().map(|source| source.content.0);
        let values = params![record.id().to_string(), &*file_name(record), content, MAX_RELATED];
        let rows = self.0.recovering(|| self.0.rows(select, values))?;
        Ok(rows.into_iter().filter_map(|(digest,)| self.0.record(digest).ok()).collect())
    }
}

fn file_name(record: &Record) -> Text {
    record.job.source_name().rsplit_str("/").next().unwrap_or_default().into()
}

pub fn insert(connection: &Connection, job: i64, record: &Record) -> rusqlite::Result<()> {
    let insert = "INSERT OR IGNORE INTO job_usage (job, source) VALUES (?, ?)";
    connection.prepare_cached(insert)?.execute(params![job, &*file_name(record)]).map(drop)
}

pub fn set_program(connection: &Connection, job: i64, program: &Text) -> rusqlite::Result<()> {
    let update = "UPDATE job_usage SET program = ? WHERE job = ?";
    connection.prepare_cached(update)?.execute(params![&**program, job]).map(drop)
}
