//! One run of `minimize`: goes on from what is stored, reports progress, and stores as it goes.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Error;
use super::oracle::Oracle;
use super::reduce::syntax::{Token, count_tokens};
use super::stages::confirm::{confirm, limits_for};
use super::stages::findings::finish;
use super::stages::isolate::text_of;
use super::stages::options::reduce_options;
use super::stages::source::{Watcher, shrink};
use super::stages::start::start;
use super::state::{Minimized, State};
use crate::engine::Engine;
use crate::job::{Crash, Record, Size};
use crate::store::ReductionSize;
use crate::util::{Contents, Digest};

/// What `kill -9` can lose.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);

pub struct Options {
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
    pub engine: &'a Engine<'a>,
    /// Of the job that crashed, which may be only the last step of `record`.
    pub id: Digest,
    pub record: &'a Record,
    pub crash: &'a Crash,
    pub options: Options,
    pub is_interrupted: &'a AtomicBool,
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
        let (store, threads) = (self.engine.store(), self.options.threads);
        let limits = limits_for(self.record, self.crash, self.options.timeout, self.options.memory);
        let is_usable = |state: &State| {
            let is_same_bug = !self.crash.kind.is_limit() || state.bug.limits == limits;
            !self.options.start_over
                && state.compiler == self.engine.toolchain().compiler.content
                && is_same_bug
        };
        let stored = store.reduction(self.id)?.filter(is_usable);
        if let Some(state @ State { result: Some(result), .. }) = &stored
            && self.options.retest_with.is_none()
        {
            return Ok(Done {
                state: state.clone(),
                result: result.clone(),
                is_cached: true,
                is_resumed: false,
                tests: 0,
            });
        }

        let (bug, rate) = match &stored {
            Some(state) => (state.bug.clone(), state.rate),
            None => {
                (self.report)(Progress::Step("confirming the crash"));
                confirm(self.engine, self.record, self.crash, limits, threads)?
            }
        };
        if rate.crashes == 0 && !bug.needs_poison {
            return Err(Error::Gone(rate.runs));
        }
        let mut contents = Contents::default();
        if let Some(header) = self.record.job.precompiled_header() {
            contents.add(store.blob(header.content)?);
        }
        let mut oracle = Oracle::new(self.engine, bug, rate, threads, contents);
        let is_resumed = stored.is_some();
        let (mut state, tokens) = match stored {
            Some(state) => {
                let tokens = state.setup.tokens(&state.text);
                (state, tokens)
            }
            None => {
                (self.report)(Progress::Step("dropping headers, stages and flags"));
                let started = start(&oracle, self.record, rate)?;
                match oracle.bug.poisoned().filter(|_| !started.0.is_isolated) {
                    Some(poisoned) => {
                        let plain = std::mem::replace(&mut oracle.bug, poisoned);
                        let again = start(&oracle, self.record, rate)?;
                        if again.0.is_isolated {
                            again
                        } else {
                            oracle.bug = plain;
                            started
                        }
                    }
                    None => started,
                }
            }
        };
        self.reduce(&oracle, &mut state, tokens)?;

        (self.report)(Progress::Step("writing the reproducer and the report"));
        let result = finish(self, &oracle, &mut state, self.options.retest_with.as_deref())?;
        // One that was hurried lacks parts, and one with a retest is not what the next run asks for.
        if state.is_finished && !self.must_stop() && self.options.retest_with.is_none() {
            state.result = Some(result.clone());
        }
        self.save(&state)?;
        Ok(Done { state, result, is_cached: false, is_resumed, tests: oracle.tests() })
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

    pub(super) fn must_stop(&self) -> bool {
        self.is_interrupted.load(Ordering::Relaxed)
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
            // If the store is at fault, the save at the end says so.
            let _ = self.session.save(&State { text: text_of(tokens), ..self.state.clone() });
        }
    }
}
