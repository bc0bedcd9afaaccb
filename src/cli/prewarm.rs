//! `prewarm`: build MIOpen's kernel cache.

mod check;
mod slurm;
mod summary;

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::{describe, print};
use crate::cluster::WorkDir;
use crate::engine::Engine;
use crate::job::Target;
use crate::miopen::{
    self, Consumer, Finding, Gpu, KernelPlanner, Miopen, Output, SeenGpus, Worklist, manifest_line,
    read_input,
};
use crate::store::Store;
use crate::toolchain::{comgr_beside, discover, gpus};
use crate::util::file_system::shared_kind;
use crate::util::parallel::available_cores;
use crate::util::write::prepare_dir;
use crate::util::{Shard, Text};
use summary::Summary;

/// Build MIOpen's kernel cache ahead of time, with no GPU
///
/// An input is a log written with MIOPEN_LOG_LEVEL=6, a .ukdb or .kdb, or a manifest from --list.
/// It may be compressed, or - for stdin.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  MIOPEN_LOG_LEVEL=6 MIOPEN_USER_DB_PATH=$(mktemp -d) python train.py 2>train.log\n  \
    comgr-sandbox prewarm train.log --out miopen-cache/"
)]
pub struct Prewarm {
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The directory to write the cache into
    #[arg(short, long, value_name = "DIR", required_unless_present_any = ["list", "check", "shard"])]
    out: Option<PathBuf>,
    /// libMIOpen, its installation, or MIOpen's source tree [default: the first library found]
    #[arg(long, value_name = "LIB")]
    miopen: Option<PathBuf>,
    /// Build even if the sources are of another MIOpen than the logs or the installed library
    #[arg(long)]
    allow_mismatch: bool,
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
    /// Audit the caches, or directories of them, that are given as inputs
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
    /// Take only this share of the keys; without --out, only fill the store
    #[arg(long, value_name = "I/N", conflicts_with = "check")]
    shard: Option<Shard>,
    /// Compile in a Slurm job array, with -j CPUs for each task; the nodes must see --out
    #[arg(long, conflicts_with_all = ["shard", "list", "check", "retry"])]
    slurm: bool,
    /// The array's size [default: one for every 25 kernels, and at most 64]
    #[arg(long, value_name = "N", requires = "slurm", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    shards: Option<u32>,
    /// Passed to sbatch
    #[arg(last = true, value_name = "SBATCH_OPTION", requires = "slurm")]
    sbatch_options: Vec<OsString>,
    #[arg(long, hide = true, requires = "shard")]
    slurm_task: bool,
}

impl Prewarm {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        match self.shard {
            _ if self.check => return self.check(common),
            Some(shard) if self.slurm_task => return self.slurm_task(common, shard),
            _ => {}
        }
        let (worklist, gpus, writers) = self.read_inputs()?;
        let assign =
            |miopen| worklist.assign(&gpus, self.shard.zip(miopen)).map_err(miopen::Error::from);
        if self.list && self.shard.is_none() {
            assign(None)?;
            return Ok(list(&worklist, &gpus)?);
        }
        let miopen = self.open_miopen(common, &writers)?;
        let count = assign(Some(&miopen))?;
        if self.list {
            return Ok(list(&worklist, &gpus)?);
        }

        let (mut store, out) = (common.open_store()?, self.out_dir());
        let work = out.as_deref().filter(|_| self.slurm).map(WorkDir::lock).transpose()?;
        work.iter().try_for_each(|work| store.also_read(work.path()))?;
        let engine = engine_for(common, &store, &miopen)?;
        let engine = if self.slurm { engine.trusting_first_crash() } else { engine };
        gpus.iter().try_for_each(|gpu| engine.toolchain().check(&gpu.target))?;
        let planner = KernelPlanner::new(&engine, &miopen);
        let output = out
            .as_deref()
            .map(|out| Output::prepare(out, self.system, &planner, &gpus))
            .transpose()?;
        out.as_deref().map(prepare_dir).transpose()?;
        planner.mismatch().iter().for_each(print::warning);
        output.iter().flat_map(|output| output.warnings(&miopen, &gpus)).for_each(print::warning);

