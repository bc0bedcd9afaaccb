//! Where a program's time in comgr went: by kernel, and if asked for, call by call.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::caller;
use crate::clang::code_object::kernel_names;
use crate::engine::Finished;
use crate::job::{ActionKind, Outcome};
use crate::util::{Digest, Text};

/// Later calls are left out of a trace.
const MAX_CALLS: usize = 1_000_000;

#[derive(Clone, Default)]
pub struct Timeline {
    pub chains: Vec<Chain>,
    /// `None` unless a trace is wanted.
    pub calls: Option<Vec<TimedCall>>,
    /// The chain that each process's unused outputs belong to. Only an object tells its kernels' names.
    by_output: HashMap<(i32, Digest), usize>,
    ranks: HashMap<i32, Option<u32>>,
}

/// The calls from one source to its code object.
#[derive(Clone)]
pub struct Chain {
    pub source: Text,
    pub kernels: Vec<String>,
    pub compiling: Duration,
}

#[derive(Clone)]
pub struct TimedCall {
    pub chain: usize,
    pub job: Digest,
    pub action: Option<ActionKind>,
    pub ending: &'static str,
    pub pid: i32,
    pub rank: Option<u32>,
    pub started: SystemTime,
    pub elapsed: Duration,
}

impl Timeline {
    /// Call this as a call ends.
    pub fn add(&mut self, pid: i32, finished: &Finished, elapsed: Duration) {
        let record = &finished.record;
        let is_traced = self.calls.as_ref().is_some_and(|calls| calls.len() < MAX_CALLS);
        let earlier = record.job.source().and_then(|it| self.by_output.remove(&(pid, it.content)));
        let at = match earlier {
            Some(at) => at,
            None if finished.cached && !is_traced => return,
            None => {
                let (kernels, compiling) = Default::default();
                self.chains.push(Chain { source: record.job.source_name(), kernels, compiling });
                self.chains.len() - 1
            }
        };
        self.by_output.extend(record.results().map(|output| ((pid, output.content), at)));
        let chain = &mut self.chains[at];
        if !finished.cached {
            chain.compiling += record.duration;
        }
        if chain.kernels.is_empty() {
            chain.kernels = finished.result.as_deref().map(kernel_names).unwrap_or_default();
        }
        if let Some(calls) = self.calls.as_mut().filter(|_| is_traced) {
            calls.push(TimedCall {
                chain: at,
                job: finished.id,
                action: record.job.actions.last().map(|action| action.kind),
                ending: ending(finished),
                pid,
                rank: *self.ranks.entry(pid).or_insert_with(|| caller::rank(pid)),
                started: SystemTime::now() - elapsed,
                elapsed,
            });
        }
    }

    /// The sum over all workers.
    pub fn compiling(&self) -> Duration {
        self.chains.iter().map(|chain| chain.compiling).sum()
    }

    pub fn slowest(&self, count: usize) -> Vec<&Chain> {
        let mut compiled = Vec::from_iter(self.chains.iter().filter(|it| !it.compiling.is_zero()));
        compiled.sort_by_key(|chain| std::cmp::Reverse(chain.compiling));
        compiled.truncate(count);
        compiled
    }
}

fn ending(finished: &Finished) -> &'static str {
    match finished.record.outcome {
        Outcome::Ok if finished.is_remote_hit => "remote hit",
        Outcome::Ok if finished.is_ir_hit => "IR hit",
        Outcome::Ok if finished.cached => "direct hit",
        Outcome::Ok => "compiled",
        ref failure => failure.name(),
    }
}
