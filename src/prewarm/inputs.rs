//! Turns `prewarm`'s inputs into keys, asking MIOpen about any driver lines.

use std::num::NonZeroU32;

use super::Prewarm;
use crate::capture::{Device, DriverOptions, capture_driver_lines};
use crate::cli::common::Common;
use crate::cli::failure::{Exit, Failure};
use crate::cli::print;
use crate::cli::progress::ProgressLine;
use crate::engine::EnginePool;
use crate::miopen::{DriverLines, GpuChoice, Inputs, Keys, Miopen};
use crate::util::{Text, counted};

impl Prewarm {
    pub(super) fn read_keys(&self, common: &Common) -> Result<Keys, Failure> {
        let choice = self.gpu_choice();
        let mut inputs = Inputs::read(&self.inputs, &print::notice)?;
        let lines = inputs.take_driver_lines(&choice, !self.batch.is_empty())?;
        let needs_lines = !self.batch.is_empty() || !lines.is_empty() && inputs.is_empty()?;
        if needs_lines && lines.convolutions.is_empty() {
            let start = if self.batch.is_empty() {
                ""
            } else {
                "--batch needs MIOpenDriver convolution lines, and "
            };
            let reasons = [format!("{start}no input has a usable convolution")]
                .into_iter()
                .chain(lines.left_out());
            return Err(Failure::new(Exit::Usage, Vec::from_iter(reasons).join("; ")));
        }
        lines.left_out().into_iter().for_each(print::warning);
        if !lines.convolutions.is_empty() {
            self.ask_miopen(common, &lines, &mut inputs)?;
        }
        Ok(inputs.into_keys(&choice, &print::notice)?)
    }

    fn ask_miopen(
        &self,
        common: &Common,
        lines: &DriverLines,
        inputs: &mut Inputs,
    ) -> Result<(), Failure> {
        let gpus = inputs
            .driver_gpus(&GpuChoice { asks_this_machine: true, ..self.gpu_choice() }, &drop)?;
        let library =
            Miopen::find_library(self.miopen.as_deref(), common.named_comgr().as_deref())?;
        let store = common.open_store()?;
        for gpu in gpus {
            for cus in gpu.cus.iter().copied().filter_map(NonZeroU32::new) {
                let mut cards = self.gpu.iter().map(|card| card.device());
                let card = cards.find(|it| it.target == gpu.target && it.cus == cus);
                let device = card.unwrap_or_else(|| Device::new(gpu.target.clone(), cus));
                print::note(format!(
                    "asking {} about {} on {}",
                    Text::from(&*library),
                    counted(lines.convolutions.len() as u64, "convolution"),
                    device.target
                ));
                let progress = ProgressLine::new();
                let options = DriverOptions {
                    library: &library,
                    device: &device,
                    batches: &self.batch,
                    calls: common.call_options(),
                    notify: &|notice| {
                        progress.clear();
                        print::notice(notice);
                    },
                    report: &|count| {
                        progress.update(|| format!("{} found", counted(count as u64, "kernel")))
                    },
                };
                let pool = EnginePool::new(store.clone(), self.threads());
                inputs.add_capture(capture_driver_lines(pool, lines, &options)?, options.notify)?;
            }
        }
        Ok(())
    }

    pub(super) fn gpu_choice(&self) -> GpuChoice {
        let cards = self.gpu.iter().map(|card| card.device());
        GpuChoice {
            targets: self.arch.iter().cloned().chain(cards.clone().map(|it| it.target)).collect(),
            cus: self.cus.iter().map(|cus| cus.get()).collect(),
            cards: cards.map(|it| (it.target.processor, it.cus.get())).collect(),
            asks_this_machine: !self.list,
        }
    }

    pub(super) fn open_miopen(&self, common: &Common, keys: &Keys) -> Result<Miopen, Failure> {
        let comgr = common.named_comgr();
        let mut miopen = match keys.captures.iter().max_by_key(|it| it.description.miopen.is_some())
        {
            Some(capture) if !keys.needs_sources()? => {
                let named = self.miopen.as_deref().map(|it| Miopen::find_library(Some(it), None));
                Miopen::captured_in(capture, named.transpose()?.as_deref())
            }
            _ => Miopen::open(self.miopen.as_deref())?,
        };
        miopen.captures.clone_from(&keys.captures);
        miopen.check_against(
            &keys.consumers,
            comgr.as_deref(),
            self.allow_mismatch,
            &print::notice,
        )?;
        Ok(miopen)
    }
}
