//! Compiles with hiprtc's built-in header precompiled, when that is faster and gives the same
//! result.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::header_check::Refusal;
use super::prefix::Prefix;
use super::relocation::Relocation;
use super::{Engine, Error, Request};
use crate::clang::{log, pch};
use crate::deps::{FileState, Manifest};
use crate::job::{Outcome, Record, Shortcut};
use crate::sandbox::{Run, Task, WORKSPACE_PREFIX};
use crate::util::{Digest, Text};

/// The memo for a header that is not in the store.
#[derive(PartialEq, Serialize, Deserialize)]
enum HeaderState {
    /// Precompiling is slower than parsing once, so it waits for a second job.
    SeenOnce,
    /// It fails to compile, or behaves differently from its text.
    Useless,
}

impl Engine {
    /// Returns `None` if the job must run without our header.
    pub(super) fn run_with_header(
        &self,
        request: &Request,
        overlay: &[(Text, Text)],
    ) -> Result<Option<Run>, Error> {
        let clang = self.toolchain.compiler.clang;
        let is_allowed = request.may_take(Shortcut::PrecompiledHeader);
        let Some(mut prefix) = is_allowed.then(|| Prefix::of(request, clang)).flatten() else {
            return Ok(None);
        };
        let header = loop {
            let Some(header) = self.header(&prefix.header_request())? else { return Ok(None) };
            if !prefix.leaves_out_a_macro() {
                break header;
            }
            // The files that the header reads are known only after compiling it.
            let files = header.manifest.files().map(|(_, digest)| self.store.blob(digest));
            let Ok(files) = files.collect::<Result<Vec<_>, _>>() else { return Ok(None) };
            if !prefix.add_macros_named_in(&files.iter().map(Vec::as_slice).collect::<Vec<_>>()) {
                break header;
            }
        };
        let Some(file) = header.result().and_then(|it| self.store.unpacked(it, pch::prepare))
        else {
            return Ok(None);
        };
        let job = prefix.job_with(&file);
        let task = Task { job: &job, overlay, trusted_file: Some(&file), ..request.task() };
        let mut run = match self.run(task) {
            // The job may need less memory without the header.
            Err(Error::Sandbox(error)) if error.is_limit() => return Ok(None),
            other => other?,
        };
        // A diagnostic note in the header would name the temporary directory that it was built in,
        // and one in a macro from the options would have another line number.
        let said = log::diagnostics(&run.log);
        let places = [WORKSPACE_PREFIX, "<command line>", "<built-in>"];
        if places.iter().any(|place| said.contains_str(place)) && run.outcome == Outcome::Ok {
            return Ok(None);
        }
        let mut read_by_header = header.manifest;
        forget_origin(&mut run.manifest, &file);
        // Writing a precompiled header stats the root directory.
        read_by_header.dependencies.retain(|it| it.path != *"/");
        run.manifest.include(&read_by_header, &request.working_dir);
        Ok(Some(run))
    }

    fn header(&self, request: &Request) -> Result<Option<Record>, Error> {
        let key = self.key(request);
        let memo = Digest::of_value(&("precompiled header", key));
        if let Some(record) = self.stored_header(request)? {
            return Ok(Some(record));
        }
        if self.store.is_failing() {
            return Ok(None);
        }
        let is_worth_it = match self.store.memo_or_set(memo, &HeaderState::SeenOnce)? {
            Some(state) => state == HeaderState::SeenOnce,
            None => request.options.is_one_of_many,
        };
        if !is_worth_it {
            return Ok(None);
        }
        let _lock = self.store.lock_key(key, request.options.limits.time, &request.options.cancel);
        if let Some(record) = self.stored_header(request)? {
            return Ok(Some(record));
        }
        if self.store.memo(memo)? == Some(HeaderState::Useless) {
            return Ok(None);
        }
        match self.checked_header(request) {
            Ok(run) => Ok(Some(self.keep(request, run, BTreeSet::new())?.record)),
            Err(Refusal::Unsound) => {
                Ok(self.store.set_memo(memo, &HeaderState::Useless).map(|()| None)?)
            }
            Err(Refusal::OutOfLimits) => Ok(None),
            Err(Refusal::Error(error)) => Err(error),
        }
    }

    /// A header built with other include directories is usable if it found no file in them.
    fn stored_header(&self, request: &Request) -> Result<Option<Record>, Error> {
        let serves = |record: &Record| {
            let relocation = Relocation::between(record, request);
            relocation.moved().all(|(it, _)| matches!(it.state, FileState::Absent | FileState::Dir))
        };
        Ok(self.stored_success(request, serves)?.and_then(|(candidate, record)| {
            self.store.count_hit(candidate.id, None);
            let manifest = Relocation::between(&record, request).manifest()?;
            Some(Record { manifest, ..record })
        }))
    }
}

/// clang stats the directory that a header was built in, and the one that contains it. The result
/// depends on neither, and they may be gone by the next run.
fn forget_origin(manifest: &mut Manifest, header: &Path) {
    let paths = manifest.dependencies.iter().map(|it| it.path.clone());
    let origins: Vec<_> = paths.filter(|path| path.contains_str(WORKSPACE_PREFIX)).collect();
    let leads_there = |dir: &Path| {
        header.starts_with(dir) || origins.iter().any(|it| it.as_path().starts_with(dir))
    };
    manifest.dependencies.retain(|it| match it.state {
        FileState::Absent | FileState::Dir => !leads_there(it.path.as_path()),
        _ => true,
    });
}
