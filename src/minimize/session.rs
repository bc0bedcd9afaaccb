//! Runs the stages of `minimize`, resuming from a stored checkpoint and saving new ones.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reduce::syntax::{Token, count_tokens};
use regex_lite::Regex;

use super::Error;
use super::bug::{Bug, Rate, Symptom};
use super::oracle::Oracle;
use super::report::{render, write_files};
use super::scrub::Scrubber;
use super::setup::text_of;
use super::stages::confirm::{confirm, limits_for, recorded_bug};
use super::stages::investigate::Investigator;
use super::stages::ir;
use super::stages::isolate::is_large;
use super::stages::narrow::narrow;
use super::stages::options::reduce_options;
use super::stages::source::{Shrunk, Watcher, shrink};
use super::stages::start::{Isolated, start};
use super::state::{Minimized, State};
use crate::engine::{self, CompileOptions, Engine, Replay};
use crate::job::{Limits, Record, Shortcuts, Size};
use crate::store::ReductionSize;
use crate::util::write::{prepare_dir, write_output};
use crate::util::{CancelToken, Contents, Digest};

/// After a stop, this is left for confirming the crash and for making its reproducer.
const GRACE: Duration = Duration::from_millis(2_500);
/// The most work that `kill -9` can lose.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);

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
    Wrote(PathBuf),
    Reducing { tokens: usize, tests: u64 },
}

