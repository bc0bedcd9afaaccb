//! Joins the engine's parts: the cache, the IR key, the precompiled header and the runner.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use tracing::debug;

use super::cache::Cache;
use super::ir_key::IrLookup;
use super::pch::Precompiler;
use super::race::Race;
use super::runner::Runner;
use super::trim::Trimmer;
use super::{CompileOptions, Error, Finished, Overlay, Request, headers, probe, request};
use crate::comgr::numbering::Numbering;
use crate::deps::{Manifest, Uncacheable};
use crate::job::{Input, Job, Record, Shortcut};
use crate::sandbox::{self, Confinement, Run, Sandbox, Task};
use crate::store::{Counter, Reach, Store};
use crate::toolchain::{BuiltinHeader, Hip, Toolchain};
use crate::util::parallel::{Semaphore, looking_ahead};
use crate::util::{Contents, Digest, RecentContents, Text};

/// For a lock holder to start its worker and to store the result.
const LOCK_MARGIN: Duration = Duration::from_secs(10);
/// How many jobs of a batch the remote is asked for before they start.
const KEYS_AHEAD: usize = 32;

/// Compiles with one comgr. Threads may share an engine.
pub struct Engine {
    runner: Runner,
    cache: Cache,
    race: Race,
    trimmer: Trimmer,
}

impl Engine {
    /// Starts a process only if the store does not know this library yet.
    pub fn new(store: &Arc<Store>, library: &Path) -> Result<Self, Error> {
        let loader_path = std::env::var_os("LD_LIBRARY_PATH").map(Text::from);
        let engine = Self::load(store, Sandbox::new(library, loader_path, false), library)?;
        let version = engine.toolchain().compiler.comgr;
        // Only a program, with its own numbers for the actions, can use such a comgr.
        if Numbering::of_major(version.major) == Numbering::Unknown {
            let reason = version.unknown();
            return Err(sandbox::Error::Load { library: library.into(), reason }.into());
        }
        Ok(engine)
    }

    pub(super) fn load(
        store: &Arc<Store>,
        sandbox: Sandbox,
        library: &Path,
    ) -> Result<Self, Error> {
        let toolchain = probe::toolchain(store, &sandbox, library)?;
        let cache = Cache::new(store.clone(), toolchain.compiler.clone());
        let (race, trimmer) = Default::default();
        Ok(Self { runner: Runner::new(sandbox, toolchain), cache, race, trimmer })
    }

    /// Limits the workers, for a caller that has more threads.
    pub fn limited_by(self, workers: Arc<Semaphore>) -> Self {
        Self { runner: self.runner.limited_by(workers), ..self }
    }

    pub(super) fn runner(&self) -> &Runner {
        &self.runner
    }

    pub fn toolchain(&self) -> &Toolchain {
        self.runner.toolchain()
    }

    pub fn store(&self) -> &Arc<Store> {
        self.cache.store()
    }

    pub fn recent(&self) -> &RecentContents {
        self.cache.recent()
    }

    /// The confinement features that the kernel has not provided to workers so far.
    pub fn lacks(&self) -> BTreeSet<Confinement> {
        self.runner.lacks()
    }

    /// The direct key.
    pub fn key(&self, request: &Request) -> Digest {
        self.cache.key(request)
    }

    /// Whether the request would be a direct hit. No hit is counted.
    pub fn is_cached(&self, request: &Request) -> Result<bool, Error> {
        let key = self.key(request);
        Ok(self.cache.find(request, key, false)?.is_some()
            || self.cache.find_remote(request, key)?.is_some())
    }

    /// Passes the items on, and meanwhile asks the remote for the requests of those that follow.
    pub fn asking_ahead<T>(
        &self,
        items: impl Iterator<Item = T>,
        request: impl Fn(&T) -> Option<Request>,
    ) -> impl Iterator<Item = T> {
        let remote = self.store().tiers().remote();
        let is_used = remote.is_some() && items.size_hint().1.is_none_or(|count| count > 1);
        looking_ahead(items, if is_used { KEYS_AHEAD } else { 0 }, move |item| {
            let Some((remote, request)) = remote.zip(request(item)) else { return };
            let key = self.key(&request);
            if !request.options.retry && !self.cache.has_local_candidate(key) {
                remote.ask_ahead(key);
            }
        })
    }

    /// A compiler error or crash is an outcome. `Err` means an environment error or cancellation.
    pub fn compile(&self, request: &Request) -> Result<Finished, Error> {
        self.compile_with(request, |_| None)
    }

