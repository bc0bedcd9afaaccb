//! `build`: compile files.

mod report;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::common::Common;
use super::failure::{Exit, Failure};
use super::print::{note, warning};
use crate::build::{Destination, Flags, Headers, Planner, Settings, Source, destinations};
use crate::engine::{available_cores, in_parallel};
use crate::job::{Product, Target, Text};
use crate::toolchain::{Toolchain, gpus};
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
    /// A target, such as gfx90a:xnack- [default: this machine's GPUs, else gfx90a]
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    arch: Vec<Target>,
    /// The file to write, the folder to write into, or - for stdout [default: .]
    #[arg(short, long, value_name = "FILE|DIR")]
    output: Option<PathBuf>,
    /// What to write
    #[arg(long, value_enum, default_value = "code-object")]
    emit: Emit,
    /// Which HIP headers to compile against
    #[arg(long, value_enum, default_value = "auto")]
    headers: Headers,
    /// A precompiled header, in place of the HIP or OpenCL headers
    #[arg(long, value_name = "FILE")]
    pch: Option<PathBuf>,
    /// Let the compiler read only the source's folder, the -I folders and the toolchain
    #[arg(long)]
    hermetic: bool,
    /// Compile even if the store has an answer
    #[arg(long)]
    retry: bool,
    /// How many jobs to run at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Also print each kernel's use of registers, LDS and scratch
    #[arg(short, long)]
    verbose: bool,
    /// Passed to clang
    #[arg(last = true, value_name = "CLANG_OPTION")]
    clang_options: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Emit {
    CodeObject,
    Asm,
    Ir,
    Bc,
    Preprocessed,
}

impl Build {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let settings = self.settings()?;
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

        let named = [&self.arch[..], &settings.flags.targets].concat();
        let store = common.open_store()?;
        let (engine, origin_note) = common.engine(&store, None)?;
        let (targets, target_notes) = choose_targets(&named, engine.toolchain())?;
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
        engine.lacks().iter().for_each(|lack| warning(format!("this kernel has no {lack}")));
        Ok(exit)
    }

    fn settings(&self) -> Result<Settings, Failure> {
        let options: Vec<Text> = self.clang_options.iter().cloned().map(Text::from).collect();
        let working_folder = std::env::current_dir().map_err(|error| {
            Failure::new(Exit::Environment, format!("cannot use the current folder: {error}"))
        })?;
        Ok(Settings {
            flags: Flags::parse(&options)?,
            headers: self.headers,
            emit: match self.emit {
                Emit::CodeObject => Product::CodeObject,
                Emit::Asm => Product::Assembly,
                Emit::Ir => Product::Ir,
                Emit::Bc => Product::Bitcode,
                Emit::Preprocessed => Product::Preprocessed,
            },
            precompiled_header: self.pch.clone(),
            working_folder,
            hermetic: self.hermetic,
            retry: self.retry,
        })
    }
}

fn without_repeats<T: Ord>(items: &[T]) -> impl Iterator<Item = &T> {
    let mut seen = std::collections::BTreeSet::new();
    items.iter().filter(move |item| seen.insert(*item))
}

/// The targets, and what to tell the user of those that we chose.
fn choose_targets(
    named: &[Target],
    toolchain: &Toolchain,
) -> Result<(Vec<Target>, Vec<String>), Failure> {
    if !named.is_empty() {
        named.iter().try_for_each(|target| toolchain.check(target))?;
        return Ok((without_repeats(named).cloned().collect(), Vec::new()));
    }
    let (known, unknown): (Vec<_>, Vec<_>) =
        gpus::installed().into_iter().partition(|gpu| toolchain.check(gpu).is_ok());
    if known.is_empty() {
        unknown.iter().try_for_each(|gpu| toolchain.check(gpu))?;
        let target = Target::fallback();
        let note = format!("no AMD GPU found, so building for {target}; choose with --arch");
        return Ok((vec![target], vec![note]));
    }
    let skipped = unknown
        .iter()
        .map(|gpu| format!("skipping this machine's {gpu}, which this comgr does not know"));
    Ok((known, skipped.collect()))
}
