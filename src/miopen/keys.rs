//! The keys to build, and the GPUs to build them for.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::Error;
use super::capture::{Capture, CapturedMiopen, Description};
use super::consumer::Consumer;
use super::driver_line::DriverLines;
use super::gpu::{Gpu, SeenGpus};
use super::inputs::{manifest_line, read_input};
use super::sources::Miopen;
use super::worklist::Worklist;
use crate::job::Target;
use crate::toolchain::gpus::{compute_units, installed};
use crate::util::{Notice, Shard, counted};

/// The user's choice of GPUs. It overrides the inputs, and they override this machine.
#[derive(Clone, Default)]
pub struct GpuChoice {
    pub targets: Vec<Target>,
    pub cus: BTreeSet<u32>,
    /// The processor and the count of compute units of each card that was named.
    pub cards: Vec<(String, u32)>,
    pub asks_this_machine: bool,
}

pub struct Keys {
    pub worklist: Worklist,
    pub gpus: Vec<Gpu>,
    /// The builds of MIOpen that the inputs came from.
    pub consumers: Vec<Consumer>,
    pub captures: Vec<Arc<Capture>>,
}

/// What the inputs hold, before the GPUs are chosen.
pub struct Inputs {
    worklist: Worklist,
    seen: SeenGpus,
    consumers: Vec<Consumer>,
    captures: Vec<Arc<Capture>>,
    /// From the inputs that have no keys.
    driver_lines: DriverLines,
    /// From the logs that also have keys.
    lines_beside_keys: DriverLines,
}

impl Inputs {
    pub fn read(paths: &[PathBuf], notify: &dyn Fn(Notice)) -> Result<Self, Error> {
        let (seen, consumers, captures, driver_lines, lines_beside_keys) = Default::default();
        let worklist = Worklist::new()?;
        let mut inputs =
            Self { worklist, seen, consumers, captures, driver_lines, lines_beside_keys };
        for path in paths {
            let info = read_input(path, &inputs.worklist, &mut inputs.seen)?;
            info.warnings.into_iter().map(Notice::Warning).for_each(notify);
            info.unstable_warning.into_iter().map(Notice::Miss).for_each(notify);
            // Driver lines hold for any MIOpen.
            inputs.consumers.extend(info.writers.into_iter().filter(|_| info.has_keys));
            let lines = if info.has_keys {
                &mut inputs.lines_beside_keys
            } else {
                &mut inputs.driver_lines
            };
            lines.extend(info.driver_lines);
            info.capture.map(|capture| inputs.add_capture(capture, notify)).transpose()?;
        }
        Ok(inputs)
    }

    pub fn add_capture(&mut self, capture: Capture, notify: &dyn Fn(Notice)) -> Result<(), Error> {
        let Description { arch, cus, miopen, keys, .. } = &capture.description;
        let gpu = Gpu { target: arch.clone(), cus: [cus.get()].into() };
        keys.iter().try_for_each(|it| self.worklist.add_captured(&gpu, &it.key))?;
        self.seen.add(gpu.target, gpu.cus);
        if let Some(CapturedMiopen { version: Some(version), hip, .. }) = miopen {
            let place = capture.path.clone();
            self.consumers.push(Consumer { place, version: version.clone(), hip: *hip });
        }
        if let Some(warning) = capture.description.unstable_warning() {
            notify(Notice::Miss(format!("{}: {warning}", capture.path)));
        }
        self.captures.push(capture.into());
        Ok(())
    }

    /// The lines to ask MIOpen about. A log's own keys cover its lines, unless those are varied
    /// or are for another processor.
    pub fn take_driver_lines(
        &mut self,
        choice: &GpuChoice,
        varies_lines: bool,
    ) -> Result<DriverLines, Error> {
        let mut lines = std::mem::take(&mut self.driver_lines);
        let known = self.worklist.processors()?;
        let is_new =
            |target: &Target| known.iter().all(|(processor, _)| *processor != target.processor);
        if varies_lines || choice.targets.iter().any(is_new) {
            lines.extend(std::mem::take(&mut self.lines_beside_keys));
        }
        Ok(lines)
    }

    /// Whether there is neither a key nor a capture.
    pub fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.captures.is_empty() && self.worklist.processors()?.is_empty())
    }

    /// The GPUs to ask about driver lines for: the chosen ones, else those seen, else this machine's.
    pub fn driver_gpus(
        &self,
        choice: &GpuChoice,
        notify: &dyn Fn(Notice),
    ) -> Result<Vec<Gpu>, Error> {
        let processors =
            |targets: &[Target]| BTreeSet::from_iter(targets.iter().map(|it| it.processor.clone()));
        let sources =
            [processors(&choice.targets), self.seen.processors(), processors(&installed())];
        let processors = sources.into_iter().find(|it| !it.is_empty()).unwrap_or_default();
        let gpus =
            processors.iter().flat_map(|processor| self.seen.chosen(processor, &choice.targets));
        let gpus = Vec::from_iter(gpus.map(|gpu| Gpu { cus: choice.cus_of(&gpu, notify), ..gpu }));
        if gpus.is_empty() || gpus.iter().any(|gpu| gpu.cus.is_empty()) {
            return Err(Error::Usage(
                "MIOpenDriver lines name no GPU; give --gpu, or --arch and --cus".into(),
            ));
        }
        Ok(gpus)
    }

    pub fn into_keys(self, choice: &GpuChoice, notify: &dyn Fn(Notice)) -> Result<Keys, Error> {
        let Self { worklist, seen, consumers, captures, .. } = self;
        let has_no_keys = !captures.is_empty() && worklist.processors()?.is_empty();
        let gpus = if has_no_keys { Vec::new() } else { choice.apply(&worklist, &seen, notify)? };
        for gpu in &gpus {
            let mut own =
                captures.iter().filter(|it| it.description.arch.processor == gpu.target.processor);
            if let Some(first) = own.clone().next()
                && !own.any(|capture| capture.is_for(gpu))
                && !worklist.needs_sources(gpu)?
            {
                return Err(Error::Usage(format!(
                    "{} was captured for {}, and its code would not run on {}; capture again with that --arch",
                    first.path, first.description.arch, gpu.target
                )));
            }
        }
        Ok(Keys { worklist, gpus, consumers, captures })
    }
}

impl Keys {
    /// Whether a key is in no capture.
    pub fn needs_sources(&self) -> Result<bool, Error> {
        self.gpus.iter().try_fold(false, |any, gpu| Ok(any || self.worklist.needs_sources(gpu)?))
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
    pub fn apply(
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
                "no key is for that GPU; there are {left_out}. MIOpen chooses its kernels for each GPU, \
                 so the input must come from the same kind"
            )));
        } else if !left_out.is_empty() {
            notify(Notice::Note(format!("leaving out {left_out}")));
        }
        Ok(gpus)
    }

    fn cus_of(&self, gpu: &Gpu, notify: &dyn Fn(Notice)) -> BTreeSet<u32> {
        let processor = &gpu.target.processor;
        let of_cards = self.cards.iter().filter(|(own, _)| own == processor).map(|(_, cus)| *cus);
        let named = BTreeSet::from_iter(of_cards.chain(self.cus.iter().copied()));
        if !named.is_empty() {
            if let Some((seen, new)) = gpu.cus.first().zip(named.difference(&gpu.cus).next()) {
                notify(Notice::Warning(format!(
                    "the inputs are of a {processor} with {seen} compute units; MIOpen may choose other \
                     keys for one with {new}, and those will miss"
                )));
            }
            return named;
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
