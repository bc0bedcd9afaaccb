//! A job with all that its worker needs, the layout of that in the worker's directory, and the result.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use super::Streams;
use super::protocol::{Confinement, JobDir, JobSpec, LibraryUse};
use super::standby::{Settings, has_later_stage};
use crate::deps::{FileState, Manifest};
use crate::job::{
    CrashKind, Environment, Job, Limits, Outcome, Output, Shortcut, SideOutput, SidePlace,
};
use crate::util::{CancelToken, Contents, Text};

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub job: &'a Job,
    /// Holds the job's inputs, and the files of `replay`.
    pub contents: &'a Contents,
    pub working_dir: &'a Path,
    pub limits: Limits,
    /// If given, the only directories that the compiler may read.
    pub readable: Option<&'a [Text]>,
    /// For `--save-temps`.
    pub writes_working_dir: bool,
    /// If given, the compiler finds the files as this earlier run did, whatever is there now.
    pub replay: Option<&'a Manifest>,
    /// One of our files, which the compiler may read and which is left out of the manifest.
    pub trusted_file: Option<&'a Path>,
    /// Whether the run will be stored. Only then are dependencies collected and backtraces
    /// symbolized.
    pub is_recorded: bool,
    /// Whether to skip writing the device libraries that the job cannot read.
    pub skips_unused_libraries: bool,
    /// The compiler gets these in place of comgr's own.
    pub libraries: &'a [Library],
    /// Whether to get comgr's large device libraries, and no result.
    pub returns_libraries: bool,
    /// Whether to take the spare worker, if there is one.
    pub takes_spare: bool,
    /// Whether a core is free to prepare the next spare worker.
    pub forks_ahead: bool,
    /// Whether the job may run in the worker of its kernel's last stage, and the next stage in this one's.
    pub shares_worker: bool,
    /// The caller's variables, for the engine to pass on if the compiler asks for them.
    pub variables: Option<&'a Environment>,
    pub cancel: Option<&'a CancelToken>,
}

pub struct Library {
    pub name: &'static str,
    pub bytes: Vec<u8>,
}

pub struct Run {
    pub outcome: Outcome,
    pub manifest: Manifest,
    pub outputs: Vec<Output>,
    pub side_outputs: Vec<SideOutput>,
    /// comgr's log and all that the compiler printed, in order.
    pub log: Vec<u8>,
    /// The parts of `log`, if the compiler printed anything and did not crash.
    pub streams: Option<Streams>,
    pub shortcuts: BTreeSet<Shortcut>,
    /// What was looked for in comgr's own directory for sources, which the manifest leaves out.
    pub beside_source: BTreeSet<Text>,
    /// See [`Task::returns_libraries`].
    pub libraries: Vec<Library>,
    /// Holds the outputs, and the files that were read.
    pub contents: Contents,
    pub duration: Duration,
    pub lacks: Vec<Confinement>,
}

impl Run {
    /// The final output, if the job succeeded.
    pub fn result(&self) -> Option<&[u8]> {
        let last = self.outputs.last().filter(|_| self.outcome == Outcome::Ok)?;
        self.contents.get(&last.content)
    }

    /// Whether the outcome stands if the run took a shortcut. Without one, a job that timed out could
    /// only take longer. Any other failure must be reproduced.
    pub fn is_final(&self) -> bool {
        self.outcome == Outcome::Ok
            || self.outcome.crash().is_some_and(|it| it.kind == CrashKind::Timeout)
    }
}

impl<'a> Task<'a> {
    /// A task that sees the real file system, and is not recorded.
    pub fn new(
        job: &'a Job,
        contents: &'a Contents,
        working_dir: &'a Path,
        limits: Limits,
    ) -> Self {
        Self {
            job,
            contents,
            working_dir,
            limits,
            readable: None,
            writes_working_dir: false,
            replay: None,
            trusted_file: None,
            is_recorded: false,
            skips_unused_libraries: false,
            libraries: &[],
            returns_libraries: false,
            takes_spare: false,
            forks_ahead: false,
            shares_worker: false,
            variables: None,
            cancel: None,
        }
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancel.is_some_and(CancelToken::is_cancelled)
    }

