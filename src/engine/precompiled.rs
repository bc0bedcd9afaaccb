//! Compiles with the job's first headers precompiled, where that pays.

use std::path::Path;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::prefix::Prefix;
use super::{Engine, Error, Request, lookup};
use crate::job::{Answer, Digest, Manifest, Outcome, Record, log, pch};
use crate::sandbox::{Run, Task, WORKSPACE_PREFIX};

/// What is remembered of a header that the store does not hold.
#[derive(PartialEq, Serialize, Deserialize)]
enum Need {
    /// Making it takes longer than parsing it once, so it waits for a second job.
    SeenOnce,
    /// It does not compile, or draws warnings that every job must show.
    Useless,
}

impl Engine<'_> {
    /// None unless the job succeeded so. Any failure must be seen without our header.
    pub(super) fn run_with_header(&self, request: &Request) -> Result<Option<Run>, Error> {
        let clang = self.toolchain.compiler.clang;
        let Some(mut prefix) = self.precompiles.then(|| Prefix::of(request, clang)).flatten()
        else {
            return Ok(None);
        };
        let header = loop {
            let Some(header) = self.header(&prefix.header_request())? else { return Ok(None) };
            if !prefix.leaves_out_a_macro() {
                break header;
            }
            // Only compiling the header has shown which files it reads.
            let files = header.manifest.files().map(|(_, digest)| self.store.blob(digest));
            let Ok(files) = files.collect::<Result<Vec<_>, _>>() else { return Ok(None) };
            if !prefix.add_macros_named_in(&files.iter().map(Vec::as_slice).collect::<Vec<_>>()) {
                break header;
            }
        };
        let Some(file) = header
            .result()
            .and_then(|digest| self.store.unpacked(digest, pch::hide_deferred_checks))
        else {
            return Ok(None);
        };
        let mut run = self.run(Task {
            job: &prefix.job_with(&file),
            trusted_file: Some(&file),
            ..self.task(request)
        })?;
        // A note that points into the header would name the folder that it was made in.
        let names_its_origin = log::diagnostics(&run.log).contains_str(WORKSPACE_PREFIX);
        if run.outcome != Outcome::Ok || names_its_origin {
            return Ok(None);
        }
        forget_origin(&mut run.manifest, &file);
        run.manifest.include(&header.manifest, &request.working_folder);
        Ok(Some(run))
    }

    fn header(&self, request: &Request) -> Result<Option<Record>, Error> {
        let key = self.key(request);
        let memo = Digest::of_value(&("precompiled header", key));
        if let Some(record) = lookup::same_job(self.store, key, request)? {
            return Ok(Some(record).filter(|record| self.is_quiet(record)));
        }
        if self.store.memo_or_set(memo, &Need::SeenOnce)? != Some(Need::SeenOnce) {
            return Ok(None);
        }
        let _claim = self.store.claim(key, self.limits.time);
        let record = match lookup::same_job(self.store, key, request)? {
            Some(record) => Some(record),
            None => match self.run(self.task(request))? {
                run if run.outcome == Outcome::Ok && run.manifest.gap.is_none() => {
                    Some(self.keep(request, run)?.record)
                }
                // The next job may have higher limits.
                run if run.outcome.crash().is_some_and(|crash| crash.death.is_limit()) => {
                    return Ok(None);
                }
                // A failure here is ours, and not a crash of the user's.
                _ => None,
            },
        };
        let record = record.filter(|record| self.is_quiet(record));
        if record.is_none() {
            self.store.set_memo(memo, &Need::Useless)?;
        }
        Ok(record)
    }

    fn is_quiet(&self, record: &Record) -> bool {
        self.store.blob(record.log).is_ok_and(|log| log::diagnostics(&log).is_empty())
    }
}

/// clang looks for the folder that a header was made in, and at the one that holds it. The result
/// depends on neither, and they may be gone by the next run.
fn forget_origin(manifest: &mut Manifest, header: &Path) {
    let paths = manifest.observations.iter().map(|it| it.path.clone());
    let origins: Vec<_> = paths.filter(|path| path.contains_str(WORKSPACE_PREFIX)).collect();
    let leads_there = |folder: &Path| {
        header.starts_with(folder) || origins.iter().any(|it| it.as_path().starts_with(folder))
    };
    manifest.observations.retain(|it| match it.answer {
        Answer::Absent | Answer::Folder => !leads_there(it.path.as_path()),
        _ => true,
    });
}
