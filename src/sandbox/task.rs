//! Runs one job in the sandbox: prepares its directory, forks a worker and collects the outputs.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use bstr::ByteSlice;
use tracing::debug;

use super::monitor::Transcript;
use super::protocol::{Confinement, Event, JobDir, JobSpec, LARGE_LIBRARIES, LibraryUse};
use super::standby::{History, Seat, Settings, has_later_stage};
use super::{Error, Server, Streams, Ulimit, backtrace, dependencies, verdict};
use crate::clang::log;
use crate::deps::{Aliases, Dependency, FileState, Manifest, Uncacheable};
use crate::job::{
    CrashKind, Environment, Job, Limits, Outcome, Output, Product, Shortcut, SideOutput, SidePlace,
};
use crate::util::{CancelToken, Contents, Text};

/// How much of each end of a log is kept.
const STORED_LOG_END: usize = 1 << 20;
/// `minimize` reads traces of the compiler from logs that are not stored.
const UNSTORED_LOG_END: usize = 32 << 20;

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

impl Server {
    pub fn run(&self, task: Task) -> Result<Run, Error> {
        self.run_in_workspace(task).map_err(|error| match error {
            Error::TemporaryDir { source, .. } => {
                Error::TemporaryDir { dir: self.temporary_root().into(), source }
            }
            other => other,
        })
    }

    fn run_in_workspace(&self, task: Task) -> Result<Run, Error> {
        let waiting =
            task.settings().and_then(|it| self.standby.lock().take_waiting(task.job, &it));
        if let Some((seat, history)) = waiting {
            let mut run = self.run_in(Some(seat), Some(history), task)?;
            // Any other failure may come from the earlier stage, so a new worker must show it.
            if run.is_final() {
                run.shortcuts.insert(Shortcut::SameWorker);
                return Ok(run);
            }
        }
        let spare = task.takes_spare.then(|| self.standby.lock().take_spare());
        self.run_in(spare.flatten(), None, task)
    }

    /// With no seat, forks a worker.
    fn run_in(
        &self,
        seat: Option<Seat>,
        history: Option<History>,
        task: Task,
    ) -> Result<Run, Error> {
        let lay_out = |dir: &Path| task.lay_out(&JobDir(dir)).map_err(Error::temporary_dir);
        let seat = match seat {
            Some(seat) => {
                lay_out(seat.dir.path())?;
                seat.worker.order()?;
                seat
            }
            None => {
                let dir = self.new_job_dir().map_err(Error::temporary_dir)?;
                lay_out(dir.path())?;
                Seat { worker: self.fork(dir.path(), true)?, dir }
            }
        };
        if task.forks_ahead {
            self.fork_ahead();
        }
        let log_end = if task.is_recorded { STORED_LOG_END } else { UNSTORED_LOG_END };
        let signal = |signal| self.signal(signal);
        let transcript =
            seat.worker.follow(task.limits.time, log_end, || task.is_cancelled(), signal)?;
        let is_waiting = transcript.is_waiting;
        let mut run = self.collect(task, transcript, JobDir(seat.dir.path()))?;
        history.iter().for_each(|earlier| earlier.complete(&mut run.manifest));
        if let Some(settings) = task.settings().filter(|_| is_waiting) {
            let history = History::after(task.job, &run.outputs, &run.manifest, settings, history);
            self.standby.lock().add_waiting(seat, history);
        }
        Ok(run)
    }

