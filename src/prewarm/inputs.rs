//! Turns the inputs into keys, asking MIOpen about any driver lines.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use crate::capture::{self, Card, Device, DriverOptions, capture_driver_lines};
use crate::engine::EnginePool;
use crate::intercept::CallOptions;
use crate::miopen::{DriverLines, Error, GpuChoice, Inputs, Keys, Miopen};
use crate::util::{Notice, Text, counted};

pub struct InputOptions<'a> {
    pub choice: GpuChoice,
    pub cards: &'a [Card],
    pub batches: &'a [NonZeroU32],
    pub searches: bool,
    /// As the user named them.
    pub miopen: Option<&'a Path>,
    pub comgr: Option<PathBuf>,
    pub allows_mismatch: bool,
    pub calls: CallOptions,
}

pub enum Progress {
    Notice(Notice),
    /// How many kernels MIOpen has asked for so far.
    Found(usize),
}

impl InputOptions<'_> {
    /// `new_pool` is called only if there are driver lines.
    pub fn read_keys<E: From<Error> + From<capture::Error>>(
        &self,
        paths: &[PathBuf],
        new_pool: impl Fn() -> Result<EnginePool, E>,
        report: &(dyn Fn(Progress) + Sync),
    ) -> Result<Keys, E> {
        let notify = &|notice| report(Progress::Notice(notice));
        let mut inputs = Inputs::read(paths, notify)?;
        let lines = self.driver_lines(&mut inputs)?;
        lines.left_out().into_iter().map(Notice::Warning).for_each(notify);
        if !lines.convolutions.is_empty() {
            let devices = self.devices(&inputs)?;
            let library = &Miopen::find_library(self.miopen, self.comgr.as_deref())?;
            let count = counted(lines.convolutions.len(), "convolution");
            for device in &devices {
                let name = Text::from(&**library);
                notify(Notice::Note(format!("asking {name} about {count} on {}", device.target)));
                let (batches, searches, calls) = (self.batches, self.searches, self.calls.clone());
                let report = &|count| report(Progress::Found(count));
                let options =
                    DriverOptions { library, device, batches, searches, calls, notify, report };
                inputs.add_capture(capture_driver_lines(new_pool()?, &lines, &options)?, notify)?;
            }
        }
        Ok(inputs.into_keys(&self.choice, notify)?)
    }

    fn driver_lines(&self, inputs: &mut Inputs) -> Result<DriverLines, Error> {
        let option = [(!self.batches.is_empty(), "--batch"), (self.searches, "--search")]
            .into_iter()
            .find(|it| it.0);
        let lines = inputs.take_driver_lines(&self.choice, option.is_some())?;
        let needs_lines = option.is_some() || !lines.is_empty() && inputs.is_empty()?;
        if needs_lines && lines.convolutions.is_empty() {
            let start = option
                .map(|(_, name)| format!("{name} needs MIOpenDriver convolution lines, and "));
            let start = start.unwrap_or_default();
            let reasons =
                [vec![format!("{start}no input has a usable convolution")], lines.left_out()];
            return Err(Error::Usage(reasons.concat().join("; ")));
        }
        Ok(lines)
    }

    fn devices(&self, inputs: &Inputs) -> Result<Vec<Device>, Error> {
        let choice = GpuChoice { asks_this_machine: true, ..self.choice.clone() };
        let mut devices = Vec::new();
        for gpu in inputs.driver_gpus(&choice, &drop)? {
            for cus in gpu.cus.iter().copied().filter_map(NonZeroU32::new) {
                let mut cards = self.cards.iter().map(|card| card.device());
                let card = cards.find(|it| it.target == gpu.target && it.cus == cus);
                devices.push(card.unwrap_or_else(|| Device::new(gpu.target.clone(), cus)));
            }
        }
        Ok(devices)
    }

    pub fn open_miopen(&self, keys: &Keys, notify: &dyn Fn(Notice)) -> Result<Miopen, Error> {
        let mut miopen =
            Miopen::with_captures(keys.captures.clone(), keys.needs_sources()?, self.miopen)?;
        miopen.check_against(
            &keys.consumers,
            self.comgr.as_deref(),
            self.allows_mismatch,
            notify,
        )?;
        Ok(miopen)
    }
}
