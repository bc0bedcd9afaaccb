//! Compiles the bad rows of a cache again.

use std::num::NonZeroUsize;

use super::builder::{Builder, KernelOutcome};
use crate::miopen::{Audit, Consumer, Error, GpuChoice, KernelPlanner, Keys, SeenGpus, Worklist};
use crate::util::Notice;

pub fn bad_keys(audit: &Audit, choice: &GpuChoice, notify: &dyn Fn(Notice)) -> Result<Keys, Error> {
    let worklist = Worklist::new()?;
    for (key, _) in &audit.bad_rows {
        if let Some(target) = key.target() {
            worklist.add(&target.processor, key)?;
        }
    }
    let mut seen = SeenGpus::default();
    if let Some(gpu) = &audit.gpu {
        seen.add(gpu.target.clone(), gpu.cus.clone());
    }
    let gpus = choice.apply(&worklist, &seen, notify)?;
    let consumers = Vec::from_iter(Consumer::of_cache(&audit.file));
    Ok(Keys { worklist, gpus, consumers, captures: Vec::new() })
}

/// Leaves the new rows in the worklist of `keys`, and returns their count.
pub fn rebuild(
    audit: &Audit,
    planner: &KernelPlanner,
    keys: &Keys,
    threads: NonZeroUsize,
) -> Result<usize, Error> {
    keys.assign(None)?;
    let mut rebuilt = 0;
    Builder::new(planner, keys, threads).run(|report| {
        if matches!(report.ending, KernelOutcome::Finished(it) if it.result.is_some()) {
            rebuilt += 1;
        }
    })?;
    Ok(rebuilt.min(audit.bad_rows.len()))
}
