//! Checks that the driver would give a request's later stages the commands of a stored job.
//!
//! The driver looks at many paths and variables, and few of them matter. One that does, such as a
//! configuration file or a device library, shows in its commands.

use crate::clang::commands;
use crate::clang::options::{Group, groups};
use crate::clang::similar::{has_front_end, names_place};
use crate::deps::{Dependency, FileState, Manifest};
use crate::engine::cache::Cache;
use crate::engine::manifest::Files;
use crate::engine::runner::Runner;
use crate::engine::{Error, Request};
use crate::job::{ActionKind, Job, Record};
use crate::store::MemoKind;
use crate::util::{Digest, Text};

/// By the direct key of a job with empty sources.
const COMMANDS: MemoKind<(Digest, Manifest)> = MemoKind::new("commands");

/// What the later stages depend on here, or `None` if they may differ. `stored` may be one action of
/// a chain, and then has the whole chain's manifest.
pub fn later_dependencies(
    runner: &Runner,
    cache: &Cache,
    request: &Request,
    stored: &Record,
    log: &[u8],
    chain_has_front_end: bool,
) -> Result<Option<Manifest>, Error> {
    let dir = &request.working_dir;
    // A front end has accounted for what it looked for. A later action may have read any of the files.
    let is_read_later = |it: &Dependency| {
        !it.by_driver
            && !has_front_end(&stored.job)
            && (!chain_has_front_end || matches!(it.state, FileState::Content(_)))
    };
    let mut files = Files::new(request);
    let mut manifest = Manifest::default();
    manifest.include(&stored.manifest, is_read_later, dir);
    if files.check(&manifest).is_err() {
        return Ok(None);
    }
    if !stored.job.actions.iter().any(|action| action.kind.runs_driver()) {
        return Ok(Some(manifest));
    }
    let mut as_then = manifest.clone();
    as_then.include(&stored.manifest, |it| it.by_driver, dir);
    if stored.compiler.library == runner.toolchain().compiler.library
        && stored.job.environment == request.job.environment
        && places(&stored.job) == places(&request.job)
        && files.check(&as_then).is_ok()
    {
        return Ok(Some(as_then));
    }
    let Some((here, asked)) = commands_here(runner, cache, request, &stored.job)? else {
        return Ok(None);
    };
    manifest.include(&asked, |it| it.by_driver, dir);
    Ok((commands::digest(log, &stored.job, &stored.manifest) == Some(here)).then_some(manifest))
}

fn places(job: &Job) -> Vec<Text> {
    job.groups().filter(|it| names_place(*it)).map(Group::text).collect()
}

/// Runs the stored job's actions on empty sources, with the request's comgr, variables and places.
fn commands_here(
    runner: &Runner,
    cache: &Cache,
    request: &Request,
    stored: &Job,
) -> Result<Option<(Digest, Manifest)>, Error> {
    let assembles = stored.actions.iter().any(|it| it.kind == ActionKind::Assemble);
    let is_for_source = |it: Group| {
        !assembles
            && (it.macro_name().is_some()
                || it.value_of("-include").or(it.value_of("-cuid=")).is_some())
    };
    let mut empty = request.clone();
    empty.job = stored.with_options(|it| !is_for_source(it) && !names_place(it));
    empty.job.environment = request.job.environment.clone();
    for (action, own) in empty.job.actions.iter_mut().zip(&request.job.actions) {
        let places = groups(&own.options).filter(|it| names_place(*it));
        action.options.extend(places.flat_map(|it| it.0.to_vec()));
    }
    empty.job.inputs.retain(|input| input.is_source());
    for (number, input) in empty.job.inputs.iter_mut().enumerate() {
        let extension = input.name.as_path().extension().unwrap_or_default().display().to_string();
        input.name = format!("comgr-sandbox-empty-{number}.{extension}").into();
        input.path = input.path.take().map(|_| input.name.clone());
        input.content = empty.contents.add(*b"\n");
    }
    let memo = cache.store().memo(COMMANDS, &cache.key(&empty));
    if let Some(known) = memo.get()?.filter(|(_, it)| Files::new(request).check(it).is_ok()) {
        return Ok(Some(known));
    }
    let run = runner.run(empty.task())?;
    let digest = commands::digest(&run.log, &empty.job, &run.manifest);
    let found = digest.filter(|_| run.manifest.uncacheable.is_none()).map(|it| (it, run.manifest));
    found.iter().try_for_each(|found| memo.set(found))?;
    Ok(found)
}
