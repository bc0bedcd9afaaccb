//! Brings a store of version 1 up to date, in one transaction.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use bstr::ByteSlice;
use rusqlite::{Connection, params};

use super::{blobs, events};
use crate::job::Record;
use crate::util::program_name::{has_script_extension, program_name};
use crate::util::write::dir_of;
use crate::util::{Digest, Text};

const VERSION_1_HITS: &str = "hits";
/// Rewriting a larger file would keep a program waiting for more than a few seconds.
const MAX_REWRITTEN: u64 = 512 << 20;

/// Call this in a write transaction. Version 1 kept programs' whole command lines, which may hold
/// tokens, and its first release had no `job_usage`.
pub fn from_version_1(transaction: &Connection, path: &Path) -> rusqlite::Result<()> {
    transaction
        .execute_batch("CREATE TABLE IF NOT EXISTS job_usage (job, source, program, hits)")?;
    type Usage = (i64, String, Vec<u8>, Option<Vec<u8>>, i64);
    let rows: Vec<Usage> = transaction
        .prepare("SELECT job, id, source, program, hits FROM job_usage JOIN jobs ON number = job")?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    // An update would leave the earlier values in the table's pages.
    transaction.execute_batch(
        "PRAGMA secure_delete = ON; DROP TABLE job_usage; PRAGMA secure_delete = OFF;
         DROP TABLE memos; DROP TABLE IF EXISTS job_actions",
    )?;
    transaction.execute_batch(include_str!("schema_2.sql"))?;
    // The file stays until the transaction is committed.
    let mut later = HashMap::<String, Vec<Option<Text>>>::new();
    for hit in events::parse(&fs::read(dir_of(path).join(VERSION_1_HITS)).unwrap_or_default()) {
        later
            .entry(hit.id.map(|id| id.to_string()).unwrap_or_default())
            .or_default()
            .push(hit.program);
    }
    let mut insert = transaction.prepare("INSERT INTO job_usage VALUES (?, ?, ?, ?)")?;
    for (job, id, source, line, hits) in rows {
        let later = later.remove(&id).unwrap_or_default();
        let line = later.iter().flatten().last().map(|it| &**it).or(line.as_deref());
        let hits = hits + later.len() as i64;
        insert.execute(params![job, source, line.map(name_in).as_deref(), hits])?;
    }
    renew_signatures(transaction)
}

/// The first release left some of the user's names in a signature. A job's ID covers the signature in
/// its record, so only the column changes. An unfinished reduction would look for the old signature.
fn renew_signatures(transaction: &Connection) -> rusqlite::Result<()> {
    let select = "SELECT number, record, digest, state FROM jobs
                  LEFT JOIN reductions ON job = number WHERE signature IS NOT NULL";
    type Crash = (i64, Digest, Option<Digest>, Option<Vec<u8>>);
    let crashes: Vec<Crash> = transaction
        .prepare(select)?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    for (job, record, digest, state) in crashes {
        let record: Option<Record> = blobs::json(transaction, record)?;
        let Some(crash) = record.as_ref().and_then(|it| it.outcome.crash()) else { continue };
        let signature = crash.current_signature();
        transaction.execute("UPDATE jobs SET signature = ? WHERE number = ?", (&signature, job))?;
        let state = state.zip(digest).and_then(|(data, it)| blobs::decompress(&data, it));
        let state: serde_json::Value =
            serde_json::from_slice(&state.unwrap_or_default()).unwrap_or_default();
        if signature != crash.signature
            && state["bug"]["signature"] == crash.signature
            && state["result"].is_null()
        {
            transaction.execute("DELETE FROM reductions WHERE job = ?", [job])?;
        }
    }
    Ok(())
}

/// The script is long gone from view, so a word after an option may be that option's value.
fn name_in(command_line: &[u8]) -> Text {
    let words = Vec::from_iter(command_line.split_str(" "));
    program_name(&words, |word, follows_option| !follows_option && has_script_extension(word))
}

/// The file is in the database by now, and holds command lines. A migration may have been killed
/// before this step, so every opening repeats it.
pub fn remove_old_hits(database: &Path) {
    let file = dir_of(database).join(VERSION_1_HITS);
    if fs::read(&file).is_ok_and(|lines| events::parse(&lines).next().is_some()) {
        let _ = fs::remove_file(file);
    }
}

/// Free pages and the journal still hold the command lines of evicted jobs. The store works
/// without this, so a full disk or a reader that stays is no error.
pub fn erase_old_pages(connection: &Connection, path: &Path) {
    let is_small = fs::metadata(path).is_ok_and(|file| file.len() <= MAX_REWRITTEN);
    let rewrite = is_small.then_some("VACUUM");
    let rest = ["PRAGMA incremental_vacuum", "PRAGMA wal_checkpoint(TRUNCATE)"];
    for statement in rewrite.into_iter().chain(rest) {
        // A vacuum frees one page for each row that is fetched.
        let _ = connection
            .prepare(statement)
            .and_then(|mut it| it.query_map([], |_| Ok(()))?.collect::<Result<(), _>>());
    }
}
