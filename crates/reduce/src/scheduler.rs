//! Tests edits on several threads, and merges the successful ones.
//!
//! After each success the passes restart from the first, so coarse edits always precede fine ones.
//! An edit that succeeded on tokens that have since changed is retested, merged with any others
//! like it. The result is therefore always a text that was itself tested.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::edit::{Edit, Patch, Positions};
use super::history::{EditHistory, identity};
use super::passes::Pass;
use super::syntax::Token;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Crashes,
    Compiles,
    /// An error, or another crash.
    Breaks,
    /// Test nothing more.
    Stop,
}

pub trait Judge: Sync {
    fn judge(&self, tokens: &[Token]) -> Verdict;

    fn must_stop(&self) -> bool {
        false
    }

    fn accepted(&self, _tokens: &[Token]) {}
}

pub struct Reduced {
    pub tokens: Vec<Token>,
    /// Whether no pass had anything left to try.
    pub is_finished: bool,
}

pub fn reduce(
    tokens: Vec<Token>,
    passes: &[Pass],
    threads: NonZeroUsize,
    judge: &impl Judge,
) -> Reduced {
    let state = State {
        positions: Positions::of(&tokens),
        tokens: tokens.into(),
        passes,
        next_pass: 0,
        proposed: VecDeque::new(),
        to_merge: Vec::new(),
        history: EditHistory::default(),
        running: 0,
        has_progressed: false,
        is_last_round: false,
        is_stopped: false,
    };
    let scheduler = Scheduler { state: Mutex::new(state), changed: Condvar::new() };
    std::thread::scope(|scope| {
        for _ in 1..threads.get() {
            // Near `ulimit -u`, fewer threads do the work.
            let _ = std::thread::Builder::new().spawn_scoped(scope, || scheduler.work(judge));
        }
        scheduler.work(judge);
    });
    let state = scheduler.state.lock();
    Reduced { tokens: state.tokens.to_vec(), is_finished: !state.is_stopped }
}

struct Scheduler<'a> {
    state: Mutex<State<'a>>,
    changed: Condvar,
}

struct State<'a> {
    tokens: Arc<[Token]>,
    positions: Positions,
    passes: &'a [Pass],
    next_pass: usize,
    proposed: VecDeque<Edit>,
    /// Edits that succeeded on earlier tokens, grouped for retesting.
    to_merge: Vec<Vec<Patch>>,
    history: EditHistory,
    running: usize,
    has_progressed: bool,
    /// Earlier rounds may skip passes that have edits only for headers.
    is_last_round: bool,
    is_stopped: bool,
}

struct Attempt {
    base: Arc<[Token]>,
    edit: Edit,
    /// What the edit was merged from, if it was.
    merged: Vec<Patch>,
}

impl<'a> Scheduler<'a> {
    fn work(&self, judge: &impl Judge) {
        let mut state = self.state.lock();
        while !state.is_stopped {
            let attempt = state.next_attempt(judge);
            if judge.must_stop() {
                state.is_stopped = true;
                self.changed.notify_all();
            } else if let Some(attempt) = attempt {
                state.running += 1;
                drop(state);
                let candidate = attempt.edit.applied_to(&attempt.base, 0..attempt.base.len());
                let verdict = judge.judge(&candidate);
                state = self.state.lock();
                state.running -= 1;
                if state.conclude(attempt, candidate, verdict) {
                    judge.accepted(&state.tokens);
                }
                self.changed.notify_all();
            } else if state.running > 0 {
                self.changed.wait(&mut state);
            } else if std::mem::take(&mut state.has_progressed) {
                state.history.doubt();
                state.next_pass = 0;
            } else if !std::mem::replace(&mut state.is_last_round, true) {
                state.next_pass = 0;
            } else {
                break;
            }
        }
    }
}

impl State<'_> {
    fn next_attempt(&mut self, judge: &impl Judge) -> Option<Attempt> {
        while let Some(merged) = self.to_merge.pop() {
            let edit: Edit =
                merged.iter().filter_map(|patch| patch.rebased(&self.positions)).collect();
            if edit.spans().next().is_some() {
                return Some(Attempt { base: self.tokens.clone(), edit, merged });
            }
        }
        loop {
            while let Some(edit) = self.proposed.pop_front() {
                if self.history.is_worth_trying(&edit, identity(&edit, &self.tokens)) {
                    return Some(Attempt { base: self.tokens.clone(), edit, merged: Vec::new() });
                }
            }
            let history = &self.history;
            let is_new = |edit: &Edit| !history.has_tried(identity(edit, &self.tokens));
            let (pass, edits) = super::passes::first_to_propose(
                self.passes.get(self.next_pass..)?,
                &self.tokens,
                !self.is_last_round,
                is_new,
                || judge.must_stop(),
            )?;
            (self.next_pass, self.proposed) = (self.next_pass + pass + 1, edits.into());
        }
    }

    /// Returns whether the tokens have changed.
    fn conclude(
        &mut self,
        Attempt { base, edit, mut merged }: Attempt,
        candidate: Vec<Token>,
        verdict: Verdict,
    ) -> bool {
        match verdict {
            Verdict::Stop => self.is_stopped = true,
            Verdict::Crashes if Arc::ptr_eq(&base, &self.tokens) => {
                self.positions = Positions::of(&candidate);
                self.history.follow(&self.positions);
                (self.tokens, self.next_pass, self.has_progressed) = (candidate.into(), 0, true);
                self.proposed.clear();
                return true;
            }
            Verdict::Crashes => match self.to_merge.last_mut() {
                Some(group) => group.push(edit.anchored(&base)),
                None => self.to_merge.push(vec![edit.anchored(&base)]),
            },
            _ if merged.len() > 1 => {
                let half = merged.split_off(merged.len() / 2);
                self.to_merge.extend([half, merged]);
            }
            Verdict::Compiles => {
                let deletion = edit.inserted().next().is_none().then(|| edit.anchored(&base));
                self.history.note_cure(identity(&edit, &base), deletion, &self.positions);
            }
            Verdict::Breaks => {}
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::super::passes::FOR_LINES;
    use super::super::syntax::lines;
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    /// Crashes while one line of each set is left, so two successes may not hold together.
    struct Needs(Vec<BTreeSet<u8>>);

    impl Needs {
        fn holds(&self, tokens: &[Token]) -> bool {
            self.0
                .iter()
                .all(|any| tokens.iter().any(|line| any.contains(&line.text.parse().unwrap())))
        }
    }

    impl Judge for Needs {
        fn judge(&self, tokens: &[Token]) -> Verdict {
            std::thread::sleep(std::time::Duration::from_micros(50));
            if self.holds(tokens) { Verdict::Crashes } else { Verdict::Compiles }
        }

        fn accepted(&self, tokens: &[Token]) {
            assert!(self.holds(tokens));
        }
    }

    proptest! {
            #![proptest_config(crate::seeded())]

            #[test]
            fn the_result_holds_and_has_no_line_to_spare(
                needs in prop::collection::vec(prop::collection::btree_set(0..40_u8, 1..4), 0..6),
                threads in 1..6_usize,
            ) {
                let needs = Needs(needs);
    let text = (0..40).map(|line| format!("{line}\n")).collect::<String>();
                let reduced = reduce(lines(&text), FOR_LINES, threads.try_into().unwrap(), &needs);
                prop_assert!(reduced.is_finished && needs.holds(&reduced.tokens));
                for spare in 0..reduced.tokens.len() {
                    let mut fewer = reduced.tokens.clone();
                    fewer.remove(spare);
                    prop_assert!(!needs.holds(&fewer));
                }
            }
        }
}
