//! Reduces the source, testing each candidate in the sandbox.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use reduce::syntax::Token;
use reduce::{Judge, Reduced, Verdict, reduce};

use crate::job::{CrashKind, Limits};
use crate::minimize::oracle::Oracle;
use crate::minimize::setup::Setup;
use crate::util::Digest;

/// A candidate with more tokens than this may be slow without hanging.
const MAX_TOKENS_FOR_SHORT_LIMIT: usize = 20_000;

pub trait Watcher: Sync {
    fn tested(&self);
    /// Tokens that hang only under the shortened timeout are not proven.
    fn shrunk(&self, tokens: &[Token], is_proven: bool);
}

struct Compiler<'a> {
    oracle: &'a Oracle<'a>,
    setup: &'a Setup,
    watcher: &'a dyn Watcher,
    verdicts: Mutex<HashMap<Digest, Verdict>>,
    /// Each text accepted as a hang under the shortened timeout, in order.
    shortened: Mutex<Vec<Vec<Token>>>,
}

pub struct Shrunk {
    pub reduced: Reduced,
    /// A smaller text, if there was no time to check that it hangs for the whole timeout.
    pub unconfirmed: Option<String>,
}

pub fn shrink(oracle: &Oracle, setup: &Setup, tokens: Vec<Token>, watcher: &dyn Watcher) -> Shrunk {
    let judge = Compiler {
        oracle,
        setup,
        watcher,
        verdicts: Mutex::default(),
        shortened: Mutex::default(),
    };
    let mut reduced = reduce(tokens.clone(), setup.passes(), oracle.threads, &judge);
    let shortened = judge.shortened.into_inner();
    let still_hangs = |tokens: &Vec<Token>| oracle.crashes(setup, &setup.text(tokens));
    let mut unconfirmed = None;
    if shortened.last().is_some_and(|last| !still_hangs(last)) {
        unconfirmed = oracle.must_stop().then(|| setup.text(&reduced.tokens));
        reduced.is_finished &= unconfirmed.is_none();
        // The hang turned into a slow compile. Go back to the last text that exceeds the full
        // timeout.
        reduced.tokens =
            shortened[..shortened.partition_point(still_hangs)].last().cloned().unwrap_or(tokens);
    }
    Shrunk { reduced, unconfirmed }
}

impl Compiler<'_> {
    /// Each successful test of a hang takes the whole timeout, so reduce with a shorter one.
    fn limits(&self, tokens: &[Token]) -> Limits {
        let limits = self.oracle.bug.limits;
        let short = (limits.time / 4).clamp(Duration::from_millis(500), Duration::from_secs(1));
        let is_shortened = self.oracle.bug.kind() == Some(CrashKind::Timeout)
            && tokens.len() < MAX_TOKENS_FOR_SHORT_LIMIT;
        Limits { time: if is_shortened { short.min(limits.time) } else { limits.time }, ..limits }
    }
}

impl Judge for Compiler<'_> {
    fn judge(&self, tokens: &[Token]) -> Verdict {
        let text = self.setup.text(tokens);
        let digest = Digest::of(text.as_bytes());
        let verdicts = || self.verdicts.lock();
        if let Some(verdict) = verdicts().get(&digest) {
            return *verdict;
        }
        let verdict = self.oracle.verdict_under(self.limits(tokens), self.setup, &text);
        verdicts().insert(digest, verdict);
        self.watcher.tested();
        verdict
    }

    fn must_stop(&self) -> bool {
        self.oracle.must_stop()
    }

    fn accepted(&self, tokens: &[Token]) {
        let is_proven = self.limits(tokens) == self.oracle.bug.limits;
        if !is_proven {
            self.shortened.lock().push(tokens.to_vec());
        }
        self.watcher.shrunk(tokens, is_proven);
    }
}
