//! Keeps a precompiled header from hiding an error.
//!
//! The system's headers have inline functions with errors that clang defers until a kernel reaches them,
//! and a precompiled header loses those. clang cannot list such functions. So we list the functions that a
//! job reaches, and use the header only if compiles from text have reached them all with the same result.
//!
//! For that list the source is precompiled too. A compile that loads the result looks up no name, so it
//! reads a declaration only when code generation or the search for deferred errors comes to it. The IR names
//! each function that is called. The search also enters dead code, and clang can print what it reads there,
//! but only by name, so overloads are not told apart.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::check::DEFERRED_ERROR;
use super::patch;
use super::prefix::Prefix;
use super::system::without_digits;
use crate::clang::options::Group;
use crate::clang::{ir, log};
use crate::deps::Manifest;
use crate::engine::Error;
use crate::engine::runner::Runner;
use crate::job::{DataKind, Input, Job, Outcome, Product, Record};
use crate::sandbox::{Run, Task};
use crate::store::{MemoKind, Store};
use crate::util::parallel::both;
use crate::util::{Digest, Text};

const INSTANTIATE: &str = "-Xclang -fpch-instantiate-templates";
const LIST: &str = "-Xclang -dump-deserialized-decls -Xclang -debug-info-kind=line-tables-only";

/// By the ID of the header's job.
const KNOWN: MemoKind<Known> = MemoKind::new("sound functions");
/// Past this many, the set starts again.
const MAX_FUNCTIONS: usize = 20_000;
/// After this many jobs in a row have gained nothing, only one in so many tries.
const MAX_MISSES: u32 = 6;

#[derive(Default, Serialize, Deserialize)]
struct Known {
    /// What compiles from text have reached.
    functions: BTreeSet<u64>,
    misses: u32,
}

/// The job without the precompiled header, which runs at most once.
pub struct FromText<'a> {
    runner: &'a Runner,
    pub task: Task<'a>,
    run: OnceCell<Result<Run, Error>>,
}

impl<'a> FromText<'a> {
    pub fn new(runner: &'a Runner, task: Task<'a>) -> Self {
        Self { runner, task, run: OnceCell::new() }
    }

    pub fn run(&self) -> Option<&Run> {
        self.run.get_or_init(|| self.runner.run(self.task)).as_ref().ok()
    }

    /// `None` if it has not run.
    pub fn into_run(self) -> Option<Result<Run, Error>> {
        self.run.into_inner()
    }
}

/// Runs `faster`, which has the header. A job that reaches a new function is compiled from text
/// instead, and later jobs may reach that function if both ways gave the same.
pub fn without_lost_errors(
    store: &Store,
    prefix: &Prefix,
    header: &Record,
    faster: impl FnOnce() -> Result<Option<Run>, Error>,
    from_text: &FromText,
) -> Result<Option<Run>, Error> {
    let FromText { runner, task, .. } = *from_text;
    let list = || {
        let file = header
            .result()
            .and_then(|it| store.unpacked(it, "-listing", patch::prepare_for_listing));
        let Some(file) = file else { return Ok(None) };
        let (job, contents) = &prefix.job_with(&file);
        reached(runner, Task { job, contents, trusted_file: Some(&file), ..task }, &header.manifest)
    };
    let memo = store.memo(KNOWN, &header.id());
    let known = memo.get()?.unwrap_or_default();
    if known.misses > MAX_MISSES && !known.misses.is_multiple_of(MAX_MISSES) {
        memo.set(&Known { misses: known.misses + 1, ..known })?;
        return Ok(None);
    }
    let (reached, faster) = both(list, faster);
    let faster = faster?.filter(Run::is_final);
    if faster.as_ref().is_some_and(|it| it.outcome != Outcome::Ok) {
        return Ok(faster);
    }
    // A file may have changed between the two.
    let read = HashSet::<_>::from_iter(faster.iter().flat_map(|it| it.manifest.files()));
    let reached = reached?.filter(|it| it.manifest.files().all(|file| read.contains(&file)));
    let reached = reached.map(|it| it.functions);
    if reached.as_ref().is_some_and(|it| it.is_subset(&known.functions)) {
        if known.misses > 0 {
            memo.set(&Known { misses: 0, ..known })?;
        }
        return Ok(faster);
    }
    let Some(plain) = from_text.run().filter(|it| it.outcome == Outcome::Ok) else {
        return Ok(None);
    };
    let is_same = faster.is_some_and(|it| are_same(&it, plain, task.job.product()));
    debug!(is_same, is_listed = reached.is_some(), "compiled without the precompiled headers");
    let Known { mut functions, misses } = memo.get()?.unwrap_or_default();
    if functions.len() > MAX_FUNCTIONS {
        functions.clear();
    }
    functions.extend(reached.filter(|_| is_same).into_iter().flatten());
    memo.set(&Known { functions, misses: misses + 1 })?;
    Ok(None)
}

fn are_same(one: &Run, other: &Run, product: Option<Product>) -> bool {
    let is_same_result = one.result().zip(other.result()).is_some_and(|(one, other)| {
        one == other || (product == Some(Product::Ir) && ir::digest(one) == ir::digest(other))
    });
    is_same_result && log::diagnostics(&one.log) == log::diagnostics(&other.log)
}

struct Reached {
    /// Digests of the called functions from outside the source itself, and of the declarations that were read.
    functions: BTreeSet<u64>,
    /// What the source read.
    manifest: Manifest,
}

/// For a task that has the precompiled header. `None` if the front end fails.
fn reached(runner: &Runner, task: Task, header: &Manifest) -> Result<Option<Reached>, Error> {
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
    let Some(precompiled) = source.result() else { return Ok(None) };

    let mut contents = task.contents.clone();
    let is_in_there = |it: Group| {
        it.macro_name().is_some()
            || it.flag().starts_with(b"-include")
            || it.flag().starts_with(b"-W")
    };
    let mut job = with(&first.with_options(|it| !is_in_there(it)), LIST);
    let source_name = task.job.source_name();
    let absolute = std::path::absolute(task.working_dir.join(source_name.as_path())).ok();
    job.inputs = vec![
        // clang searches only if it has deferred an error.
        Input::named(DataKind::Source, "listing.hip", contents.add(DEFERRED_ERROR.as_bytes())),
        Input::named(DataKind::PrecompiledHeader, "source.pch", contents.add(precompiled)),
        // clang checks the size at this path, and the file itself may have another encoding.
        Input {
            kind: DataKind::Include,
            path: absolute.map(Text::from),
            ..first.inputs[0].clone()
        },
    ];
    let Some(job) = job.front_end_only() else { return Ok(None) };
    let all = runner.run(Task { job: &job, contents: &contents, is_recorded: false, ..task })?;

    let own = source_name.as_path().file_name();
    let own = own.filter(|_| header.files().all(|(path, _)| path.as_path().file_name() != own));
    let Some((text, streams)) = all.result().zip(all.streams.as_ref()) else { return Ok(None) };
    let is_own =
        |it: &ir::Function| own.is_some() && Text::from(it.file).as_path().file_name() == own;
    let called = ir::functions(text).into_iter().filter(|it| !is_own(it)).map(|it| it.name.into());
    // The source's own declarations are among these, and each variant has its own `Tile<16>` or `gemm_16`.
    let read = streams.stdout.lines().map(without_digits);
    let functions = called.chain(read).map(|it| Digest::of(&it).number()).collect();
    Ok(Some(Reached { functions, manifest: source.manifest }))
}
