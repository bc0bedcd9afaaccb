//! Compiles with hiprtc's built-in header or the system's HIP headers precompiled, when that is faster
//! and gives the same result.

mod check;
pub mod patch;
mod prefix;
mod reach;
mod system;

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::cache::Cache;
use super::runner::Runner;
use super::{Error, Request};
use crate::clang::log;
use crate::deps::{FileState, Manifest};
use crate::job::{Outcome, Record, Shortcut};
use crate::sandbox::{Run, Task, WORKSPACE_PREFIX};
use crate::store::{MemoKind, Reach};
use crate::util::parallel::both;
use check::{Refusal, checked_header, unchecked_header};
use prefix::Prefix;
use reach::{FromText, without_lost_errors};

const STATES: MemoKind<HeaderState> = MemoKind::new("precompiled header");

/// The memo for a header that is not in the store.
#[derive(PartialEq, Serialize, Deserialize)]
enum HeaderState {
    /// Precompiling is slower than parsing once, so it waits for a second job.
    SeenOnce,
    /// It fails to compile, or behaves differently from its text.
    Useless,
}

pub struct Precompiler<'a> {
    runner: &'a Runner,
    cache: &'a Cache,
}

impl<'a> Precompiler<'a> {
    pub fn new(runner: &'a Runner, cache: &'a Cache) -> Self {
        Self { runner, cache }
    }

    /// Returns `None` if the job must run without our header. A run that has no shortcut was made without
    /// it already. For `replay`, see [`Task::replay`].
    pub fn run(&self, request: &Request, replay: Option<&Manifest>) -> Result<Option<Run>, Error> {
        let (clang, store) = (self.runner.toolchain().compiler.clang, self.cache.store());
        let is_allowed = request.may_take(Shortcut::PrecompiledHeader);
        let Some(mut prefix) = is_allowed.then(|| Prefix::of(request, clang)).flatten() else {
            return Ok(None);
        };
        let key = || self.cache.key(&prefix.header_request());
        if prefix.is_system() && !system::is_variant(store, request, key())? {
            return Ok(None);
        }
        let from_text = FromText::new(self.runner, Task { replay, ..request.task() });
        let faster = match self.header_for(&mut prefix, &from_text)? {
            Some((header, file)) => {
                let (job, contents) = &prefix.job_with(&file);
                let task = Task { job, contents, trusted_file: Some(&file), ..from_text.task };
                let faster = || self.run_with(&header, task);
                match prefix.is_system() {
                    true => without_lost_errors(store, &prefix, &header, faster, &from_text),
                    false => faster(),
                }
            }
            None => Ok(None),
        };
        match faster {
            // The job may need less memory without the header.
            Err(Error::Sandbox(error)) if error.is_limit() => Ok(None),
            Err(error) => Err(error),
            Ok(faster) => Ok(from_text.into_run().transpose()?.or(faster)),
        }
    }

    /// The header's record, and its file.
    fn header_for(
        &self,
        prefix: &mut Prefix,
        from_text: &FromText,
    ) -> Result<Option<(Record, PathBuf)>, Error> {
        let store = self.cache.store();
        let header = loop {
            let header = match self.header(prefix, from_text)? {
                Some(header) if !prefix::searches(&header.manifest) => header,
                // The header may need a file from the job's own directories.
                _ if prefix.add_search_dirs() => continue,
                _ => return Ok(None),
            };
            if !prefix.leaves_out_a_macro() {
                break header;
            }
            // The files that the header reads are known only after compiling it.
            let files = header.manifest.files().map(|(_, digest)| store.blob(digest));
            let Ok(files) = files.collect::<Result<Vec<_>, _>>() else { return Ok(None) };
            if !prefix.add_macros_named_in(&files.iter().map(Vec::as_slice).collect::<Vec<_>>()) {
                break header;
            }
        };
        let file = header.result().and_then(|it| store.unpacked(it, "", patch::prepare));
        Ok(Some(header).zip(file))
    }

    fn run_with(&self, header: &Record, task: Task) -> Result<Option<Run>, Error> {
        let mut run = self.runner.run(task)?;
        // A diagnostic note in the header would name the temporary directory that it was built in,
        // and one in a macro from the options would have another line number.
        let said = log::diagnostics(&run.log);
        let places = [WORKSPACE_PREFIX, "<command line>", "<built-in>"];
        if places.iter().any(|place| said.contains_str(place)) && run.outcome == Outcome::Ok {
            return Ok(None);
        }
        run.shortcuts.insert(Shortcut::PrecompiledHeader);
        task.trusted_file.iter().for_each(|file| forget_origin(&mut run.manifest, file));
        // Writing a precompiled header stats the root directory.
        run.manifest.include(&header.manifest, |it| it.path != *"/", task.working_dir);
        Ok(Some(run))
    }

    fn header(&self, prefix: &Prefix, from_text: &FromText) -> Result<Option<Record>, Error> {
        let request = &prefix.header_request();
        let (key, store) = (self.cache.key(request), self.cache.store());
        if let Some(record) = self.cache.stored_success(request, key)? {
            return Ok(Some(record));
        }
        let memo = store.memo(STATES, &key);
        if store.is_failing() {
            return Ok(None);
        }
        match memo.get_or_set(&HeaderState::SeenOnce)? {
            None if !request.options.is_one_of_many && !prefix.is_system() => return Ok(None),
            Some(HeaderState::Useless) => return Ok(None),
            _ => {}
        }
        let _lock = store.lock_key(key, request.options.limits.time, &request.options.cancel);
        if let Some(record) = self.cache.stored_success(request, key)? {
            return Ok(Some(record));
        }
        if memo.get()? == Some(HeaderState::Useless) {
            return Ok(None);
        }
        let made = match prefix.is_system() {
            // No function of a new header is known to be sound, so the job will need its text.
            true => both(|| unchecked_header(self.runner, request), || from_text.run()).0,
            false => checked_header(self.runner, request),
        };
        match made {
            Ok(run) => {
                Ok(Some(self.cache.keep(request, key, run, Reach::Local, |_, _| None)?.record))
            }
            Err(Refusal::Unsound) => {
                memo.set(&HeaderState::Useless)?;
                Ok(None)
            }
            Err(Refusal::OutOfLimits) => Ok(None),
            Err(Refusal::Error(error)) => Err(error),
        }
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
