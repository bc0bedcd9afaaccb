//! Builds every task of a worklist, the longest jobs first.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::engine::{Finished, MANY_JOBS, Request};
use crate::job::Language;
use crate::miopen::{
    Defect, Error, Gpu, KernelPlanner, Key, Keys, Row, Task, Worklist, check_target,
};
use crate::util::parallel::in_parallel;

pub struct Builder<'a> {
    pub planner: &'a KernelPlanner<'a>,
    pub worklist: &'a Worklist,
    pub gpus: &'a [Gpu],
    pub threads: NonZeroUsize,
}

pub enum KernelOutcome {
    /// It has a row if it has a result.
    Finished(Box<Finished>),
    NoSource,
    /// The compiler's object would make MIOpen fail.
    Refused(Defect),
}

pub struct Report<'a> {
    pub key: &'a Key,
    pub gpu: &'a Gpu,
    pub ending: KernelOutcome,
    pub time_left: Option<Duration>,
}

impl<'a> Builder<'a> {
    pub fn new(planner: &'a KernelPlanner, keys: &'a Keys, threads: NonZeroUsize) -> Self {
        Self { planner, worklist: &keys.worklist, gpus: &keys.gpus, threads }
    }

    /// A failed kernel does not stop the others. An environment error ends the run.
    pub fn run(&self, mut report: impl FnMut(Report)) -> Result<(), Error> {
        let hip_kernels = Cell::new(0);
        let cost = |task: &Task| {
            let request = self.request(task)?;
            let is_hip = request.as_ref().is_some_and(|it| it.job.language == Some(Language::Hip));
            hip_kernels.update(|count| count + usize::from(is_hip));
            Ok::<_, Error>(request.map_or(0, |it| it.cost()))
        };
        let (tasks, total) = self.worklist.by_cost(cost)?;
        let are_many = hip_kernels.get() >= MANY_JOBS;
        let started = Instant::now();
        let mut spent = 0;
        let mut fault = None;
        let has_failed = AtomicBool::new(false);
        let tasks = self.asking_ahead(tasks).take_while(|_| !has_failed.load(Ordering::Relaxed));
        let work = |task: rusqlite::Result<Task>| {
            let task = task?;
            self.build(&task, are_many).map(|ending| (task, ending))
        };
        in_parallel(tasks, self.threads, work, |done| match done {
            Ok((task, ending)) => {
                spent += u64::from(task.cost);
                let time_left = (spent > 0)
                    .then(|| started.elapsed().mul_f64((total - spent) as f64 / spent as f64));
                report(Report { key: &task.key, gpu: &self.gpus[task.gpu], ending, time_left });
            }
            Err(error) => {
                has_failed.store(true, Ordering::Relaxed);
                fault.get_or_insert(error);
            }
        });
        fault.map_or(Ok(()), Err)
    }

    /// The keys that have a source and are not cached.
    pub fn uncached(&self) -> Result<impl Iterator<Item = Result<(Key, &Gpu), Error>>, Error> {
        let check = |task: rusqlite::Result<Task>| {
            let task = task?;
            let is_cached = self.request(&task)?.map(|it| self.planner.engine.is_cached(&it));
            Ok((is_cached.transpose()? == Some(false)).then(|| (task.key, &self.gpus[task.gpu])))
        };
        Ok(self.asking_ahead(self.worklist.tasks()?).map(check).filter_map(Result::transpose))
    }

    fn asking_ahead(
        &self,
        tasks: impl Iterator<Item = rusqlite::Result<Task>>,
    ) -> impl Iterator<Item = rusqlite::Result<Task>> {
        self.planner.engine.asking_ahead(tasks, |task| self.request(task.as_ref().ok()?).ok()?)
    }

    fn request(&self, task: &Task) -> Result<Option<Request>, Error> {
        self.planner.request_for(&task.key, &self.gpus[task.gpu])
    }

    fn build(&self, task: &Task, is_one_of_many: bool) -> Result<KernelOutcome, Error> {
        let Some(mut request) = self.request(task)? else { return Ok(KernelOutcome::NoSource) };
        request.options.expects_similar = task.has_siblings;
        request.options.is_one_of_many = is_one_of_many;
        let finished = self.planner.engine.compile(&request)?;
        if let Some(object) = &finished.result {
            if let Err(defect) = check_target(object, &self.gpus[task.gpu].running_target()) {
                return Ok(KernelOutcome::Refused(defect));
            }
            self.worklist.keep(task, &Row::new(task.key.clone(), object))?;
        }
        Ok(KernelOutcome::Finished(Box::new(finished)))
    }
}
