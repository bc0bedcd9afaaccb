//! Precompiles a header, and verifies that it behaves exactly like the header's text.
//!
//! clang defers some errors in inline functions until a kernel calls them, and a precompiled header
//! loses those errors. clang cannot list them, but it walks the functions that kernels call only if
//! such an error exists. The walk is observable: it deserializes declarations from a precompiled
//! header, and clang has an option to report that.

use bstr::ByteSlice;

use super::patch;
use crate::clang::options::{Group, groups};
use crate::clang::{self, log};
use crate::engine::runner::Runner;
use crate::engine::{Error, Request};
use crate::job::{Action, DataKind, Input, Job, Outcome};
use crate::sandbox::{Run, Task};
use crate::util::Text;
use crate::util::parallel::both;

/// Only the walk deserializes this declaration. A call loads its callee's body, but nothing deeper.
const MARKER: &str = "__comgr_sandbox_marker";
const CALLEES: &str = "__attribute__((device)) void __comgr_sandbox_marker();
    __attribute__((device)) inline void __comgr_sandbox_inner() { __comgr_sandbox_marker(); }
    __attribute__((device)) inline void __comgr_sandbox_outer() { __comgr_sandbox_inner(); }";
/// The call is dead code, because generating code for it would also load everything.
const KERNEL: &str =
    "__attribute__((global)) void __comgr_sandbox_kernel() { if (false) __comgr_sandbox_outer(); }";
pub const DEFERRED_ERROR: &str = "void __comgr_sandbox_host();
    __attribute__((host, device)) inline void __comgr_sandbox_both() { __comgr_sandbox_host(); }";

pub enum Refusal {
    /// The header fails to compile, has warnings, or behaves differently from its text.
    Unsound,
    /// A job with higher limits may try again.
    OutOfLimits,
    Error(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Sandbox(error) if error.is_limit() => Self::OutOfLimits,
            other => Self::Error(other),
        }
    }
}

/// A small source, compiled with the options of the header's job.
#[derive(Clone, Copy, Default)]
struct Probe<'a> {
    source: &'a [&'a str],
    /// Whether the header's text comes first, with the macros that it sees.
    has_text: bool,
    precompiled: Option<&'a [u8]>,
    is_header: bool,
}

/// Runs the header's job, and returns the run if its result can replace the text.
pub fn checked_header(runner: &Runner, request: &Request) -> Result<Run, Refusal> {
    let precompile = || {
        let run = runner.run(request.task())?;
        let mut header = quiet_result(&run)?;
        patch::prepare(&mut header);
        let probe =
            Probe { source: &[CALLEES, KERNEL], precompiled: Some(&header), ..Probe::default() };
        Ok::<_, Refusal>((quiet_result(&run_probe(runner, request, probe)?)?, run))
    };
    let (made, expected) = both(precompile, || ir_without_deferred_errors(runner, request));
    let (ir, run) = made?;
    let is_sound = run.manifest.uncacheable.is_none()
        && clang::ir::digest(&ir) == clang::ir::digest(&expected?);
    is_sound.then_some(run).ok_or(Refusal::Unsound)
}

/// For a header whose users are checked one by one.
pub fn unchecked_header(runner: &Runner, request: &Request) -> Result<Run, Refusal> {
    let run = runner.run(request.task())?;
    quiet_result(&run)?;
    run.manifest.uncacheable.is_none().then_some(run).ok_or(Refusal::Unsound)
}

/// The IR of a kernel that follows the header's text, provided that clang deferred no error.
fn ir_without_deferred_errors(runner: &Runner, request: &Request) -> Result<Vec<u8>, Refusal> {
    let callees = Probe { source: &[CALLEES], is_header: true, ..Probe::default() };
    let callees = quiet_result(&run_probe(runner, request, callees)?)?;
    let watched = Probe { precompiled: Some(&callees), ..Probe::default() };
    // Another clang may behave differently, so first check that a known deferred error is
    // detected.
    let control =
        run_probe(runner, request, Probe { source: &[DEFERRED_ERROR, KERNEL], ..watched })?;
    if !log::diagnostics(&control.log).contains_str(MARKER) {
        return Err(refusal(&control));
    }
    quiet_result(&run_probe(
        runner,
        request,
        Probe { source: &[KERNEL], has_text: true, ..watched },
    )?)
}

fn run_probe(runner: &Runner, request: &Request, probe: Probe) -> Result<Run, Error> {
    let header = &request.job;
    let mut contents = request.contents.clone();
    let text = format!(
        "#pragma clang diagnostic push\n#pragma clang diagnostic ignored \"-Weverything\"\n{}\n\
         #pragma clang diagnostic pop\n",
        probe.source.join("\n")
    );
    let mut inputs =
        vec![Input::named(DataKind::Source, "probe.hip", contents.add(text.into_bytes()))];
    inputs.extend(header.inputs.iter().filter(|it| probe.has_text && !it.is_source()).cloned());
    let precompiled = probe.precompiled.map(|bytes| contents.add(bytes));
    inputs.extend(precompiled.map(|it| Input::named(DataKind::PrecompiledHeader, "probe.pch", it)));

    let action = &header.actions[0];
    let is_for_text = |it: &Group| it.macro_name().is_some() || it.value_of("-include").is_some();
    let kept = groups(action.plain_options()).filter(|it| probe.has_text || !is_for_text(it));
    let own = format!("-cuid=0 -Xclang -error-on-deserialized-decl={MARKER}");
    let options: Vec<Text> =
        kept.flat_map(|group| group.0.to_vec()).chain(Text::words(&own)).collect();
    let job = Job { actions: vec![Action::new(action.kind, &options)], inputs, ..header.clone() };
    let job = if probe.is_header { job.precompiling() } else { job.front_end_only() };
    let job = &job.expect("a header's job has a front end");
    runner.run(Task { job, contents: &contents, is_recorded: false, ..request.task() })
}

fn quiet_result(run: &Run) -> Result<Vec<u8>, Refusal> {
    let result = run.result().filter(|_| log::diagnostics(&run.log).is_empty());
    result.map(Vec::from).ok_or_else(|| refusal(run))
}

fn refusal(run: &Run) -> Refusal {
    match &run.outcome {
        Outcome::Crashed(crash) if crash.kind.is_limit() => Refusal::OutOfLimits,
        _ => Refusal::Unsound,
    }
}
