//! Workers that wait for a program's next call: a spare one that was forked ahead, and those that have
//! just run an earlier stage of a kernel.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::monitor::Worker;
use crate::deps::{Dependency, FileOp, Manifest};
use crate::job::{DataKind, Environment, Job, Output, Size, Stage, same_data};
use crate::util::Text;

/// A program that is compiling makes its next call sooner.
const MAX_WAIT: Duration = Duration::from_secs(2);
/// Each may hold as much memory as its last compile took.
const MAX_WAITING: usize = 4;

/// A worker, and the directory that it may write. Dropping this kills the worker.
pub struct Seat {
    pub worker: Worker,
    pub dir: TempDir,
}

/// What a worker fixes in its first job.
#[derive(PartialEq)]
pub struct Settings {
    pub working_dir: PathBuf,
    pub memory: Size,
    pub environment: Environment,
    pub time_zone: Option<Text>,
}

/// What a worker has done so far.
pub struct History {
    settings: Settings,
    outputs: Vec<Output>,
    llvm_options: Vec<Text>,
    manifest: Manifest,
}

#[derive(Default)]
pub struct Standby {
    spare: Option<(Seat, Instant)>,
    waiting: Vec<(Seat, History, Instant)>,
}

impl Standby {
    pub fn has_spare(&self) -> bool {
        self.spare.is_some()
    }

    pub fn add_spare(&mut self, seat: Seat) {
        self.spare = Some((seat, Instant::now()));
    }

    pub fn take_spare(&mut self) -> Option<Seat> {
        self.spare.take().map(|(seat, _)| seat).filter(|seat| seat.worker.is_alive())
    }

    pub fn add_waiting(&mut self, seat: Seat, history: History) {
        if self.waiting.len() == MAX_WAITING {
            self.waiting.remove(0);
        }
        self.waiting.push((seat, history, Instant::now()));
    }

    /// The worker that wrote this job's inputs.
    pub fn take_waiting(&mut self, job: &Job, settings: &Settings) -> Option<(Seat, History)> {
        let fits = |(_, history, _): &(_, History, _)| history.leads_to(job, settings);
        let (seat, history, _) = self.waiting.remove(self.waiting.iter().position(fits)?);
        seat.worker.is_alive().then_some((seat, history))
    }

    pub fn dismiss_idle(&mut self) {
        self.spare.take_if(|(_, since)| since.elapsed() > MAX_WAIT);
        self.waiting.retain(|(.., since)| since.elapsed() <= MAX_WAIT);
    }
}

impl History {
    pub fn after(
        job: &Job,
        outputs: &[Output],
        manifest: &Manifest,
        settings: Settings,
        earlier: Option<Self>,
    ) -> Self {
        let earlier = earlier.into_iter().flat_map(|it| it.llvm_options);
        let llvm_options = earlier.chain(llvm_options(job)).collect();
        Self { settings, outputs: outputs.into(), llvm_options, manifest: manifest.clone() }
    }

    /// The driver reads some files only once in a process, such as those that name the distribution.
    pub fn complete(&self, later: &mut Manifest) {
        let is_remembered = |it: &Dependency| it.by_driver && it.op == FileOp::Read;
        later.include(&self.manifest, is_remembered, &self.settings.working_dir);
    }

    /// LLVM may keep an option from one action to the next, so a later stage must repeat them all.
    fn leads_to(&self, job: &Job, settings: &Settings) -> bool {
        let own = Vec::from_iter(llvm_options(job));
        self.settings == *settings
            && same_data(&self.outputs, &job.inputs)
            && job.actions.iter().all(|it| !it.kind.runs_front_end())
            && (job.actions.iter().all(|it| !it.kind.runs_passes())
                || self.llvm_options.iter().all(|option| own.contains(option)))
    }
}

fn llvm_options(job: &Job) -> impl Iterator<Item = Text> {
    job.groups().filter_map(|group| group.value_of("-mllvm")).map(Text::from)
}

/// Whether a program would pass this job's result to another action.
pub fn has_later_stage(job: &Job) -> bool {
    job.actions.last().is_some_and(|last| {
        let is_compiled = match last.kind.output() {
            Some(kind) => matches!(kind, DataKind::Bitcode | DataKind::Relocatable),
            None => job.inputs.iter().all(|input| input.kind == DataKind::Bitcode),
        };
        is_compiled && last.kind.stage() != Stage::Link && last.plain_options() == last.options
    })
}
