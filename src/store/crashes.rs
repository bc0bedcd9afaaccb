//! The stored crashes, grouped by signature.

use std::collections::BTreeSet;

use super::{Error, Store};
use crate::job::Record;
use crate::util::Digest;

pub struct CrashGroup {
    pub signature: String,
    /// The latest job that has it.
    pub id: String,
    pub record: Digest,
    /// How many runs crashed with this signature.
    pub count: u32,
    pub jobs: u32,
    /// Whether every one of those jobs has since succeeded.
    pub is_superseded: bool,
}

impl Store {
    /// The most frequent first.
    pub fn crashes(&self) -> Result<Vec<CrashGroup>, Error> {
        self.receive_crashes()?;
        self.recovering(|| self.group_crashes())
    }

    /// The records of all crashes that can still be read.
    pub(super) fn crash_records(&self) -> Vec<Digest> {
        let connection = self.connection();
        let read = |hint| {
            let mut select = connection
                .prepare(&format!("SELECT record FROM jobs {hint} WHERE signature IS NOT NULL"))
                .ok()?;
            Some(
                select
                    .query_map([], |row| row.get(0).map(Digest))
                    .ok()?
                    .map_while(Result::ok)
                    .collect::<Vec<_>>(),
            )
        };
        // Damage may be in the index or in the table.
        BTreeSet::from_iter(["", "NOT INDEXED"].into_iter().filter_map(read).flatten())
            .into_iter()
            .collect()
    }

    pub fn crash_jobs(&self) -> Result<Vec<Record>, Error> {
        self.receive_crashes()?;
        Ok(self.crash_records().into_iter().filter_map(|digest| self.record(digest).ok()).collect())
    }

    fn group_crashes(&self) -> Result<Vec<CrashGroup>, Error> {
        let connection = self.connection();
        // With one max() in a query, SQLite takes the bare columns from the row that has it.
        let mut select = connection.prepare(
            "SELECT signature, id, record, sum(runs) AS total, count(*), sum(streak) = 0,
                    max(last_used) AS latest
             FROM jobs WHERE signature IS NOT NULL GROUP BY signature ORDER BY total DESC, latest DESC",
        )?;
        let rows = select.query_map([], |row| {
            let (signature, id, record, count, jobs, is_superseded) = row.try_into()?;
            Ok(CrashGroup { signature, id, record: Digest(record), count, jobs, is_superseded })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
