//! The only compile path: compute the key, look it up, and on a miss run the job in the sandbox and
//! store it.

mod difference;
mod equivalence;
mod equivalent_calls;
mod equivalent_jobs;
mod header_check;
mod key;
mod lookup;
mod pool;
mod precompiled;
mod prefix;
mod probe;
mod relocation;
mod renaming;
mod replay;
mod request;
mod runner;
mod temps;
#[cfg(test)]
mod tests;
mod unused_macros;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use difference::{Difference, nearest};
pub use pool::EnginePool;
pub use probe::library_version;
pub use replay::Replay;
pub use request::{CompileOptions, Request};
pub use temps::Temps;

use parking_lot::Mutex;
use tracing::debug;

use crate::clang::log;
use crate::comgr::numbering::Numbering;
use crate::deps::Uncacheable;
use crate::job::{CrashKind, Job, Outcome, Record, Shortcut, SideOutput};
use crate::sandbox::{self, Confinement, Connect, Run, Sandbox, Sharing, Streams, Task};
use crate::store::{self, Store};
use crate::toolchain::Toolchain;
use crate::util::parallel::Semaphore;
use crate::util::{Contents, Digest, RecentContents, Text};

/// For a lock holder to start its worker and to store the result.
const LOCK_MARGIN: Duration = Duration::from_secs(10);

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
    #[error("{library} or a library that it loads was replaced during this run; run again")]
    Replaced { library: Text, has_crashed: bool },
    #[error("the compiler died ({signature}), and the store cannot record that: {source}")]
    Unrecorded { signature: Text, source: store::Error },
}

impl Error {
    pub fn is_cancellation(&self) -> bool {
        matches!(self, Self::Sandbox(sandbox::Error::Cancelled))
    }
}

/// `None` if the work was cancelled.
pub fn unless_cancelled<T>(result: Result<T, impl Into<Error>>) -> Result<Option<T>, Error> {
    match result.map_err(Into::into) {
        Err(error) if error.is_cancellation() => Ok(None),
        other => other.map(Some),
    }
}

pub struct Finished {
    pub id: Digest,
    pub record: Record,
    pub cached: bool,
    /// The last action's output, if the job succeeded.
    pub result: Option<Vec<u8>>,
    /// From comgr's log.
    pub diagnostics: Vec<u8>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// A job that has any is never a hit.
    pub side_outputs: Vec<SideOutput>,
    /// Holds each of the record's results.
    pub results: Contents,
    /// Why an optional store could not keep it.
    pub unstored: Option<store::Error>,
}

impl Finished {
    /// `contents` must hold the record's results and its logs.
    fn new(id: Digest, record: Record, contents: &Contents) -> Self {
        let bytes = |digest| contents.get(&digest).unwrap_or_default();
        let printed = record.printed.map(|it| [it.stdout, it.stderr]);
        let [stdout, stderr] = printed
            .map(|both| both.map(|it| log::without_temporary_paths(bytes(it))))
            .unwrap_or_default();
        Self {
            stdout,
            stderr,
            side_outputs: Vec::new(),
            id,
            cached: false,
            result: record.result().map(|digest| bytes(digest).into()),
            diagnostics: log::diagnostics(bytes(record.log)),
            results: contents.only(record.results().map(|output| output.content)),
            unstored: None,
            record,
        }
    }

    /// All that the compiler had to say, wherever it said it.
    pub fn messages(&self) -> Vec<u8> {
        [&self.stdout[..], &self.stderr, &self.diagnostics].concat()
    }
}

/// Compiles with one comgr. Threads may share it.
pub struct Engine {
    store: Arc<Store>,
    toolchain: Toolchain,
    sandbox: Sandbox,
    /// Limits the workers, for a caller that does not limit its threads.
    semaphore: Option<Arc<Semaphore>>,
    lacks: Mutex<BTreeSet<Confinement>>,
    recent: RecentContents,
}

