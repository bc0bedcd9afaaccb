//! Replays a recorded crash, to learn whether and how often it still happens.

use std::num::NonZeroUsize;
use std::time::Duration;

use regex_lite::Regex;

use crate::engine::{Engine, Replay, unless_cancelled};
use crate::job::{CrashKind, Limits, Outcome, Product, Record, Size};
use crate::minimize::Error;
use crate::minimize::bug::{Bug, Rate};
use crate::sandbox::Run;
use crate::util::parallel::map_in_parallel;

/// A crash that reproduces every time is confirmed after this much compile time, or two runs.
const CONFIRM_TIME: Duration = Duration::from_millis(1_500);
const MAX_STEADY_RUNS: u32 = 8;
const FLAKY_RUNS: u32 = 20;
/// The longest timeout used to reduce a hang, unless the user gives one.
const MAX_HANG: Duration = Duration::from_secs(10);

/// The recorded limits, overridden by any that the user gave.
pub fn limits_for(record: &Record, time: Option<Duration>, memory: Option<Size>) -> Limits {
    let own_time = match record.outcome.crash().map(|crash| crash.kind) {
        Some(CrashKind::Timeout) => record.limits.time.min(MAX_HANG),
        // A candidate that takes much longer than the original is stuck in another way.
        _ => (10 * record.duration + Duration::from_secs(5)).min(record.limits.time),
    };
    Limits { time: time.unwrap_or(own_time), memory: memory.unwrap_or(record.limits.memory) }
}

/// What there is to reduce in the record: the diagnostic that matches, or else its failure.
pub fn recorded_bug(
    engine: &Engine,
    replay: &Replay,
    pattern: Option<&Regex>,
) -> Result<Bug, Error> {
    let Replay { record, limits, .. } = *replay;
    let log = engine.store().whole_log(record)?;
    match (pattern, &record.outcome) {
        (Some(pattern), outcome) => Ok(Bug::of_diagnostic(pattern, outcome, &log, limits)),
        (None, Outcome::Ok) => Err(Error::NoBug),
        (None, Outcome::Error(stage)) => {
            let bug = Bug::of_error(*stage, &log, limits).ok_or(Error::NoBug)?;
            let up_to_back_end = record.job.stopping_at(Product::Ir).ok_or(Error::NoBug)?;
            let run = unless_cancelled(replay.run(engine, &up_to_back_end))?;
            if run.is_none_or(|run| run.outcome == Outcome::Ok) {
                Ok(bug)
            } else {
                Err(Error::NoBug)
            }
        }
        (None, Outcome::Crashed(crash)) => {
            let mut bug = Bug::of_crash(crash, &log, limits);
            let foreign_header = record.foreign_header(|header| engine.store().blob(header).ok());
            bug.has_no_fixed_location = foreign_header.is_some()
                && (bug.is_signal() || crash.kind == CrashKind::OutOfMemory);
            Ok(bug)
        }
    }
}

/// The bug as it appears with this engine's comgr. If it is gone, the rate has zero crashes. Runs
/// that were cancelled do not count.
pub fn confirm(
    engine: &Engine,
    replay: &Replay,
    mut bug: Bug,
    threads: NonZeroUsize,
) -> Result<(Bug, Rate), Error> {
    let Replay { record, limits, .. } = *replay;
    let repeat = |bug: &Bug, count: u32| -> Result<Vec<Run>, Error> {
        let job = bug.prepared(record.job.clone());
        let run = |(): &()| unless_cancelled(replay.run(engine, &job)).transpose();
        Ok(map_in_parallel(&vec![(); count as usize], threads, run)
            .into_iter()
            .flatten()
            .collect::<Result<_, _>>()?)
    };
    let affordable = CONFIRM_TIME.div_duration_f64(record.duration) as u32;
    let steady_runs = affordable.clamp(2, MAX_STEADY_RUNS);
    let mut runs = repeat(&bug, steady_runs)?;
    let rate = |bug: &Bug, runs: &[Run]| Rate::of(runs.iter().map(|run| bug.shows_in(run)));

    // The same bug is at other addresses under another comgr, or if it has corrupted the heap.
    let has_moved = bug.is_signal() && rate(&bug, &runs).crashes == 0;
    if has_moved || engine.toolchain().compiler.content != record.compiler.content {
        let alike = |run: &Run| {
            let crash = run.outcome.crash().filter(|new| Some(new.kind) == bug.kind())?;
            Some(Bug::of_crash(crash, &run.log, limits))
        };
        bug = runs.iter().find_map(alike).unwrap_or(bug);
    }
    if rate(&bug, &runs).is_flaky() && bug.kind().is_some_and(|kind| !kind.is_limit()) {
        runs.extend(repeat(&bug, FLAKY_RUNS - steady_runs)?);
        if let Some(poisoned) = bug.poisoned()
            && rate(&bug, &repeat(&poisoned, MAX_STEADY_RUNS)?).crashes == MAX_STEADY_RUNS
        {
            bug = poisoned;
        }
    }
    let rate = rate(&bug, &runs);
    Ok((bug, rate))
}