    /// Offers anything but a direct hit to `elsewhere` first, which must store and count what it takes.
    pub fn compile_with(
        &self,
        request: &Request,
        elsewhere: impl Fn(&Request) -> Option<Finished>,
    ) -> Result<Finished, Error> {
        let (started, key) = (Instant::now(), self.key(request));
        self.cache.log_key(request, key);
        let hit = (!request.options.retry).then(|| self.cache.find(request, key, false));
        let finished = match hit.transpose()?.flatten() {
            Some(hit) => hit,
            None => match elsewhere(request) {
                Some(finished) => return Ok(finished),
                None => self.after_direct_miss(request, key)?,
            },
        };
        self.count(request, &finished, started.elapsed());
        Ok(finished)
    }

    fn after_direct_miss(&self, request: &Request, key: Digest) -> Result<Finished, Error> {
        let CompileOptions { limits, retry, cancel, .. } = &request.options;
        if *retry {
            debug!(key = %key.short(), "miss: --retry was given");
            return self.cache.keep(
                request,
                key,
                self.run_anew(request, key)?,
                Reach::Remote,
                |_, _| None,
            );
        }
        // The holder may first have to repeat another process's crash, which takes a second limit.
        let max_wait = 2 * limits.time + LOCK_MARGIN;
        let mut lock = self.store().lock_key(key, max_wait, cancel);
        let has_waited = lock.as_ref().is_none_or(|lock| lock.has_waited);
        // Another process may have compiled the job in the meantime.
        if let Some(hit) = self.cache.find(request, key, has_waited)? {
            return Ok(hit);
        }
        self.cache.log_miss(key)?;
        if has_waited && self.store().jobs().has_uncacheable(key)? {
            // Everyone must compile this job for themselves, so they need not take turns.
            lock.take();
        }
        let mut lookup = IrLookup::new(&self.runner, &self.cache, request, key);
        let find = |lookup: &mut IrLookup| self.find_further(request, key, lookup, max_wait);
        let run = match self
            .race
            .run(&self.runner, request, &mut lookup, find, |it| self.run_anew(it, key))?
        {
            ControlFlow::Break(hit) => return Ok(hit),
            ControlFlow::Continue(run) => run,
        };
        lookup.send_front_end();
        self.cache.keep(request, key, run, Reach::Remote, |record, contents| {
            lookup.ir_of(record, contents)
        })
    }

    /// The hits after a local direct one, the cheapest first. A local hit must make no request.
    fn find_further(
        &self,
        request: &Request,
        key: Digest,
        lookup: &mut IrLookup,
        max_wait: Duration,
    ) -> Result<Option<Finished>, Error> {
        let Some(remote) = self.store().tiers().remote() else {
            return lookup.find(Reach::Local, max_wait);
        };
        let has_asked = remote.has_asked_for(key);
        let mut hit = if has_asked { self.cache.find_remote(request, key)? } else { None };
        if hit.is_none() {
            hit = lookup.find(Reach::Local, max_wait)?;
        }
        // If reading ahead has brought a similar job and not this one, the remote hardly has this one.
        let prefers_ir =
            !has_asked && lookup.next_keys().first().is_some_and(|it| remote.has_asked_for_ir(*it));
        if hit.is_none() && prefers_ir {
            hit = lookup.find(Reach::Remote, max_wait)?;
        }
        if hit.is_none() {
            remote.ask_together(&lookup.next_keys());
            hit = self.cache.find_remote(request, key)?;
        }
        if hit.is_none() && !prefers_ir {
            hit = lookup.find(Reach::Remote, max_wait)?;
        }
        if hit.is_none() && self.store().tiers().has_fetched_untrusted(key) {
            self.store().usages().count(None, None, &[(Counter::RemoteUntrusted, 1.0)]);
        }
        Ok(hit.inspect(|hit| {
            if hit.is_remote_hit {
                self.store().credit_remote(hit.record.duration);
            }
        }))
    }

    fn run_anew(&self, request: &Request, key: Digest) -> Result<Run, Error> {
        // A job that failed before is rerun without shortcuts, to confirm the failure or show it to
        // be flaky.
        let candidates = self.store().jobs().candidates(key)?;
        let has_failed = candidates.iter().any(|it| !it.succeeded && it.streak > 0);
        if has_failed {
            return self.runner.run(request.task());
        }
        match Precompiler::new(&self.runner, &self.cache).run(request, None)? {
            Some(run)
                if run.is_final() || !run.shortcuts.contains(&Shortcut::PrecompiledHeader) =>
            {
                Ok(run)
            }
            Some(_) => self.runner.run(request.task()),
            None => self.trimmer.run(&self.runner, self.store(), request),
        }
    }

