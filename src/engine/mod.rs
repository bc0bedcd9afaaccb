//! The only compile path: compute the key, look it up, and on a miss run the job in the sandbox and
//! store it.

mod equivalence;
mod equivalent_jobs;
mod header_check;
mod key;
mod lookup;
mod pool;
mod precompiled;
mod prefix;
mod probe;
mod relocation;
mod request;
mod temps;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

pub use pool::EnginePool;
pub use probe::library_version;
pub use request::{CompileOptions, Request};
pub use temps::Temps;

use parking_lot::Mutex;
use tracing::debug;

use crate::clang::log;
use crate::job::{Job, Limits, Record, Shortcut, Shortcuts};
use crate::sandbox::{self, Confinement, Run, Sandbox, Task};
use crate::store::{self, Store};
use crate::toolchain::Toolchain;
use crate::util::parallel::Semaphore;
use crate::util::{Contents, Digest, Text};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Sandbox(#[from] sandbox::Error),
    #[error(transparent)]
    Unwritable(#[from] crate::util::write::Unwritable),
    #[error("{library} loads, but cannot compile: {reason}")]
    Unusable { library: Text, reason: String },
    #[error("{0} or a library that it loads was replaced during this run; run again")]
    Replaced(Text),
    #[error("the compiler died ({signature}), and the store cannot record that: {source}")]
    Unrecorded { signature: Text, source: store::Error },
}

pub struct Finished {
    pub id: Digest,
    pub record: Record,
    pub cached: bool,
    /// The last action's output, if the job succeeded.
    pub result: Option<Vec<u8>>,
    pub diagnostics: Vec<u8>,
}

/// Compiles with one comgr. Threads may share it.
pub struct Engine {
    store: Arc<Store>,
    toolchain: Toolchain,
    sandbox: Sandbox,
    /// Limits the workers, for a caller that does not limit its threads.
    semaphore: Option<Arc<Semaphore>>,
    lacks: Mutex<BTreeSet<Confinement>>,
}

impl Engine {
    /// Starts a process only if the store does not know this library yet.
    pub fn new(store: &Arc<Store>, library: &Path) -> Result<Self, Error> {
        Self::load(store, library, std::env::var_os("LD_LIBRARY_PATH").map(Text::from))
    }

    fn load(store: &Arc<Store>, library: &Path, loader_path: Option<Text>) -> Result<Self, Error> {
        let sandbox = Sandbox::new(library, loader_path);
        let toolchain = probe::toolchain(store, &sandbox, library)?;
        Ok(Self {
            store: store.clone(),
            toolchain,
            sandbox,
            semaphore: None,
            lacks: Mutex::default(),
        })
    }

    pub fn toolchain(&self) -> &Toolchain {
        &self.toolchain
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// The confinement features that the kernel has not provided to workers so far.
    pub fn lacks(&self) -> BTreeSet<Confinement> {
        self.lacks.lock().clone()
    }

    /// A compiler error or crash is an outcome. `Err` means an environment error or cancellation.
    pub fn compile(&self, request: &Request) -> Result<Finished, Error> {
        let key = self.key(request);
        let CompileOptions { limits, retry, cancel, .. } = &request.options;
        let mut _lock = None;
        if *retry {
            self.log_key(request);
            debug!(key = %key.short(), "miss: --retry was given");
        } else {
            if let Some(hit) = self.lookup(request)? {
                return Ok(hit);
            }
            _lock = self.store.lock_key(key, limits.time, cancel);
            // Another process may have compiled it in the meantime.
            if let Some(hit) = self.find(request)? {
                return Ok(hit);
            }
        }
        if let Some(hit) = self.relocated(request)? {
            return Ok(hit);
        }

        // A job that failed before is rerun without shortcuts, to confirm the failure or show it to
        // be flaky.
        let has_failed =
            self.store.candidates(key)?.iter().any(|it| !it.succeeded && it.streak > 0);
        let faster = if has_failed { None } else { self.run_with_header(request, &[])? };
        let finished = match faster {
            Some(run) => self.keep(request, run, [Shortcut::PrecompiledHeader].into())?,
            None => self.keep(request, self.run(request.task())?, BTreeSet::new())?,
        };
        self.store.share(&finished.record);
        Ok(finished)
    }

    fn keep(
        &self,
        request: &Request,
        mut run: Run,
        shortcuts: BTreeSet<Shortcut>,
    ) -> Result<Finished, Error> {
        let key = self.key(request);
        let result = run.result().map(Vec::from);
        let diagnostics = log::diagnostics(&run.log);
        let record = Record {
            key,
            job: request.job.clone(),
            working_dir: request.working_dir.clone().into(),
            compiler: self.toolchain.compiler.clone(),
            limits: request.options.limits,
            outcome: run.outcome,
            manifest: run.manifest,
            outputs: run.outputs,
            log: run.contents.add(run.log),
            duration: run.duration,
            shortcuts,
        };
        run.contents.extend(&request.contents);
        self.store.put(&record, &run.contents).map_err(|source| match record.outcome.crash() {
            Some(crash) => Error::Unrecorded { signature: (&*crash.signature).into(), source },
            None => source.into(),
        })?;
        debug!(
            key = %key.short(),
            id = %record.id().short(),
            shortcuts = ?record.shortcuts,
            uncacheable = record.manifest.uncacheable.as_ref().map(tracing::field::display),
            "stored: {}",
            record.outcome,
        );
        if result.is_some() {
            self.supersede_failures(request)?;
        }
        Ok(Finished { id: record.id(), record, cached: false, result, diagnostics })
    }

    /// Runs a self-contained job without reading or writing the store.
    pub fn trial(
        &self,
        job: &Job,
        contents: &Contents,
        limits: Limits,
        shortcuts: Shortcuts,
    ) -> Result<Run, Error> {
        let task = Task::new(job, contents, Path::new("/"), limits);
        let skips_unused_libraries = shortcuts != Shortcuts::None && job.unsafe_option().is_none();
        self.run(Task { skips_unused_libraries, ..task })
    }

    pub fn key(&self, request: &Request) -> Digest {
        key::key(&request.job, &self.toolchain.compiler, request.readable.is_some())
    }

    fn run(&self, task: Task) -> Result<Run, Error> {
        let cancel = task.cancel.cloned().unwrap_or_default();
        let permit = self.semaphore.as_ref().map(|semaphore| semaphore.acquire(&cancel));
        if cancel.is_cancelled() {
            return Err(sandbox::Error::Cancelled.into());
        }
        let server = self.sandbox.server(&task.job.environment)?;
        let run = server.run(task);
        drop(permit);
        // Do not store a result or a crash under the identity of a compiler that has been replaced.
        if probe::loaded_libraries(&server) != self.toolchain.libraries
            || !self.toolchain.is_intact()
        {
            return Err(Error::Replaced(self.toolchain.compiler.library.clone()));
        }
        let run = run?;
        self.lacks.lock().extend(&run.lacks);
        Ok(run)
    }
}
