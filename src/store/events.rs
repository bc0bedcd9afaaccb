//! Hits and misses. A hit must not wait for a writer, so each is appended to a file, which the next
//! write applies to the database.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bstr::ByteSlice;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use crate::util::container::json_line;
use crate::util::file_system::wait_for_lock;
use crate::util::{Digest, Text};

pub const FILE: &str = "events";
const MAX_ATTEMPTS: u32 = 16;
/// For a process that is appending, and may be suspended.
const MAX_WAIT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Counter {
    DirectHits,
    IrHits,
    /// Of either kind.
    RemoteHits,
    Misses,
    RemoteErrors,
    /// Misses for which the remote had a result that no trusted key had signed.
    RemoteUntrusted,
    SecondsCompiling,
    SecondsSaved,
}

impl Counter {
    pub const ALL: [Self; 8] = [
        Self::DirectHits,
        Self::IrHits,
        Self::RemoteHits,
        Self::Misses,
        Self::RemoteErrors,
        Self::RemoteUntrusted,
        Self::SecondsCompiling,
        Self::SecondsSaved,
    ];

    /// In the database, and in `cache stats --json`.
    pub fn name(self) -> &'static str {
        match self {
            Self::DirectHits => "direct_hits",
            Self::IrHits => "ir_hits",
            Self::RemoteHits => "remote_hits",
            Self::Misses => "misses",
            Self::RemoteErrors => "remote_errors",
            Self::RemoteUntrusted => "remote_untrusted",
            Self::SecondsCompiling => "seconds_compiling",
            Self::SecondsSaved => "seconds_saved",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    /// The stored job that was used.
    pub id: Option<Digest>,
    pub time: i64,
    pub program: Option<Text>,
    #[serde(default)]
    pub counts: Vec<(Counter, f64)>,
}

/// In milliseconds.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

/// Returns the file's new size.
pub fn append(file: &Path, event: &Event) -> io::Result<u64> {
    let (line, mut attempts) = (json_line(event), 0..MAX_ATTEMPTS);
    loop {
        let mut file = File::options().append(true).create(true).open(file)?;
        // `apply` removes the file, and reads it once nobody holds this lock.
        let is_being_read = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let found = file.metadata()?;
        if !(is_being_read || found.nlink() == 0) || attempts.next().is_none() {
            return file.write_all(&line).map(|()| found.len() + line.len() as u64);
        }
    }
}

pub fn parse(lines: &[u8]) -> impl Iterator<Item = Event> {
    lines.lines().flat_map(serde_json::from_slice)
}

/// Call this in a write transaction, which keeps others from applying the same file.
pub fn apply(transaction: &Connection, dir: &Path) -> rusqlite::Result<()> {
    let path = dir.join(FILE);
    let mut lines = Vec::new();
    let take = |mut file: File| {
        fs::remove_file(&path)?;
        wait_for_lock(&file, File::try_lock, MAX_WAIT);
        file.read_to_end(&mut lines)
    };
    let _ = File::open(&path).and_then(take);
    let touch = "UPDATE jobs SET last_used = max(last_used, ?) WHERE id = ?";
    let count = "UPDATE job_usage SET hits = hits + 1, program = ifnull(?, program)
                 WHERE job = (SELECT number FROM jobs WHERE id = ?)";
    let add = "INSERT INTO counters VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = value + ?2";
    for Event { id, time, program, counts } in parse(&lines) {
        if let Some(id) = id.map(|id| id.to_string()) {
            transaction.prepare_cached(touch)?.execute(params![time, id])?;
            transaction.prepare_cached(count)?.execute(params![program.as_deref(), id])?;
        }
        for (counter, amount) in counts {
            transaction.prepare_cached(add)?.execute((counter.name(), amount))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_event_is_lost_while_the_file_is_applied() {
        let dir = tempfile::tempdir().unwrap();
        let database = Connection::open_in_memory().unwrap();
        database.execute_batch("CREATE TABLE counters (name PRIMARY KEY, value)").unwrap();
        let event =
            Event { id: None, time: 0, program: None, counts: vec![(Counter::Misses, 1.0)] };
        std::thread::scope(|scope| {
            let appender =
                scope.spawn(|| (0..5_000).for_each(|_| _ = append(&dir.path().join(FILE), &event)));
            while !appender.is_finished() {
                apply(&database, dir.path()).unwrap();
                std::thread::sleep(Duration::from_micros(200));
            }
        });
        apply(&database, dir.path()).unwrap();
        assert_eq!(
            database.query_row("SELECT value FROM counters", [], |row| row.get(0)),
            Ok(5_000.0)
        );
    }
}
