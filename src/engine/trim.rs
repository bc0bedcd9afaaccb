//! Compiles with device libraries that hold only the functions that the source names, and what those call.
//! clang takes longer to load OpenCL's 13,000 functions than to compile most kernels.
//!
//! comgr has the libraries linked after the optimizer, so the bitcode that it returns shows any function
//! that was missing. The job is then compiled with the whole libraries, and later jobs get its symbols too.
//! Each comgr must first give the same bitcode both ways.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::runner::Runner;
use super::{Error, Request};
use crate::clang::{bitcode, log};
use crate::job::{ActionKind, ClangVersion, Job, Language, Outcome, Shortcut};
use crate::recipe::optimizes_once;
use crate::sandbox::{Run, Task};
use crate::store::{MemoKind, Store};
use crate::util::Text;
use crate::util::parallel::both;

/// By compiler and language.
const STATES: MemoKind<State> = MemoKind::new("trimmed libraries");

const LINKS_LAST: &str = "\"-mlink-builtin-bitcode-postopt\"";
/// The first with that option.
const FIRST_CLANG: u32 = 19;
/// Past this many, the set starts again.
const MAX_SYMBOLS: usize = 2_000;
/// A source that holds its own temporary path differs from run to run, so one comparison may fail.
const MAX_COMPARISONS: u32 = 4;
/// HIP's libraries load in a few milliseconds, which only a small source with no header notices.
const MAX_HIP_SOURCE: usize = 16 << 10;

#[derive(Default, Serialize, Deserialize)]
struct State {
    is_proven: bool,
    comparisons: u32,
    /// Of the jobs that missed a function, which a macro or the optimizer may have named.
    symbols: BTreeSet<Text>,
}

/// Runs the job, with trimmed libraries if that gives the same result.
pub fn run(runner: &Runner, store: &Store, request: &Request) -> Result<Run, Error> {
    let (job, compiler) = (&request.job, &runner.toolchain().compiler);
    let whole = || runner.run(request.task());
    let Some(action) = linking_action(request, compiler.clang) else { return whole() };
    let memo = store.memo(STATES, &(compiler.content, job.language));
    let state = memo.get()?.unwrap_or_default();
    let library_symbols = Some(&state.symbols);
    let (trimmed, run) = if state.is_proven {
        let trimmed = runner.run(Task { library_symbols, ..request.task() })?;
        if trimmed.is_final() && (trimmed.outcome != Outcome::Ok || links_last(&trimmed)) {
            return Ok(trimmed);
        }
        (Some(trimmed), whole()?)
    } else if state.comparisons < MAX_COMPARISONS {
        let job = &Job { actions: job.actions[..=action].into(), ..job.clone() };
        let trimmed = || {
            let task = Task { job, library_symbols, is_recorded: false, ..request.task() };
            runner.run(Task { shares_worker: false, ..task }).ok()
        };
        let (trimmed, run) = both(trimmed, whole);
        (trimmed, run?)
    } else {
        return whole();
    };
    let Some(linked) = bitcode_of(&run, action) else { return Ok(run) };
    let mut state = memo.get()?.unwrap_or_default();
    let trimmed = trimmed.filter(|it| it.shortcuts.contains(&Shortcut::TrimmedLibraries));
    match trimmed.as_ref().map(|it| bitcode_of(it, action)) {
        Some(Some(other)) => {
            state.is_proven |= links_last(&run) && bitcode::are_same(other, linked)
        }
        Some(None) => {
            if state.symbols.len() > MAX_SYMBOLS {
                state.symbols.clear();
            }
            state.symbols.extend(bitcode::symbols(linked).into_iter().flatten().map(Text::from));
        }
        None => {}
    }
    state.comparisons += u32::from(!state.is_proven);
    debug!(state.is_proven, symbols = state.symbols.len(), "linked the whole device libraries");
    memo.set(&state)?;
    Ok(run)
}

/// The position of the action that links the libraries, if trimming them may pay.
fn linking_action(request: &Request, clang: ClangVersion) -> Option<usize> {
    let job = &request.job;
    let is_small = || {
        let is_alone = |text: &[u8]| text.len() <= MAX_HIP_SOURCE && !text.contains_str("include");
        matches!(&job.inputs[..], [only] if request.contents.get(&only.content).is_some_and(is_alone))
            && job.options().any(|it| it == "-nogpuinc")
            && job.groups().all(|it| it.value_of("-include").is_none())
    };
    let at = job.actions.iter().position(|it| it.kind == ActionKind::CompileWithDeviceLibs)?;
    let is_suited = request.may_take(Shortcut::TrimmedLibraries)
        && clang.is_tested()
        && clang.major >= FIRST_CLANG
        && job.actions[at].plain_options() == job.actions[at].options
        && job.inputs.iter().filter(|it| it.is_source()).count() == 1
        && !optimizes_once(job)
        && (job.language != Some(Language::Hip) || is_small());
    is_suited.then_some(at)
}

/// Otherwise the optimizer could have deleted the call of a missing function.
fn links_last(run: &Run) -> bool {
    let is_last =
        |it: &String| it.contains(LINKS_LAST) && !it.contains("-mno-link-builtin-bitcode");
    log::commands(&run.log).first().is_some_and(is_last)
}

fn bitcode_of(run: &Run, action: usize) -> Option<&[u8]> {
    let output = run.outputs.iter().find(|it| it.action == action && run.outcome == Outcome::Ok)?;
    run.contents.get(&output.content)
}
