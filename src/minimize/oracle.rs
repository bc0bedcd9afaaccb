//! Compiles candidates, and reports whether they still have the bug.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use reduce::Verdict;

use super::bug::{Bug, Rate, Validity};
use super::command::{Tool, ToolCommand};
use super::own_tool::{Conditions, OwnTool};
use super::setup::{Depth, Setup, VERIFY};
use crate::clang::log;
use crate::engine::{self, CompileOptions, Engine, unless_cancelled};
use crate::job::{Action, ActionKind, Job, Limits, Outcome, Product};
use crate::sandbox::Run;
use crate::util::parallel::map_in_parallel;
use crate::util::{CancelToken, Contents, Digest, Text};

/// The first clang whose driver has [`VERIFY`].
const HAS_VERIFY: u32 = 17;

#[derive(Clone, Copy)]
pub enum Backend<'a> {
    Comgr(&'a Engine),
    Tool(&'a OwnTool),
}

#[derive(Clone)]
pub struct Oracle<'a> {
    pub backend: Backend<'a>,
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

impl Backend<'_> {
    pub fn tool(self) -> Tool {
        match self {
            Self::Comgr(_) => Tool::Clang,
            Self::Tool(own) => own.tool,
        }
    }

    /// The content of the library.
    pub fn comgr(self) -> Option<Digest> {
        match self {
            Self::Comgr(engine) => Some(engine.toolchain().compiler.content),
            Self::Tool(_) => None,
        }
    }
}

impl<'a> Oracle<'a> {
    pub fn new(
        backend: Backend<'a>,
        bug: Bug,
        threads: NonZeroUsize,
        contents: Contents,
        options: CompileOptions,
    ) -> Self {
        let (tests, fault) = Default::default();
        Self { backend, bug, threads, attempts: 1, contents, options, tests, fault }
    }

    /// The two count their tests together.
    pub fn with_bug(&self, bug: Bug) -> Self {
        Self { bug, ..self.clone() }
    }

    pub fn with_rate(&self, rate: Rate) -> Self {
        Self { attempts: if self.bug.needs_poison { 1 } else { rate.attempts() }, ..self.clone() }
    }

    pub fn with_backend(&self, backend: Backend<'a>) -> Self {
        Self { backend, ..self.clone() }
    }

    pub fn with_validity(&self, validity: Validity) -> Self {
        let mut oracle = self.clone();
        oracle.bug.validity = validity;
        oracle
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

    /// The depths at which this compiler can stop for the setup, shallowest first.
    pub fn depths(&self, setup: &Setup) -> Vec<Depth> {
        match self.backend {
            Backend::Tool(own) if own.tool != Tool::Clang => vec![own.tool.depth()],
            _ => setup.depths().into(),
        }
    }

    fn counted<T>(&self, result: Result<T, impl Into<engine::Error>>) -> Option<T> {
        let result = unless_cancelled(result.map_err(Into::<engine::Error>::into));
        let value = result.map_err(|error| _ = self.fault.lock().get_or_insert(error)).ok()??;
        self.tests.fetch_add(1, Ordering::Relaxed);
        Some(value)
    }

    fn conditions(&self, limits: Limits) -> Conditions<'_> {
        Conditions { limits, variable: self.bug.variable(), cancel: self.cancel() }
    }

    /// Runs the setup's job, as `alter` makes it.
    fn run_job(
        &self,
        engine: &Engine,
        (setup, source): (&Setup, &[u8]),
        limits: Limits,
        alter: impl FnOnce(Job) -> Option<Job>,
    ) -> Option<Run> {
        let mut contents = self.contents.clone();
        let job = alter(setup.job(contents.add(source), &engine.toolchain().compiler)?)?;
        let options = CompileOptions { limits, ..self.options.clone() };
        self.counted(engine.trial("/", &self.bug.prepared(job), &contents, &options))
    }

