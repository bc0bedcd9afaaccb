//! `prewarm --slurm`: the submitter's part, and a node's.

use std::num::NonZeroUsize;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{Prewarm, engine_for};
use crate::cli::common::Common;
use crate::cli::failure::{Exit, Failure};
use crate::cli::interruption::interruption;
use crate::cli::print::{self, counted};
use crate::cli::progress::ProgressLine;
use crate::cluster::{self, Array, Event, Plan, Slurm, WorkDir};
use crate::engine;
use crate::job::Shortcuts;
use crate::miopen::{self, KernelPlanner, Miopen};
use crate::sandbox::Scratch;
use crate::store::Store;
use crate::util::parallel::available_cores;
use crate::util::{Shard, Text};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

impl Prewarm {
    /// Has the nodes compile what the store lacks. The engine then finds their results.
    pub(super) fn distribute(
        &self,
        common: &Common,
        work: &WorkDir,
        prewarm: &miopen::Prewarm,
    ) -> Result<(), Failure> {
        let cores = self.jobs.map(|jobs| format!("--cpus-per-task={jobs}").into());
        let mut slurm = Slurm::new(
            work.job_name(),
            cores.into_iter().chain(self.sbatch_options.clone()).collect(),
        )?;
        let store = prewarm.planner.engine.store();
        // A submitter that was killed has left its array running.
        if work.has_submitted() {
            slurm.cluster = work.cluster();
            slurm.cancel()?;
            slurm.cluster = None;
        }
        store.receive_crashes_from(work.path())?;
        let split = Plan::write(work, prewarm, self.shards)?;
        if split.keys.is_empty() {
            return Ok(());
        }
        let script = split.write_script(work, &task_options(common, prewarm.planner))?;

        let (progress, total) = (ProgressLine::new(), split.keys.values().sum::<usize>());
        let report = |event: Event| match event {
            Event::Submitted { id, shards } => {
                let keys = counted(
                    shards.iter().map(|shard| split.keys[shard] as u64).sum::<u64>(),
                    "kernel",
                );
                progress.clear();
                print::note(format!(
                    "submitted job array {id}: {keys} in {}",
                    counted(shards.len() as u64, "shard")
                ));
            }
            Event::Lost { shard, state } => {
                progress.clear();
                print::note(format!(
                    "shard {shard} was lost ({}), and is submitted again",
                    Text::from(state)
                ));
            }
            Event::Postponed(error) => {
                progress.clear();
                print::warning(format!("{error}. The lost shards will be submitted later"));
            }
            Event::Delayed { reason, remedy } => {
                progress.clear();
                print::note(format!("Slurm holds a shard back ({}); {remedy}", Text::from(reason)));
            }
            Event::Progress { ended, running, waiting, why_waiting } => progress.update(|| {
                let why =
                    why_waiting.map(|why| format!(" ({})", Text::from(why))).unwrap_or_default();
                format!(
                    "{ended} of {total} kernels; shards: {running} running, {waiting} waiting{why}"
                )
            }),
        };
        let is_interrupted = &*interruption();
        let ended = Array { work, split: &split, script: &script, is_interrupted, report: &report }
            .run(&mut slurm);
        drop(progress);
        // From here on there is nothing to cancel.
        is_interrupted.store(true, Ordering::Relaxed);
        store.receive_crashes_from(work.path())?;
        Ok(ended?)
    }

    /// It runs in the work directory. Kernels that fail are for the submitter to tell of.
    pub(super) fn slurm_task(&self, common: &Common, shard: Shard) -> Result<Exit, Failure> {
        let work = WorkDir::at(".".into());
        let refuse = |failure: Failure| {
            work.refuse(shard.index, &failure.to_string()).map_or_else(Failure::from, |()| failure)
        };
        let (plan, scratch) = (Plan::read(&work)?, Scratch::create().map_err(engine::Error::from)?);
        let store = Store::open_shared(work.path(), scratch.path(), common.store_settings()?)?;
        let mut miopen =
            Miopen::open(self.miopen.as_deref()).map_err(|error| refuse(error.into()))?;
        if miopen.library().is_none() {
            (miopen.version, miopen.hip) = (plan.miopen_version.clone(), plan.hip_version);
        }
        let engine = engine_for(common, &store, &miopen).map_err(refuse)?.trusting_first_crash();
        let planner = KernelPlanner::new(&engine, &miopen);
        plan.check(&planner).map_err(|error| refuse(error.into()))?;

        let (worklist, gpus, _) = self.read_inputs()?;
        worklist.assign(&gpus, Some((shard, &miopen))).map_err(miopen::Error::from)?;
        store.receive_crashes_from(work.path())?;
        let granted = std::env::var("SLURM_CPUS_ON_NODE").ok().and_then(|count| count.parse().ok());
        let threads = available_cores().min(granted.unwrap_or(NonZeroUsize::MAX));
        let (mut ended, mut last_report) = (0, None::<Instant>);
        miopen::Prewarm { threads, ..self.builder(&planner, &worklist, &gpus) }.run(|_| {
            ended += 1;
            if last_report.is_none_or(|last| last.elapsed() > REPORT_INTERVAL) {
                last_report = Some(Instant::now());
                let _ = work.report(shard.index, ended, false);
            }
        })?;
        print::line(format!("shard {shard}: {}", counted(ended as u64, "kernel")));
        work.report(shard.index, ended, true).map(|()| Exit::Done).map_err(cluster::Error::into)
    }
}

fn task_options(common: &Common, planner: &KernelPlanner) -> Vec<Text> {
    let limits = common.limits();
    let mut options = Text::words(&format!(
        "--timeout {} --memory {}",
        limits.time.as_secs_f64(),
        limits.memory.0
    ));
    options.extend(["--comgr".into(), planner.engine.toolchain().compiler.library.clone()]);
    options.extend([
        "--miopen".into(),
        std::path::absolute(&planner.miopen.path).unwrap_or(planner.miopen.path.clone()).into(),
    ]);
    options.extend(match common.shortcuts() {
        Shortcuts::All => None,
        Shortcuts::NoPch => Some("--no-pch".into()),
        Shortcuts::None => Some("--no-shortcuts".into()),
    });
    options
}
