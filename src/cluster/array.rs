//! Submits a job array, polls it, and resubmits lost shards.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use super::plan::Split;
use super::slurm::Slurm;
use super::task::{Status, Task};
use super::{Error, WorkDir};
use crate::util::{CancelToken, Text};

/// A shard that makes progress on each attempt is resubmitted without limit.
const MAX_STALLED_ATTEMPTS: u32 = 3;
/// The polling interval grows, since each query puts load on Slurm's controller.
const PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(20));
/// Applies only when no shard is running. Until then a rejected submission is retried without
/// limit.
const MAX_REFUSALS: u32 = 3;
/// The controller may be restarting.
const MAX_OUTAGE: Duration = Duration::from_secs(600);
const TICK: Duration = Duration::from_millis(50);

pub struct Array<'a> {
    pub work: &'a WorkDir,
    pub split: &'a Split,
    pub script: &'a Path,
    pub cancel: &'a CancelToken,
    pub report: &'a dyn Fn(Event),
}

pub enum Event<'a> {
    Submitted {
        id: u32,
        shards: usize,
        keys: usize,
    },
    Lost {
        shard: u32,
        state: &'a str,
    },
    Postponed(&'a Error),
    Delayed {
        reason: &'a str,
        remedy: &'a str,
    },
    Progress {
        ended: usize,
        total: usize,
        running: usize,
        waiting: usize,
        why_waiting: Option<&'a str>,
    },
}

#[derive(Default)]
struct Attempt {
    /// None until it is submitted.
    array: Option<u32>,
    furthest: usize,
    stalled: u32,
}

#[derive(Default)]
struct Submissions {
    has_succeeded: bool,
    is_postponed: bool,
    idle_refusals: u32,
}

