//! Compiles what the user named, for the recorded job to start from.

use regex_lite::Regex;

use super::Error;
use crate::engine::{Engine, Request, unless_cancelled};
use crate::job::{Outcome, Record};

/// The first job that crashes or matches the pattern; or else one that is rejected, or the first.
pub fn first_failure(
    engine: &Engine,
    requests: &[Request],
    pattern: Option<&Regex>,
) -> Result<Record, Error> {
    let mut records = Vec::new();
    for request in requests {
        let finished = unless_cancelled(engine.compile(request))?.ok_or(Error::StoppedEarly)?;
        let said = String::from_utf8_lossy(&finished.messages()).into_owned();
        let matches =
            pattern.is_some_and(|pattern| said.lines().any(|line| pattern.is_match(line)));
        if matches || finished.record.outcome.crash().is_some() {
            return Ok(finished.record);
        }
        // A flag from a script of another clang says nothing about the source.
        if !said.contains("error: unknown argument") || requests.len() == 1 {
            records.push(finished.record);
        }
    }
    let chosen = records.iter().find(|record| record.outcome != Outcome::Ok).or(records.first());
    chosen.cloned().ok_or(Error::UnknownOption)
}
