//! The stored crashes, grouped by signature.

use std::collections::{BTreeSet, HashMap};

use super::Error;
use super::database::Database;
use crate::job::Record;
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

/// The groups of each bug, the most frequent first. One compile that dies of signals at several places has
/// one bug, such as a use of freed memory.
pub fn bugs(
    database: &Database,
    load: impl Fn(Digest) -> Option<Record>,
) -> Result<Vec<Vec<CrashGroup>>, Error> {
    let select = "WITH signals AS (SELECT * FROM jobs WHERE signature LIKE 'SIG%')
                  SELECT signature, record FROM signals WHERE key IN
                  (SELECT key FROM signals GROUP BY key HAVING count(DISTINCT signature) > 1)";
    let rows: Vec<(String, Digest)> = database.recovering(|| database.rows(select, []))?;
    let mut bugs = Vec::from_iter(groups(database)?.into_iter().map(|group| vec![group]));
    let mut first_signatures = HashMap::new();
    for (signature, record) in &rows {
        let Some(record) = load(*record) else { continue };
        let compile = (record.key, record.manifest.without_stats(), record.outcome.stage());
        let first = *first_signatures.entry(Digest::of_value(&compile)).or_insert(signature);
        let position = |signature: &String| {
            bugs.iter().position(|bug| bug.iter().any(|it| it.signature == *signature))
        };
        if let Some((one, other)) = position(first).zip(position(signature)).filter(|(a, b)| a != b)
        {
            let rarer = bugs.remove(one.max(other));
            bugs[one.min(other)].extend(rarer);
        }
    }
    bugs.sort_by_key(|bug| std::cmp::Reverse(bug.iter().map(|group| group.count).sum::<u32>()));
    Ok(bugs)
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