impl Array<'_> {
    /// Leaves no job in the queue, even on an error.
    pub fn run(&self, slurm: &mut Slurm) -> Result<(), Error> {
        self.work.forget_reports();
        let ended = self.watch(slurm);
        // Also after a success: an sbatch that timed out may still have submitted its job.
        let _ = slurm.cancel();
        ended
    }

    fn watch(&self, slurm: &mut Slurm) -> Result<(), Error> {
        let mut open: BTreeMap<u32, Attempt> =
            self.split.keys.keys().map(|shard| (*shard, Attempt::default())).collect();
        let started = Instant::now();
        let mut last_reply = Instant::now();
        let mut submissions = Submissions::default();
        let mut told_reasons = HashSet::new();
        while !open.is_empty() {
            self.submit(slurm, &mut open, &mut submissions)?;
            self.pause((started.elapsed() / 20).clamp(PAUSES.0, PAUSES.1))?;
            let tasks = match slurm.tasks() {
                Err(_) if last_reply.elapsed() < MAX_OUTAGE => continue,
                other => other?,
            };
            last_reply = Instant::now();
            let living = self.settle(slurm, &tasks, &mut open)?;
            let (running, waiting): (Vec<&Task>, Vec<_>) =
                living.into_iter().partition(|task| task.status() == Status::Running);
            for task in &waiting {
                match task.status() {
                    Status::Blocked { remedy } if running.is_empty() => {
                        return Err(Error::Blocked { reason: task.reason.clone().into(), remedy });
                    }
                    Status::Delayed { remedy } if told_reasons.insert(task.reason.clone()) => {
                        (self.report)(Event::Delayed { reason: &task.reason, remedy });
                    }
                    _ => {}
                }
            }
            let ended = |(shard, keys): (&u32, &usize)| match open.contains_key(shard) {
                true => self.work.progress(*shard).0.min(*keys),
                false => *keys,
            };
            (self.report)(Event::Progress {
                ended: self.split.keys.iter().map(ended).sum(),
                total: self.split.keys.values().sum(),
                running: running.len(),
                waiting: waiting.len(),
                why_waiting: waiting.iter().map(|task| &*task.reason).find(|it| *it != "None"),
            });
        }
        Ok(())
    }

    /// Our running shards count against the submit limit, so a rejection may be temporary.
    fn submit(
        &self,
        slurm: &mut Slurm,
        open: &mut BTreeMap<u32, Attempt>,
        past: &mut Submissions,
    ) -> Result<(), Error> {
        let shards: Vec<u32> =
            open.iter().filter(|(_, it)| it.array.is_none()).map(|(shard, _)| *shard).collect();
        if shards.is_empty() {
            return Ok(());
        }
        match slurm.submit(self.script, &shards) {
            Ok(id) => {
                *past = Submissions { has_succeeded: true, ..Submissions::default() };
                self.work.record_cluster(slurm.cluster.as_deref())?;
                open.values_mut().for_each(|attempt| _ = attempt.array.get_or_insert(id));
                let keys = shards.iter().map(|shard| self.split.keys[shard]).sum();
                (self.report)(Event::Submitted { id, shards: shards.len(), keys });
            }
            Err(error) => {
                past.idle_refusals += u32::from(shards.len() == open.len());
                if !past.has_succeeded || past.idle_refusals > MAX_REFUSALS {
                    return Err(error);
                } else if !std::mem::replace(&mut past.is_postponed, true) {
                    (self.report)(Event::Postponed(&error));
                }
            }
        }
        Ok(())
    }

    /// Removes finished shards and marks lost ones for resubmission. Returns the remaining tasks.
    fn settle<'t>(
        &self,
        slurm: &Slurm,
        tasks: &'t [Task],
        open: &mut BTreeMap<u32, Attempt>,
    ) -> Result<Vec<&'t Task>, Error> {
        let mut living = Vec::new();
        for (shard, mut attempt) in std::mem::take(open) {
            let task = tasks.iter().find(|it| (Some(it.array), it.index) == (attempt.array, shard));
            let last_state = match task.map(|task| (task, task.status())) {
                None => attempt.array.map(|_| "gone from the queue"),
                Some((task, Status::Ended)) => Some(&*task.state),
                Some((task, Status::FailedToStart)) if slurm.cancel_task(task).is_ok() => {
                    Some(&*task.reason)
                }
                Some((task, _)) => {
                    living.push(task);
                    None
                }
            };
            if let Some(state) = last_state {
                if self.is_done(shard, state, &mut attempt)? {
                    continue;
                }
                attempt.array = None;
            }
            open.insert(shard, attempt);
        }
        Ok(living)
    }

    /// For a shard whose job has ended, or that Slurm has forgotten.
    fn is_done(&self, shard: u32, state: &str, attempt: &mut Attempt) -> Result<bool, Error> {
        let (ended, is_done) = self.work.progress(shard);
        // NFS may take a minute to show the shard's progress file.
        if is_done || state == "COMPLETED" {
            return Ok(true);
        } else if let Some(reason) = self.work.refusal(shard) {
            return Err(Error::Refused { shard, reason: reason.into() });
        }
        attempt.stalled = if ended > attempt.furthest { 0 } else { attempt.stalled + 1 };
        attempt.furthest = attempt.furthest.max(ended);
        if attempt.stalled == MAX_STALLED_ATTEMPTS {
            let log = format!("shard-{shard}.log");
            let text = self
                .work
                .read(&log)
                .unwrap_or("(there is none; can the nodes see this directory?)".into());
            let last_message = Text::from(text.lines().next_back().unwrap_or_default());
            return Err(Error::Stuck {
                shard,
                attempts: attempt.stalled,
                state: state.into(),
                log: self.work.path().join(log).into(),
                last_message,
            });
        }
        (self.report)(Event::Lost { shard, state });
        Ok(false)
    }

    fn pause(&self, time: Duration) -> Result<(), Error> {
        let end = Instant::now() + time;
        while !self.cancel.is_cancelled() {
            if Instant::now() >= end {
                return Ok(());
            }
            std::thread::sleep(TICK);
        }
        Err(Error::Interrupted)
    }
}
