//! Replays a recorded crash, to learn whether and how often it still happens.

use std::num::NonZeroUsize;
use std::time::Duration;

use crate::engine::{Engine, Error};
use crate::job::{Crash, CrashKind, Limits, Record, Size};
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
pub fn limits_for(
    record: &Record,
    crash: &Crash,
    time: Option<Duration>,
    memory: Option<Size>,
) -> Limits {
    let own_time = match crash.kind {
        CrashKind::Timeout => record.limits.time.min(MAX_HANG),
        // A candidate that takes much longer than the original is stuck in another way.
        _ => (10 * record.duration + Duration::from_secs(5)).min(record.limits.time),
    };
    Limits { time: time.unwrap_or(own_time), memory: memory.unwrap_or(record.limits.memory) }
}

pub struct Confirmed {
    pub bug: Bug,
    pub rate: Rate,
}

/// The bug as it appears with this engine's comgr. If it is gone, the rate has zero crashes.
pub fn confirm(
    engine: &Engine,
    record: &Record,
    crash: &Crash,
    limits: Limits,
    threads: NonZeroUsize,
) -> Result<Confirmed, Error> {
    let replay = |bug: &Bug, count: u32| -> Result<Vec<Run>, Error> {
        let job = bug.prepared(record.job.clone());
        let replay = |(): &()| engine.replay(record, &job, limits);
        map_in_parallel(&vec![(); count as usize], threads, replay).into_iter().collect()
    };
    let affordable = CONFIRM_TIME.div_duration_f64(record.duration) as u32;
    let steady_runs = affordable.clamp(2, MAX_STEADY_RUNS);
    let mut bug = Bug::new(crash, &engine.store().blob(record.log)?, limits);
    let foreign_header = record.foreign_header(|header| engine.store().blob(header).ok());
    bug.has_no_fixed_location =
        foreign_header.is_some() && matches!(crash.kind, CrashKind::Signal(_));
    let mut runs = replay(&bug, steady_runs)?;
    let rate = |bug: &Bug, runs: &[Run]| {
        let crashes = runs
            .iter()
            .filter(|run| run.outcome.crash().is_some_and(|crash| bug.is(crash)))
            .count();
        Rate { crashes: crashes as u32, runs: runs.len() as u32 }
    };

    // The same bug is at other addresses under another comgr, or if it has corrupted the heap.
    let has_moved = matches!(crash.kind, CrashKind::Signal(_)) && rate(&bug, &runs).crashes == 0;
    if has_moved || engine.toolchain().compiler.content != record.compiler.content {
        let alike = |run: &Run| {
            Some(Bug::new(
                run.outcome.crash().filter(|new| new.kind == crash.kind)?,
                &run.log,
                limits,
            ))
        };
        bug = runs.iter().find_map(alike).unwrap_or(bug);
    }
    if rate(&bug, &runs).is_flaky() && !crash.kind.is_limit() {
        runs.extend(replay(&bug, FLAKY_RUNS - steady_runs)?);
        if let Some(poisoned) = bug.poisoned()
            && !rate(&bug, &replay(&poisoned, MAX_STEADY_RUNS)?).is_flaky()
        {
            bug = poisoned;
        }
    }
    let rate = rate(&bug, &runs);
    Ok(Confirmed { bug, rate })
}
