//! Decides from the store and the file system alone whether a job has been answered before.

use std::collections::HashMap;

use bstr::ByteSlice;

use super::relocation::Relocation;
use super::{Engine, Error, Finished, Request};
use crate::clang::log;
use crate::deps::{Aliases, FileOp, FileStat, FileState};
use crate::job::{CrashKind, Limits, Record, Shortcut, Shortcuts};
use crate::store::{self, Candidate};
use crate::util::Text;

impl Engine<'_> {
    /// What the store answers, if anything. A success in another store goes before a failure in
    /// this one.
    pub fn lookup(&self, request: &Request) -> Result<Option<Finished>, Error> {
        let mut files = Files::new(request, self.shortcuts);
        let own = self.local_hit(&mut files)?;
        if own.as_ref().is_none_or(|found| found.result.is_none())
            && self.store.fetch(self.key(request), &request.contents, |record| files.fit(record))?
        {
            return self.local_hit(&mut files);
        }
        Ok(own)
    }

    fn local_hit(&self, files: &mut Files) -> Result<Option<Finished>, Error> {
        let request = files.request;
        let (mut failures, mut latest_failure) = (0, None);
        for found in self.fitting(files, |_, record| record.job == request.job)? {
            let (candidate, record) = found?;
            if candidate.succeeded {
                let hit = self.serve(&candidate, record)?;
                if let Some(hit) = hit.filter(|hit| self.is_valid_in_working_dir(hit, request)) {
                    return Ok(Some(hit));
                }
            } else if candidate.streak > 0 && would_fail_under(&record, self.limits) {
                failures += candidate.streak;
                latest_failure.get_or_insert((candidate, record));
            }
        }
        match latest_failure.filter(|_| failures >= self.min_failures_for_hit) {
            Some((candidate, record)) => self.serve(&candidate, record),
            None => Ok(None),
        }
    }

    /// With known options, the compiler sees every path as it is spelled. Only the assembler's
    /// directives for line tables can bring the working directory in, and they do so as plain text.
    fn is_valid_in_working_dir(&self, hit: &Finished, request: &Request) -> bool {
        let dir = &hit.record.working_dir;
        dir.as_path() == request.working_dir
            || (self.may_take(Shortcut::Relocation, &request.job)
                && !hit.result.as_ref().is_some_and(|result| result.contains_str(&**dir)))
    }

    /// The latest success whose manifest holds, and that is `wanted`. Its files may lie elsewhere.
    pub(super) fn stored_success(
        &self,
        request: &Request,
        wanted: impl Fn(&Record) -> bool,
    ) -> Result<Option<(Candidate, Record)>, Error> {
        let mut files = Files::new(request, self.shortcuts);
        self.fitting(&mut files, |candidate, record| candidate.succeeded && wanted(record))?
            .next()
            .transpose()
    }

    /// To be called when the request has succeeded: its earlier failures were chance.
    pub(super) fn supersede_failures(&self, request: &Request) -> Result<(), Error> {
        let mut files = Files::new(request, Shortcuts::All);
        for found in self.fitting(&mut files, |it, _| !it.succeeded && it.streak > 0)? {
            self.store.supersede(&found?.0)?;
        }
        Ok(())
    }

    /// The `wanted` jobs with the request's key that fit its files, successes first.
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

    pub(super) fn serve(
        &self,
        candidate: &Candidate,
        record: Record,
    ) -> Result<Option<Finished>, Error> {
        let read = || {
            let result = record.result().map(|digest| self.store.blob(digest)).transpose()?;
            Ok((result, log::diagnostics(&self.store.blob(record.log)?)))
        };
        Ok(unless_damaged(read())?.map(|(result, diagnostics)| {
            self.store.touch(candidate);
            Finished { id: candidate.id, record, cached: true, result, diagnostics }
        }))
    }
}

/// What is damaged, or was evicted a moment ago, is only a miss.
pub(super) fn unless_damaged<T>(read: Result<T, store::Error>) -> Result<Option<T>, store::Error> {
    match read {
        Err(store::Error::Damaged(_)) => Ok(None),
        other => other.map(Some),
    }
}

fn would_fail_under(record: &Record, limits: Limits) -> bool {
    match record.outcome.crash().map(|crash| crash.kind) {
        Some(CrashKind::Timeout) => limits.time <= record.limits.time,
        // Any crash may come from an allocation whose failure LLVM did not notice.
        _ => limits.memory <= record.limits.memory,
    }
}

/// The file system as a request's compile would see it, asked each question once.
struct Files<'a> {
    request: &'a Request,
    shortcuts: Shortcuts,
    states: HashMap<(FileOp, Text), (FileState, Option<FileStat>)>,
}

impl<'a> Files<'a> {
    fn new(request: &'a Request, shortcuts: Shortcuts) -> Self {
        Self { request, shortcuts, states: HashMap::new() }
    }

    /// Whether the record was made in a way that is allowed, and its manifest holds.
    fn fit(&mut self, record: &Record) -> bool {
        record.shortcuts.iter().all(|it| self.shortcuts.allow(*it)) && self.match_manifest(record)
    }

    fn match_manifest(&mut self, record: &Record) -> bool {
        let request = self.request;
        let relocation = Relocation::between(record, request);
        let trusts_stats = self.shortcuts != Shortcuts::None;
        let mut aliases = Aliases::default();
        record.manifest.dependencies.iter().enumerate().all(|(index, then)| {
            let Some(path) = relocation.new_path(&then.path) else { return false };
            let (state, stat) =
                self.states.entry((then.op, path)).or_insert_with_key(|(op, path)| {
                    let file = request.working_dir.join(path.as_path());
                    match then.stat {
                        Some(stat) if trusts_stats && FileStat::of(&file) == then.stat => {
                            (then.state.clone(), Some(stat))
                        }
                        _ => op.query(&file),
                    }
                });
            // What a hermetic worker was denied, it would be denied again.
            let is_denied_again =
                then.state == FileState::Denied && request.readable.is_some() && stat.is_some();
            (*state == then.state || is_denied_again) && aliases.note(index, *stat) == then.same_as
        })
    }
}
