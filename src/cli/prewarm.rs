//! `prewarm`: build MIOpen's kernel cache.

mod check;
mod dry_run;
mod others;
mod slurm;
mod summary;

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::miopen_flags::{MiopenFlags, read_keys};
use super::{describe, print};
use crate::cluster::WorkDir;
use crate::engine::CompileOptions;
use crate::job::Target;
use crate::miopen::{KernelPlanner, Keys, Miopen};
use crate::prewarm::{self, InputOptions, PrewarmOptions};
use crate::util::parallel::available_cores;
use crate::util::{Shard, Text, counted};
use summary::Summary;

/// Build MIOpen's kernel cache ahead of time, with no GPU
///
/// An input is a capture, a log written with MIOPEN_LOG_LEVEL=6, a list of MIOpenDriver command
/// lines, a .ukdb or .kdb, or a manifest from --list. It may be compressed, or - for stdin.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  comgr-sandbox capture --gpu MI250X --out train.capture -- python train.py\n  \
    comgr-sandbox prewarm train.capture --out miopen-cache/\n  \
    comgr-sandbox prewarm driver-lines.txt --gpu MI300X --batch 1,8,32 --out miopen-cache/"
)]
pub struct Prewarm {
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The directory to write MIOpen's cache into
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    miopen: MiopenFlags,
    /// Build even with another compiler than the captured one, or the sources of another MIOpen
    #[arg(long)]
    allow_mismatch: bool,
    /// Repeat each MIOpenDriver line for these batch sizes too
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "check")]
    batch: Vec<NonZeroU32>,
    /// Add the kernels that tuning tries for each MIOpenDriver line, as under PyTorch's cudnn.benchmark
    #[arg(long, conflicts_with = "check")]
    search: bool,
    /// Build only this target's keys, with its features [default: those that the inputs name]
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    arch: Vec<Target>,
    /// Write a read-only system cache (.kdb), merged with the vendor's
    #[arg(long)]
    system: bool,
    /// Print the keys as a manifest, and build nothing
    #[arg(long, conflicts_with = "check")]
    list: bool,
    /// Compile nothing, and exit with 1 if the cache in --out lacks a kernel
    #[arg(long, conflicts_with_all = ["list", "check", "retry", "slurm", "shard"])]
    dry_run: bool,
    /// Audit the caches, or directories of them, that are given as inputs
    #[arg(long, conflicts_with_all = ["out", "system"])]
    check: bool,
    /// With --check: rebuild or drop the bad rows, keeping a backup
    #[arg(long, requires = "check")]
    repair: bool,
    /// Compile even on a cache hit
    #[arg(long)]
    retry: bool,
    /// How many jobs to run at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Build only this shard of the keys; without --out, only fill the store
    #[arg(long, value_name = "I/N", conflicts_with = "check")]
    shard: Option<Shard>,
    /// Compile in a Slurm job array, with -j CPUs for each task; the nodes must see --out
    #[arg(long, requires = "out", conflicts_with_all = ["shard", "list", "check", "retry"])]
    slurm: bool,
    /// The array's size [default: one for every 25 kernels, and at most 64]
    #[arg(long, value_name = "N", requires = "slurm", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    shards: Option<u32>,
    /// Passed to sbatch
    #[arg(last = true, value_name = "SBATCH_OPTION", requires = "slurm")]
    sbatch_options: Vec<OsString>,
    #[arg(long, hide = true, requires = "shard")]
    slurm_task: bool,
}

impl Prewarm {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        match self.shard {
            _ if self.check => return self.check(common),
            Some(shard) if self.slurm_task => return self.slurm_task(common, shard),
            _ => {}
        }
        let keys = read_keys(
            common,
            &self.input_options(common),
            &self.inputs,
            self.threads(),
            print::notice,
        )?;
        if self.list {
            // A key's shard depends on its source.
            let miopen = self.shard.map(|_| self.open_miopen(common, &keys)).transpose()?;
            keys.assign(self.shard.zip(miopen.as_ref()))?;
            keys.list(print::line)?;
            let others: usize = keys.captures.iter().map(|it| it.other_chains().len()).sum();
            if others > 0 {
                let others = counted(others, "other compile");
                print::note(format!(
                    "a manifest has only MIOpen's kernels, and not the capture's {others}"
                ));
            }
            return Ok(Exit::Done);
        }
        if self.out.is_none() && self.shard.is_none() && !keys.gpus.is_empty() {
            return Err(Failure::usage(
                "MIOpen's kernels need a directory for their cache; give --out",
            ));
        }
        self.build(common, &keys)
    }

    fn build(&self, common: &Common, keys: &Keys) -> Result<Exit, Failure> {
        let miopen = self.open_miopen(common, keys)?;
        let count = keys.assign(self.shard.map(|shard| (shard, &miopen)))?;
        let mut store = common.open_unshared_store()?;
        let work = self.out.as_deref().filter(|_| self.slurm).map(WorkDir::lock).transpose()?;
        if let Some(work) = &work {
            store.delegate_to(work.path())?;
        }
        let engine = common.engine_for(&store.into(), &miopen)?;
        let compile =
            CompileOptions { trusts_first_crash: self.slurm, ..common.compile_options(self.retry) };
        let planner = KernelPlanner::new(&engine, &miopen, compile);
        match planner.other_compiler() {
            Some((text, _)) if self.allow_mismatch => print::warning(text),
            Some((text, is_elsewhere)) => {
                let naming =
                    if is_elsewhere { "name the captured comgr with --comgr, " } else { "" };
                return Err(Failure::usage(format!(
                    "{text}; {naming}capture again, or give --allow-mismatch"
                )));
            }
            None => {}
        }
        if self.dry_run {
            return self.dry_run(common, &planner, keys, count);
        }
        let options = PrewarmOptions {
            out: self.out.as_deref(),
            is_system: self.system,
            shard: self.shard,
            threads: self.threads(),
        };
        let prewarm = prewarm::Prewarm::new(&planner, keys, &options, &print::notice)?;

        let mut summary = Summary::new(common, count);
        if let Some(work) = &work {
            self.distribute(common, work, &prewarm.builder)?;
        }
        let published = prewarm.run(|report, file| summary.add(report, file));
        describe::warn_if_unconfined(&engine);
        let (line, exit) = summary.finish(&miopen);
        let published = published?;
        if let Some(work) = work {
            work.remove();
        }
        let (others, others_exit) = self.build_others(common, &planner);
        let say = |text| if common.json { print::stderr_line(text) } else { print::line(text) };
        [line]
            .into_iter()
            .filter(|_| count > 0 || others.is_none())
            .chain(others.clone())
            .for_each(say);
        for (file, rows) in published.files {
            say(format!("{} holds {}", Text::from(file), counted(rows, "kernel")));
        }
        for (file, count) in published.find_files {
            say(format!("{} holds {} from the store", Text::from(file), counted(count, "result")));
        }
        if let Some(export) = published.export {
            say(export);
        }
        Ok(exit.max(others_exit))
    }

    fn input_options(&self, common: &Common) -> InputOptions<'_> {
        let mut options = self.miopen.input_options(common, &self.arch);
        options.choice.asks_this_machine = !self.list;
        let (batches, searches, allows_mismatch) = (&self.batch, self.search, self.allow_mismatch);
        InputOptions { batches, searches, allows_mismatch, ..options }
    }

    fn open_miopen(&self, common: &Common, keys: &Keys) -> Result<Miopen, Failure> {
        Ok(self.input_options(common).open_miopen(keys, &print::notice)?)
    }

    fn threads(&self) -> NonZeroUsize {
        self.jobs.unwrap_or_else(available_cores)
    }
}
