//! Brings a store of version 1 up to date. That version kept programs' whole command lines, which
//! may hold tokens.

use std::fs;
use std::path::Path;

use bstr::ByteSlice;
use rusqlite::{Connection, params};

use super::usage;
use crate::util::Text;
use crate::util::program_name::{has_script_extension, program_name};
use crate::util::write::dir_of;

/// Rewriting a larger file would keep a program waiting for more than a few seconds.
const MAX_REWRITTEN: u64 = 512 << 20;

/// Call this in a write transaction.
pub fn from_version_1(transaction: &Connection, path: &Path) -> rusqlite::Result<()> {
    let create = || transaction.execute_batch(include_str!("usage_tables.sql"));
    create()?;
    usage::apply_hits(transaction, dir_of(path))?;
    type Usage = (i64, Vec<u8>, Option<Vec<u8>>, i64);
    let rows: Vec<Usage> = transaction
        .prepare("SELECT job, source, program, hits FROM job_usage")?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    // An update would leave the earlier values in the table's pages. Memos may be of a stale file.
    transaction.execute_batch(
        "PRAGMA secure_delete = ON; DROP TABLE job_usage; PRAGMA secure_delete = OFF;
         DELETE FROM memos",
    )?;
    create()?;
    let mut insert = transaction.prepare("INSERT INTO job_usage VALUES (?, ?, ?, ?)")?;
    for (job, source, line, hits) in rows {
        insert.execute(params![job, source, line.as_deref().map(name_in).as_deref(), hits])?;
    }
    Ok(())
}

/// The script is long gone from view, so a word after an option may be that option's value.
fn name_in(command_line: &[u8]) -> Text {
    let words = Vec::from_iter(command_line.split_str(" "));
    program_name(&words, |word, follows_option| !follows_option && has_script_extension(word))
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
