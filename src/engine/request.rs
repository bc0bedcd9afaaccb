//! A job, with everything else that the engine needs to run it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::job::{Environment, Input, Job, Language, Limits, Shortcut, Shortcuts};
use crate::recipe::BUILTIN_HEADER;
use crate::sandbox::Task;
use crate::util::file_system::identity;
use crate::util::{CancelToken, Contents, Text};

/// From this many on, see [`CompileOptions::is_one_of_many`].
pub const MANY_JOBS: usize = 8;

/// How to run a job. None of this is part of its key.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CompileOptions {
    pub limits: Limits,
    pub shortcuts: Shortcuts,
    /// Compile even on a cache hit.
    pub retry: bool,
    /// Treat a crash as a cache hit after one occurrence instead of two.
    pub trusts_first_crash: bool,
    /// Whether more jobs with the same options are coming, so that even the first precompiles its
    /// header.
    pub is_one_of_many: bool,
    /// Whether similar jobs are coming, so that even the first runs its front end alone. Jobs with the
    /// same IR then wait for one compile.
    pub expects_similar: bool,
    /// Whether this is a program's call, which the call for its next stage or kernel may follow at once.
    pub is_call: bool,
    /// The name of the program that asked, for `jobs`.
    pub program: Option<Text>,
    /// All the caller's variables, for a compile that asks for one which its job lacks.
    pub variables: Arc<Environment>,
    /// A cancelled job ends in an error, and is not stored.
    #[serde(skip)]
    pub cancel: CancelToken,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub job: Job,
    /// The contents of the job's inputs.
    pub contents: Contents,
    /// The base of the job's relative paths.
    pub working_dir: PathBuf,
    /// If given, the only directories that the compiler may read.
    pub readable: Option<Vec<Text>>,
    pub options: CompileOptions,
}

impl Request {
    pub fn new(
        job: Job,
        contents: Contents,
        working_dir: impl Into<PathBuf>,
        options: &CompileOptions,
    ) -> Self {
        Self {
            job,
            contents,
            working_dir: working_dir.into(),
            readable: None,
            options: options.clone(),
        }
    }

    /// Spells the working directory as `pwd` does, if that is the same one and may get into the
    /// result, as with `-g`. LLVM prefers that spelling.
    pub fn with_pwd(mut self, pwd: Option<&Path>) -> Self {
        if let Some(pwd) = pwd.filter(|pwd| *pwd != self.working_dir && pwd.is_absolute())
            && self.job.unsafe_option().is_some()
            && identity(pwd).is_some_and(|it| identity(&self.working_dir) == Some(it))
        {
            self.working_dir = pwd.into();
        }
        self
    }

    pub(super) fn task(&self) -> Task<'_> {
        let CompileOptions { limits, shortcuts, is_call, variables, cancel, .. } = &self.options;
        Task {
            readable: self.readable.as_deref(),
            is_recorded: true,
            skips_unused_libraries: skips_unused_libraries(&self.job, *shortcuts),
            takes_spare: *is_call,
            shares_worker: *is_call && self.may_take(Shortcut::SameWorker),
            variables: Some(variables),
            cancel: Some(cancel),
            ..Task::new(&self.job, &self.contents, &self.working_dir, *limits)
        }
    }

    pub(super) fn may_take(&self, shortcut: Shortcut) -> bool {
        self.options.shortcuts.allow(shortcut) && self.job.unsafe_option().is_none()
    }

    /// A relative estimate of the compile time. C++ is much slower per byte than other languages.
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

pub fn skips_unused_libraries(job: &Job, shortcuts: Shortcuts) -> bool {
    shortcuts.allow(Shortcut::UnusedLibraries) && job.unsafe_option().is_none()
}
