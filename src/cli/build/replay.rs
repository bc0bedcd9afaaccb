//! `build --replay`: compile what `run --record` saved.

use std::path::Path;

use serde_json::json;

use crate::cli::common::Common;
use crate::cli::failure::{Exit, Failure};
use crate::cli::{describe, print};
use crate::engine::Finished;
use crate::job::{Job, Outcome};
use crate::recording::{self, Recording, ReplayOptions, Replayed};
use crate::util::Text;

pub fn open_recording(path: &Path) -> Result<Recording, Failure> {
    let recording = Recording::open(path)?;
    if recording.is_cut_off {
        print::warning(format!("{} is cut off; what comes before is replayed", Text::from(path)));
    } else if recording.steps.is_empty() {
        print::note(format!("{} holds no calls", Text::from(path)));
    }
    Ok(recording)
}

pub fn replay(common: &Common, path: &Path, options: &ReplayOptions) -> Result<Exit, Failure> {
    let recording = open_recording(path)?;
    let store = common.open_store()?;
    let engine = common.announced_engine(&store, None)?;
    let mut compilers = recording.steps.iter().flat_map(|step| &step.compiler);
    if let Some(then) = compilers.find(|then| then.content != engine.toolchain().compiler.content) {
        print::note(format!(
            "it was recorded with another comgr ({}, {}); to fill a store for that one, give it as --comgr, or to \
             see what changes, as --old-comgr to `compare`",
            then.comgr, then.library
        ));
    }
    let mut exit = Exit::Done;
    let report = |replayed| exit = exit.max(report(common, replayed));
    recording::replay(&engine, recording::chains(&recording), options, report);
    describe::warn_if_unconfined(&engine);
    Ok(exit)
}

pub fn report(common: &Common, Replayed { job, recorded_outcome, result }: Replayed) -> Exit {
    match result {
        Ok(finished) => print_result(common, &finished, &job, recorded_outcome),
        Err(error) => Failure::from(error).about(&describe::subject(&job)).report(),
    }
}

fn print_result(common: &Common, finished: &Finished, job: &Job, before: &str) -> Exit {
    let Finished { id, record, cached, .. } = finished;
    if let Outcome::Error(_) = record.outcome {
        print::diagnostics(&finished.messages());
    }
    if common.json {
        let fields = json!({
            "id": id, "cached": cached, "output": null, "seconds": record.duration.as_secs_f64(), "recorded_outcome": before,
        });
        print::json(describe::json(fields, job, &record.outcome));
    } else {
        let change = if before == record.outcome.name() {
            String::new()
        } else {
            format!("; when recorded: {before}")
        };
        let cached = if *cached { "cached, " } else { "" };
        print::line(format!(
            "{}: {}{change} ({cached}job {})",
            describe::subject(job),
            describe::ending(record),
            id.short()
        ));
    }
    Exit::from(&record.outcome)
}
