//! The options that say which MIOpen and which GPU the keys are for, which `prewarm` and `compare` share.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use super::common::Common;
use super::failure::Failure;
use super::progress::ProgressLine;
use crate::capture::Card;
use crate::engine::EnginePool;
use crate::job::Target;
use crate::miopen::{GpuChoice, Keys};
use crate::prewarm::{InputOptions, Progress};
use crate::util::{Notice, counted};

#[derive(clap::Args)]
pub struct MiopenFlags {
    /// libMIOpen, its installation, or MIOpen's source tree [default: the first library found]
    #[arg(long = "miopen", value_name = "LIB")]
    pub library: Option<PathBuf>,
    /// The card, such as MI250X or MI300X, in place of --arch and --cus
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with_all = ["arch", "cus"])]
    gpu: Vec<Card>,
    /// The GPU's compute units, as HIP counts them [default: from the inputs, else this machine]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    cus: Vec<NonZeroU32>,
}

impl MiopenFlags {
    pub fn are_given(&self) -> bool {
        self.library.is_some() || !self.gpu.is_empty() || !self.cus.is_empty()
    }

    pub fn input_options(&self, common: &Common, arch: &[Target]) -> InputOptions<'_> {
        let cards = self.gpu.iter().map(|card| card.device());
        let choice = GpuChoice {
            targets: arch.iter().cloned().chain(cards.clone().map(|it| it.target)).collect(),
            cus: self.cus.iter().map(|cus| cus.get()).collect(),
            cards: cards.map(|it| (it.target.processor, it.cus.get())).collect(),
            asks_this_machine: false,
        };
        InputOptions {
            choice,
            cards: &self.gpu,
            batches: &[],
            searches: false,
            miopen: self.library.as_deref(),
            comgr: common.named_comgr(),
            allows_mismatch: false,
            calls: common.call_options(),
        }
    }
}

pub fn read_keys(
    common: &Common,
    options: &InputOptions,
    paths: &[PathBuf],
    threads: NonZeroUsize,
    notify: fn(Notice),
) -> Result<Keys, Failure> {
    let line = ProgressLine::new();
    let new_pool = || Ok(EnginePool::new(common.open_store()?, threads));
    options.read_keys(paths, new_pool, &|progress| match progress {
        Progress::Found(0) => {}
        Progress::Found(count) => {
            line.update(|| format!("{} found so far", counted(count, "kernel")))
        }
        Progress::Notice(notice) => {
            line.clear();
            notify(notice);
        }
    })
}
