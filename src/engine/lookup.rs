//! Cache lookup. It uses only the store and the file system, and starts no process.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use bstr::ByteSlice;
use rustix::io::Errno;
use tracing::{Level, debug};

use super::key::without_roots;
use super::relocation::Relocation;
use super::runner::unpassed;
use super::{Engine, Error, Finished, Request};
use crate::deps::{Aliases, FileOp, FileStat, FileState};
use crate::job::{CrashKind, Limits, Record, Shortcut, Shortcuts};
use crate::store::{Candidate, unless_damaged};
use crate::util::{Contents, Digest, OpenDirs, Text};

impl Engine {
    /// Returns the cached outcome, if any. A success in another store wins over a failure in this one.
    pub fn lookup(&self, request: &Request) -> Result<Option<Finished>, Error> {
        self.log_key(request);
        let hit = self.find(request)?;
        match &hit {
            Some(hit) => self.count_hit(request, hit),
            None if tracing::enabled!(Level::DEBUG) => {
                let key = self.key(request);
                match self.store.candidates(key)?.len() {
                    0 => debug!(key = %key.short(), "miss: no cacheable job has this key"),
                    count => debug!(key = %key.short(), "miss: none of {count} stored jobs fits"),
                }
            }
            None => {}
        }
        Ok(hit)
    }

    pub(super) fn count_hit(&self, request: &Request, hit: &Finished) {
        debug!(key = %hit.record.key.short(), id = %hit.id.short(), "hit");
        self.store.count_hit(hit.id, request.options.program.as_ref());
    }

    pub(super) fn log_key(&self, request: &Request) {
        let compiler = &self.toolchain.compiler;
        debug!(
            key = %self.key(request).short(),
            comgr = %compiler.library,
            comgr_content = %compiler.content.short(),
            hermetic = request.readable.is_some(),
            job = %serde_json::to_string(&without_roots(&request.job)).unwrap_or_default(),
            shortcuts_disabled_by = request.job.unsafe_option().map(tracing::field::display),
            "key inputs",
        );
    }

    pub(super) fn find(&self, request: &Request) -> Result<Option<Finished>, Error> {
        self.find_after(request, false)
    }

    /// One that `has_waited` for this job's run does not wait for a limit to be hit again.
    pub(super) fn find_after(
        &self,
        request: &Request,
        has_waited: bool,
    ) -> Result<Option<Finished>, Error> {
        let mut files = Files::new(request, request.options.shortcuts);
        let own = self.local_hit(&mut files, has_waited)?;
        if own.as_ref().is_none_or(|found| found.result.is_none())
            && self.store.fetch(self.key(request), &request.contents, |record| files.fit(record))?
        {
            return self.local_hit(&mut files, has_waited);
        }
        Ok(own)
    }