    fn time_zone(&self) -> Option<Text> {
        self.variables.and_then(|callers| callers.get("TZ").cloned())
    }

    /// `None` if the task needs a worker of its own.
    pub(super) fn settings(&self) -> Option<Settings> {
        let is_plain = self.readable.is_none() && self.replay.is_none() && !self.writes_working_dir;
        (self.shares_worker && is_plain).then(|| Settings {
            working_dir: self.working_dir.into(),
            memory: self.limits.memory,
            environment: self.job.environment.clone(),
            time_zone: self.time_zone(),
        })
    }

    /// A worker is not trusted to say which files may be written for it.
    pub(super) fn allows(&self, place: &SidePlace, manifest: &Manifest) -> bool {
        match place {
            SidePlace::Path(path) => {
                self.job.may_ask_for(path) && manifest.files().all(|(read, _)| read != path)
            }
            SidePlace::Suffix(suffix) => {
                !suffix.contains(&b'/') && self.job.unsafe_option().is_some()
            }
        }
    }

    pub(super) fn lay_out(&self, dir: &JobDir) -> io::Result<()> {
        let mut overlay = match self.replay {
            Some(manifest) => self.lay_out_replay(manifest, dir)?,
            None => Vec::new(),
        };
        for input in &self.job.inputs {
            let file = dir.input(input.content);
            let bytes = self.contents.get(&input.content).expect("a task holds its job's inputs");
            fs::write(&file, bytes)?;
            // The compiler must see exactly the bytes that were hashed, even if the file changes.
            overlay.extend(input.path.clone().map(|path| (path, file.into())));
        }
        self.libraries.iter().try_for_each(|it| fs::write(dir.library(it.name), &it.bytes))?;
        let trusted = self.trusted_file.map(Text::from);
        overlay.extend(trusted.clone().zip(trusted.clone()));
        let dir_is_gone = self.replay.is_some() && !self.working_dir.is_dir();
        let spec = JobSpec {
            job: self.job.clone(),
            working_dir: if dir_is_gone { dir.0 } else { self.working_dir }.into(),
            time_zone: self.time_zone(),
            memory: self.limits.memory,
            readable: self.readable.map(|dirs| dirs.iter().cloned().chain(trusted).collect()),
            writes_working_dir: self.writes_working_dir,
            overlay,
            is_watched: self.is_recorded,
            skips_unused_libraries: self.skips_unused_libraries,
            library_use: match self.returns_libraries {
                true => Some(LibraryUse::Return),
                false => self.libraries.first().map(|_| LibraryUse::Replace),
            },
            awaits_next_stage: self.settings().is_some() && has_later_stage(self.job),
        };
        fs::write(dir.spec(), serde_json::to_vec(&spec)?)
    }

    /// Creates one replacement for each recorded file or directory, however many paths led to it.
    fn lay_out_replay(&self, manifest: &Manifest, dir: &JobDir) -> io::Result<Vec<(Text, Text)>> {
        let mut overlay = Vec::new();
        let mut not_kept = BTreeSet::new();
        for (index, dependency) in manifest.dependencies.iter().enumerate() {
            let stub = dir.replayed(dependency.same_as.unwrap_or(index));
            match &dependency.state {
                FileState::Absent => {}
                FileState::Dir => fs::create_dir_all(&stub)?,
                FileState::File if stub.exists() => {}
                FileState::File => fs::write(&stub, [])?,
                FileState::Content(digest) => match self.contents.get(digest) {
                    Some(bytes) => fs::write(&stub, bytes)?,
                    None => _ = not_kept.insert(&dependency.path),
                },
                _ => continue,
            }
            overlay.push((dependency.path.clone(), stub.into()));
        }
        overlay.retain(|(path, _)| !not_kept.contains(path));
        Ok(overlay)
    }
}
