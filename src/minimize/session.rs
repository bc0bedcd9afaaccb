//! Runs the stages of `minimize`, resuming from a stored checkpoint and saving new ones.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Error;
use super::bug::{Bug, Rate};
use super::oracle::Oracle;
use super::reduce::syntax::{Token, count_tokens};
use super::report::{render, write_files};
use super::scrub::Scrubber;
use super::setup::text_of;
use super::stages::confirm::{Confirmed, confirm, limits_for};
use super::stages::investigate::investigate;
use super::stages::options::reduce_options;
use super::stages::source::{Watcher, shrink};
use super::stages::start::{Isolated, start};
use super::state::{Minimized, State};
use crate::engine::Engine;
use crate::job::{Crash, Limits, Record, Shortcuts, Size};
use crate::store::ReductionSize;
use crate::util::write::prepare_dir;
use crate::util::{CancelToken, Contents, Digest};

/// The most work that `kill -9` can lose.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);

pub struct Options {
    pub out: PathBuf,
    pub shortcuts: Shortcuts,
    pub threads: NonZeroUsize,
    pub deadline: Option<Instant>,
    /// For each compile, in place of the recorded one.
    pub timeout: Option<Duration>,
    pub memory: Option<Size>,
    pub retest_with: Option<PathBuf>,
    /// Whether to ignore what is stored.
    pub start_over: bool,
}

pub enum Progress {
    Step(&'static str),
    Reducing { tokens: usize, tests: u64 },
}

pub struct Session<'a> {
    pub engine: &'a Engine,
    /// The ID of the job that crashed, which may be only the last step of `record`.
    pub id: Digest,
    pub record: &'a Record,
    pub crash: &'a Crash,
    pub options: Options,
    pub cancel: &'a CancelToken,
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
        prepare_dir(&self.options.out).map_err(crate::engine::Error::from)?;
        let limits = limits_for(self.record, self.crash, self.options.timeout, self.options.memory);
        let done = match self.checkpoint(limits)? {
            Some(ref state @ State { result: Some(ref result), .. })
                if self.options.retest_with.is_none() =>
            {
                Done {
                    state: state.clone(),
                    result: result.clone(),
                    is_cached: true,
                    is_resumed: false,
                    tests: 0,
                }
            }
            Some(state) => {
                let oracle = self.oracle(state.bug.clone(), state.rate)?;
                let tokens = state.setup.tokens(&state.text);
                Done { is_resumed: true, ..self.finish(Isolated { oracle, state, tokens })? }
            }
            None => self.finish(self.confirm_and_isolate(limits)?)?,
        };
        write_files(self.engine, self.record, &done.result, &self.options.out)?;
        Ok(done)
    }

    /// The stored state, if it is for this compiler and these limits.
    fn checkpoint(&self, limits: Limits) -> Result<Option<State>, Error> {
        let is_usable = |state: &State| {
            let is_same_bug = !self.crash.kind.is_limit() || state.bug.limits == limits;
            !self.options.start_over
                && state.compiler == self.engine.toolchain().compiler.content
                && is_same_bug
        };
        Ok(self.engine.store().reduction(self.id)?.filter(is_usable))
    }

    fn oracle(&self, bug: Bug, rate: Rate) -> Result<Oracle<'_>, Error> {
        let mut contents = Contents::default();
        if let Some(header) = self.record.job.precompiled_header() {
            contents.add(self.engine.store().blob(header.content)?);
        }
        Ok(Oracle::new(
            self.engine,
            bug,
            rate,
            self.options.threads,
            contents,
            self.options.shortcuts,
        ))
    }

    fn confirm_and_isolate(&self, limits: Limits) -> Result<Isolated<'_>, Error> {
        (self.report)(Progress::Step("confirming the crash"));
        let Confirmed { bug, rate } =
            confirm(self.engine, self.record, self.crash, limits, self.options.threads)?;
        if rate.crashes == 0 && !bug.needs_poison {
            return Err(Error::Gone(rate.runs));
        }
        (self.report)(Progress::Step("dropping headers, stages and flags"));
        Ok(start(self.oracle(bug, rate)?, self.record, rate)?)
    }

    fn finish(&self, Isolated { oracle, mut state, tokens }: Isolated) -> Result<Done, Error> {
        self.reduce(&oracle, &mut state, tokens)?;
        let scrubber = Scrubber::new(self.record);
        let scrubbed = scrubber.scrub(&state.text);
        if scrubbed != state.text && oracle.crashes(&state.setup, &scrubbed) {
            state.text = scrubbed;
        }

        (self.report)(Progress::Step("writing the reproducer and the report"));
        let retest_with = self.options.retest_with.as_deref();
        let findings =
            investigate(&oracle, self.record, &state, retest_with, &|| self.must_stop())?;
        let compiler = &self.engine.toolchain().compiler;
        let result = render(self.crash, compiler, &state, &findings, &scrubber);
        // An interrupted result is incomplete, and a retest is specific to this run.
        if state.is_finished && !self.must_stop() && retest_with.is_none() {
            state.result = Some(result.clone());
        }
        self.save(&state)?;
        Ok(Done { state, result, is_cached: false, is_resumed: false, tests: oracle.tests() })
    }

    /// A smaller source may need fewer stages or flags, and with those it may shrink again.
    fn reduce(
        &self,
        oracle: &Oracle,
        state: &mut State,
        mut tokens: Vec<Token>,
    ) -> Result<(), Error> {
        while !state.is_finished {
            self.save(state)?;
            let watch = Watch {
                session: self,
                oracle,
                state,
                latest: Mutex::new((count_tokens(&tokens), Instant::now())),
            };
            let reduced = shrink(oracle, &state.setup, tokens, &watch);
            tokens = reduced.tokens;
            state.text = text_of(&tokens);
            self.save(state)?;
            oracle.check()?;
            if !reduced.is_finished {
                break;
            }
            let reduced_setup = reduce_options(oracle, state.setup.clone(), &state.text);
            state.is_finished = (reduced_setup.depth, &reduced_setup.level)
                == (state.setup.depth, &state.setup.level);
            state.setup = reduced_setup;
        }
        Ok(())
    }

    fn must_stop(&self) -> bool {
        self.cancel.is_cancelled()
            || self.options.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn save(&self, state: &State) -> Result<(), Error> {
        let size = ReductionSize { tokens: state.tokens() as u32, is_finished: state.is_finished };
        Ok(self.engine.store().set_reduction(self.id, size, state)?)
    }
}

struct Watch<'a> {
    session: &'a Session<'a>,
    oracle: &'a Oracle<'a>,
    state: &'a State,
    /// The size so far, and when it was last stored.
    latest: Mutex<(usize, Instant)>,
}

impl Watcher for Watch<'_> {
    fn must_stop(&self) -> bool {
        self.session.must_stop()
    }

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
