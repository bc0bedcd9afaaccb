//! `build`: compile files.

mod report;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::common::Common;
use super::compile_flags::{CompileFlags, without_repeats};
use super::failure::{Exit, Failure};
use super::print::note;
use crate::build::{Destination, Planner, Source, destinations};
use crate::engine::{available_cores, in_parallel};
use crate::job::Product;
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
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The file to write, the folder to write into, or - for stdout [default: .]
    #[arg(short, long, value_name = "FILE|DIR")]
    output: Option<PathBuf>,
    /// What to write
    #[arg(long, value_enum, default_value = "code-object")]
    emit: Emit,
    #[command(flatten)]
    compile: CompileFlags,
    /// Compile even if the store has an answer
    #[arg(long)]
    retry: bool,
    /// How many jobs to run at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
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
        let (targets, target_notes) = self.compile.targets(&settings, engine.toolchain())?;
        let planner = Planner::new(&engine, &settings)?;
        let paths: Vec<&Path> = sources.iter().map(|source| source.path.as_path()).collect();
        let destinations = destinations(self.output.as_deref(), &paths, &targets, settings.emit)?;
        if common.json && destinations.contains(&Destination::Stdout) {
            return Err(Failure::new(Exit::Usage, "--json and -o - would both write to stdout"));
        }
        origin_note.into_iter().chain(target_notes).for_each(note);

        let pairs =
            sources.iter().flat_map(|source| targets.iter().map(move |target| (source, target)));
        let work: Vec<_> = pairs.zip(destinations).collect();
        let reporter = Reporter { common, verbose: self.verbose };
        in_parallel(
            &work,
            self.jobs.unwrap_or_else(available_cores),
            |((source, target), _)| {
                planner.plan(source, target).map(|plan| (engine.compile(&plan.request), plan))
            },
            |(_, destination), planned| {
                let reported =
                    planned.map_err(Failure::from).and_then(|(finished, plan)| match finished {
                        Ok(finished) => reporter.finished(&plan, &finished, destination),
                        Err(error) => Err(reporter.unfinished(&plan, error)),
                    });
                exit = exit.max(reported.unwrap_or_else(Failure::report));
            },
        );
        super::describe::warn_of_lacks(&engine);
        Ok(exit)
    }
}
