//! Keeps a precompiled header from hiding an error.
//!
//! The system's headers have inline functions with errors that clang defers until a kernel reaches them,
//! and a precompiled header loses those. clang cannot list such functions. So we list the functions that a
//! job reaches, and use the header only if compiles from text have reached them all without a diagnostic.
//!
//! For that list the source is precompiled too. A compile that loads the result reads a function only when
//! another refers to it, even from dead code, and `-femit-all-decls` has it generate each that it reads.

use std::collections::BTreeSet;

use super::patch;
use crate::clang::ir;
use crate::clang::options::Group;
use crate::deps::Manifest;
use crate::engine::Error;
use crate::engine::runner::Runner;
use crate::job::{DataKind, Input, Job};
use crate::sandbox::Task;
use crate::util::{Digest, Text};

const INSTANTIATE: &str = "-Xclang -fpch-instantiate-templates";
const EMIT_ALL: &str = "-Xclang -femit-all-decls -Xclang -debug-info-kind=line-tables-only";

pub struct Reached {
    /// Digests of those outside the source itself. One that only an unevaluated operand or dead code
    /// names has another digest than one that is called.
    pub functions: BTreeSet<u64>,
    /// What the source read.
    pub manifest: Manifest,
}

/// For a task that has the precompiled header. `None` if the front end fails.
pub fn reached(runner: &Runner, task: Task, header: &Manifest) -> Result<Option<Reached>, Error> {
    let first = Job { actions: task.job.actions[..1].into(), ..task.job.clone() };
    let with = |job: &Job, options: &str| {
        let mut job = job.clone();
        let action = &mut job.actions[0];
        action.options = [action.plain_options(), &Text::words(options)].concat();
        action.recipe_options.clear();
        job
    };
    let Some(job) = with(&first, INSTANTIATE).precompiling() else { return Ok(None) };
    let source = runner.run(Task { job: &job, ..task })?;
    let Some(mut precompiled) = source.result().map(Vec::from) else { return Ok(None) };
    patch::prepare(&mut precompiled);

    let mut contents = task.contents.clone();
    let is_in_there = |it: Group| {
        it.macro_name().is_some()
            || it.flag().starts_with(b"-include")
            || it.flag().starts_with(b"-W")
    };
    let mut job = with(&first.with_options(|it| !is_in_there(it)), EMIT_ALL);
    job.inputs = vec![
        Input::named(DataKind::Source, "empty.hip", contents.add(*b"\n")),
        Input::named(DataKind::PrecompiledHeader, "source.pch", contents.add(precompiled)),
    ];
    let Some(job) = job.front_end_only() else { return Ok(None) };
    let all = runner.run(Task { job: &job, contents: &contents, is_recorded: false, ..task })?;

    let source_name = task.job.source_name();
    let own = source_name.as_path().file_name();
    let own = own.filter(|_| header.files().all(|(path, _)| path.as_path().file_name() != own));
    let digests = |text| {
        let is_own =
            |it: &ir::Function| own.is_some() && Text::from(it.file).as_path().file_name() == own;
        let others = ir::functions(text).into_iter().filter(|it| !is_own(it));
        others.map(|it| Digest::of_value(&(Text::from(it.name), it.is_called)).number()).collect()
    };
    Ok(all.result().map(|text| Reached { functions: digests(text), manifest: source.manifest }))
}
