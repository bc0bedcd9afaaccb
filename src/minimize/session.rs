//! Runs the stages of `minimize`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use reduce::syntax::Token;
use regex_lite::Regex;

use super::Error;
use super::bug::{Bug, CONFIRM_TIME, Rate, Symptom};
use super::findings::Ir;
use super::oracle::Oracle;
use super::original::Original;
use super::report::{render, write_files};
use super::setup::text_of;
use super::stages::confirm::{confirm, limits_for, recorded_bug};
use super::stages::investigate::Investigator;
use super::stages::ir::{self, Reducer};
use super::stages::isolate::is_large;
use super::stages::locate::locate;
use super::stages::narrow::narrow;
use super::stages::options::reduce_options;
use super::stages::source::{Shrunk, Watcher, shrink};
use super::stages::start::{Isolated, start};
use super::state::{Minimized, State};
use super::subject::Subject;
use crate::engine::{self, CompileOptions};
use crate::job::{Limits, Shortcuts, Size};
use crate::util::write::{prepare_dir, write_output};
use crate::util::{CancelToken, Contents};

/// After a stop, this is left for confirming the crash and for making its reproducer.
const GRACE: Duration = Duration::from_millis(2_500);
/// That many runs of its IR confirm the crash of a slow compile.
const RUNS_OF_IR: u32 = 2;

pub struct Options {
    pub out: PathBuf,
    pub shortcuts: Shortcuts,
    pub threads: NonZeroUsize,
    /// The diagnostic to keep, in place of the job's failure.
    pub pattern: Option<Regex>,
    /// For each compile, in place of the recorded one.
    pub timeout: Option<Duration>,
    pub memory: Option<Size>,
    pub retest_with: Option<PathBuf>,
    /// Whether to ignore what is stored.
    pub start_over: bool,
}

pub enum Progress {
    Step(&'static str),
    /// The reduced IR, and the pass that fails.
    Wrote(PathBuf, Option<String>),
    Reducing {
        tokens: usize,
        tests: u64,
    },
}

pub struct Session<'a> {
    pub subject: &'a Subject,
    pub options: Options,
    /// The result is then the best so far.
    pub stop: &'a CancelToken,
    pub report: &'a (dyn Fn(Progress) + Sync),
}

pub struct Done {
    pub state: State,
    pub result: Minimized,
    pub is_cached: bool,
    pub is_resumed: bool,
    pub tests: u64,
}

