//! Who asked for each job, and how often it was a hit.
//!
//! A hit must not wait for a writer, so it only appends to a file. The next write applies that file
//! to the database.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use bstr::ByteSlice;
use rusqlite::{Connection, TransactionBehavior, params};
use serde::{Deserialize, Serialize};

use super::{Error, Store, now};
use crate::job::Record;
use crate::util::container::json_line;
use crate::util::write::PRIVATE_MODE;
use crate::util::{Digest, Text};

pub const HITS_FILE: &str = "hits";
/// Past this size, a hit applies the file itself if nobody is writing.
const MAX_HITS_FILE: u64 = 256 << 10;
const MAX_RELATED: u32 = 500;

#[derive(Serialize, Deserialize)]
struct Hit {
    id: Digest,
    time: i64,
    program: Option<Text>,
}

pub struct Usage {
    pub record: Record,
    pub program: Option<Text>,
    pub hits: u32,
    /// Since it was last compiled or a hit.
    pub age: Duration,
}

impl Store {
    /// A failure only loses the count, and the job's place in the eviction order.
    pub fn count_hit(&self, id: Digest, program: Option<&Text>) {
        let line = json_line(&Hit { id, time: now(), program: program.cloned() });
        let mut options = File::options();
        options.append(true).create(true).mode(PRIVATE_MODE);
        let size = options.open(self.dir.join(HITS_FILE)).and_then(|mut file| {
            file.write_all(&line)?;
            Ok(file.metadata()?.len())
        });
        if size.is_ok_and(|size| size > MAX_HITS_FILE) {
            self.write_if_idle(|writer| self.commit_hits(writer));
        }
    }

    fn commit_hits(&self, writer: &mut Connection) -> rusqlite::Result<()> {
        let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
        apply_hits(&transaction, &self.dir)?;
        transaction.commit()
    }

    /// Up to `count` of the `wanted` jobs, the most recently used first.
    pub fn recent(
        &self,
        count: usize,
        only_failed: bool,
        wanted: impl Fn(&Record) -> bool,
    ) -> Result<Vec<Usage>, Error> {
        self.receive_crashes()?;
        if self.dir.join(HITS_FILE).exists() {
            self.write_if_idle(|writer| self.commit_hits(writer));
        }
        let select = "SELECT record, program, ifnull(hits, 0), last_used
                      FROM jobs LEFT JOIN job_usage ON job = number
                      WHERE NOT ? OR outcome != 'ok' ORDER BY last_used DESC, number DESC";
        let rows: Vec<(_, Option<Vec<u8>>, _, i64)> = self.recovering(|| {
            let connection = self.connection();
            let mut select = connection.prepare(select)?;
            Ok(select.query_map([only_failed], |row| row.try_into())?.collect::<Result<_, _>>()?)
        })?;
        let usages = rows.into_iter().filter_map(|(record, program, hits, last_used)| {
            Some(Usage {
                record: self.record(Digest(record)).ok().filter(&wanted)?,
                program: program.as_deref().map(Text::from),
                hits,
                age: Duration::from_millis((now() - last_used).max(0) as u64),
            })
        });
        Ok(usages.take(count).collect())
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
        let digests: Vec<[u8; 32]> = self.recovering(|| {
            let connection = self.connection();
            let mut select = connection.prepare(select)?;
            Ok(select.query_map(values, |row| row.get(0))?.collect::<Result<_, _>>()?)
        })?;
        Ok(digests.into_iter().filter_map(|digest| self.record(Digest(digest)).ok()).collect())
    }
}

/// Call this in a write transaction, which keeps others from applying the same file.
pub fn apply_hits(transaction: &Connection, dir: &Path) -> rusqlite::Result<()> {
    let path = dir.join(HITS_FILE);
    let mut lines = Vec::new();
    let take = |mut file: File| fs::remove_file(&path).and_then(|()| file.read_to_end(&mut lines));
    let _ = File::open(&path).and_then(take);
    let touch = "UPDATE jobs SET last_used = max(last_used, ?) WHERE id = ?";
    let count = "UPDATE job_usage SET hits = hits + 1, program = ifnull(?, program)
                     WHERE job = (SELECT number FROM jobs WHERE id = ?)";
    for Hit { id, time, program } in lines.lines().flat_map(serde_json::from_slice) {
        let id = id.to_string();
        transaction.prepare_cached(touch)?.execute(params![time, id])?;
        transaction.prepare_cached(count)?.execute(params![program.as_deref(), id])?;
    }
    Ok(())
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
