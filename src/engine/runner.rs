//! Runs a task in the sandbox, with the variables that the compiler asks for.

use super::{Engine, Error};
use crate::deps::{Manifest, Uncacheable};
use crate::job::{Environment, Job};
use crate::sandbox::{self, Run, Task};
use crate::toolchain::is_withheld;

/// The caller's variables that the compiler asked for, and that its job did not pass.
pub fn unpassed(manifest: &Manifest, job: &Job, callers: &Environment) -> Environment {
    let lacking = manifest.variables.iter().filter(|name| !job.environment.contains_key(*name));
    lacking.filter_map(|name| Some((name.clone(), callers.get(name)?.clone()))).collect()
}

impl Engine {
    /// A job has the variables that this comgr always reads. If it asks for another that the caller
    /// has set, it runs again with that one, which is in no key and is not stored.
    pub(super) fn run(&self, task: Task) -> Result<Run, Error> {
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
            let added = unpassed(&run.manifest, &job, callers);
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
        let permit = self.semaphore.as_ref().map(|semaphore| semaphore.acquire(&cancel));
        if cancel.is_cancelled() {
            return Err(sandbox::Error::Cancelled.into());
        }
        let environment = self.toolchain.variables.for_server(&task.job.environment);
        let ran = self.sandbox.with_server(&environment, |server| {
            let run = server.run(task);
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
