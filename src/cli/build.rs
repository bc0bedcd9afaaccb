//! `build`: compile files.

mod replay;
mod report;

use std::cmp::Reverse;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::common::Common;
use super::compile_flags::{CompileFlags, without_repeats};
use super::failure::{Exit, Failure};
use super::prewarm::engine_for;
use super::print::note;
use crate::build::{Destination, Plan, Planner, Settings, Source, destinations};
use crate::engine::{Engine, Request};
use crate::job::{Product, Target};
use crate::miopen::{KernelPlanner, Miopen};
use crate::util::parallel::{available_cores, in_parallel};
use crate::util::{Digest, Shard, Text};
use report::Reporter;

/// Compile kernels to code objects
///
/// Takes HIP (.hip, .cpp, .cu), OpenCL (.cl), assembly (.s) and LLVM IR (.ll, .bc). Flags are
/// spelled as for clang: -D, -I, -O2, -std=c++20, -mllvm and the rest.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  comgr-sandbox build gemm.hip --arch gfx90a:xnack- --arch gfx1030 -DTILE=16 -o out/"
)]
pub struct Build {
    #[arg(required_unless_present = "replay", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The file to write, the directory to write into, or - for stdout [default: .]
    #[arg(short, long, value_name = "FILE|DIR")]
    output: Option<PathBuf>,
    /// What to write
    #[arg(long, value_enum, default_value = "code-object")]
    emit: Emit,
    #[command(flatten)]
    compile: CompileFlags,
    /// Take each FILE for the name of a kernel in this libMIOpen or source tree
    #[arg(long, value_name = "LIB", conflicts_with_all = ["headers", "pch", "hermetic"])]
    miopen: Option<PathBuf>,
    /// Compile the jobs that `run --record` saved, into the store
    #[arg(long, value_name = "FILE", conflicts_with_all = ["files", "output", "emit", "miopen", "CompileFlags"])]
    replay: Option<PathBuf>,
    /// Compile even if the store has an answer
    #[arg(long)]
    retry: bool,
    /// How many jobs to run at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Take only this share of the jobs
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Also print each kernel's use of registers, LDS and scratch
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Emit {
    CodeObject,
    Asm,
    Ir,
    Bc,
    Preprocessed,
}

impl From<Emit> for Product {
    fn from(emit: Emit) -> Self {
        match emit {
            Emit::CodeObject => Self::CodeObject,
            Emit::Asm => Self::Assembly,
            Emit::Ir => Self::Ir,
            Emit::Bc => Self::Bitcode,
            Emit::Preprocessed => Self::Preprocessed,
        }
    }
}

impl Build {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let settings = self.compile.settings(self.emit.into(), self.retry)?;
        if let Some(recording) = &self.replay {
            return replay::replay(
                common,
                recording,
                &settings.working_dir,
                self.retry,
                self.shard,
                self.jobs.unwrap_or_else(available_cores),
            );
        }
        if let Some(library) = &self.miopen {
            return self.embedded(common, &settings, library);
        }
        let mut exit = Exit::Done;
        let mut sources = Vec::new();
        for file in without_repeats(&self.files) {
            match Source::read(file, settings.flags.language) {
                Ok(source) => sources.push(source),
                Err(error) => exit = exit.max(Failure::from(error).report()),
            }
        }
        if sources.is_empty() {
            return Ok(exit);
        }

        let store = common.open_store()?;
        let (engine, origin_note) = common.engine(&store, None)?;
        let planner = Planner::new(&engine, &settings)?;
        let files: Vec<_> =
            sources.iter().map(|source| (source.path.as_path(), &source.bytes[..])).collect();
        let plan = |index: usize, target: &Target| Ok(planner.plan(&sources[index], target)?);
        Ok(exit.max(self.build_all(common, &engine, &settings, &files, origin_note, &plan)?))
    }

    /// The files are the names of kernels inside MIOpen.
    fn embedded(
        &self,
        common: &Common,
        settings: &Settings,
        library: &Path,
    ) -> Result<Exit, Failure> {
        let (miopen, store) = (Miopen::open(Some(library))?, common.open_store()?);
        let engine = engine_for(common, &store, &miopen)?;
        let planner = KernelPlanner::new(&engine, &miopen);
        let names: Vec<&Path> = without_repeats(&self.files).map(PathBuf::as_path).collect();
        let plan = |index: usize, target: &Target| {
            let name = names[index].to_string_lossy();
            let refuse =
                |defect| Failure::new(Exit::Usage, format!("{}: {defect}", Text::from(&*name)));
            let request = planner.request(
                name.strip_suffix(".o").unwrap_or(&name),
                &settings.flags.options,
                target,
            )?;
            let whole =
                request.ok_or_else(|| refuse(format!("{miopen} has no kernel of this name")))?;
            let job = whole
                .job
                .stopping_at(settings.emit)
                .ok_or_else(|| refuse("it is past the stage that --emit asks for".into()))?;
            Ok(Plan {
                request: Request { job, retry: self.retry, ..whole },
                lacks_system_headers: false,
            })
        };
        let files: Vec<_> =
            names.iter().map(|name| (*name, name.as_os_str().as_encoded_bytes())).collect();
        self.build_all(common, &engine, settings, &files, planner.mismatch(), &plan)
    }

    /// Each file comes with the bytes that decide its shard. `plan` is given a position among them.
    fn build_all(
        &self,
        common: &Common,
        engine: &Engine,
        settings: &Settings,
        files: &[(&Path, &[u8])],
        remark: Option<String>,
        plan: &(dyn Fn(usize, &Target) -> Result<Plan, Failure> + Sync),
    ) -> Result<Exit, Failure> {
        let (targets, target_notes) = self.compile.targets(settings, engine.toolchain())?;
        let paths: Vec<&Path> = files.iter().map(|(path, _)| *path).collect();
        let destinations = destinations(self.output.as_deref(), &paths, &targets, settings.emit)?;
        if common.json && destinations.contains(&Destination::Stdout) {
            return Err(Failure::new(Exit::Usage, "--json and -o - would both write to stdout"));
        }
        remark.into_iter().chain(target_notes).for_each(note);

        let pairs =
            (0..paths.len()).flat_map(|index| targets.iter().map(move |target| (index, target)));
        let mut work: Vec<_> = pairs.zip(&destinations).collect();
        if let Some(shard) = self.shard {
            work.retain(|((index, target), _)| {
                shard.holds(Digest::of_value(&(Digest::of(files[*index].1), target)))
            });
        }
        let threads = if work.len() > 1 {
            self.jobs.unwrap_or_else(available_cores)
        } else {
            NonZeroUsize::MIN
        };
        if (2..work.len()).contains(&threads.get()) {
            // The longest job should not be the last to start.
            work.sort_by_cached_key(|((index, target), _)| {
                Reverse(plan(*index, target).map_or(0, |plan| plan.request.cost()))
            });
        }
        let mut exit = Exit::Done;
        let reporter = Reporter { common, verbose: self.verbose };
        in_parallel(
            work.into_iter(),
            threads,
            |((index, target), destination)| {
                plan(index, target).map(|plan| (engine.compile(&plan.request), plan, destination))
            },
            |planned| {
                let reported = planned.and_then(|(finished, plan, destination)| match finished {
                    Ok(finished) => reporter.finished(&plan, &finished, destination),
                    Err(error) => Err(reporter.unfinished(&plan, error)),
                });
                exit = exit.max(reported.unwrap_or_else(Failure::report));
            },
        );
        super::describe::warn_if_unconfined(engine);
        Ok(exit)
    }
}
