//! Stores the progress of a reduction with its job, and resumes from that.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reduce::syntax::{Token, count_tokens};

use super::Error;
use super::oracle::Oracle;
use super::scrub::Scrubber;
use super::session::{Progress, Session};
use super::stages::source::Watcher;
use super::stages::start::Isolated;
use super::state::{Minimized, State};
use crate::job::Limits;
use crate::store::ReductionSize;

/// The most work that `kill -9` can lose.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);

impl Session<'_> {
    /// The stored state, if it is for this compiler and these limits.
    pub(super) fn checkpoint(&self, limits: Limits) -> Result<Option<State>, Error> {
        let is_usable = |State { bug, compiler, .. }: &State| {
            *compiler == self.subject.backend().comgr() && (!bug.is_limit() || bug.limits == limits)
        };
        let is_wanted = !self.options.start_over && self.options.pattern.is_none();
        let Some(job) = self.subject.job().filter(|_| is_wanted) else { return Ok(None) };
        Ok(job.engine.store().reductions().get(job.id)?.filter(is_usable))
    }

    /// A retest is specific to its run. Another user's result may hold this one's paths.
    pub(super) fn is_reusable(&self, result: &Minimized, scrubber: &Scrubber) -> bool {
        self.options.retest_with.is_none()
            && result.files.values().all(|text| scrubber.scrub(text) == *text)
    }

    /// `None` if the message now has another signature than the checkpoint knows.
    pub(super) fn resume(&self, mut state: State) -> Result<Option<Isolated<'_>>, Error> {
        let oracle = self.oracle(state.bug.clone())?.with_rate(state.rate);
        let crashes = |text: &String| oracle.crashes(&state.setup, text);
        if state.is_isolated
            && state.bug.has_message()
            && !crashes(&state.text)
            && !oracle.must_stop()
        {
            return Ok(None);
        }
        state.text = state.unconfirmed.take().filter(crashes).unwrap_or(state.text);
        state.result = None;
        Ok(Some(Isolated { tokens: state.setup.tokens(&state.text), oracle, state }))
    }

    pub(super) fn watch<'w>(
        &'w self,
        oracle: &'w Oracle,
        state: Option<&'w State>,
        tokens: &[Token],
    ) -> Watch<'w> {
        let latest = Mutex::new((count_tokens(tokens), Instant::now()));
        Watch { session: self, oracle, state, latest }
    }

    /// A job has one checkpoint, which is for its own failure. A run that was stopped before it had IR or
    /// had isolated the source has nothing to resume.
    pub(super) fn save(&self, state: &State) -> Result<(), Error> {
        let has_begun = state.is_isolated || state.is_finished || state.ir.is_some();
        let Some(job) = self.subject.job().filter(|_| has_begun && self.options.pattern.is_none())
        else {
            return Ok(());
        };
        let tokens = if state.is_isolated { state.tokens() } else { state.original_tokens };
        let size = ReductionSize { tokens: tokens as u32, is_finished: state.is_finished };
        Ok(job.engine.store().reductions().set(job.id, size, state)?)
    }
}

pub(super) struct Watch<'a> {
    session: &'a Session<'a>,
    oracle: &'a Oracle<'a>,
    /// The one whose text is being reduced.
    state: Option<&'a State>,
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
        if let Some(state) =
            self.state.filter(|_| is_proven && saved.elapsed() > CHECKPOINT_INTERVAL)
        {
            *saved = Instant::now();
            // A store error is reported by the final save.
            let _ = self.session.save(&State { text: state.setup.text(tokens), ..state.clone() });
        }
    }
}
