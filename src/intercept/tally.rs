//! Counts a supervisor's calls, and estimates the time that they saved.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::caller::is_running;
use super::{Bypass, Event, Timeline};
use crate::job::{Outcome, Record};
use crate::util::{Digest, Text};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub compiled: u64,
    pub hits: u64,
    /// Of the hits.
    pub remote_hits: u64,
    pub errors: u64,
    pub crashes: u64,
    pub rescued: u64,
    pub bypassed: u64,
}

/// What the per-user server has done.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerCounts {
    #[serde(flatten)]
    pub calls: Counts,
    pub builds: u64,
}

#[derive(Clone, Default)]
pub struct Tally {
    pub counts: Counts,
    /// The first job of each signature.
    pub crashes: BTreeMap<String, Digest>,
    pub bypasses: BTreeMap<Bypass, u64>,
    /// Calls that went to the per-user server instead.
    pub served_elsewhere: u64,
    /// The `build` commands whose jobs were taken.
    pub builds: u64,
    /// The source of the last call whose process went away, and when.
    pub abandoned: Option<(Text, Instant)>,
    /// The names under which `run`'s child has loaded the interposer.
    pub loaded_as: HashSet<Text>,
    pub savings: Savings,
    pub timeline: Timeline,
}

impl Tally {
    pub fn add(&mut self, event: &Event) {
        let counts = &mut self.counts;
        match event {
            Event::Finished { finished, .. } => match finished.record.outcome {
                Outcome::Ok if finished.cached => {
                    counts.hits += 1;
                    counts.remote_hits += u64::from(finished.is_remote_hit);
                }
                Outcome::Ok => counts.compiled += 1,
                Outcome::Error(_) => counts.errors += 1,
                Outcome::Crashed(ref crash) => {
                    counts.crashes += 1;
                    self.crashes.entry(crash.signature.clone()).or_insert(finished.id);
                }
            },
            Event::Rescued { .. } => counts.rescued += 1,
            Event::Unrecorded(_) => counts.crashes += 1,
            Event::Stopped(_) | Event::Refused(_) => counts.errors += 1,
            Event::Bypassed(why) => self.add_bypasses((*why).clone(), 1),
            Event::Crashed { .. } | Event::NotRescued { .. } | Event::Unstored(_) => {}
        }
    }

    pub fn server_counts(&self) -> ServerCounts {
        ServerCounts { calls: self.counts, builds: self.builds }
    }

    pub fn add_bypasses(&mut self, why: Bypass, count: u64) {
        if count > 0 {
            self.counts.bypassed += count;
            *self.bypasses.entry(why).or_default() += count;
        }
    }
}

/// A cautious estimate. comgr compiles one job at a time, so a process saves its jobs' compile times,
/// less the time that it spent in calls. Of processes that run side by side, only one counts.
#[derive(Clone, Default)]
pub struct Savings {
    of_earlier_processes: f64,
    side_by_side: HashMap<i32, Process>,
}

#[derive(Clone, Default)]
struct Process {
    seconds: f64,
    /// A repeated job would have been faster than its first compile, or in comgr's own cache.
    seen: HashSet<Digest>,
    last_reply: Option<Instant>,
}

impl Savings {
    /// Call this as a call ends.
    pub fn add(&mut self, pid: i32, record: &Record, is_hit: bool, elapsed: Duration) {
        if !self.side_by_side.contains_key(&pid)
            && !self.side_by_side.keys().any(|it| is_running(*it))
        {
            self.of_earlier_processes += self.of_current_processes();
            self.side_by_side.clear();
        }
        let process = self.side_by_side.entry(pid).or_default();
        // Threads' calls overlap.
        let since_reply = process.last_reply.replace(Instant::now()).map(|time| time.elapsed());
        let spent = elapsed.min(since_reply.unwrap_or(elapsed));
        let is_new = process.seen.insert(record.key);
        // Workers that share cores are slow, so a miss proves no saving.
        let without_us = match is_hit {
            true if is_new => record.duration,
            true => spent,
            false => record.duration.min(spent),
        };
        process.seconds += without_us.as_secs_f64() - spent.as_secs_f64();
    }

    fn of_current_processes(&self) -> f64 {
        self.side_by_side.values().map(|process| process.seconds).reduce(f64::max).unwrap_or(0.0)
    }

    pub fn seconds(&self) -> f64 {
        (self.of_earlier_processes + self.of_current_processes()).max(0.0)
    }
}
