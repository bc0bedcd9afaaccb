//! Runs a failed compile again, to learn whether and how often it still fails.

use std::num::NonZeroUsize;
use std::time::Duration;

use regex_lite::Regex;

use crate::job::{CrashKind, Limits, Outcome, Size};
use crate::minimize::Error;
use crate::minimize::bug::{Bug, CONFIRM_TIME, Rate};
use crate::minimize::original::Original;
use crate::minimize::subject::Subject;
use crate::sandbox::Run;
use crate::util::CancelToken;
use crate::util::parallel::map_in_parallel;

const MAX_STEADY_RUNS: u32 = 8;
pub const FLAKY_RUNS: u32 = 20;
/// The longest timeout used to reduce a hang, unless the user gives one.
const MAX_HANG: Duration = Duration::from_secs(10);

/// The recorded limits, overridden by any that the user gave.
pub fn limits_for(subject: &Subject, time: Option<Duration>, memory: Option<Size>) -> Limits {
    let (duration, limits) = subject.timing();
    let own_time = match subject.outcome().crash().map(|crash| crash.kind) {
        Some(CrashKind::Timeout) => limits.time.min(MAX_HANG),
        // A candidate that takes much longer than the original is stuck in another way.
        _ => (10 * duration + Duration::from_secs(5)).min(limits.time),
    };
    Limits { time: time.unwrap_or(own_time), memory: memory.unwrap_or(limits.memory) }
}

/// What there is to reduce: the diagnostic that matches, or else the failure. An error counts if the
/// stages before the back end accept the code.
pub fn recorded_bug(
    subject: &Subject,
    original: &Original,
    limits: Limits,
    pattern: Option<&Regex>,
    cancel: &CancelToken,
) -> Result<Bug, Error> {
    let log = subject.log()?;
    match (pattern, subject.outcome()) {
        (Some(pattern), outcome) => Ok(Bug::of_diagnostic(pattern, outcome, &log, limits)),
        (None, Outcome::Ok) => Err(Error::NoBug),
        (None, Outcome::Error(stage)) => {
            let bug = Bug::of_error(*stage, &log, limits).ok_or(Error::NoBug)?;
            let has_front_end = original.setup(*stage).has_front_end();
            let is_accepted = (has_front_end && original.stored_bitcode().is_some())
                || original.ir(true)?.is_some();
            if is_accepted || cancel.is_cancelled() { Ok(bug) } else { Err(Error::NoBug) }
        }
        (None, Outcome::Crashed(crash)) => {
            let mut bug = Bug::of_crash(crash, &log, limits);
            bug.has_no_fixed_location = foreign_header(subject).is_some()
                && (bug.is_signal() || crash.kind == CrashKind::OutOfMemory);
            Ok(bug)
        }
    }
}

/// What is wrong with the job's precompiled header, if another clang made it.
pub fn foreign_header(subject: &Subject) -> Option<String> {
    let job = subject.job()?;
    job.record.foreign_header(|header| job.engine.store().blob(header).ok())
}

/// The bug as it appears now. If it is gone, the rate has zero crashes. Runs that were cancelled do
/// not count.
pub fn confirm(
    subject: &Subject,
    original: &Original,
    mut bug: Bug,
    threads: NonZeroUsize,
) -> Result<(Bug, Rate), Error> {
    let repeat = |bug: &Bug, count: u32| -> Result<Vec<Run>, Error> {
        let run = |(): &()| original.run(bug, &[]).transpose();
        Ok(map_in_parallel(&vec![(); count as usize], threads, run)
            .into_iter()
            .flatten()
            .collect::<Result<_, _>>()?)
    };
    let affordable = CONFIRM_TIME.div_duration_f64(subject.timing().0) as u32;
    let steady_runs = affordable.clamp(2, MAX_STEADY_RUNS);
    let mut runs = repeat(&bug, steady_runs)?;
    let rate = |bug: &Bug, runs: &[Run]| Rate::of(runs.iter().map(|run| bug.shows_in(run)));

    // The same bug is at other addresses under another comgr, or if it has corrupted the heap.
    let has_moved = bug.is_signal() && rate(&bug, &runs).crashes == 0;
    let is_another = subject
        .job()
        .is_some_and(|job| job.engine.toolchain().compiler.content != job.record.compiler.content);
    let (kind, limits) = (bug.kind(), bug.limits);
    let alike = |run: &Run| {
        let crash = run.outcome.crash().filter(|new| Some(new.kind) == kind)?;
        Some(Bug::of_crash(crash, &run.log, limits))
    };
    if has_moved || is_another {
        bug = runs.iter().find_map(alike).unwrap_or(bug);
    }
    if rate(&bug, &runs).is_flaky() && kind.is_some_and(|kind| !kind.is_limit()) {
        runs.extend(repeat(&bug, FLAKY_RUNS - steady_runs)?);
        if bug.is_signal() {
            bug.other_signatures.extend(runs.iter().filter_map(alike).map(|it| it.signature));
        }
        if let Some(poisoned) = bug.poisoned().filter(|_| rate(&bug, &runs).is_flaky())
            && rate(&bug, &repeat(&poisoned, MAX_STEADY_RUNS)?).crashes == MAX_STEADY_RUNS
        {
            bug = poisoned;
        }
    }
    let rate = rate(&bug, &runs);
    Ok((bug, rate))
}
