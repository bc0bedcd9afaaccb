//! The stored crashes, grouped by signature.

use std::collections::BTreeSet;

use super::Error;
use super::database::Database;
use crate::util::Digest;

#[derive(derive_more::From)]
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

/// The most frequent first.
pub fn groups(database: &Database) -> Result<Vec<CrashGroup>, Error> {
    // With one max() in a query, SQLite takes the bare columns from the row that has it.
    let select = "SELECT signature, id, record, sum(runs) AS count, count(*), sum(streak) = 0,
                         max(last_used) AS latest
                  FROM jobs WHERE signature IS NOT NULL GROUP BY signature
                  ORDER BY count DESC, latest DESC";
    let rows: Vec<(_, _, _, _, _, _)> = database.recovering(|| database.rows(select, []))?;
    Ok(rows.into_iter().map(CrashGroup::from).collect())
}

/// The records of all crashes that can still be read.
pub fn records(database: &Database) -> BTreeSet<Digest> {
    let connection = database.connection();
    let read = |hint| {
        let select = format!("SELECT record FROM jobs {hint} WHERE signature IS NOT NULL");
        let mut select = connection.prepare(&select).ok()?;
        let rows = select.query_map([], |row| row.get(0)).ok()?;
        Some(Vec::from_iter(rows.map_while(Result::ok)))
    };
    // Damage may be in the index or in the table.
    ["", "NOT INDEXED"].into_iter().filter_map(read).flatten().collect()
}