        let (builder, mut summary) =
            (self.builder(&planner, &worklist, &gpus), Summary::new(common, count));
        work.iter().try_for_each(|work| self.distribute(common, work, &builder))?;
        builder.run(|report| {
            let file =
                output.as_ref().and_then(|output| output.files(report.gpu).into_iter().next());
            summary.add(report, file.as_deref());
        })?;
        describe::warn_if_unconfined(&engine);
        let (summary, exit) = summary.finish(&miopen);
        let published =
            output.as_ref().map(|output| output.publish(&worklist, &gpus)).transpose()?;
        work.into_iter().for_each(WorkDir::remove);
        let say = |text| if common.json { print::stderr_line(text) } else { print::line(text) };
        say(summary);
        for (file, rows) in published.into_iter().flatten() {
            say(format!("{} holds {}", Text::from(file), print::counted(rows, "kernel")));
        }
        output.iter().map(Output::export).for_each(say);
        Ok(exit)
    }

    fn read_inputs(&self) -> Result<(Worklist, Vec<Gpu>, Vec<Consumer>), Failure> {
        let (worklist, mut seen_gpus) =
            (Worklist::new().map_err(miopen::Error::from)?, SeenGpus::default());
        let mut writers = Vec::new();
        for input in &self.inputs {
            let remarks = read_input(input, &worklist, &mut seen_gpus)?;
            remarks.warnings.iter().for_each(print::warning);
            writers.extend(remarks.writers);
        }
        let gpus = self.gpus(&worklist, &seen_gpus)?;
        Ok((worklist, gpus, writers))
    }

    fn open_miopen(&self, common: &Common, consumers: &[Consumer]) -> Result<Miopen, Failure> {
        let mut miopen = Miopen::open(self.miopen.as_deref())?;
        let installed = || {
            let comgr = discover(common.named_comgr().as_deref()).ok();
            Miopen::find_installed(comgr.as_ref().map(|found| &*found.library))
        };
        for finding in miopen.check_against(consumers, installed) {
            match finding {
                Finding::Mismatch(text) if !self.allow_mismatch => {
                    let remedy = "name the right ones with --miopen, or give --allow-mismatch if the cache is for the latter";
                    return Err(Failure::new(Exit::Usage, format!("{text}; {remedy}")));
                }
                Finding::Mismatch(text) => {
                    print::warning(format!("{text}; the cache is right only for the latter"))
                }
                Finding::Unverified(text) => print::warning(text),
            }
        }
        Ok(miopen)
    }

    /// Shards on several hosts must not write one file.
    fn out_dir(&self) -> Option<PathBuf> {
        let out = self.out.clone()?;
        let Some((Shard { index, count }, kind)) = self.shard.zip(shared_kind(&out)) else {
            return Some(out);
        };
        print::note(format!(
            "{} is on {kind}, so this shard gets a directory of its own in it; when all are done, run once more without --shard",
            Text::from(&*out)
        ));
        Some(out.join(format!("shard-{index}-of-{count}")))
    }

    fn builder<'a>(
        &self,
        planner: &'a KernelPlanner,
        worklist: &'a Worklist,
        gpus: &'a [Gpu],
    ) -> miopen::Prewarm<'a> {
        miopen::Prewarm {
            planner,
            worklist,
            gpus,
            threads: self.jobs.unwrap_or_else(available_cores),
            retry: self.retry,
        }
    }

    /// What the options say goes before the inputs, and those before this machine.
    fn gpus(&self, worklist: &Worklist, seen_gpus: &SeenGpus) -> Result<Vec<Gpu>, Failure> {
        let (mut gpus, mut left_out) = (Vec::new(), Vec::new());
        for (processor, keys) in worklist.processors().map_err(miopen::Error::from)? {
            let mut own = seen_gpus.chosen(&processor, &self.arch);
            left_out.extend(
                own.is_empty().then(|| format!("{} for {processor}", print::counted(keys, "key"))),
            );
            for gpu in &mut own {
                if !self.cus.is_empty() {
                    let named = self.cus.iter().map(|cus| cus.get()).collect();
                    let seen = std::mem::replace(&mut gpu.cus, named);
                    if let Some((seen, new)) = seen.first().zip(gpu.cus.difference(&seen).next()) {
                        print::warning(format!(
                            "the inputs are of a {processor} with {seen} compute units; MIOpen may choose other keys for one with {new}, and those will miss"
                        ));
                    }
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