    fn local_hit(&self, files: &mut Files, has_waited: bool) -> Result<Option<Finished>, Error> {
        let request = files.request;
        let options = &request.options;
        let is_same_job = |_: &Candidate, record: &Record| {
            record.job == request.job || reject(record, "its files were at other paths")
        };
        let mut failures = 0;
        let mut latest_failure = None;
        for found in self.fitting(files, is_same_job)? {
            let (candidate, record) = found?;
            if candidate.succeeded {
                let hit = self.serve(candidate.id, record)?;
                if let Some(hit) = hit.filter(|hit| is_valid_in_working_dir(hit, request)) {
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
        let hit_limit = record.outcome.crash().is_some_and(|crash| crash.kind.is_limit());
        if failures < 2 && !options.trusts_first_crash && !(has_waited && hit_limit) {
            reject(&record, "it has failed only once");
            return Ok(None);
        }
        self.serve(candidate.id, record)
    }

    /// The latest `wanted` success whose manifest matches. Its files may have been at other paths.
    pub(super) fn stored_success(
        &self,
        request: &Request,
        wanted: impl Fn(&Record) -> bool,
    ) -> Result<Option<(Candidate, Record)>, Error> {
        let mut files = Files::new(request, request.options.shortcuts);
        self.fitting(&mut files, |candidate, record| candidate.succeeded && wanted(record))?
            .next()
            .transpose()
    }

    /// Marks the request's earlier failures as flaky. Call this after it has succeeded.
    pub(super) fn supersede_failures(&self, request: &Request) -> Result<(), Error> {
        let mut files = Files::new(request, Shortcuts::All);
        for found in self.fitting(&mut files, |it, _| !it.succeeded && it.streak > 0)? {
            self.store.supersede(&found?.0)?;
        }
        Ok(())
    }

    /// The `wanted` jobs with the request's key whose manifests match, successes first.
    fn fitting(
        &self,
        files: &mut Files,
        wanted: impl Fn(&Candidate, &Record) -> bool,
    ) -> Result<impl Iterator<Item = Result<(Candidate, Record), Error>>, Error> {
        let key = self.key(files.request);
        let check = move |candidate: Candidate| {
            let record = unless_damaged(self.store.record(candidate.record))?;
            let fits = |it: &Record| it.key == key && wanted(&candidate, it) && files.fit(it);
            Ok(record.filter(fits).map(|record| (candidate, record)))
        };
        Ok(self.store.candidates(key)?.into_iter().map(check).filter_map(Result::transpose))
    }

    pub(super) fn serve(&self, id: Digest, record: Record) -> Result<Option<Finished>, Error> {
        let mut contents = Contents::default();
        for digest in record.results().map(|output| output.content).chain(record.logs()) {
            let Some(bytes) = self.content(digest)? else { return Ok(None) };
            contents.add_hashed(digest, bytes);
        }
        Ok(Some(Finished { cached: true, ..Finished::new(id, record, &contents) }))
    }

    /// `None` if it is damaged or was evicted.
    pub(super) fn content(&self, digest: Digest) -> Result<Option<Arc<[u8]>>, Error> {
        if let Some(bytes) = self.recent.get(digest) {
            return Ok(Some(bytes));
        }
        let bytes = unless_damaged(self.store.blob(digest))?.map(Arc::from);
        Ok(bytes.inspect(|bytes| self.recent.add(digest, bytes)))
    }
}

/// Whether the record used only allowed shortcuts, and its manifest matches at its own paths.
pub(super) fn fits_in_place(record: &Record, request: &Request) -> bool {
    let there = Request { job: record.job.clone(), ..request.clone() };
    Files::new(&there, request.options.shortcuts).fit(record)
}

/// Logs why a stored job is not a hit. Always returns false.
fn reject(record: &Record, reason: impl Display) -> bool {
    debug!(key = %record.key.short(), id = %record.id().short(), "not a hit: {reason}");
    false
}

/// With safe options the compiler sees each path as it is spelled. Only the assembler's line table
/// directives can add the working directory, and they add it as plain text.
pub(super) fn is_valid_in_working_dir(hit: &Finished, request: &Request) -> bool {
    let dir = &hit.record.working_dir;
    // Nearly every object contains a slash.
    let sign: &[u8] = if dir == "/" { b"debug_line" } else { dir };
    let names_dir = || hit.result.as_ref().is_some_and(|result| result.contains_str(sign));
    dir.as_path() == request.working_dir
        || (request.may_take(Shortcut::Relocation) && !names_dir())
        || reject(&hit.record, format_args!("it may depend on its working directory, {dir}"))
}

fn would_fail_under(record: &Record, limits: Limits) -> bool {
    match record.outcome.crash().map(|crash| crash.kind) {
        Some(CrashKind::Timeout) => limits.time <= record.limits.time,
        // Any crash may come from an allocation whose failure LLVM did not notice.
        _ => limits.memory <= record.limits.memory,
    }
}

/// Caches the file system queries of one lookup.
struct Files<'a> {
    request: &'a Request,
    shortcuts: Shortcuts,
    states: HashMap<(FileOp, Text), (FileState, Option<FileStat>)>,
}

impl<'a> Files<'a> {
    fn new(request: &'a Request, shortcuts: Shortcuts) -> Self {
        Self { request, shortcuts, states: HashMap::new() }
    }

    /// Whether the record used only allowed shortcuts, and its manifest matches.
    fn fit(&mut self, record: &Record) -> bool {
        match record.shortcuts.iter().find(|it| !self.shortcuts.allow(**it)) {
            Some(shortcut) => reject(record, format_args!("it took the shortcut {shortcut:?}")),
            None => self.match_manifest(record),
        }
    }

    fn match_manifest(&mut self, record: &Record) -> bool {
        let request = self.request;
        let added = unpassed(&record.manifest, &request.job, &request.options.variables);
        if let Some(name) = added.keys().next() {
            return reject(record, format_args!("it asked for {name}, which is now set"));
        }
        let relocation = Relocation::between(record, request);
        let trusts_stats = self.shortcuts != Shortcuts::None;
        let mut aliases = Aliases::default();
        let mut dirs = OpenDirs::default();
        self.states.reserve(record.manifest.dependencies.len());
        record.manifest.dependencies.iter().enumerate().all(|(index, then)| {
            let Some(path) = relocation.new_path(&then.path) else {
                return reject(record, format_args!("the new path of {} is ambiguous", then.path));
            };
            let (state, stat) =
                self.states.entry((then.op, path)).or_insert_with_key(|(op, path)| {
                    let file = request.working_dir.join(path.as_path());
                    match dirs.stat(&file).map(|stat| FileStat::from(&stat)) {
                        Err(Errno::NOENT | Errno::NOTDIR) => (FileState::Absent, None),
                        Ok(stat) if trusts_stats && then.stat == Some(stat) => {
                            (then.state.clone(), Some(stat))
                        }
                        _ => op.query(&file),
                    }
                });
            // A hermetic worker would be denied the same file again.
            let is_denied_again =
                then.state == FileState::Denied && request.readable.is_some() && stat.is_some();
            if *state != then.state && !is_denied_again {
                return reject(
                    record,
                    format_args!("{} was {}, and is {state}", then.path, then.state),
                );
            }
            aliases.note(index, *stat) == then.same_as
                || reject(
                    record,
                    format_args!("{} was linked to or split from another file", then.path),
                )
        })
    }
}
