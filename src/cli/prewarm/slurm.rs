//! `prewarm --slurm`, on the submitter and on a node.

use super::Prewarm;
use crate::cli::common::Common;
use crate::cli::failure::{Exit, Failure};
use crate::cli::interruption::interruption;
use crate::cli::print;
use crate::cli::progress::ProgressLine;
use crate::cluster::{self, Event, ShardOptions, SlurmOptions, WorkDir};
use crate::engine::CompileOptions;
use crate::prewarm::Builder;
use crate::util::{Shard, Text, counted};

impl Prewarm {
    pub(super) fn distribute(
        &self,
        common: &Common,
        work: &WorkDir,
        builder: &Builder,
    ) -> Result<(), Failure> {
        let options = SlurmOptions {
            cpus_per_task: self.jobs,
            shards: self.shards,
            sbatch_options: &self.sbatch_options,
            variables: common.settings.store_variables(),
            catch_signals: interruption,
        };
        let progress = ProgressLine::new();
        cluster::distribute(builder, work, &options, &|event| print_event(event, &progress))?;
        Ok(())
    }

    pub(super) fn slurm_task(&self, common: &Common, shard: Shard) -> Result<Exit, Failure> {
        let count = cluster::run_shard(ShardOptions {
            shard,
            inputs: &self.inputs,
            miopen: self.miopen.library.as_deref(),
            comgr: &common.named_comgr().unwrap_or_default(),
            store: common.store_settings(),
            remote: common.settings.remote.clone(),
            trusted: &common.settings.trusted,
            compile: CompileOptions { trusts_first_crash: true, ..common.compile_options(false) },
        })?;
        print::line(format!("shard {shard}: {}", counted(count, "kernel")));
        Ok(Exit::Done)
    }
}

fn print_event(event: Event, progress: &ProgressLine) {
    if !matches!(event, Event::Progress { .. }) {
        progress.clear();
    }
    match event {
        Event::Submitted { id, shards, keys } => print::note(format!(
            "submitted job array {id}: {} in {}",
            counted(keys, "kernel"),
            counted(shards, "shard")
        )),
        Event::Lost { shard, state } => print::note(format!(
            "shard {shard} was lost ({}), and is submitted again",
            Text::from(state)
        )),
        Event::Postponed(error) => {
            print::warning(format!("{error}. The lost shards will be submitted later"))
        }
        Event::Delayed { reason, remedy } => {
            print::note(format!("Slurm holds a shard back ({}); {remedy}", Text::from(reason)))
        }
        Event::Progress { ended, total, running, waiting, why_waiting } => progress.update(|| {
            let why = why_waiting.map(|why| format!(" ({})", Text::from(why))).unwrap_or_default();
            format!("{ended} of {total} kernels; shards: {running} running, {waiting} waiting{why}")
        }),
    }
}
