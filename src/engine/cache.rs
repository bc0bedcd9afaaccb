//! Direct hits, and storing runs. Uses only the store and the file system, and starts no process.

use std::fmt::Display;
use std::sync::Arc;

use bstr::ByteSlice;
use tracing::{Level, debug};

use super::manifest::Files;
use super::{Error, Finished, Request, key};
use crate::deps::Manifest;
use crate::job::{Compiler, CrashKind, Limits, Printed, Record, Shortcut};
use crate::sandbox::{Run, Streams};
use crate::store::{Candidate, Reach, Store, unless_damaged};
use crate::util::{Contents, Digest, RecentContents};

pub struct Cache {
    store: Arc<Store>,
    compiler: Compiler,
    recent: RecentContents,
}

impl Cache {
    pub fn new(store: Arc<Store>, compiler: Compiler) -> Self {
        Self { store, compiler, recent: RecentContents::default() }
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn recent(&self) -> &RecentContents {
        &self.recent
    }

    pub fn key(&self, request: &Request) -> Digest {
        key::key(&request.job, &self.compiler, request.readable.is_some())
    }

    pub fn log_key(&self, request: &Request, key: Digest) {
        debug!(
            key = %key.short(),
            comgr = %self.compiler.library,
            comgr_content = %self.compiler.content.short(),
            hermetic = request.readable.is_some(),
            job = %serde_json::to_string(&request.job).unwrap_or_default(),
            shortcuts_disabled_by = request.job.unsafe_option().map(tracing::field::display),
            "key inputs",
        );
    }

    pub fn log_miss(&self, key: Digest) -> Result<(), Error> {
        if tracing::enabled!(Level::DEBUG) {
            match self.store.jobs().candidates(key)?.len() {
                0 => debug!(key = %key.short(), "miss: no cacheable job has this key"),
                count => debug!(key = %key.short(), "miss: none of {count} stored jobs fits"),
            }
        }
        Ok(())
    }

    /// The local direct hit, if any. A success in another tier wins over a failure in this host's database.
    /// A caller that `has_waited` for another's run of this job accepts that run's timeout.
    pub fn find(
        &self,
        request: &Request,
        key: Digest,
        has_waited: bool,
    ) -> Result<Option<Finished>, Error> {
        let mut files = Files::new(request);
        let own = self.local_hit(request, key, &mut files, has_waited)?;
        if own.as_ref().is_some_and(|found| found.result.is_some()) {
            return Ok(own);
        }
        Ok(self.hit_in_tiers(request, key, &mut files, Reach::Local)?.or(own))
    }

    /// Whether a local tier has a job with this key, which may or may not be a hit.
    pub fn has_local_candidate(&self, key: Digest) -> bool {
        self.store.jobs().candidates(key).is_ok_and(|found| !found.is_empty())
            || self.store.tiers().by_direct_key(key, Reach::Local).next().is_some()
    }

    /// A direct hit in the remote store.
    pub fn find_remote(&self, request: &Request, key: Digest) -> Result<Option<Finished>, Error> {
        self.hit_in_tiers(request, key, &mut Files::new(request), Reach::Remote)
    }

    /// Copies the hit to this host's database.
    fn hit_in_tiers(
        &self,
        request: &Request,
        key: Digest,
        files: &mut Files,
        reach: Reach,
    ) -> Result<Option<Finished>, Error> {
        for mut found in self.store.tiers().by_direct_key(key, reach) {
            let record = &found.record;
            if record.key == key
                && record.job == request.job
                && record.is_reusable()
                && record.results().next().is_some()
                && self.fits(record, request, files)
                && let Some(mut contents) = found.written()
                && is_valid_in_working_dir(record, &contents, request)
            {
                contents.extend(&request.contents);
                files.renew_stats(&mut found.record.manifest);
                self.store.copy_in(&found, request.options.program.as_ref(), &contents)?;
                let hit = Finished::new(found.record.id(), found.record, &contents);
                return Ok(Some(Finished {
                    cached: true,
                    is_remote_hit: reach == Reach::Remote,
                    ..hit
                }));
            }
        }
        Ok(None)
    }

    pub fn fits(&self, record: &Record, request: &Request, files: &mut Files) -> bool {
        (self.store.tiers().trusts(record) || reject(record, "no trusted key has signed it"))
            && took_only_allowed_shortcuts(record, request)
            && files.check(&record.manifest).map_or_else(|reason| reject(record, reason), |()| true)
    }

    fn local_hit(
        &self,
        request: &Request,
        key: Digest,
        files: &mut Files,
        has_waited: bool,
    ) -> Result<Option<Finished>, Error> {
        let options = &request.options;
        let mut failures = 0;
        let mut latest_failure = None;
        for found in self.stored(key, |_| true)? {
            let (candidate, record) = found?;
            if !self.fits(&record, request, files) {
                continue;
            }
            if candidate.succeeded {
                let hit = self.serve(candidate.id, record)?;
                if let Some(hit) =
                    hit.filter(|hit| is_valid_in_working_dir(&hit.record, &hit.results, request))
                {
                    return Ok(Some(hit));
                }
            } else if candidate.streak > 0 && would_fail_under(&record, options.limits) {
                failures += candidate.streak;
                latest_failure.get_or_insert((candidate, record));
            } else {
                reject(&record, "it failed under a lower limit, or has since succeeded");
            }
        }
        let Some((candidate, record)) = latest_failure else { return Ok(None) };
        // A single failure may be flaky.
        let hit_limit = record.outcome.is_limit();
        if failures < 2 && !options.trusts_first_crash && !(has_waited && hit_limit) {
            reject(&record, "it has failed only once");
            return Ok(None);
        }
        self.serve(candidate.id, record)
    }

    /// The latest success in this host's database whose manifest matches, without its outputs.
    pub fn stored_success(&self, request: &Request, key: Digest) -> Result<Option<Record>, Error> {
        let mut files = Files::new(request);
        for found in self.stored(key, |it| it.succeeded)? {
            let (candidate, record) = found?;
            if self.fits(&record, request, &mut files) {
                self.store.usages().count(Some(candidate.id), None, &[]);
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// A success that read none of these files with another content.
    pub fn success_that_read(
        &self,
        key: Digest,
        files: &Manifest,
    ) -> Result<Option<Finished>, Error> {
        for found in self.stored(key, |it| it.succeeded)? {
            let (candidate, record) = found?;
            let differs = |(path, content)| files.files().any(|it| it.0 == path && it.1 != content);
            if !record.manifest.files().any(differs) && self.store.tiers().trusts(&record) {
                return self.serve(candidate.id, record);
            }
        }
        Ok(None)
    }

    /// The `wanted` jobs with this key, successes first.
    fn stored(
        &self,
        key: Digest,
        wanted: fn(&Candidate) -> bool,
    ) -> Result<impl Iterator<Item = Result<(Candidate, Record), Error>>, Error> {
        let load = move |candidate: Candidate| {
            let record = unless_damaged(self.store.record(candidate.record))?;
            Ok(record.filter(|it| it.key == key).map(|record| (candidate, record)))
        };
        let candidates = self.store.jobs().candidates(key)?.into_iter().filter(wanted);
        Ok(candidates.map(load).filter_map(Result::transpose))
    }

    /// `None` if a blob is damaged or was evicted.
    fn serve(&self, id: Digest, record: Record) -> Result<Option<Finished>, Error> {
        let mut contents = Contents::default();
        for digest in record.results().map(|output| output.content).chain(record.logs()) {
            let Some(bytes) = self.content(digest)? else { return Ok(None) };
            contents.add_hashed(digest, bytes);
        }
        Ok(Some(Finished { cached: true, ..Finished::new(id, record, &contents) }))
    }

    fn content(&self, digest: Digest) -> Result<Option<Arc<[u8]>>, Error> {
        if let Some(bytes) = self.recent.get(digest) {
            return Ok(Some(bytes));
        }
        let bytes = unless_damaged(self.store.blob(digest))?.map(Arc::from);
        Ok(bytes.inspect(|bytes| self.recent.add(digest, bytes)))
    }

    /// The record of a run, with the contents of all that the run read and wrote.
    pub fn record_of(&self, request: &Request, key: Digest, run: Run) -> (Record, Contents) {
        let mut contents = run.contents;
        let (log, printed) = match run.streams {
            Some(Streams { log, stdout, stderr }) => {
                (log, Some(Printed { stdout: contents.add(stdout), stderr: contents.add(stderr) }))
            }
            None => (run.log, None),
        };
        let record = Record {
            key,
            job: request.job.clone(),
            working_dir: request.working_dir.clone().into(),
            compiler: self.compiler.clone(),
            limits: request.options.limits,
            outcome: run.outcome,
            manifest: run.manifest,
            outputs: run.outputs,
            log: contents.add(log),
            printed,
            duration: run.duration,
            shortcuts: run.shortcuts,
            ir: None,
            origin: None,
        };
        contents.extend(&request.contents);
        (record, contents)
    }

    /// Stores a run, and offers it to the tiers within `reach`. `ir` gives its [`Record::ir`].
    pub fn keep(
        &self,
        request: &Request,
        key: Digest,
        mut run: Run,
        reach: Reach,
        ir: impl FnOnce(&Record, &Contents) -> Option<Digest>,
    ) -> Result<Finished, Error> {
        let side_outputs = std::mem::take(&mut run.side_outputs);
        let (mut record, contents) = self.record_of(request, key, run);
        record.ir = ir(&record, &contents);
        let stored = self.store.jobs().put(request.options.program.as_ref(), &record, &contents);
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
        if unstored.is_none() && !record.job.is_precompiling() {
            self.store.share(&record);
        }
        if reach == Reach::Remote {
            self.store.send(&record, &contents);
        }
        if record.result().is_some() {
            self.supersede_failures(request, key)?;
        }
        Ok(Finished { unstored, side_outputs, ..Finished::new(id, record, &contents) })
    }

    /// Marks the request's earlier failures as flaky.
    fn supersede_failures(&self, request: &Request, key: Digest) -> Result<(), Error> {
        let mut files = Files::new(request);
        for found in self.stored(key, |it| !it.succeeded && it.streak > 0)? {
            let (candidate, record) = found?;
            if files.check(&record.manifest).is_ok() {
                self.store.jobs().supersede(&candidate)?;
            }
        }
        Ok(())
    }
}

pub fn took_only_allowed_shortcuts(record: &Record, request: &Request) -> bool {
    let mut forbidden = record.shortcuts.iter().filter(|it| !request.options.shortcuts.allow(**it));
    forbidden.next().is_none_or(|it| reject(record, format_args!("it took the shortcut {it:?}")))
}

/// Logs why a stored job is not a hit. Always returns false.
pub fn reject(record: &Record, reason: impl Display) -> bool {
    debug!(key = %record.key.short(), id = %record.id().short(), "not a hit: {reason}");
    false
}

/// With safe options the compiler sees each path as it is spelled. Only the assembler's line table
/// directives can add the working directory, and they add it as plain text.
pub fn is_valid_in_working_dir(record: &Record, written: &Contents, request: &Request) -> bool {
    let dir = &record.working_dir;
    // Nearly every object contains a slash.
    let sign: &[u8] = if dir == "/" { b"debug_line" } else { dir };
    let names_dir = || {
        record
            .result()
            .and_then(|it| written.get(&it))
            .is_some_and(|result| result.contains_str(sign))
    };
    dir.as_path() == request.working_dir
        || (request.may_take(Shortcut::IrHit) && !names_dir())
        || reject(record, format_args!("it may depend on its working directory, {dir}"))
}

fn would_fail_under(record: &Record, limits: Limits) -> bool {
    match record.outcome.crash().map(|crash| crash.kind) {
        Some(CrashKind::Timeout) => limits.time <= record.limits.time,
        // Any crash may come from an allocation whose failure LLVM did not notice.
        _ => limits.memory <= record.limits.memory,
    }
}
