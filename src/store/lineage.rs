//! Joins the single calls of a program that compiles in stages into one job.

use rusqlite::Connection;

use super::Error;
use super::database::Database;
use crate::clang::code_object;
use crate::job::{Product, Record, same_data};
use crate::util::Digest;

/// No caller takes more steps, and an action that passes its inputs on would be its own parent.
const MAX_STEPS: usize = 8;
const MAX_PRODUCERS: u32 = 16;

/// The record as if one job had gone from the source to its end, as far as the store knows.
pub fn joined(database: &Database, record: &Record) -> Result<Record, Error> {
    let mut joined = record.clone();
    for parent in database.recovering(|| ancestors(database, record))? {
        joined.job = parent.job.followed_by(&joined.job);
        (joined.manifest, joined.working_dir) = (parent.manifest, parent.working_dir);
        joined.duration += parent.duration;
        joined.outputs.iter_mut().for_each(|output| output.action += 1);
        joined.outputs.splice(..0, parent.outputs);
    }
    Ok(joined)
}

/// The steps that led to this one, the nearest first.
pub fn ancestors(database: &Database, record: &Record) -> Result<Vec<Record>, Error> {
    let mut ancestors = Vec::new();
    let mut seen = vec![record.id()];
    while seen.len() < MAX_STEPS
        && let Some(parent) = parent(database, ancestors.last().unwrap_or(record), &seen)?
    {
        seen.push(parent.id());
        ancestors.push(parent);
    }
    Ok(ancestors)
}

fn parent(database: &Database, record: &Record, seen: &[Digest]) -> Result<Option<Record>, Error> {
    let Some(first) = record.job.source().filter(|source| source.path.is_none()) else {
        return Ok(None);
    };
    let select = "SELECT record FROM blobs JOIN job_blobs ON blob = blobs.number JOIN jobs ON job = jobs.number
                  WHERE digest = ? AND role = 'output' ORDER BY last_used DESC LIMIT ?";
    let producers = database.rows(select, (first.content.0, MAX_PRODUCERS))?;
    let is_parent = |other: &Record| {
        other.job.actions.len() == 1
            && other.compiler.content == record.compiler.content
            && same_data(&other.outputs, &record.job.inputs)
            && !seen.contains(&other.id())
    };
    Ok(producers.into_iter().filter_map(|(digest,)| database.record(digest).ok()).find(is_parent))
}

pub fn kernel_names(database: &Database, record: &Record) -> Vec<String> {
    let steps = std::iter::successors(Some(record.clone()), |step| child(database, step));
    let is_object =
        |it: &Record| matches!(it.job.product(), Some(Product::Object | Product::CodeObject));
    let object =
        steps.take(MAX_STEPS).find(is_object).and_then(|it| database.blob(it.result()?).ok());
    object.as_deref().map(code_object::kernel_names).unwrap_or_default()
}

/// A step that took all of this one's results.
fn child(database: &Database, record: &Record) -> Option<Record> {
    let select = "SELECT record FROM blobs JOIN job_blobs ON blob = blobs.number JOIN jobs ON job = jobs.number
                  WHERE digest = ? AND role = 'input' AND id != ? ORDER BY job DESC LIMIT ?";
    let first = record.results().next()?.content;
    let readers = database.rows(select, (first.0, record.id().to_string(), MAX_PRODUCERS)).ok()?;
    let takes_all = |other: &Record| {
        // Calls that only add files pass their inputs on, and so would take each other's results.
        (other.job.first_reader().is_some() || record.job.first_reader().is_some())
            && record
                .results()
                .all(|output| other.job.inputs.iter().any(|it| it.content == output.content))
    };
    readers.into_iter().filter_map(|(digest,)| database.record(digest).ok()).find(takes_all)
}

/// The numbers of the successful jobs that led to a stored crash, as a JSON array. The source of a
/// crash in a later stage is only in those. A job leads to another that has all its outputs as inputs.
pub fn steps_of_crashes(connection: &Connection) -> rusqlite::Result<String> {
    let select = "WITH RECURSIVE needed(job) AS (
            SELECT number FROM jobs WHERE signature IS NOT NULL
            UNION
            SELECT step.number FROM needed
            JOIN job_blobs AS input ON input.job = needed.job AND input.role = 'input'
            JOIN jobs AS step ON step.number IN (
                SELECT number FROM job_blobs AS output JOIN jobs ON number = output.job
                WHERE output.blob = input.blob AND output.role = 'output' AND NOT EXISTS (
                    SELECT blob FROM job_blobs WHERE job = output.job AND role = 'output'
                    EXCEPT SELECT blob FROM job_blobs WHERE job = input.job AND role = 'input')
                ORDER BY last_used DESC LIMIT ?))
        SELECT json_group_array(job) FROM needed JOIN jobs ON number = job WHERE signature IS NULL";
    connection.prepare_cached(select)?.query_row([MAX_PRODUCERS], |row| row.get(0))
}