impl Session<'_> {
    pub fn run(&self) -> Result<Done, Error> {
        let limits = limits_for(self.subject, self.options.timeout, self.options.memory);
        let (checkpoint, scrubber) = (self.checkpoint(limits)?, self.subject.scrubber());
        if let Some(state @ State { result: Some(result), .. }) = &checkpoint
            && self.is_reusable(result, &scrubber)
        {
            self.write(result)?;
            let (state, result) = (state.clone(), result.clone());
            return Ok(Done { state, result, is_cached: true, is_resumed: false, tests: 0 });
        }
        let original = Original::load(self.subject, limits, self.stop.clone())?;
        let grace = after_grace(self.stop);
        let resumed = checkpoint.map(|state| self.resume(state)).transpose()?.flatten();
        let is_resumed = resumed.is_some();
        let (oracle, rate, ir) = match &resumed {
            Some(Isolated { oracle, state, .. }) => (oracle.clone(), state.rate, state.ir.clone()),
            None => self.confirm(&original, limits, &grace)?,
        };
        prepare_dir(&self.options.out).map_err(engine::Error::from)?;
        let watcher = self.watch(&oracle, None, &[]);
        let reducer = Reducer {
            subject: self.subject,
            scrubber: &scrubber,
            watcher: &watcher,
            grace: &grace,
        };
        let ir = ir.map(|ir| self.reduce_ir_first(&oracle, &reducer, ir)).transpose()?;
        let isolated = match resumed.filter(|it| it.state.is_isolated || it.state.is_finished) {
            Some(resumed) => Isolated { state: State { ir, ..resumed.state }, ..resumed },
            None => {
                (self.report)(Progress::Step("dropping headers, stages and flags"));
                start(oracle.clone(), &original, rate, ir)?
            }
        };
        Ok(Done { is_resumed, ..self.finish(isolated, &original, &reducer)? })
    }

    pub(super) fn oracle(&self, bug: Bug) -> Result<Oracle<'_>, Error> {
        let mut contents = Contents::default();
        if let Some(job) = self.subject.job()
            && let Some(header) = job.record.job.precompiled_header()
        {
            contents.add(job.engine.store().blob(header.content)?);
        }
        let options = CompileOptions {
            shortcuts: self.options.shortcuts,
            cancel: self.stop.clone(),
            ..CompileOptions::default()
        };
        Ok(Oracle::new(self.subject.backend(), bug, self.options.threads, contents, options))
    }

    /// The oracle for the bug as it shows now, how often it shows, and the IR that shows it.
    fn confirm(
        &self,
        original: &Original,
        limits: Limits,
        grace: &CancelToken,
    ) -> Result<(Oracle<'_>, Rate, Option<Ir>), Error> {
        let (patient, pattern) = (original.until(grace), self.options.pattern.as_ref());
        let recorded =
            self.oracle(recorded_bug(self.subject, &patient, limits, pattern, grace)?)?;
        (self.report)(Progress::Step("confirming the crash"));
        let is_slow = self.subject.timing().0 > CONFIRM_TIME;
        if is_slow && let Some(ir) = ir::of_original(&recorded, original)? {
            let rate = recorded.until(grace).rate(&ir.setup, &ir.text, RUNS_OF_IR);
            if !rate.is_flaky() {
                return Ok((recorded, rate, Some(ir)));
            }
        }
        let (bug, rate) =
            confirm(self.subject, &patient, recorded.bug.clone(), self.options.threads)?;
        if rate.crashes == 0 && !bug.needs_poison && !grace.is_cancelled() {
            let is_pattern = bug.symptom == Symptom::Diagnostic;
            return Err(if is_pattern { Error::NoMatch } else { Error::Gone(rate.runs) });
        }
        let was_tried = is_slow && bug.signature == recorded.bug.signature && !rate.is_flaky();
        let oracle = recorded.with_bug(bug).with_rate(rate);
        let ir = if was_tried { None } else { ir::of_original(&oracle, original)? };
        Ok((oracle, rate, ir))
    }

    /// The IR takes seconds where a library's source takes minutes, so it is written at once.
    fn reduce_ir_first(&self, oracle: &Oracle, reducer: &Reducer, ir: Ir) -> Result<Ir, Error> {
        if ir.is_finished {
            return Ok(ir);
        }
        (self.report)(Progress::Step("reducing the IR"));
        let ir = reducer.reduce(oracle, ir)?;
        let path = self.options.out.join(ir::FILE);
        let text = reducer.scrubber.scrub(&ir.with_run_line());
        write_output(&path, text.as_bytes()).map_err(engine::Error::from)?;
        (self.report)(Progress::Wrote(path, ir.pass.as_ref().map(|pass| pass.name.clone())));
        Ok(ir)
    }

    fn finish(
        &self,
        Isolated { oracle, mut state, mut tokens }: Isolated,
        original: &Original,
        reducer: &Reducer,
    ) -> Result<Done, Error> {
        self.save(&state)?;
        let investigator = Investigator {
            oracle: oracle.until(reducer.grace),
            stop: self.stop,
            original,
            reducer,
        };
        if state.setup.is_ir() && state.is_isolated && !state.is_finished {
            self.reduce_given_ir(&oracle, reducer, &mut state)?;
            tokens = state.setup.tokens(&state.text);
        }
        let pass = investigator.failing_pass(&state);
        if state.is_isolated
            && !state.is_finished
            && is_large(&tokens)
            && state.setup.has_front_end()
        {
            if state.setup.is_hip() {
                (self.report)(Progress::Step("finding the function that crashes"));
                let watch = self.watch(&oracle, Some(&state), &tokens);
                tokens =
                    narrow(&oracle, &state.setup, tokens, &|tokens| watch.shrunk(tokens, true));
                state.text = text_of(&tokens);
            }
            state.setup = reduce_options(&oracle, state.setup.clone(), &state.text);
        }
        self.reduce(&oracle, &mut state, tokens)?;
        state.text = reducer.scrubber.scrub(&state.text);

        (self.report)(Progress::Step("writing the reproducer and the report"));
        let retest_with = self.options.retest_with.as_deref();
        let mut findings = investigator.findings(&mut state, pass, retest_with)?;
        self.write(&render(self.subject, &state, &findings, reducer.scrubber)?)?;
        (self.report)(Progress::Step("looking for workarounds"));
        investigator.add_variants(&mut findings, &state)?;
        let result = render(self.subject, &state, &findings, reducer.scrubber)?;
        // An interrupted result is incomplete, and a retest is specific to this run.
        if state.is_finished && !findings.is_cut_short && retest_with.is_none() {
            state.result = Some(result.clone());
        }
        self.save(&state)?;
        self.write(&result)?;
        state.is_finished &= !findings.is_cut_short;
        Ok(Done { state, result, is_cached: false, is_resumed: false, tests: oracle.tests() })
    }

    /// A hang and invalid IR are left to [`Self::reduce`].
    fn reduce_given_ir(
        &self,
        oracle: &Oracle,
        reducer: &Reducer,
        state: &mut State,
    ) -> Result<(), Error> {
        if state.ir.is_none() && !oracle.bug.is_limit() {
            let location = locate(oracle, &state.setup, &state.text);
            let input = location
                .invalid_ir
                .is_none()
                .then(|| ir::of_source(oracle, &state.setup, &state.text, location.component));
            state.ir = input.flatten().map(|ir| reducer.reduce(oracle, ir)).transpose()?;
        }
        state.take_ir_as_source();
        let State { setup, text, ir, .. } = &*state;
        // Our passes cannot begin on IR that loses the bug when they read it.
        let is_misread = || !oracle.crashes(setup, &setup.rendered(text)) && !oracle.must_stop();
        state.is_finished = ir.as_ref().map_or_else(is_misread, |ir| ir.is_finished);
        Ok(())
    }

    /// A smaller source may need fewer stages or flags, and with those it may shrink again.
    fn reduce(
        &self,
        oracle: &Oracle,
        state: &mut State,
        mut tokens: Vec<Token>,
    ) -> Result<(), Error> {
        while !state.is_finished && !oracle.must_stop() {
            let watch = self.watch(oracle, Some(state), &tokens);
            let Shrunk { reduced, unconfirmed } = shrink(oracle, &state.setup, tokens, &watch);
            tokens = reduced.tokens;
            (state.text, state.unconfirmed) = (state.setup.text(&tokens), unconfirmed);
            self.save(state)?;
            oracle.check()?;
            let reduced_setup = reduce_options(oracle, state.setup.clone(), &state.text);
            let is_same = (reduced_setup.depth, &reduced_setup.level)
                == (state.setup.depth, &state.setup.level);
            state.is_finished = reduced.is_finished && is_same && !oracle.must_stop();
            state.setup = reduced_setup;
        }
        Ok(())
    }

    fn write(&self, result: &Minimized) -> Result<(), Error> {
        Ok(write_files(self.subject, result, &self.options.out)?)
    }
}

/// Counts from when the stop is first seen, which every wait polls for.
fn after_grace(stop: &CancelToken) -> CancelToken {
    let (stop, stopped) = (stop.clone(), OnceLock::new());
    CancelToken::when(move || {
        stop.is_cancelled() && stopped.get_or_init(Instant::now).elapsed() > GRACE
    })
}