impl Engine {
    /// Starts a process only if the store does not know this library yet.
    pub fn new(store: &Arc<Store>, library: &Path) -> Result<Self, Error> {
        let loader_path = std::env::var_os("LD_LIBRARY_PATH").map(Text::from);
        let engine = Self::load(store, library, loader_path, false)?;
        let version = engine.toolchain.compiler.comgr;
        // Only a program, with its own numbers for the actions, can use such a comgr.
        if Numbering::of_major(version.major) == Numbering::Unknown {
            let reason = version.unknown();
            return Err(sandbox::Error::Load { library: library.into(), reason }.into());
        }
        Ok(engine)
    }

    fn load(
        store: &Arc<Store>,
        library: &Path,
        loader_path: Option<Text>,
        retries: bool,
    ) -> Result<Self, Error> {
        let sandbox = Sandbox::new(library, loader_path, retries);
        let toolchain = probe::toolchain(store, &sandbox, library)?;
        Ok(Self {
            store: store.clone(),
            toolchain,
            sandbox,
            semaphore: None,
            lacks: Mutex::default(),
            recent: RecentContents::default(),
        })
    }

    /// Has the per-user server's fork servers run the jobs, where `connect` reaches one that fits.
    pub fn use_server(&self, connect: Connect) {
        let libraries = self.toolchain.libraries.clone();
        // The server has another working directory.
        if libraries.iter().all(|(path, _)| path.as_path().is_absolute()) {
            self.sandbox.use_shared_servers(Sharing { connect, libraries });
        }
    }

