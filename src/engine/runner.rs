//! Runs a task in the sandbox, with the variables that the compiler asks for. Knows no store.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::Error;
use crate::deps::Uncacheable;
use crate::job::{Environment, Product};
use crate::sandbox::{self, Confinement, Run, Sandbox, Task};
use crate::toolchain::{Toolchain, is_withheld};
use crate::util::parallel::Semaphore;

pub struct Runner {
    sandbox: Sandbox,
    toolchain: Toolchain,
    workers: Option<Arc<Semaphore>>,
    lacks: Mutex<BTreeSet<Confinement>>,
}

impl Runner {
    pub fn new(sandbox: Sandbox, toolchain: Toolchain) -> Self {
        Self { sandbox, toolchain, workers: None, lacks: Mutex::default() }
    }

    pub fn limited_by(self, workers: Arc<Semaphore>) -> Self {
        Self { workers: Some(workers), ..self }
    }

    pub fn toolchain(&self) -> &Toolchain {
        &self.toolchain
    }

    pub fn lacks(&self) -> BTreeSet<Confinement> {
        self.lacks.lock().clone()
    }

    pub fn retire_idle(&self, max_idle: Duration) -> usize {
        self.sandbox.retire_idle(max_idle)
    }

    /// How many more workers could run now. Zero if their number is the caller's to limit.
    pub fn idle_cores(&self) -> usize {
        self.workers.as_ref().map_or(0, |semaphore| semaphore.free())
    }

    /// A job has the variables that this comgr always reads. If the compiler asks for another that the
    /// caller has set, the job runs again with that variable, which is in no key and is not stored.
    pub fn run(&self, task: Task) -> Result<Run, Error> {
        let none = Environment::new();
        let callers = task.variables.unwrap_or(&none);
        let mut job = task.job.clone();
        if self.toolchain.variables.all.is_empty() {
            job.environment = callers.clone().into_iter().chain(job.environment).collect();
        }
        let mut first_added = None;
        loop {
            let mut run = self.run_once(Task { job: &job, ..task })?;
            run.manifest.variables.retain(|name| !is_withheld(name));
            let added = run.manifest.unpassed(&job.environment, callers);
            let Some(name) = added.keys().next() else {
                let reason = first_added.map(Uncacheable::Untracked);
                run.manifest.uncacheable = run.manifest.uncacheable.or(reason);
                return Ok(run);
            };
            first_added.get_or_insert(format!("the variable {name}"));
            job.environment.extend(added);
        }
    }

    fn run_once(&self, task: Task) -> Result<Run, Error> {
        let cancel = task.cancel.cloned().unwrap_or_default();
        let permit = self.workers.as_ref().map(|semaphore| semaphore.acquire(&cancel));
        if cancel.is_cancelled() {
            return Err(sandbox::Error::Cancelled.into());
        }
        let environment = self.toolchain.variables.for_server(&task.job.environment);
        let ran = self.sandbox.with_server(&environment, |server| {
            // During a first stage the idle core has the last worker's exit, and often a front end.
            let is_first_stage = task.job.product() == Some(Product::Bitcode);
            let forks_ahead = task.takes_spare && !is_first_stage && self.idle_cores() > 0;
            let shares_worker = task.shares_worker && self.toolchain.compiler.clang.is_tested();
            let run = server.run(Task { forks_ahead, shares_worker, ..task });
            let is_same_compiler = server.handshake.libraries() == self.toolchain.libraries
                && self.toolchain.is_intact();
            if is_same_compiler { run.map(Ok) } else { Ok(Err(run)) }
        });
        drop(permit);
        // Do not store a result or a crash under the identity of a compiler that has been replaced.
        let run = ran?.map_err(|run| Error::Replaced {
            library: self.toolchain.compiler.library.clone(),
            has_crashed: run
                .map_or_else(|it| it.may_be_the_compilers(), |it| it.outcome.crash().is_some()),
        })?;
        self.lacks.lock().extend(&run.lacks);
        Ok(run)
    }
}