    fn count(&self, request: &Request, finished: &Finished, elapsed: Duration) {
        let Finished { id, cached, is_ir_hit, record: Record { key, duration, .. }, .. } = finished;
        let counts = if *cached {
            let kind = if *is_ir_hit { Counter::IrHits } else { Counter::DirectHits };
            debug!(key = %key.short(), id = %id.short(), is_ir_hit, finished.is_remote_hit, "hit");
            [(kind, 1.0), (Counter::SecondsSaved, duration.saturating_sub(elapsed).as_secs_f64())]
        } else {
            [(Counter::Misses, 1.0), (Counter::SecondsCompiling, duration.as_secs_f64())]
        };
        let remote = finished.is_remote_hit.then_some((Counter::RemoteHits, 1.0));
        let counts = Vec::from_iter(counts.into_iter().chain(remote));
        let program = request.options.program.as_ref();
        self.store().usages().count(cached.then_some(*id), program, &counts);
    }

    /// Stores and counts a run that no look-up came before.
    fn keep_as_miss(&self, request: &Request, run: Run) -> Result<Finished, Error> {
        let finished =
            self.cache.keep(request, self.key(request), run, Reach::Remote, |_, _| None)?;
        self.count(request, &finished, Duration::ZERO);
        Ok(finished)
    }

    /// Lets the compiler write to the working directory, as `--save-temps` needs. Never a hit.
    pub fn compile_saving_temps(&self, request: &Request) -> Result<Finished, Error> {
        let mut run = self.runner.run(Task { writes_working_dir: true, ..request.task() })?;
        if run.outcome.crash().is_some() {
            // Only a crash that needs no writable directory can be replayed and minimized.
            let job = request.job.with_options(|group| !group.saves_temps());
            return self.compile(&Request { job, ..request.clone() });
        }
        run.manifest.uncacheable = Some(Uncacheable::Untracked("--save-temps".into()));
        self.keep_as_miss(request, run)
    }

    /// Shows the compiler the overlay in place of the real files. Never a hit. The job runs again
    /// for as long as `extend` adds to the overlay, given what the compiler has looked for.
    pub fn compile_with_overlay(
        &self,
        request: &Request,
        overlay: &mut Overlay,
        extend: impl Fn(&mut Overlay, &Manifest) -> bool,
    ) -> Result<Finished, Error> {
        let current_dir = Text::from(".");
        if !request.working_dir.is_dir() && !overlay.has(&current_dir) {
            // The program will make it again. Any directory can stand in for it.
            let _ = overlay.add(&current_dir, Some(Path::new("/")));
        }
        let mut run = loop {
            overlay.contents.extend(&request.contents);
            let (replay, contents) = (Some(&overlay.manifest), &overlay.contents);
            let run = self.runner.run(Task { replay, contents, ..request.task() })?;
            if !extend(overlay, &run.manifest) {
                break run;
            }
        };
        run.contents.extend(&overlay.contents.only(run.manifest.files().map(|(_, it)| it)));
        // The worker was then in a directory of its own, which may have got into the result.
        if !request.working_dir.is_dir()
            && (request.job.unsafe_option().is_some()
                || run.result().is_some_and(|it| it.contains_str(sandbox::WORKSPACE_PREFIX)))
        {
            let reason = Uncacheable::Untracked("a working directory that is gone".into());
            run.manifest.uncacheable.get_or_insert(reason);
        }
        self.keep_as_miss(request, run)
    }

    /// What [`Self::compile_with_overlay`] has stored for these files. Other files are not checked.
    pub fn stored_with_overlay(
        &self,
        request: &Request,
        overlay: &Manifest,
    ) -> Result<Option<Finished>, Error> {
        self.cache.success_that_read(self.key(request), overlay)
    }

    /// Runs a job without reading or writing the store.
    pub fn trial(
        &self,
        working_dir: impl AsRef<Path>,
        job: &Job,
        contents: &Contents,
        options: &CompileOptions,
    ) -> Result<Run, Error> {
        let task = Task::new(job, contents, working_dir.as_ref(), options.limits);
        let skips_unused_libraries = request::skips_unused_libraries(job, options.shortcuts);
        self.runner.run(Task { skips_unused_libraries, cancel: Some(&options.cancel), ..task })
    }

    /// The HIP headers that go with this comgr.
    pub fn hip(&self) -> Hip {
        headers::hip(self.store(), self.toolchain())
    }

    pub fn builtin_input(&self, header: &BuiltinHeader, contents: &mut Contents) -> Input {
        headers::builtin_input(self.store(), header, contents)
    }

    /// Replaces comgr's precompiled OpenCL header if the job uses it and comgr cannot read it.
    pub fn stub_opencl_header_if_needed(
        &self,
        job: &mut Job,
        contents: &mut Contents,
    ) -> Result<(), Error> {
        headers::stub_opencl_header_if_needed(self.store(), &self.runner, job, contents)
    }
}
