//! The one way to compile: key a job, look it up, and on a miss run it in the sandbox and store it.

mod equivalence;
mod equivalent_jobs;
mod header_check;
mod key;
mod lookup;
mod precompiled;
mod prefix;
mod probe;
mod relocation;
mod temps;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use probe::library_version;
pub use temps::{Temp, stored_temps};

use parking_lot::Mutex;

use crate::clang::log;
use crate::job::{Input, Job, Language, Limits, Record, Shortcut, Shortcuts};
use crate::recipe::BUILTIN_HEADER;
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
    #[error("{library} loads, but cannot compile: {reason}")]
    Unusable { library: Text, reason: String },
    #[error("{0} or a library that it loads was replaced during this run; run again")]
    Replaced(Text),
    #[error("the compiler died ({signature}), and the store cannot record that: {source}")]
    Unrecorded { signature: Text, source: store::Error },
}

#[derive(Clone)]
pub struct Request {
    pub job: Job,
    /// Holds the job's inputs.
    pub contents: Contents,
    /// Where the job's relative paths start.
    pub working_dir: PathBuf,
    /// If given, the only directories that the compiler may read.
    pub readable: Option<Vec<Text>>,
    /// Compile even if the store has an answer.
    pub retry: bool,
}

impl Request {
    /// A guess at the time that it takes, in no unit. C++ is far slower for its size than the rest.
    pub fn cost(&self) -> u32 {
        let size = |input: &Input| self.contents.get(&input.content).map_or(0, <[u8]>::len);
        let own = self.job.inputs.iter().filter(|input| input.name != *BUILTIN_HEADER);
        let kilobytes = (own.map(size).sum::<usize>() >> 10).min(1 << 20) as u32;
        match self.job.language {
            Some(Language::Hip) => 300 + 10 * kilobytes,
            Some(_) => 100 + kilobytes,
            None => 10 + kilobytes / 10,
        }
    }
}

pub struct Finished {
    pub id: Digest,
    pub record: Record,
    pub cached: bool,
    /// What the job was run for; none unless it succeeded.
    pub result: Option<Vec<u8>>,
    pub diagnostics: Vec<u8>,
}

pub struct Engine<'a> {
    store: &'a Store,
    toolchain: Toolchain,
    sandbox: Sandbox,
    limits: Limits,
    semaphore: Option<Arc<Semaphore>>,
    shortcuts: Shortcuts,
    min_failures_for_hit: u32,
    lacks: Mutex<BTreeSet<Confinement>>,
}

impl<'a> Engine<'a> {
    /// Starts a process only if the store does not know this library yet.
    pub fn new(store: &'a Store, library: &Path, limits: Limits) -> Result<Self, Error> {
        Self::with_loader_path(
            store,
            library,
            std::env::var_os("LD_LIBRARY_PATH").map(Text::from),
            limits,
        )
    }

    pub fn with_loader_path(
        store: &'a Store,
        library: &Path,
        loader_path: Option<Text>,
        limits: Limits,
    ) -> Result<Self, Error> {
        let sandbox = Sandbox::new(library, loader_path);
        let toolchain = probe::toolchain(store, &sandbox, library)?;
        Ok(Self {
            store,
            toolchain,
            sandbox,
            limits,
            semaphore: None,
            shortcuts: Shortcuts::All,
            // A failure seen once may be chance.
            min_failures_for_hit: 2,
            lacks: Mutex::default(),
        })
    }

    /// For a caller that does not limit its own threads.
    pub fn behind(self, semaphore: Arc<Semaphore>) -> Self {
        Self { semaphore: Some(semaphore), ..self }
    }

    pub fn with_shortcuts(self, shortcuts: Shortcuts) -> Self {
        Self { shortcuts, ..self }
    }

    /// Lets a crash answer after one run, as when a node of a cluster has just had it.
    pub fn trusting_first_crash(self) -> Self {
        Self { min_failures_for_hit: 1, ..self }
    }

    /// Makes every job that is running, or comes later, fail at once.
    pub fn stop(&self) {
        self.sandbox.stop();
    }

    pub fn toolchain(&self) -> &Toolchain {
        &self.toolchain
    }

    pub fn store(&self) -> &'a Store {
        self.store
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// The confinement that workers have had to do without so far.
    pub fn lacks(&self) -> BTreeSet<Confinement> {
        self.lacks.lock().clone()
    }

    /// However the compiler ends, that is an outcome; an error is a fault of the environment.
    pub fn compile(&self, request: &Request) -> Result<Finished, Error> {
        let key = self.key(request);
        let lookup = || if request.retry { Ok(None) } else { self.lookup(request) };
        if let Some(hit) = lookup()? {
            return Ok(hit);
        }
        let _lock = (!request.retry).then(|| self.store.lock_key(key, self.limits.time));
        if let Some(hit) = lookup()? {
            return Ok(hit);
        }
        if let Some(hit) = self.relocated(request)? {
            return Ok(hit);
        }

        // A failure is confirmed, or found to be chance, by the job just as it was given.
        let has_failed =
            self.store.candidates(key)?.iter().any(|it| !it.succeeded && it.streak > 0);
        let faster = if has_failed { None } else { self.run_with_header(request, &[])? };
        let finished = match faster {
            Some(run) => self.keep(request, run, [Shortcut::PrecompiledHeader].into())?,
            None => self.keep(request, self.run(self.task(request))?, BTreeSet::new())?,
        };
        self.store.share(&finished.record);
        Ok(finished)
    }

    fn may_take(&self, shortcut: Shortcut, job: &Job) -> bool {
        self.shortcuts.allow(shortcut) && job.unsafe_option().is_none()
    }

    fn keep(
        &self,
        request: &Request,
        mut run: Run,
        shortcuts: BTreeSet<Shortcut>,
    ) -> Result<Finished, Error> {
        let key = self.key(request);
        let (result, diagnostics) = (run.result().map(Vec::from), log::diagnostics(&run.log));
        let record = Record {
            key,
            job: request.job.clone(),
            working_dir: request.working_dir.clone().into(),
            compiler: self.toolchain.compiler.clone(),
            limits: self.limits,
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
        if result.is_some() {
            self.supersede_failures(request)?;
        }
        Ok(Finished { id: record.id(), record, cached: false, result, diagnostics })
    }

    /// Runs a job that needs no file but its inputs, neither asking nor telling the store.
    pub fn trial(&self, job: &Job, contents: &Contents, limits: Limits) -> Result<Run, Error> {
        self.run(Task::new(job, contents, Path::new("/"), limits))
    }

    pub fn key(&self, request: &Request) -> Digest {
        key::key(&request.job, &self.toolchain.compiler, request.readable.is_some())
    }

    fn task<'r>(&self, request: &'r Request) -> Task<'r> {
        let Request { job, contents, working_dir, readable, .. } = request;
        let task = Task::new(job, contents, working_dir, self.limits);
        Task { readable: readable.as_deref(), is_recorded: true, ..task }
    }

    fn run(&self, task: Task) -> Result<Run, Error> {
        let server = self.sandbox.server(&task.job.environment)?;
        // A precompiled header of ours is only given to a job whose own options are known.
        let skips_unused_libraries = self.shortcuts != Shortcuts::None
            && (task.trusted_file.is_some() || task.job.unsafe_option().is_none());
        let permit = self.semaphore.as_deref().map(Semaphore::acquire);
        let run = server.run(Task { skips_unused_libraries, ..task });
        drop(permit);
        // A result must not be filed under another compiler, nor a crash blamed on this one.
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
