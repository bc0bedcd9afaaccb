//! Starts a program's compile on an idle core while its IR is still being looked up, if the last lookup
//! for that source failed. A hit cancels the compile.

use std::collections::HashSet;
use std::ops::ControlFlow;

use parking_lot::Mutex;

use super::ir_key::IrLookup;
use super::runner::Runner;
use super::{Error, Finished, Request};
use crate::sandbox::Run;
use crate::util::Digest;
use crate::util::parallel::both;

const MAX_REMEMBERED: usize = 1_024;

#[derive(Default)]
pub struct Race {
    /// The similar keys whose last front end led to no hit.
    missed: Mutex<HashSet<Digest>>,
}

impl Race {
    /// Breaks with a hit, or else continues with the compile's run.
    pub fn run(
        &self,
        runner: &Runner,
        request: &Request,
        lookup: &mut IrLookup,
        find: impl FnOnce(&mut IrLookup) -> Result<Option<Finished>, Error>,
        compile: impl Fn(&Request) -> Result<Run, Error> + Sync,
    ) -> Result<ControlFlow<Finished, Run>, Error> {
        let similar = lookup.similar_key();
        let has_missed = similar.is_some_and(|it| self.missed.lock().remove(&it));
        let (early, hit) = if has_missed && request.options.is_call && runner.idle_cores() > 1 {
            let mut early = request.clone();
            early.options.cancel = request.options.cancel.child();
            let find_or_cancel = || {
                let hit = find(lookup);
                if !matches!(hit, Ok(None)) {
                    early.options.cancel.cancel();
                }
                hit
            };
            both(|| Some(compile(&early)), find_or_cancel)
        } else {
            (None, find(lookup))
        };
        if let Some(hit) = hit? {
            return Ok(ControlFlow::Break(hit));
        }
        if lookup.has_run_front_end() {
            let mut missed = self.missed.lock();
            if missed.len() == MAX_REMEMBERED {
                missed.clear();
            }
            missed.extend(similar);
        }
        early.unwrap_or_else(|| lookup.beside(|| compile(request))).map(ControlFlow::Continue)
    }
}
