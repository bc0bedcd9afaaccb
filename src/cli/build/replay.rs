//! `build --replay`: compile what `run --record` saved.

use std::num::NonZeroUsize;
use std::path::Path;

use serde_json::json;

use crate::cli::common::Common;
use crate::cli::failure::{Exit, Failure};
use crate::cli::{describe, print};
use crate::engine::Finished;
use crate::intercept::{Chain, Recording, chains};
use crate::job::Outcome;
use crate::util::parallel::in_parallel;
use crate::util::{Digest, Shard, Text};

pub fn replay(
    common: &Common,
    path: &Path,
    dir: &Path,
    retry: bool,
    shard: Option<Shard>,
    threads: NonZeroUsize,
) -> Result<Exit, Failure> {
    let recording = Recording::open(path)?;
    if recording.is_cut_off {
        print::warning(format!("{} is cut off; what comes before is replayed", Text::from(path)));
    } else if recording.steps.is_empty() {
        print::note(format!("{} holds no calls", Text::from(path)));
    }
    let store = common.open_store()?;
    let (engine, origin_note) = common.engine(&store, None)?;
    origin_note.into_iter().for_each(print::note);
    let mut compilers = recording.steps.iter().flat_map(|step| &step.compiler);
    if let Some(then) = compilers.find(|then| then.content != engine.toolchain().compiler.content) {
        print::note(format!(
            "it was recorded with another comgr ({}, {}); to fill a store for that one, give it as --comgr",
            then.comgr, then.library
        ));
    }
    let compile = |chain: Chain<'_>| {
        let job = chain.job();
        let known = engine.toolchain().check(&job.target).map_err(Failure::from);
        let finished = known.and_then(|()| Ok(chain.replay(&engine, dir, retry)?));
        (
            finished.map_err(|failure| failure.about(&describe::subject(&job))),
            job,
            chain.recorded_outcome().to_owned(),
        )
    };
    let mut exit = Exit::Done;
    let is_ours =
        |chain: &Chain| shard.is_none_or(|shard| shard.holds(Digest::of_value(&chain.job())));
    in_parallel(
        chains(&recording).into_iter().filter(is_ours),
        threads,
        compile,
        |(finished, job, before)| {
            let told = finished.map(|finished| print_result(common, &finished, &job, &before));
            exit = exit.max(told.unwrap_or_else(Failure::report));
        },
    );
    describe::warn_if_unconfined(&engine);
    Ok(exit)
}

fn print_result(common: &Common, finished: &Finished, job: &crate::job::Job, before: &str) -> Exit {
    let Finished { id, record, cached, .. } = finished;
    if let Outcome::Error(_) = record.outcome {
        print::diagnostics(&finished.diagnostics);
    }
    if common.json {
        let fields = json!({
            "id": id, "cached": cached, "output": null, "seconds": record.duration.as_secs_f64(), "recorded_outcome": before,
        });
        print::json([fields, describe::job_fields(job), describe::outcome_fields(&record.outcome)]);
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
