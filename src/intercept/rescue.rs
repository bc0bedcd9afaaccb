//! Retries a failed job in other ways, except those that are known to miscompile.

use crate::engine::{CompileOptions, Engine, Error, Finished, Replay, Request};
use crate::job::{Action, ActionKind, Compiler, DataKind, Job, Language, Outcome, Record};
use crate::recipe::{BUILTIN_HEADER, hiprtc_options};
use crate::store::MemoKind;
use crate::toolchain::discover_all;
use crate::util::Contents;
use crate::workaround::{Change, Search};

const WORKAROUNDS: MemoKind<Option<Change>> = MemoKind::new("workaround");

pub enum Rescue {
    Compiled {
        finished: Box<Finished>,
        /// Such as `at -O1`.
        how: String,
    },
    /// The program's runtime may not be able to load this one's code, so it is only named.
    NeedsComgr(Compiler),
    Failed,
}

/// The result has its own key, so it is never a hit for the job that failed.
pub fn rescue(engine: &Engine, record: &Record, options: &CompileOptions) -> Result<Rescue, Error> {
    let mut contents = engine.store().inputs_of(&record.job)?;
    let attempt = if record.foreign_header(|header| contents.get(&header).map(Vec::from)).is_some()
    {
        let how = "without its precompiled header, which is another clang's".to_owned();
        with_own_header(engine, record.job.clone(), &mut contents).map(|job| (job, how))
    } else {
        match workaround(engine, record, options)? {
            Some(Change::Comgr(compiler)) => return Ok(Rescue::NeedsComgr(compiler)),
            Some(ref change @ Change::Options(ref added)) => {
                let preposition = if added[0].starts_with(b"-O") { "at" } else { "with" };
                Some((record.job.with_added_options(added), format!("{preposition} {change}")))
            }
            None => None,
        }
    };
    let Some((job, how)) = attempt else { return Ok(Rescue::Failed) };
    let finished =
        engine.compile(&Request::new(job, contents, record.working_dir.as_path(), options))?;
    Ok(if finished.result.is_some() {
        Rescue::Compiled { finished: finished.into(), how }
    } else {
        Rescue::Failed
    })
}

/// The first change with which the job compiles. The answer is remembered, also if there is none.
fn workaround(
    engine: &Engine,
    record: &Record,
    options: &CompileOptions,
) -> Result<Option<Change>, Error> {
    let Some(crash) = record.outcome.crash() else { return Ok(None) };
    let memo =
        engine.store().memo(WORKAROUNDS, &(record.id(), options.limits, discover_all().len()));
    if let Some(known) = memo.get()? {
        return Ok(known);
    }
    let replay = Replay::load(engine.store(), record, options.limits, options.cancel.clone())?;
    let search = Search::new(engine, &replay, record.job.clone());
    // Tracing a hang would keep the program waiting for the whole limit once more.
    let pass = if crash.kind.is_limit() { None } else { search.failing_pass()? };
    let releases = std::iter::once_with(|| search.comgr_changes()).flatten();
    let mut found = None;
    let safe = search.option_changes(pass.as_ref()).into_iter().filter(|it| !it.is_unsafe());
    for change in safe.chain(releases) {
        if search.attempt(&change)?.is_some_and(|run| run.outcome == Outcome::Ok) {
            found = Some(change);
            break;
        }
    }
    memo.set(&found)?;
    Ok(found)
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
