//! `prewarm`: build MIOpen's kernel cache.

mod check;
mod tally;

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::{describe, print};
use crate::build::prepare_folder;
use crate::engine::{Engine, available_cores};
use crate::job::{Target, Text};
use crate::miopen::{
    self, Cook, Gpu, Miopen, Output, Sightings, Worklist, manifest_line, read_input,
};
use crate::store::Store;
use crate::toolchain::{comgr_beside, gpus};
use tally::Tally;

/// Build MIOpen's kernel cache ahead of time, with no GPU
///
/// An input is a log written with MIOPEN_LOG_LEVEL=6, a .ukdb or .kdb, or a manifest from --list.
/// It may be compressed, or - for stdin.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  MIOPEN_LOG_LEVEL=6 python train.py 2>train.log\n  \
    comgr-sandbox prewarm train.log --out miopen-cache/")]
pub struct Prewarm {
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The folder to write the cache into
    #[arg(short, long, value_name = "DIR", required_unless_present_any = ["list", "check"])]
    out: Option<PathBuf>,
    /// libMIOpen, its installation, or MIOpen's source tree [default: the first library found]
    #[arg(long, value_name = "LIB")]
    miopen: Option<PathBuf>,
    /// Build only this target's keys, with its features [default: those that the inputs name]
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    arch: Vec<Target>,
    /// The GPU's compute units, as HIP counts them [default: from the inputs, else this machine]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    cus: Vec<NonZeroU32>,
    /// Write a read-only system cache (.kdb), merged with the vendor's
    #[arg(long)]
    system: bool,
    /// Print the keys as a manifest, and build nothing
    #[arg(long, conflicts_with = "check")]
    list: bool,
    /// Audit the caches, or folders of them, that are given as inputs
    #[arg(long, conflicts_with_all = ["out", "system"])]
    check: bool,
    /// With --check: rebuild or drop the bad rows, keeping a backup
    #[arg(long, requires = "check")]
    repair: bool,
    /// Compile even if the store has an answer
    #[arg(long)]
    retry: bool,
    /// How many jobs to run at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl Prewarm {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        if self.check {
            return self.check(common);
        }
        let (worklist, mut sightings) =
            (Worklist::new().map_err(miopen::Error::from)?, Sightings::default());
        let mut versions = Vec::new();
        for input in &self.inputs {
            let remarks = read_input(input, &worklist, &mut sightings)?;
            remarks.warnings.iter().for_each(print::warning);
            versions.extend(remarks.version.map(|version| (input, version)));
        }
        let gpus = self.gpus(&worklist, &sightings)?;
        let count = worklist.assign(&gpus).map_err(miopen::Error::from)?;
        let Some(out) = self.out.as_deref().filter(|_| !self.list) else {
            return Ok(list(&worklist, &gpus)?);
        };

        let mut miopen = Miopen::open(self.miopen.as_deref())?;
        for (input, version) in versions {
            let is_alike =
                miopen.release().is_none_or(|own| Some(own) == Miopen::release_of(&version));
            if !is_alike {
                print::warning(format!(
                    "{} was written by MIOpen {}, but the sources are those of {miopen}; the cache is right only for the latter",
                    Text::from(&**input),
                    version.trim_end_matches('.')
                ));
            } else if miopen.library().is_none() {
                // A checkout does not tell the commit that names the cache's folder.
                miopen.version = Some(version);
            }
        }
        let store = common.open_store()?;
        let engine = engine_for(common, &store, &miopen)?;
        gpus.iter().try_for_each(|gpu| engine.toolchain().check(&gpu.target))?;
        let cook = Cook::new(&engine, &miopen);
        let output = Output::prepare(out, self.system, &cook, &gpus)?;
        prepare_folder(out)?;
        cook.mismatch().iter().for_each(print::warning);

        let mut tally = Tally::new(common, count);
        self.builder(&cook, &worklist, &gpus).run(|report| {
            let files = output.files(report.gpu);
            tally.add(report, files.first().map(PathBuf::as_path));
        })?;
        describe::warn_of_lacks(&engine);
        let (summary, exit) = tally.finish(&miopen);
        let published = output.publish(&worklist, &gpus)?;
        let say = |text| if common.json { print::aside(text) } else { print::line(text) };
        say(summary);
        for (file, rows) in published {
            say(format!("{} holds {}", Text::from(file), print::counted(rows, "kernel")));
        }
        say(output.export());
        Ok(exit)
    }

    fn builder<'a>(
        &self,
        cook: &'a Cook,
        worklist: &'a Worklist,
        gpus: &'a [Gpu],
    ) -> miopen::Prewarm<'a> {
        miopen::Prewarm {
            cook,
            worklist,
            gpus,
            threads: self.jobs.unwrap_or_else(available_cores),
            retry: self.retry,
        }
    }

    /// What the options say goes before the inputs, and those before this machine.
    fn gpus(&self, worklist: &Worklist, sightings: &Sightings) -> Result<Vec<Gpu>, Failure> {
        let (mut gpus, mut left_out) = (Vec::new(), Vec::new());
        for (processor, keys) in worklist.processors().map_err(miopen::Error::from)? {
            let mut own = sightings.chosen(&processor, &self.arch);
            left_out.extend(
                own.is_empty().then(|| format!("{} for {processor}", print::counted(keys, "key"))),
            );
            for gpu in &mut own {
                if !self.cus.is_empty() {
                    gpu.cus = self.cus.iter().map(|cus| cus.get()).collect();
                } else if gpu.cus.is_empty() && !self.list {
                    gpu.cus = gpus::compute_units(&processor);
                    gpu.cus.iter().for_each(|cus| {
                        print::note(format!("this machine's {processor} has {cus} compute units"))
                    });
                }
            }
            gpus.extend(own);
        }
        let left_out = left_out.join(" and ");
        if gpus.is_empty() {
            let advice = "MIOpen chooses its kernels for each GPU, so the input must come from the same kind";
            return Err(Failure::new(
                Exit::Usage,
                format!("no key is for --arch; there are {left_out}. {advice}"),
            ));
        } else if !left_out.is_empty() {
            print::note(format!("leaving out {left_out}"));
        }
        Ok(gpus)
    }
}

/// Prefers the comgr that was installed with the library.
pub fn engine_for<'a>(
    common: &Common,
    store: &'a Store,
    miopen: &Miopen,
) -> Result<Engine<'a>, Failure> {
    let (engine, _) = common.engine(store, miopen.library().and_then(comgr_beside).as_deref())?;
    let compiler = &engine.toolchain().compiler;
    print::note(format!("using {miopen} and comgr {} ({})", compiler.comgr, compiler.library));
    Ok(engine)
}

fn list(worklist: &Worklist, gpus: &[Gpu]) -> Result<Exit, miopen::Error> {
    for task in worklist.tasks()? {
        let (task, mut cus) = (task?, Vec::new());
        let gpu = &gpus[task.gpu];
        cus.extend(gpu.cus.iter().copied().map(Some).chain(gpu.cus.is_empty().then_some(None)));
        cus.into_iter().for_each(|cus| print::line(manifest_line(&task.key, &gpu.target, cus)));
    }
    Ok(Exit::Done)
}
