//! Compiles candidates in the sandbox, and reports whether they still have the bug.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::bug::{Bug, Rate};
use super::reduce::Verdict;
use super::setup::Setup;
use crate::engine::{self, Engine};
use crate::job::{Job, Limits, Outcome, Shortcuts};
use crate::sandbox::Run;
use crate::util::Contents;
use crate::util::parallel::map_in_parallel;

pub struct Oracle<'a> {
    pub engine: &'a Engine,
    pub bug: Bug,
    pub threads: NonZeroUsize,
    /// How often to run a candidate that compiles, in case the crash is flaky.
    pub attempts: u32,
    /// Holds the precompiled header, if there is one.
    contents: Contents,
    shortcuts: Shortcuts,
    tests: Arc<AtomicU64>,
    /// The first environment error. After one, every verdict is `Stop`.
    fault: Mutex<Option<engine::Error>>,
}

impl<'a> Oracle<'a> {
    pub fn new(
        engine: &'a Engine,
        bug: Bug,
        rate: Rate,
        threads: NonZeroUsize,
        contents: Contents,
        shortcuts: Shortcuts,
    ) -> Self {
        Self {
            engine,
            attempts: if bug.needs_poison { 1 } else { rate.attempts() },
            bug,
            threads,
            contents,
            shortcuts,
            tests: Arc::default(),
            fault: Mutex::default(),
        }
    }

    /// The two count their tests together.
    pub fn with_bug(&self, bug: Bug) -> Self {
        Self {
            bug,
            contents: self.contents.clone(),
            tests: self.tests.clone(),
            fault: Mutex::default(),
            ..*self
        }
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
        let job =
            alter(setup.job(contents.add(text.as_bytes()), engine.toolchain().compiler.comgr))?;
        self.tests.fetch_add(1, Ordering::Relaxed);
        let run = engine.trial(&self.bug.prepared(job), &contents, limits, self.shortcuts);
        run.map_err(|error| _ = self.fault.lock().get_or_insert(error)).ok()
    }

    pub fn run(&self, setup: &Setup, text: &str) -> Option<Run> {
        self.run_with(self.engine, setup, text, self.bug.limits, Some)
    }

    pub fn verdict_under(&self, limits: Limits, setup: &Setup, text: &str) -> Verdict {
        let mut verdict = Verdict::Stop;
        for _ in 0..self.attempts {
            let Some(run) = self.run_with(self.engine, setup, text, limits, Some) else {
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
        verdict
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
        let crashes = |(): &()| {
            self.run(setup, text).is_some_and(|run| self.bug.verdict(&run) == Verdict::Crashes)
        };
        let crashed = map_in_parallel(&vec![(); runs as usize], self.threads, crashes);
        Rate { crashes: crashed.into_iter().map(u32::from).sum(), runs }
    }
}
