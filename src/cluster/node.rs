//! Compiles one shard on a Slurm node. The task runs in the work directory.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Error;
use super::plan::Plan;
use super::work_dir::WorkDir;
use crate::engine::{self, CompileOptions, Engine};
use crate::miopen::{GpuChoice, Inputs, KernelPlanner, Miopen};
use crate::prewarm::Builder;
use crate::remote;
use crate::sandbox::Scratch;
use crate::store::{self, Store};
use crate::util::Shard;
use crate::util::parallel::available_cores;
use crate::util::signing::PublicKey;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct ShardOptions<'a> {
    pub shard: Shard,
    pub inputs: &'a [PathBuf],
    pub miopen: Option<&'a Path>,
    pub comgr: &'a Path,
    pub store: store::Settings,
    pub remote: Option<remote::Settings>,
    pub trusted: &'a [PublicKey],
    pub compile: CompileOptions,
}

/// Returns the count of keys. The submitter reports those that failed.
pub fn run_shard(options: ShardOptions) -> Result<usize, Error> {
    let index = options.shard.index;
    let work = WorkDir::at(".".into());
    let plan = Plan::read(&work)?;
    let scratch = Scratch::create().map_err(engine::Error::from)?;
    let mut store = Store::open_shared(work.path(), scratch.path(), options.store)?;
    store.use_remote(options.remote, options.trusted);
    let store = Arc::new(store);

    // Resubmitting would not fix these errors, so report them to the submitter.
    let refuse = |error: Error| work.refuse(index, &error.to_string()).err().unwrap_or(error);
    let captures = plan.captures(&work).map_err(refuse)?;
    let mut miopen = Miopen::with_captures(captures, options.miopen.is_some(), options.miopen)
        .map_err(|error| refuse(error.into()))?;
    if miopen.library().is_none() {
        miopen.version = plan.miopen_version.clone();
        miopen.hip = plan.hip_version;
    }
    let engine = Engine::new(&store, options.comgr).map_err(|error| refuse(error.into()))?;
    let planner = KernelPlanner::new(&engine, &miopen, options.compile);
    plan.check(&planner).map_err(refuse)?;

    let keys = Inputs::read(options.inputs, &drop)?.into_keys(&GpuChoice::default(), &drop)?;
    keys.assign(Some((options.shard, &miopen)))?;
    store.receive_crashes_from(work.path())?;
    let granted = std::env::var("SLURM_CPUS_ON_NODE").ok().and_then(|count| count.parse().ok());
    let threads = available_cores().min(granted.unwrap_or(NonZeroUsize::MAX));
    let mut ended = 0;
    let mut last_report = None::<Instant>;
    Builder::new(&planner, &keys, threads).run(|_| {
        ended += 1;
        if last_report.is_none_or(|last| last.elapsed() > REPORT_INTERVAL) {
            last_report = Some(Instant::now());
            let _ = work.report(index, ended, false);
        }
    })?;
    work.report(index, ended, true)?;
    Ok(ended)
}
