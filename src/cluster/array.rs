//! Sees a job array through: submits it, watches it, and submits again what was lost.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::slurm::Task;
use super::{Error, Slurm, Split, WorkFolder};
use crate::job::Text;

/// A shard that gets further each time is submitted any number of times.
const MOST_FRUITLESS_ATTEMPTS: u32 = 3;
/// Each question is a load on Slurm's controller, so a long run asks seldom.
const PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(20));
/// The controller may be restarting.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
const TICK: Duration = Duration::from_millis(50);

pub struct Array<'a> {
    pub work: &'a WorkFolder,
    pub split: &'a Split,
    pub script: &'a Path,
    pub is_interrupted: &'a AtomicBool,
    pub report: &'a dyn Fn(News),
}

pub enum News<'a> {
    Submitted { id: u32, shards: &'a [u32] },
    Lost { shard: u32, state: &'a str },
    Progress { ended: usize, running: usize, waiting: usize, why_waiting: Option<&'a str> },
}

#[derive(Default)]
struct Attempt {
    /// None until it is submitted.
    array: Option<u32>,
    furthest: usize,
    fruitless: u32,
}

impl Array<'_> {
    /// However this ends, none of its jobs is left in the queue.
    pub fn run(&self, slurm: &mut Slurm) -> Result<(), Error> {
        self.work.forget_reports();
        self.watch(slurm).inspect_err(|_| _ = slurm.cancel())
    }

    fn watch(&self, slurm: &mut Slurm) -> Result<(), Error> {
        let mut open: BTreeMap<u32, Attempt> =
            self.split.keys.keys().map(|shard| (*shard, Attempt::default())).collect();
        let (started, mut last_answer) = (Instant::now(), Instant::now());
        while !open.is_empty() {
            let shards: Vec<u32> =
                open.iter().filter(|(_, it)| it.array.is_none()).map(|(shard, _)| *shard).collect();
            if !shards.is_empty() {
                let id = slurm.submit(self.script, &shards)?;
                open.values_mut().for_each(|attempt| _ = attempt.array.get_or_insert(id));
                (self.report)(News::Submitted { id, shards: &shards });
            }
            self.pause((started.elapsed() / 20).clamp(PAUSES.0, PAUSES.1))?;
            let tasks = match slurm.tasks() {
                Err(_) if last_answer.elapsed() < LONGEST_SILENCE => continue,
                other => other?,
            };
            last_answer = Instant::now();
            let mut living = Vec::new();
            for (shard, mut attempt) in std::mem::take(&mut open) {
                match tasks
                    .iter()
                    .find(|task| (Some(task.array), task.index) == (attempt.array, shard))
                {
                    Some(task) if !task.has_ended() => living.push(task),
                    task if self.is_done(shard, task, &mut attempt)? => continue,
                    _ => attempt.array = None,
                }
                open.insert(shard, attempt);
            }
            let ended = |(shard, keys): (&u32, &usize)| {
                if open.contains_key(shard) {
                    self.work.progress(*shard).0.min(*keys)
                } else {
                    *keys
                }
            };
            let (waiting, running): (Vec<&Task>, Vec<_>) =
                living.into_iter().partition(|task| task.state == "PENDING");
            (self.report)(News::Progress {
                ended: self.split.keys.iter().map(ended).sum(),
                running: running.len(),
                waiting: waiting.len(),
                why_waiting: waiting
                    .iter()
                    .map(|task| &*task.reason)
                    .find(|reason| *reason != "None"),
            });
        }
        Ok(())
    }

    /// For a shard whose job has ended, or that Slurm has forgotten.
    fn is_done(
        &self,
        shard: u32,
        task: Option<&Task>,
        attempt: &mut Attempt,
    ) -> Result<bool, Error> {
        let (state, (ended, is_done)) =
            (task.map_or("gone from the queue", |task| &task.state), self.work.progress(shard));
        // NFS may take a minute to show us the shard's own word.
        if is_done || state == "COMPLETED" {
            return Ok(true);
        } else if let Some(reason) = self.work.refusal(shard) {
            return Err(Error::Refused { shard, reason: reason.into() });
        }
        attempt.fruitless = if ended > attempt.furthest { 0 } else { attempt.fruitless + 1 };
        attempt.furthest = attempt.furthest.max(ended);
        if attempt.fruitless == MOST_FRUITLESS_ATTEMPTS {
            let log = format!("shard-{shard}.log");
            let text = self
                .work
                .read(&log)
                .unwrap_or("(there is none; can the nodes see this folder?)".into());
            let last_words = Text::from(text.lines().next_back().unwrap_or_default());
            return Err(Error::Stuck {
                shard,
                attempts: attempt.fruitless,
                log: self.work.path().join(log).into(),
                last_words,
            });
        }
        (self.report)(News::Lost { shard, state });
        Ok(false)
    }

    fn pause(&self, time: Duration) -> Result<(), Error> {
        let end = Instant::now() + time;
        while !self.is_interrupted.load(Ordering::Relaxed) {
            if Instant::now() >= end {
                return Ok(());
            }
            std::thread::sleep(TICK);
        }
        Err(Error::Interrupted)
    }
}