    fn run_under(&self, limits: Limits, setup: &Setup, text: &str) -> Option<Run> {
        match self.backend {
            Backend::Comgr(engine) => self.run_job(engine, (setup, text.as_bytes()), limits, Some),
            Backend::Tool(own) => {
                let setup = setup.with_options(self.bug.options());
                self.counted(own.run(&setup, text, &self.conditions(limits)))
            }
        }
    }

    pub fn run(&self, setup: &Setup, text: &str) -> Option<Run> {
        self.run_under(self.bug.limits, setup, text)
    }

    /// The whole command that compiles the setup's file outside comgr.
    pub fn command(&self, setup: &Setup) -> Option<ToolCommand> {
        match self.backend {
            // The command does not depend on the source, and an empty one is quick enough never to cancel.
            Backend::Comgr(_) => ToolCommand::from_log(
                &self.until(&CancelToken::default()).run(setup, "\n")?.log,
                setup,
            ),
            Backend::Tool(own) => Some(own.command(setup)),
        }
    }

    /// The IR where the setup stops, or before its back end. comgr also takes bitcode as the source.
    pub fn ir(&self, setup: &Setup, source: &[u8]) -> Option<String> {
        match self.backend {
            Backend::Comgr(engine) => {
                let run = self.run_job(engine, (setup, source), self.bug.limits, |job| {
                    if setup.has_front_end() { job.stopping_at(Product::Ir) } else { Some(job) }
                })?;
                Some(String::from_utf8_lossy(run.result()?).into_owned())
            }
            Backend::Tool(own) => {
                let text = String::from_utf8_lossy(source);
                self.counted(own.ir(setup, &text, &self.conditions(self.bug.limits)))?
            }
        }
    }

    pub fn verdict_under(&self, limits: Limits, setup: &Setup, text: &str) -> Verdict {
        let checked = match &self.bug.validity {
            Validity::Options(options) => setup.with_options(options.clone()),
            _ => setup.clone(),
        };
        let mut verdict = Verdict::Stop;
        for _ in 0..self.attempts {
            let Some(run) = self.run_under(limits, &checked, text) else { return Verdict::Stop };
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

    /// What the verifier says of the IR at the setup's depth. comgr and clang's driver turn it off.
    pub fn invalid_ir(&self, setup: &Setup, text: &str) -> Option<String> {
        let run = match self.backend {
            Backend::Comgr(engine) if engine.toolchain().compiler.clang.major < HAS_VERIFY => {
                self.linked(engine, setup, text)?
            }
            // llc and opt verify their input themselves.
            backend if backend.tool() != Tool::Clang => return None,
            _ => {
                let run = self.run(&setup.with_option(VERIFY).with_option("-w"), text)?;
                let message = run.outcome.crash().and_then(|crash| crash.message.as_deref());
                let is_broken = message.is_some_and(|it| it.starts_with("LLVM ERROR: Broken "));
                let is_unread = setup.is_ir() && matches!(run.outcome, Outcome::Error(_));
                (is_broken || is_unread).then_some(run)?
            }
        };
        (run.outcome != Outcome::Ok)
            .then(|| Vec::from_iter(log::last_diagnostics(&run.log).lines().take(3)).join("\n"))
    }

    /// comgr verifies the IR that it links.
    fn linked(&self, engine: &Engine, setup: &Setup, text: &str) -> Option<Run> {
        // Use text, since the bitcode reader silently repairs some invalid IR. Ordering the uses of a
        // null operand would crash.
        let as_text = |mut job: Job| {
            if setup.has_front_end() {
                let options = "-Xclang -emit-llvm -Xclang -no-emit-llvm-uselists";
                job.actions.last_mut()?.options.extend(Text::words(options));
            }
            Some(job)
        };
        let written = self.run_job(engine, (setup, text.as_bytes()), self.bug.limits, as_text)?;
        let link =
            |job| Some(Job { actions: vec![Action::new(ActionKind::LinkBitcode, &[])], ..job });
        self.run_job(engine, (&setup.for_ir(), written.result()?), self.bug.limits, link)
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