    fn collect(&self, task: Task, mut transcript: Transcript, dir: JobDir) -> Result<Run, Error> {
        transcript.log = without_job_dir(&transcript.log, &dir);
        let verdict = match task.is_cancelled() {
            true => Err(Error::Cancelled),
            // The compiler would blame its input for the missing files.
            false if !dir.spec().exists() => {
                Err(Error::temporary_dir(io::ErrorKind::NotFound.into()))
            }
            false => verdict::judge(task.job, &transcript, &self.handshake.modules),
        };
        debug!(
            source = %task.job.source_name(),
            seconds = transcript.duration.as_secs_f64(),
            status = transcript.status.map(tracing::field::display),
            "worker ended: {}",
            verdict.as_ref().map_or_else(ToString::to_string, Outcome::to_string),
        );
        let mut outcome = verdict?;
        if let (Outcome::Crashed(crash), true) = (&mut outcome, task.is_recorded) {
            backtrace::name_functions(&mut crash.backtrace, &self.handshake.modules);
        }

        let mut contents = Contents::default();
        let mut manifest = dependencies::manifest(
            &transcript.events,
            task.job,
            task.working_dir,
            &transcript.log,
            &outcome,
            &mut contents,
        );
        if let Some(crash) = outcome.crash() {
            if let Some(limit) = Ulimit::below(task.limits).find(|it| it.explains(crash.kind)) {
                return Err(Error::Ulimit(limit));
            }
            // Any other crash is kept, but might not happen in another shell.
            if let Some(limit) = Ulimit::below(task.limits).next() {
                manifest.uncacheable.get_or_insert(Uncacheable::Untracked(limit.to_string()));
            }
        }
        let (mut outputs, mut side_outputs, mut lacks) = (Vec::new(), Vec::new(), Vec::new());
        let (mut shortcuts, mut beside_source) = (BTreeSet::new(), BTreeSet::new());
        let mut overlaid = HashSet::new();
        for event in &transcript.events {
            match event {
                Event::Unavailable(confinement) => lacks.push(*confinement),
                Event::SkippedLibrary => _ = shortcuts.insert(Shortcut::UnusedLibraries),
                Event::TrimmedLibrary => _ = shortcuts.insert(Shortcut::TrimmedLibraries),
                Event::BesideSource(path) => _ = beside_source.insert(path.clone()),
                Event::Overlaid(op, path) => _ = overlaid.insert((*op, path)),
                Event::WroteBesides(place) => {
                    let bytes = fs::read(dir.side_output(side_outputs.len()));
                    let bytes = bytes.map_err(Error::temporary_dir)?;
                    side_outputs.push(SideOutput { place: place.clone(), bytes });
                }
                &Event::Wrote { action, kind, ref name } => {
                    let content = task.read_output(action, outputs.len(), &dir);
                    let content = contents.add(content.map_err(Error::temporary_dir)?);
                    outputs.push(Output { action, kind, name: name.clone(), content });
                }
                _ => {}
            }
        }
        let replayed = task.replay.iter().flat_map(|recorded| &recorded.dependencies);
        let mut aliases = Aliases::default();
        for (index, it) in
            replayed.enumerate().filter(|(_, it)| overlaid.contains(&(it.op, &it.path)))
        {
            let same_as =
                aliases.note_file(manifest.dependencies.len(), it.same_as.unwrap_or(index));
            manifest.dependencies.push(Dependency { same_as, ..it.clone() });
        }
        side_outputs.retain(|it| task.allows(&it.place, &manifest));
        if !side_outputs.is_empty() {
            manifest.uncacheable.get_or_insert(Uncacheable::SideOutputs);
        }
        // Without the hooks, comgr's log cannot be told from stderr.
        let is_hooked = transcript.events.iter().any(|it| matches!(it, Event::Variable(_)));
        let streams = transcript.streams.filter(|_| is_hooked && outcome.crash().is_none());
        let streams = streams.map(|Streams { log, stdout, stderr }| {
            let [log, stdout, stderr] = [log, stdout, stderr].map(|it| without_job_dir(&it, &dir));
            Streams { log, stdout, stderr }
        });
        let returned = |name| Some(Library { name, bytes: fs::read(dir.library(name)).ok()? });
        let libraries = LARGE_LIBRARIES.into_iter().filter(|_| task.returns_libraries);
        Ok(Run {
            libraries: libraries.filter_map(returned).collect(),
            outcome,
            manifest,
            outputs,
            side_outputs,
            log: transcript.log,
            streams,
            shortcuts,
            beside_source,
            contents,
            duration: transcript.duration,
            lacks,
        })
    }
}

fn without_job_dir(text: &[u8], dir: &JobDir) -> Vec<u8> {
    text.replace(dir.0.as_os_str().as_encoded_bytes(), log::TEMPORARY_DIR)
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

    fn is_cancelled(&self) -> bool {
        self.cancel.is_some_and(CancelToken::is_cancelled)
    }

    fn time_zone(&self) -> Option<Text> {
        self.variables.and_then(|callers| callers.get("TZ").cloned())
    }

    /// `None` if the task needs a worker of its own.
    fn settings(&self) -> Option<Settings> {
        let is_plain = self.readable.is_none() && self.replay.is_none() && !self.writes_working_dir;
        (self.shares_worker && is_plain).then(|| Settings {
            working_dir: self.working_dir.into(),
            memory: self.limits.memory,
            environment: self.job.environment.clone(),
            time_zone: self.time_zone(),
        })
    }

    /// A worker is not trusted to say which files may be written for it.
    fn allows(&self, place: &SidePlace, manifest: &Manifest) -> bool {
        match place {
            SidePlace::Path(path) => {
                self.job.may_ask_for(path) && manifest.files().all(|(read, _)| read != path)
            }
            SidePlace::Suffix(suffix) => {
                !suffix.contains(&b'/') && self.job.unsafe_option().is_some()
            }
        }
    }

    fn lay_out(&self, dir: &JobDir) -> io::Result<()> {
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

    fn read_output(&self, action: usize, number: usize, dir: &JobDir) -> io::Result<Vec<u8>> {
        let bytes = fs::read(dir.output(number))?;
        let is_text = self.job.actions[action].product().is_some_and(Product::is_text);
        Ok(if is_text {
            log::without_temporary_paths(&without_job_dir(&bytes, dir))
        } else {
            bytes
        })
    }
}
