//! Compiles with device libraries that hold only the functions that the source names, and what those call.
//! clang takes longer to load OpenCL's 13,000 functions than to compile most kernels.
//!
//! comgr has the libraries linked after the optimizer, so the bitcode that it returns shows any function
//! that was missing. The job is then compiled with the whole libraries, and later jobs get its symbols too.
//! Each comgr must first give the same bitcode both ways.

mod libraries;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::runner::Runner;
use super::{Error, Request};
use crate::clang::scan::{names, without_comments};
use crate::clang::{bitcode, log};
use crate::job::{
    Action, ActionKind, ClangVersion, DataKind, Input, Job, Language, Limits, Shortcut,
};
use crate::recipe::optimizes_once;
use crate::sandbox::{Library, Run, Task};
use crate::store::{MemoKind, Store};
use crate::util::parallel::both;
use crate::util::{Contents, Text};
use libraries::{Libraries, Trimmed};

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

/// By language, since comgr does not write OpenCL's library for HIP.
#[derive(Default)]
pub struct Trimmer {
    opencl: OnceLock<Libraries>,
    hip: OnceLock<Libraries>,
}

impl Trimmer {
    /// Runs the job, with trimmed libraries if that gives the same result.
    pub fn run(&self, runner: &Runner, store: &Store, request: &Request) -> Result<Run, Error> {
        let (job, compiler) = (&request.job, &runner.toolchain().compiler);
        let whole = || runner.run(request.task());
        let Some(action) = linking_action(request, compiler.clang) else { return whole() };
        let memo = store.memo(STATES, &(compiler.content, job.language));
        let state = memo.get()?.unwrap_or_default();
        // The run, and whether it had all that it needed.
        let attempt = |task: Task| {
            let trimmed = self.libraries_for(runner, request, &state.symbols)?;
            let run = runner.run(Task { libraries: &trimmed.libraries, ..task })?;
            let is_complete = bitcode_of(&run, action).is_some_and(|it| trimmed.suffice_for(it));
            Ok::<_, Error>((is_complete && links_last(&run), run))
        };
        let (attempted, run) = if state.is_proven {
            let (is_complete, run) = attempt(request.task())?;
            if run.is_final() && (is_complete || bitcode_of(&run, action).is_none()) {
                return Ok(run);
            }
            (Some((is_complete, run)), whole()?)
        } else if state.comparisons < MAX_COMPARISONS {
            let job = &Job { actions: job.actions[..=action].into(), ..job.clone() };
            let task = Task { job, is_recorded: false, shares_worker: false, ..request.task() };
            let (attempted, run) = both(|| attempt(task).ok(), whole);
            (attempted, run?)
        } else {
            return whole();
        };
        if let Some(linked) = bitcode_of(&run, action) {
            let mut state = memo.get()?.unwrap_or_default();
            match attempted.filter(|(_, it)| it.shortcuts.contains(&Shortcut::TrimmedLibraries)) {
                Some((true, other)) => {
                    state.is_proven |=
                        bitcode_of(&other, action).is_some_and(|it| bitcode::are_same(it, linked));
                }
                Some((false, _)) => state.add_symbols_of(linked),
                None => {}
            }
            state.comparisons += u32::from(!state.is_proven);
            debug!(
                state.is_proven,
                symbols = state.symbols.len(),
                "linked the whole device libraries"
            );
            memo.set(&state)?;
        }
        Ok(run)
    }

    fn libraries_for(
        &self,
        runner: &Runner,
        request: &Request,
        symbols: &BTreeSet<Text>,
    ) -> Result<Arc<Trimmed>, Error> {
        let Request { job, contents, .. } = request;
        let known = if job.language == Some(Language::Hip) { &self.hip } else { &self.opencl };
        let libraries = match known.get() {
            Some(libraries) => libraries,
            None => {
                let whole = whole_libraries(runner, request)?;
                known.get_or_init(|| Libraries::new(whole))
            }
        };
        let texts = job.inputs.iter().filter(|it| it.kind != DataKind::PrecompiledHeader);
        let texts =
            Vec::from_iter(texts.filter_map(|it| contents.get(&it.content)).map(without_comments));
        let words =
            texts.iter().flat_map(|text| names(text)).chain(symbols.iter().map(|it| &it[..]));
        Ok(libraries.trimmed_to(words))
    }
}

impl State {
    fn add_symbols_of(&mut self, linked: &[u8]) {
        if self.symbols.len() > MAX_SYMBOLS {
            self.symbols.clear();
        }
        self.symbols.extend(bitcode::symbols(linked).into_iter().flatten().map(Text::from));
    }
}

/// From a job of our own, since other jobs will link what its worker returns.
fn whole_libraries(runner: &Runner, request: &Request) -> Result<Vec<Library>, Error> {
    let mut contents = Contents::default();
    let job = &Job {
        actions: vec![Action::new(ActionKind::CompileWithDeviceLibs, &Text::words("-nogpuinc"))],
        inputs: vec![Input::named(DataKind::Source, "libraries", contents.add(*b"\n"))],
        ..request.job.clone()
    };
    let task = Task::new(job, &contents, Path::new("/"), Limits::default());
    let cancel = Some(&request.options.cancel);
    Ok(runner
        .run(Task { returns_libraries: true, skips_unused_libraries: true, cancel, ..task })?
        .libraries)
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
    let output = run.outputs.iter().find(|it| it.action == action)?;
    run.contents.get(&output.content)
}
