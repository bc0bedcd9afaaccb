//! Compiles the bad rows of a cache again.

use std::num::NonZeroUsize;

use super::Error;
use super::audit::Audit;
use super::builder::{Builder, KernelOutcome};
use super::consumer::Consumer;
use super::gpu::SeenGpus;
use super::keys::{GpuChoice, Keys};
use super::planner::KernelPlanner;
use super::worklist::Worklist;
use crate::util::Notice;

impl Audit {
    pub fn bad_keys(&self, choice: &GpuChoice, notify: &dyn Fn(Notice)) -> Result<Keys, Error> {
        let worklist = Worklist::new()?;
        for (key, _) in &self.bad_rows {
            if let Some(target) = key.target() {
                worklist.add(&target.processor, key)?;
            }
        }
        let mut seen = SeenGpus::default();
        if let Some(gpu) = &self.gpu {
            seen.add(gpu.target.clone(), gpu.cus.clone());
        }
        let gpus = choice.apply(&worklist, &seen, notify)?;
        let consumers = Vec::from_iter(Consumer::of_cache(&self.file));
        Ok(Keys { worklist, gpus, consumers, captures: Vec::new() })
    }

    /// Leaves the new rows in the worklist of `keys`, and returns their count.
    pub fn rebuild(
        &self,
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
        Ok(rebuilt.min(self.bad_rows.len()))
    }
}
