//! Gives a task to a worker, and collects its outputs.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::{fs, io};

use bstr::ByteSlice;
use tracing::debug;

use super::monitor::Transcript;
use super::protocol::{Event, JobDir, LARGE_LIBRARIES};
use super::standby::{History, Seat};
use super::{Error, Library, Run, Server, Streams, Task, Ulimit, backtrace, dependencies, verdict};
use crate::clang::log;
use crate::deps::{Aliases, Dependency, Uncacheable};
use crate::job::{Job, Outcome, Output, Product, Shortcut, SideOutput};
use crate::util::Contents;

/// How much of each end of a log is kept.
const STORED_LOG_END: usize = 1 << 20;
/// `minimize` reads traces of the compiler from logs that are not stored.
const UNSTORED_LOG_END: usize = 32 << 20;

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
                    let content = read_output(task.job, action, outputs.len(), &dir);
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

fn read_output(job: &Job, action: usize, number: usize, dir: &JobDir) -> io::Result<Vec<u8>> {
    let bytes = fs::read(dir.output(number))?;
    let is_text = job.actions[action].product().is_some_and(Product::is_text);
    Ok(if is_text { log::without_temporary_paths(&without_job_dir(&bytes, dir)) } else { bytes })
}