    pub fn toolchain(&self) -> &Toolchain {
        &self.toolchain
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn recent(&self) -> &RecentContents {
        &self.recent
    }

    /// The confinement features that the kernel has not provided to workers so far.
    pub fn lacks(&self) -> BTreeSet<Confinement> {
        self.lacks.lock().clone()
    }

    /// A compiler error or crash is an outcome. `Err` means an environment error or cancellation.
    pub fn compile(&self, request: &Request) -> Result<Finished, Error> {
        let key = self.key(request);
        let CompileOptions { limits, retry, cancel, .. } = &request.options;
        let mut lock = None;
        if *retry {
            self.log_key(request);
            debug!(key = %key.short(), "miss: --retry was given");
        } else {
            if let Some(hit) = self.lookup(request)? {
                return Ok(hit);
            }
            // Its holder may have to confirm another's crash first.
            lock = self.store.lock_key(key, 2 * limits.time + LOCK_MARGIN, cancel);
            let has_waited = lock.as_ref().is_none_or(|lock| lock.has_waited);
            // Another process may have compiled it in the meantime.
            let mut hit = self.find_after(request, has_waited)?;
            if hit.is_none() && has_waited && self.store.has_uncacheable(key)? {
                // Everyone must compile this for themselves, so they need not take turns.
                lock.take();
            }
            for shortcut in [Self::relocated, Self::equivalent_call] {
                if hit.is_none() {
                    hit = shortcut(self, request)?;
                }
            }
            if let Some(hit) = hit {
                self.count_hit(request, &hit);
                return Ok(hit);
            }
        }

        let finished = self.proving_addresses_unused(request, || self.compile_anew(request))?;
        drop(lock);
        Ok(finished)
    }

    fn compile_anew(&self, request: &Request) -> Result<Finished, Error> {
        let key = self.key(request);
        // A job that failed before is rerun without shortcuts, to confirm the failure or show it to
        // be flaky.
        let has_failed =
            self.store.candidates(key)?.iter().any(|it| !it.succeeded && it.streak > 0);
        let faster = if has_failed { None } else { self.run_with_header(request, &[])? };
        // Without the precompiled header, a job that timed out could only take longer. Any other
        // failure must be reproduced without it.
        let is_final = |run: &Run| {
            run.outcome == Outcome::Ok
                || run.outcome.crash().is_some_and(|it| it.kind == CrashKind::Timeout)
        };
        let finished = match faster.filter(is_final) {
            Some(run) => self.keep(request, run, [Shortcut::PrecompiledHeader].into())?,
            None => self.keep(request, self.run(request.task())?, BTreeSet::new())?,
        };
        self.share(&finished);
        Ok(finished)
    }

    /// Lets the compiler write to the working directory, as `--save-temps` needs. Never a hit.
    pub fn compile_saving_temps(&self, request: &Request) -> Result<Finished, Error> {
        let mut run = self.run(Task { writes_working_dir: true, ..request.task() })?;
        if run.outcome.crash().is_some() {
            // Only a crash that needs no writable directory can be replayed and minimized.
            let job = request.job.with_options(|group| !group.saves_temps());
            return self.compile(&Request { job, ..request.clone() });
        }
        run.manifest.uncacheable = Some(Uncacheable::Untracked("--save-temps".into()));
        self.keep(request, run, BTreeSet::new())
    }

    fn share(&self, finished: &Finished) {
        if finished.unstored.is_none() {
            self.store.share(&finished.record);
        }
    }

    fn put(
        &self,
        request: &Request,
        record: Record,
        contents: &Contents,
    ) -> Result<Finished, Error> {
        let stored = self.store.put(request.options.program.as_ref(), &record, contents);
        let unstored = match (stored, record.outcome.crash()) {
            (Err(source), Some(crash)) => {
                return Err(Error::Unrecorded { signature: (&*crash.signature).into(), source });
            }
            (Err(error), None) if !self.store.is_optional() => return Err(error.into()),
            (stored, _) => stored.err(),
        };
        let id = record.id();
        debug!(
            key = %record.key.short(),
            id = %id.short(),
            shortcuts = ?record.shortcuts,
            uncacheable = record.manifest.uncacheable.as_ref().map(tracing::field::display),
            "{}: {}",
            if unstored.is_none() { "stored" } else { "not stored" },
            record.outcome,
        );
        Ok(Finished { unstored, ..Finished::new(id, record, contents) })
    }

    fn keep(
        &self,
        request: &Request,
        mut run: Run,
        mut shortcuts: BTreeSet<Shortcut>,
    ) -> Result<Finished, Error> {
        shortcuts.extend(run.skipped_libraries.then_some(Shortcut::UnusedLibraries));
        let printed = run.printed();
        if let Some(Streams { log, stdout, stderr }) = run.streams {
            run.log = log;
            [stdout, stderr].into_iter().for_each(|bytes| _ = run.contents.add(bytes));
        }
        let record = Record {
            key: self.key(request),
            job: request.job.clone(),
            working_dir: request.working_dir.clone().into(),
            compiler: self.toolchain.compiler.clone(),
            limits: request.options.limits,
            outcome: run.outcome,
            manifest: run.manifest,
            outputs: run.outputs,
            log: run.contents.add(run.log),
            printed,
            duration: run.duration,
            shortcuts,
        };
        run.contents.extend(&request.contents);
        let finished = self.put(request, record, &run.contents)?;
        if finished.result.is_some() {
            self.supersede_failures(request)?;
        }
        Ok(Finished { side_outputs: run.side_outputs, ..finished })
    }

    /// Runs a self-contained job without reading or writing the store.
    pub fn trial(
        &self,
        job: &Job,
        contents: &Contents,
        options: &CompileOptions,
    ) -> Result<Run, Error> {
        self.trial_in(Path::new("/"), job, contents, options)
    }

    /// For a job whose options may name files in `working_dir`.
    pub fn trial_in(
        &self,
        working_dir: &Path,
        job: &Job,
        contents: &Contents,
        options: &CompileOptions,
    ) -> Result<Run, Error> {
        let task = Task::new(job, contents, working_dir, options.limits);
        let skips_unused_libraries = request::skips_unused_libraries(job, options.shortcuts);
        self.run(Task { skips_unused_libraries, cancel: Some(&options.cancel), ..task })
    }

    pub fn key(&self, request: &Request) -> Digest {
        key::key(&request.job, &self.toolchain.compiler, request.readable.is_some())
    }
}
