//! Decides from the store and the file system alone whether a job has been answered before.

use std::collections::HashMap;

use super::relocation::Relocation;
use super::{Finished, Request};
use crate::job::{Aliases, Answer, Death, Digest, Limits, Question, Record, Stamp, Text, log};
use crate::store::{self, Candidate, Store};

/// A success in another store goes before a failure in this one.
pub fn answer(
    store: &Store,
    key: Digest,
    request: &Request,
    limits: Limits,
    failures_to_believe: u32,
) -> Result<Option<Finished>, store::Error> {
    let mut files = Files::new(request);
    let own = own_answer(store, key, &mut files, limits, failures_to_believe)?;
    if own.as_ref().is_none_or(|found| found.result.is_none())
        && store.fetch(key, &request.contents, |record| files.match_manifest(record))?
    {
        return own_answer(store, key, &mut files, limits, failures_to_believe);
    }
    Ok(own)
}

fn own_answer(
    store: &Store,
    key: Digest,
    files: &mut Files,
    limits: Limits,
    failures_to_believe: u32,
) -> Result<Option<Finished>, store::Error> {
    let request = files.request;
    let (mut failures, mut latest_failure) = (0, None);
    for candidate in store.candidates(key)? {
        let Some(record) = unless_damaged(store.record(candidate.record))? else { continue };
        if record.key != key || !files.match_manifest(&record) {
            continue;
        }
        if candidate.succeeded {
            if let Some(hit) = unless_damaged(serve(store, &candidate, record, request))?.flatten()
            {
                return Ok(Some(hit));
            }
        } else if candidate.streak > 0
            && record.job == request.job
            && would_fail_under(&record, limits)
        {
            failures += candidate.streak;
            latest_failure.get_or_insert((candidate, record));
        }
    }
    match latest_failure.filter(|_| failures >= failures_to_believe) {
        Some((candidate, record)) => {
            Ok(unless_damaged(serve(store, &candidate, record, request))?.flatten())
        }
        None => Ok(None),
    }
}

/// A success of this very job, in any working folder, without reading its result.
pub fn same_job(
    store: &Store,
    key: Digest,
    request: &Request,
) -> Result<Option<Record>, store::Error> {
    let mut files = Files::new(request);
    for candidate in store.candidates(key)?.iter().filter(|candidate| candidate.succeeded) {
        let record = unless_damaged(store.record(candidate.record))?;
        if let Some(record) =
            record.filter(|record| record.job == request.job && files.match_manifest(record))
        {
            store.touch(candidate);
            return Ok(Some(record));
        }
    }
    Ok(None)
}

/// To be called when the request has succeeded: its earlier failures were chance.
pub fn supersede_failures(
    store: &Store,
    key: Digest,
    request: &Request,
) -> Result<(), store::Error> {
    let mut files = Files::new(request);
    for candidate in store.candidates(key)?.iter().filter(|it| !it.succeeded && it.streak > 0) {
        if unless_damaged(store.record(candidate.record))?
            .is_some_and(|record| files.match_manifest(&record))
        {
            store.supersede(candidate)?;
        }
    }
    Ok(())
}

/// What is damaged, or was evicted a moment ago, is only a miss.
pub(super) fn unless_damaged<T>(read: Result<T, store::Error>) -> Result<Option<T>, store::Error> {
    match read {
        Err(store::Error::Damaged(_)) => Ok(None),
        other => other.map(Some),
    }
}

fn would_fail_under(record: &Record, limits: Limits) -> bool {
    match record.outcome.crash().map(|crash| crash.death) {
        Some(Death::Timeout) => limits.time <= record.limits.time,
        Some(Death::OutOfMemory) => limits.memory <= record.limits.memory,
        _ => true,
    }
}

fn serve(
    store: &Store,
    candidate: &Candidate,
    record: Record,
    request: &Request,
) -> Result<Option<Finished>, store::Error> {
    let result = record.result().map(|digest| store.blob(digest)).transpose()?;
    let relocation = Relocation::between(&record, request);
    if result.as_ref().is_some_and(|result| !relocation.keeps(result)) {
        return Ok(None);
    }
    let diagnostics = relocation.rename_files(log::diagnostics(&store.blob(record.log)?));
    store.touch(candidate);
    Ok(Some(Finished { id: candidate.id, record, cached: true, result, diagnostics }))
}

/// The file system as a request's compile would see it, asked each question once.
struct Files<'a> {
    request: &'a Request,
    answers: HashMap<(Question, Text), (Answer, Option<Stamp>)>,
}

impl<'a> Files<'a> {
    fn new(request: &'a Request) -> Self {
        Self { request, answers: HashMap::new() }
    }

    fn match_manifest(&mut self, record: &Record) -> bool {
        let request = self.request;
        let relocation = Relocation::between(record, request);
        let mut aliases = Aliases::default();
        record.manifest.observations.iter().enumerate().all(|(index, then)| {
            let Some(path) = relocation.new_path(&then.path) else { return false };
            let (answer, stamp) =
                self.answers.entry((then.question, path)).or_insert_with_key(|(question, path)| {
                    let file = request.working_folder.join(path.as_path());
                    match then.stamp {
                        Some(stamp) if Stamp::of(&file) == then.stamp => {
                            (then.answer.clone(), Some(stamp))
                        }
                        _ => question.ask(&file),
                    }
                });
            // What a hermetic worker was denied, it would be denied again.
            let is_denied_again =
                then.answer == Answer::Denied && request.readable.is_some() && stamp.is_some();
            (*answer == then.answer || is_denied_again)
                && aliases.note(index, *stamp) == then.same_as
        })
    }
}
