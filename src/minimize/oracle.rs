//! Compiles candidates in the sandbox, and reports whether they still have the bug.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use reduce::Verdict;

use super::bug::{Bug, Rate, Validity};
use super::setup::{Depth, Setup};
use crate::clang::log;
use crate::engine::{self, CompileOptions, Engine, unless_cancelled};
use crate::job::{Action, ActionKind, Job, Limits, Outcome};
use crate::recipe::Pipeline;
use crate::sandbox::Run;
use crate::util::parallel::map_in_parallel;
use crate::util::{CancelToken, Contents, Text};

#[derive(Clone)]
pub struct Oracle<'a> {
    pub engine: &'a Engine,
    pub bug: Bug,
    pub threads: NonZeroUsize,
    /// How often to run a candidate that compiles, in case the crash is flaky.
    pub attempts: u32,
    /// Holds the precompiled header, if there is one.
    contents: Contents,
    /// Its limits are not used. Once it is cancelled, every verdict is `Stop`.
    options: CompileOptions,
    tests: Arc<AtomicU64>,
    /// The first environment error. After one, every verdict is `Stop`.
    fault: Arc<Mutex<Option<engine::Error>>>,
}

impl<'a> Oracle<'a> {
    pub fn new(
        engine: &'a Engine,
        bug: Bug,
        rate: Rate,
        threads: NonZeroUsize,
        contents: Contents,
        options: CompileOptions,
    ) -> Self {
        Self {
            engine,
            attempts: if bug.needs_poison { 1 } else { rate.attempts() },
            bug,
            threads,
            contents,
            options,
            tests: Arc::default(),
            fault: Arc::default(),
        }
    }

    /// The two count their tests together.
    pub fn with_bug(&self, bug: Bug) -> Self {
        Self { bug, ..self.clone() }
    }

    pub fn until(&self, cancel: &CancelToken) -> Self {
        Self {
            options: CompileOptions { cancel: cancel.clone(), ..self.options.clone() },
            ..self.clone()
        }
    }

    pub fn cancel(&self) -> &CancelToken {
        &self.options.cancel
    }

    pub fn must_stop(&self) -> bool {
        self.cancel().is_cancelled()
    }

    pub fn tests(&self) -> u64 {
        self.tests.load(Ordering::Relaxed)
    }

    pub fn check(&self) -> Result<(), engine::Error> {
        self.fault.lock().take().map_or(Ok(()), Err)
    }

    /// Runs the setup's job, as `alter` makes it, with any comgr.
    pub fn run_with(
        &self,
        engine: &Engine,
        setup: &Setup,
        text: &str,
        limits: Limits,
        alter: impl FnOnce(Job) -> Option<Job>,
    ) -> Option<Run> {
        let mut contents = self.contents.clone();
        let job = alter(setup.job(contents.add(text.as_bytes()), &engine.toolchain().compiler))?;
        let options = CompileOptions { limits, ..self.options.clone() };
        let run = unless_cancelled(engine.trial("/", &self.bug.prepared(job), &contents, &options));
        let run = run.map_err(|error| _ = self.fault.lock().get_or_insert(error)).ok()??;
        self.tests.fetch_add(1, Ordering::Relaxed);
        Some(run)
    }

    pub fn run(&self, setup: &Setup, text: &str) -> Option<Run> {
        self.run_with(self.engine, setup, text, self.bug.limits, Some)
    }

    pub fn verdict_under(&self, limits: Limits, setup: &Setup, text: &str) -> Verdict {
        let checked = |job: Job| match &self.bug.validity {
            Validity::Options(options) => Some(job.with_added_options(options)),
            _ => Some(job),
        };
        let mut verdict = Verdict::Stop;
        for _ in 0..self.attempts {
            let Some(run) = self.run_with(self.engine, setup, text, limits, checked) else {
                return Verdict::Stop;
            };
            verdict = self.bug.verdict(&run);
            // A compile error is deterministic, but a flaky crash may occur at another location.
            if verdict == Verdict::Crashes
                || (verdict == Verdict::Breaks && matches!(run.outcome, Outcome::Error(_)))
            {
                break;
            }
        }
        if verdict != Verdict::Crashes || self.bug.validity != Validity::Verifier {
            return verdict;
        }
        match self.invalid_ir(&setup.at(Depth::FrontEnd), text) {
            Some(_) => Verdict::Breaks,
            None if self.must_stop() => Verdict::Stop,
            None => verdict,
        }
    }

    /// What the verifier says of the IR at the setup's depth. comgr turns it off in its compiles, but
    /// runs it on the bitcode that it links.
    pub fn invalid_ir(&self, setup: &Setup, text: &str) -> Option<String> {
        // Use text, since the bitcode reader silently repairs some invalid IR.
        let as_text = |mut job: Job| {
            if setup.has_front_end() {
                job.actions.last_mut()?.options.extend(Text::words("-Xclang -emit-llvm"));
            }
            Some(job)
        };
        let written = self.run_with(self.engine, setup, text, self.bug.limits, as_text)?;
        let ir = String::from_utf8_lossy(written.result()?);
        let link =
            |job| Some(Job { actions: vec![Action::new(ActionKind::LinkBitcode, &[])], ..job });
        let linker = Setup { pipeline: Pipeline::Ir, precompiled_header: None, ..setup.clone() };
        let linked = self.run_with(self.engine, &linker, &ir, self.bug.limits, link)?;
        (linked.outcome != Outcome::Ok)
            .then(|| Vec::from_iter(log::last_diagnostics(&linked.log).lines().take(3)).join("\n"))
    }

    pub fn verdict(&self, setup: &Setup, text: &str) -> Verdict {
        self.verdict_under(self.bug.limits, setup, text)
    }

    pub fn crashes(&self, setup: &Setup, text: &str) -> bool {
        self.verdict(setup, text) == Verdict::Crashes
    }

    /// The first of the setups under which the text crashes.
    pub fn first_crashing(&self, setups: &[Setup], text: &str) -> Option<Setup> {
        setups.chunks(self.threads.get()).find_map(|batch| {
            let crashed = map_in_parallel(batch, self.threads, |setup| self.crashes(setup, text));
            batch.iter().zip(crashed).find(|(_, crashed)| *crashed).map(|(setup, _)| setup.clone())
        })
    }

    pub fn rate(&self, setup: &Setup, text: &str, runs: u32) -> Rate {
        let crashes =
            |(): &()| self.run(setup, text).map(|run| self.bug.verdict(&run) == Verdict::Crashes);
        Rate::of(
            map_in_parallel(&vec![(); runs as usize], self.threads, crashes).into_iter().flatten(),
        )
    }
}
