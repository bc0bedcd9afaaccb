//! Builds every task of a worklist: hits first, then the longest jobs, then their twins.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::kern_db::{Flaw, Row, check_target};
use super::worklist::{Round, Task};
use super::{Cook, Error, Gpu, Key, Worklist};
use crate::engine::{Finished, Request};
use crate::util::parallel::in_parallel;

pub struct Prewarm<'a> {
    pub cook: &'a Cook<'a>,
    pub worklist: &'a Worklist,
    pub gpus: &'a [Gpu],
    pub threads: NonZeroUsize,
    pub retry: bool,
}

pub enum Ending {
    /// It has a row if it has a result.
    Finished(Box<Finished>),
    NoSource,
    /// The compiler's object would make MIOpen fail.
    Refused(Flaw),
}

pub struct Report<'a> {
    pub key: &'a Key,
    pub gpu: &'a Gpu,
    pub ending: Ending,
    pub is_twin: bool,
    pub time_left: Option<Duration>,
}

impl Prewarm<'_> {
    /// A kernel that fails stops nothing. A fault of the environment ends the run.
    pub fn run(&self, mut report: impl FnMut(Report)) -> Result<(), Error> {
        for round in [Round::All, Round::Originals, Round::Twins] {
            let (tasks, total) = self.worklist.round(round)?;
            let (started, mut spent) = (Instant::now(), 0);
            let (mut fault, has_failed) = (None, AtomicBool::new(false));
            let tasks = tasks.take_while(|_| !has_failed.load(Ordering::Relaxed));
            let work = |task: rusqlite::Result<Task>| {
                let task = task?;
                self.attempt(&task, round).map(|ending| (task, ending))
            };
            in_parallel(tasks, self.threads, work, |done| match done {
                Ok((_, None)) => {}
                Ok((task, Some(ending))) => {
                    spent += u64::from(task.cost);
                    let time_left = (spent > 0)
                        .then(|| started.elapsed().mul_f64((total - spent) as f64 / spent as f64));
                    report(Report {
                        key: &task.key,
                        gpu: &self.gpus[task.gpu],
                        ending,
                        is_twin: task.twin.is_some(),
                        time_left,
                    });
                }
                Err(error) => {
                    has_failed.store(true, Ordering::Relaxed);
                    fault.get_or_insert(error);
                }
            });
            fault.map_or(Ok(()), Err::<(), Error>)?;
        }
        Ok(())
    }

    /// The keys that have a source, and no answer in the store.
    pub fn unanswered(&self) -> Result<impl Iterator<Item = Result<(Key, &Gpu), Error>>, Error> {
        let check = |task: rusqlite::Result<Task>| {
            let task = task?;
            let answer = self
                .request(&task.key, &task)?
                .map(|request| self.cook.engine.lookup(&request))
                .transpose()?;
            Ok(matches!(answer, Some(None)).then(|| (task.key, &self.gpus[task.gpu])))
        };
        Ok(self.worklist.tasks()?.map(check).filter_map(Result::transpose))
    }

    fn request(&self, key: &Key, task: &Task) -> Result<Option<Request>, Error> {
        let request =
            self.cook.request(key.source_name(), &key.options(), &self.gpus[task.gpu].target)?;
        Ok(request.map(|request| Request { retry: self.retry, ..request }))
    }

    /// None if the task is left for a later round.
    fn attempt(&self, task: &Task, round: Round) -> Result<Option<Ending>, Error> {
        let engine = self.cook.engine;
        let Some(request) = self.request(&task.key, task)? else {
            return Ok(Some(Ending::NoSource));
        };
        let twin = task.twin.as_ref().map(|twin| self.request(twin, task)).transpose()?.flatten();
        let finished = match (round, twin) {
            (Round::All, _) => {
                match (!self.retry).then(|| engine.lookup(&request)).transpose()?.flatten() {
                    Some(hit) => hit,
                    None => {
                        let fingerprint =
                            task.has_siblings.then(|| engine.fingerprint(&request)).transpose()?;
                        self.worklist.postpone(task, request.cost(), fingerprint.flatten())?;
                        return Ok(None);
                    }
                }
            }
            (_, Some(twin)) => engine.compile_as_twin(&request, &twin)?,
            (_, None) => engine.compile(&request)?,
        };
        if let Some(object) = &finished.result {
            if let Err(flaw) = check_target(object, &self.gpus[task.gpu].running_target()) {
                return Ok(Some(Ending::Refused(flaw)));
            }
            self.worklist.keep(task, &Row::new(task.key.clone(), object))?;
        }
        Ok(Some(Ending::Finished(Box::new(finished))))
    }
}
