//! The keys to build, and the GPUs to build them for.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Error;
use super::consumer::Consumer;
use super::gpu::{Gpu, SeenGpus};
use super::inputs::{manifest_line, read_input};
use super::sources::Miopen;
use super::worklist::Worklist;
use crate::job::Target;
use crate::toolchain::gpus::compute_units;
use crate::util::{Notice, Shard, counted};

/// The user's choice of GPUs. It overrides the inputs, and they override this machine.
#[derive(Default)]
pub struct GpuChoice {
    pub targets: Vec<Target>,
    pub cus: BTreeSet<u32>,
    pub asks_this_machine: bool,
}

pub struct Keys {
    pub worklist: Worklist,
    pub gpus: Vec<Gpu>,
    /// The builds of MIOpen that the inputs came from.
    pub consumers: Vec<Consumer>,
}

impl Keys {
    pub fn read(
        inputs: &[PathBuf],
        choice: &GpuChoice,
        notify: &dyn Fn(Notice),
    ) -> Result<Self, Error> {
        let worklist = Worklist::new()?;
        let mut seen = SeenGpus::default();
        let mut consumers = Vec::new();
        for input in inputs {
            let info = read_input(input, &worklist, &mut seen)?;
            info.warnings.into_iter().map(Notice::Warning).for_each(notify);
            consumers.extend(info.writers);
        }
        let gpus = choice.apply(&worklist, &seen, notify)?;
        Ok(Self { worklist, gpus, consumers })
    }

    /// Pairs each key with its GPUs, keeps those of the shard, and returns their count.
    pub fn assign(&self, shard: Option<(Shard, &Miopen)>) -> Result<usize, Error> {
        Ok(self.worklist.assign(&self.gpus, shard)?)
    }

    /// Writes the assigned keys as the lines of a manifest.
    pub fn list(&self, mut write: impl FnMut(String)) -> Result<(), Error> {
        for task in self.worklist.tasks()? {
            let task = task?;
            let gpu = &self.gpus[task.gpu];
            if gpu.cus.is_empty() {
                write(manifest_line(&task.key, &gpu.target, None));
            }
            for cus in &gpu.cus {
                write(manifest_line(&task.key, &gpu.target, Some(*cus)));
            }
        }
        Ok(())
    }
}

impl GpuChoice {
    pub(super) fn apply(
        &self,
        worklist: &Worklist,
        seen: &SeenGpus,
        notify: &dyn Fn(Notice),
    ) -> Result<Vec<Gpu>, Error> {
        let mut gpus = Vec::new();
        let mut left_out = Vec::new();
        for (processor, keys) in worklist.processors()? {
            let chosen = seen.chosen(&processor, &self.targets);
            if chosen.is_empty() {
                left_out.push(format!("{} for {processor}", counted(keys, "key")));
            }
            gpus.extend(
                chosen.into_iter().map(|gpu| Gpu { cus: self.cus_of(&gpu, notify), ..gpu }),
            );
        }
        let left_out = left_out.join(" and ");
        if gpus.is_empty() {
            return Err(Error::Usage(format!(
                "no key is for --arch; there are {left_out}. MIOpen chooses its kernels for each GPU, \
                 so the input must come from the same kind"
            )));
        } else if !left_out.is_empty() {
            notify(Notice::Note(format!("leaving out {left_out}")));
        }
        Ok(gpus)
    }

    fn cus_of(&self, gpu: &Gpu, notify: &dyn Fn(Notice)) -> BTreeSet<u32> {
        let processor = &gpu.target.processor;
        if !self.cus.is_empty() {
            if let Some((seen, new)) = gpu.cus.first().zip(self.cus.difference(&gpu.cus).next()) {
                notify(Notice::Warning(format!(
                    "the inputs are of a {processor} with {seen} compute units; MIOpen may choose other \
                     keys for one with {new}, and those will miss"
                )));
            }
            return self.cus.clone();
        }
        if !gpu.cus.is_empty() || !self.asks_this_machine {
            return gpu.cus.clone();
        }
        let installed = compute_units(processor);
        for cus in &installed {
            notify(Notice::Note(format!("this machine's {processor} has {cus} compute units")));
        }
        installed
    }
}
