//! Submits the uncached kernels to Slurm, and waits for them.

use std::ffi::OsString;
use std::num::NonZeroUsize;

use super::Error;
use super::array::{Array, Event};
use super::plan::Plan;
use super::slurm::Slurm;
use super::work_dir::WorkDir;
use crate::intercept::Variables;
use crate::job::Shortcuts;
use crate::miopen::KernelPlanner;
use crate::prewarm::Builder;
use crate::toolchain::own_variables;
use crate::util::{CancelToken, Text};

pub struct SlurmOptions<'a> {
    pub cpus_per_task: Option<NonZeroUsize>,
    pub shards: Option<u32>,
    pub sbatch_options: &'a [OsString],
    /// For sbatch to export. They may hold a password, and so are in no script.
    pub variables: Variables,
    /// Called just before the first submission. Until then, a signal may simply end the program.
    pub catch_signals: fn() -> CancelToken,
}

/// Afterwards the results are cache hits, provided that the store reads the work directory.
pub fn distribute(
    builder: &Builder,
    work: &WorkDir,
    options: &SlurmOptions,
    report: &dyn Fn(Event),
) -> Result<(), Error> {
    let mut sbatch_options = Vec::new();
    if let Some(cpus) = options.cpus_per_task {
        sbatch_options.push(format!("--cpus-per-task={cpus}").into());
    }
    sbatch_options.extend_from_slice(options.sbatch_options);
    let mut slurm = Slurm::new(work.job_name(), sbatch_options, options.variables.clone())?;
    // A submitter that was killed has left its array running.
    if work.has_submitted() {
        slurm.cluster = work.cluster();
        slurm.cancel()?;
        slurm.cluster = None;
    }
    let store = builder.planner.engine.store();
    store.receive_crashes_from(work.path())?;
    let split = Plan::write(work, builder, options.shards)?;
    if split.keys.is_empty() {
        return Ok(());
    }
    let variables = builder.planner.engine.toolchain().variables.among(&own_variables());
    let script = split.write_script(work, &task_options(builder.planner), variables)?;
    let cancel = (options.catch_signals)();
    let array = Array { work, split: &split, script: &script, cancel: &cancel, report };
    let ended = array.run(&mut slurm);
    // Nothing is left to clean up, so the next signal may end the program.
    cancel.cancel();
    store.receive_crashes_from(work.path())?;
    ended
}

fn task_options(planner: &KernelPlanner) -> Vec<Text> {
    let limits = planner.options.limits;
    let seconds = limits.time.as_secs_f64();
    let miopen = std::path::absolute(&planner.miopen.path).unwrap_or(planner.miopen.path.clone());
    let mut options = Text::words(&format!("--timeout {seconds} --memory {}", limits.memory.0));
    options.extend(["--comgr".into(), planner.engine.toolchain().compiler.library.clone()]);
    // The submitter sends the results, since a node may have no key and no network.
    options.push("--remote-read-only".into());
    if planner.miopen.has_sources() {
        options.extend(["--miopen".into(), miopen.into()]);
    }
    match planner.options.shortcuts {
        Shortcuts::All => {}
        Shortcuts::NoPch => options.push("--no-pch".into()),
        Shortcuts::None => options.push("--no-shortcuts".into()),
    }
    options
}
