//! Retries a failed job in ways that preserve its meaning.

use crate::clang::options::groups;
use crate::engine::{CompileOptions, Engine, Error, Finished, Request};
use crate::job::{Action, ActionKind, DataKind, Job, Language, Record};
use crate::recipe::{BUILTIN_HEADER, hiprtc_options};
use crate::util::{Contents, Text};

const LEVELS: [&str; 3] = ["-O2", "-O1", "-O0"];

pub struct Rescued {
    pub finished: Finished,
    /// Such as `at -O1`.
    pub how: String,
}

/// Each attempt has its own key, so it is never a hit for the job that failed.
pub fn rescue(
    engine: &Engine,
    record: &Record,
    options: &CompileOptions,
) -> Result<Option<Rescued>, Error> {
    let mut contents = engine.store().inputs_of(&record.job)?;
    let mut attempts = Vec::new();
    if record.foreign_header(|header| contents.get(&header).map(Vec::from)).is_some() {
        let how = "without its precompiled header, which is another clang's".to_owned();
        attempts.extend(
            with_own_header(engine, record.job.clone(), &mut contents).map(|job| (job, how)),
        );
    } else if record.outcome.crash().is_some() {
        attempts.extend(lower_levels(&record.job).map(|(job, level)| (job, format!("at {level}"))));
    }
    for (job, how) in attempts {
        let request = Request::new(job, contents.clone(), record.working_dir.as_path(), options);
        let finished = engine.compile(&request)?;
        if finished.result.is_some() {
            return Ok(Some(Rescued { finished, how }));
        }
    }
    Ok(None)
}

fn with_own_header(engine: &Engine, mut job: Job, contents: &mut Contents) -> Option<Job> {
    job.inputs.retain(|input| input.kind != DataKind::PrecompiledHeader);
    if job.language != Some(Language::Hip) {
        job.actions.insert(0, Action::new(ActionKind::AddPrecompiledHeaders, &[]));
        engine.stub_opencl_header_if_needed(&mut job, contents).ok()?;
    } else if job.inputs.iter().all(|input| input.name != *BUILTIN_HEADER) {
        let header = engine.hip().builtin?;
        job.inputs.push(engine.builtin_input(&header, contents));
        let front_end = job.actions.iter_mut().find(|action| action.kind.runs_front_end())?;
        front_end.options.splice(..0, hiprtc_options(header.version));
    }
    Some(job)
}

fn lower_levels(job: &Job) -> impl Iterator<Item = (Job, &'static str)> {
    let optimizes = |action: &Action| {
        action.kind.runs_front_end() || action.kind.stage() == crate::job::Stage::Codegen
    };
    let options = job
        .actions
        .iter()
        .filter(|action| optimizes(action))
        .flat_map(|action| groups(&action.options));
    let own = options.map(|group| group.flag()).filter(|flag| flag.starts_with(b"-O")).last();
    let below =
        LEVELS.iter().position(|level| own.is_some_and(|own| own == *level)).map_or(0, |at| at + 1);
    LEVELS.into_iter().skip(below).filter(move |_| job.actions.iter().any(optimizes)).map(
        move |level| {
            let mut job = job.clone();
            job.actions
                .iter_mut()
                .filter(|action| optimizes(action))
                .for_each(|action| action.options.push(Text::from(level)));
            (job, level)
        },
    )
}