pub struct Session<'a> {
    pub engine: &'a Engine,
    /// The ID of the job that crashed, which may be only the last step of `record`.
    pub id: Digest,
    pub record: &'a Record,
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
        let limits = limits_for(self.record, self.options.timeout, self.options.memory);
        let checkpoint = self.checkpoint(limits)?;
        if let Some(state @ State { result: Some(result), .. }) =
            checkpoint.as_ref().filter(|_| self.options.retest_with.is_none())
        {
            self.write(result)?;
            return Ok(Done {
                state: state.clone(),
                result: result.clone(),
                is_cached: true,
                is_resumed: false,
                tests: 0,
            });
        }
        let replay = Replay::load(self.engine.store(), self.record, limits, self.stop.clone())?;
        let grace = after_grace(self.stop);
        let is_resumed = checkpoint.is_some();
        let isolated = match checkpoint {
            Some(state) => self.resume(state)?,
            None => self.confirm_and_isolate(&replay, &grace)?,
        };
        Ok(Done { is_resumed, ..self.finish(isolated, &replay, &grace)? })
    }

    /// The stored state, if it is for this compiler and these limits.
    fn checkpoint(&self, limits: Limits) -> Result<Option<State>, Error> {
        let is_usable = |State { bug, compiler, .. }: &State| {
            *compiler == self.engine.toolchain().compiler.content
                && (!bug.is_limit() || bug.limits == limits)
        };
        if self.options.start_over || self.options.pattern.is_some() {
            return Ok(None);
        }
        Ok(self.engine.store().reductions().get(self.id)?.filter(is_usable))
    }

    fn oracle(&self, bug: Bug, rate: Rate) -> Result<Oracle<'_>, Error> {
        let mut contents = Contents::default();
        if let Some(header) = self.record.job.precompiled_header() {
            contents.add(self.engine.store().blob(header.content)?);
        }
        let options = CompileOptions {
            shortcuts: self.options.shortcuts,
            cancel: self.stop.clone(),
            ..CompileOptions::default()
        };
        Ok(Oracle::new(self.engine, bug, rate, self.options.threads, contents, options))
    }

    fn resume(&self, mut state: State) -> Result<Isolated<'_>, Error> {
        let oracle = self.oracle(state.bug.clone(), state.rate)?;
        if let Some(text) =
            state.unconfirmed.take().filter(|text| oracle.crashes(&state.setup, text))
        {
            state.text = text;
        }
        Ok(Isolated { tokens: state.setup.tokens(&state.text), oracle, state })
    }

    fn confirm_and_isolate(
        &self,
        replay: &Replay,
        grace: &CancelToken,
    ) -> Result<Isolated<'_>, Error> {
        let patient = Replay { cancel: grace.clone(), ..replay.clone() };
        let bug = recorded_bug(self.engine, &patient, self.options.pattern.as_ref())?;
        (self.report)(Progress::Step("confirming the crash"));
        let (bug, rate) = confirm(self.engine, &patient, bug, self.options.threads)?;
        if rate.crashes == 0 && !bug.needs_poison && !grace.is_cancelled() {
            return Err(if bug.symptom == Symptom::Diagnostic {
                Error::NoMatch
            } else {
                Error::Gone(rate.runs)
            });
        }
        prepare_dir(&self.options.out).map_err(engine::Error::from)?;
        (self.report)(Progress::Step("dropping headers, stages and flags"));
        Ok(start(self.oracle(bug, rate)?, replay, rate)?)
    }

    fn finish(
        &self,
        Isolated { oracle, mut state, mut tokens }: Isolated,
        replay: &Replay,
        grace: &CancelToken,
    ) -> Result<Done, Error> {
        prepare_dir(&self.options.out).map_err(engine::Error::from)?;
        self.save(&state)?;
        let investigator = Investigator::new(oracle.until(grace), replay, &state)?;
        let scrubber = Scrubber::new(self.record);
        if state.is_isolated && !state.is_finished && is_large(&tokens) {
            if let Some(ir) = investigator.early_ir(&state)? {
                let path = self.options.out.join(ir::FILE);
                write_output(&path, scrubber.scrub(&ir.with_run_line()).as_bytes())
                    .map_err(engine::Error::from)?;
                (self.report)(Progress::Wrote(path));
            }
            if state.setup.is_hip() {
                (self.report)(Progress::Step("finding the function that crashes"));
                let watch = self.watch(&oracle, &state, &tokens);
                tokens =
                    narrow(&oracle, &state.setup, tokens, &|tokens| watch.shrunk(tokens, true));
                state.text = text_of(&tokens);
            }
            state.setup = reduce_options(&oracle, state.setup.clone(), &state.text);
        }
        self.reduce(&oracle, &mut state, tokens)?;
        let scrubbed = scrubber.scrub(&state.text);
        if scrubbed != state.text && oracle.until(grace).crashes(&state.setup, &scrubbed) {
            state.text = scrubbed;
        }

        (self.report)(Progress::Step("writing the reproducer and the report"));
        let retest_with = self.options.retest_with.as_deref();
        let mut findings = investigator.findings(&mut state, retest_with)?;
        let (crash, compiler) = (self.record.outcome.crash(), &self.engine.toolchain().compiler);
        self.write(&render(crash, compiler, &state, &findings, &scrubber))?;
        (self.report)(Progress::Step("looking for workarounds"));
        investigator.add_variants(&mut findings, &state)?;
        let result = render(crash, compiler, &state, &findings, &scrubber);
        // An interrupted result is incomplete, and a retest is specific to this run.
        if state.is_finished && !findings.is_cut_short && retest_with.is_none() {
            state.result = Some(result.clone());
        }
        self.save(&state)?;
        self.write(&result)?;
        state.is_finished &= !findings.is_cut_short;
        Ok(Done { state, result, is_cached: false, is_resumed: false, tests: oracle.tests() })
    }

    /// A smaller source may need fewer stages or flags, and with those it may shrink again.
    fn reduce(
        &self,
        oracle: &Oracle,
        state: &mut State,
        mut tokens: Vec<Token>,
    ) -> Result<(), Error> {
        while !state.is_finished && !oracle.must_stop() {
            let watch = self.watch(oracle, state, &tokens);
            let Shrunk { reduced, unconfirmed } = shrink(oracle, &state.setup, tokens, &watch);
            tokens = reduced.tokens;
            (state.text, state.unconfirmed) = (text_of(&tokens), unconfirmed);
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

    fn watch<'w>(&'w self, oracle: &'w Oracle, state: &'w State, tokens: &[Token]) -> Watch<'w> {
        Watch {
            session: self,
            oracle,
            state,
            latest: Mutex::new((count_tokens(tokens), Instant::now())),
        }
    }

    fn write(&self, result: &Minimized) -> Result<(), Error> {
        Ok(write_files(self.engine, self.record, result, &self.options.out)?)
    }

    /// A job has one checkpoint, which is for its own failure. A run that was stopped before it
    /// isolated the source has nothing to resume.
    fn save(&self, state: &State) -> Result<(), Error> {
        if self.options.pattern.is_some() || !(state.is_isolated || state.is_finished) {
            return Ok(());
        }
        let size = ReductionSize { tokens: state.tokens() as u32, is_finished: state.is_finished };
        Ok(self.engine.store().reductions().set(self.id, size, state)?)
    }
}

/// Counts from when the stop is first seen, which every wait polls for.
fn after_grace(stop: &CancelToken) -> CancelToken {
    let (stop, stopped) = (stop.clone(), OnceLock::new());
    CancelToken::when(move || {
        stop.is_cancelled() && stopped.get_or_init(Instant::now).elapsed() > GRACE
    })
}

struct Watch<'a> {
    session: &'a Session<'a>,
    oracle: &'a Oracle<'a>,
    state: &'a State,
    /// The size so far, and when it was last stored.
    latest: Mutex<(usize, Instant)>,
}

impl Watcher for Watch<'_> {
    fn tested(&self) {
        let (tokens, _) = *self.latest.lock();
        (self.session.report)(Progress::Reducing { tokens, tests: self.oracle.tests() });
    }

    fn shrunk(&self, tokens: &[Token], is_proven: bool) {
        let (size, saved) = &mut *self.latest.lock();
        *size = count_tokens(tokens);
        if is_proven && saved.elapsed() > CHECKPOINT_INTERVAL {
            *saved = Instant::now();
            // A store error is reported by the final save.
            let _ = self.session.save(&State { text: text_of(tokens), ..self.state.clone() });
        }
    }
}
