//! `build`: compile files.

mod compile_commands;
mod loaded;
pub(super) mod replay;
mod report;

use std::cell::OnceCell;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::common::Common;
use super::compile_flags::{CompileFlags, current_dir, without_repeats};
use super::failure::{Exit, Failure};
use super::print::note;
use crate::build::{
    Batch, DependencyFiles, HipccOutput, Layout, Plan, Planner, Settings, Source, SourceKind, Unit,
    count_values, is_dir,
};
use crate::engine::{Engine, MANY_JOBS, Request};
use crate::job::{Product, Shortcuts, Target};
use crate::miopen::{KernelPlanner, Miopen};
use crate::recording::ReplayOptions;
use crate::server::Delegate;
use crate::util::parallel::available_cores;
use crate::util::{Shard, Text};
use loaded::{Compiler, Loaded};
use report::Reporter;

/// Compile kernels to code objects
///
/// Takes HIP (.hip, .cpp, .cu), OpenCL (.cl), assembly (.s) and LLVM IR (.ll, .bc). Flags are
/// spelled as for clang: -D, -I, -O2, -std=c++20, -mllvm, -MD and the rest.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  comgr-sandbox build gemm.hip --arch gfx90a:xnack- --arch gfx1030 -DTILE=16 -o out/"
)]
pub struct Build {
    #[arg(required_unless_present_any = ["replay", "compile_commands", "clang_options"], value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The file to write, the directory to write into, or - for stdout [default: .]
    #[arg(short, long, value_name = "FILE|DIR")]
    output: Option<PathBuf>,
    /// What to write
    #[arg(long, value_enum, default_value = "code-object")]
    emit: Emit,
    /// Join the files into one code object, as -fgpu-rdc needs
    #[arg(long, conflicts_with_all = ["miopen", "replay"])]
    link: bool,
    #[command(flatten)]
    compile: CompileFlags,
    /// Build the device side of this compile_commands.json's HIP entries, or of those for each FILE
    #[arg(long, value_name = "JSON", conflicts_with_all = ["link", "miopen", "replay"])]
    compile_commands: Option<PathBuf>,
    /// Treat each FILE as the name of a kernel in this libMIOpen or source tree
    #[arg(long, value_name = "LIB", conflicts_with_all = ["headers", "pch", "hermetic"])]
    miopen: Option<PathBuf>,
    /// Compile the jobs that `run --record` saved, into the store
    #[arg(long, value_name = "FILE", conflicts_with_all = ["files", "output", "emit", "miopen", "CompileFlags"])]
    replay: Option<PathBuf>,
    /// Compile even on a cache hit
    #[arg(long)]
    retry: bool,
    /// Compile here, even if the per-user server is running
    #[arg(long)]
    no_server: bool,
    /// How many jobs to run at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Run only this shard of the jobs
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Also print each kernel's registers, LDS, scratch, spills and occupancy
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Emit {
    CodeObject,
    Bundle,
    Asm,
    Ir,
    Bc,
    Preprocessed,
}

impl From<Emit> for Product {
    fn from(emit: Emit) -> Self {
        match emit {
            Emit::CodeObject | Emit::Bundle => Self::CodeObject,
            Emit::Asm => Self::Assembly,
            Emit::Ir => Self::Ir,
            Emit::Bc => Self::Bitcode,
            Emit::Preprocessed => Self::Preprocessed,
        }
    }
}

struct Work<'a> {
    units: Vec<Unit<'a>>,
    /// It takes an index into `units`.
    plan: &'a (dyn Fn(usize, &Target) -> Result<Plan, Failure> + Sync),
    linker: Option<&'a Planner<'a>>,
    /// Printed unless the work is refused.
    notes: Vec<String>,
}

impl Build {
    pub fn run(mut self, common: &Common) -> Result<Exit, Failure> {
        let loaded = Loaded { common, miopen: self.miopen.clone(), once: OnceCell::new() };
        let ask = |words: &[Text]| Ok(count_values(&loaded.get()?.engine, words)?);
        let options = common.compile_options(self.retry);
        let (mut settings, inputs) =
            self.compile.settings_in(current_dir()?, self.emit.into(), options, &ask)?;
        self.files.extend(inputs.iter().map(|input| input.as_path().into()));
        if self.files.is_empty() && self.replay.is_none() && self.compile_commands.is_none() {
            return Err(Failure::usage("no FILE was given to build"));
        }
        (settings.links, settings.output) = (self.link, self.output.as_ref().map(Text::from));
        settings.options.is_one_of_many = self.files.len() >= MANY_JOBS;
        if settings.flags.dependencies.listed.is_some()
            && (self.miopen.is_some() || self.compile_commands.is_some())
        {
            return Err(Failure::usage("-MD and -MMD are only for files that are built by name"));
        }
        if let Some(database) = &self.compile_commands {
            return self.project(common, &loaded, &settings, database);
        }
        if let Some(recording) = &self.replay {
            let options = ReplayOptions {
                is_dry_run: false,
                working_dir: &settings.working_dir,
                shard: self.shard,
                threads: self.jobs.unwrap_or_else(available_cores),
                compile: &settings.options,
            };
            return replay::replay(common, recording, &options);
        }
        if self.miopen.is_some()
            && let Compiler { engine, miopen: Some(miopen), .. } = loaded.get()?
        {
            return self.embedded(common, engine, miopen, &settings);
        }
        let mut exit = Exit::Done;
        let mut sources = Vec::new();
        for file in without_repeats(&self.files) {
            match Source::read(file, settings.flags.language) {
                Ok(source) => sources.push(source),
                Err(error) => exit = exit.max(Failure::from(error).report()),
            }
        }
        if sources.is_empty() || (self.link && exit != Exit::Done) {
            return Ok(exit);
        }

        let Compiler { engine, note: origin_note, .. } = loaded.get()?;
        let planner = Planner::new(engine, &settings)?;
        let (targets, notes) = self.compile.targets(&settings, engine.toolchain())?;
        let mut notes = Vec::from_iter(origin_note.iter().cloned().chain(notes));
        let names_file = self.output.as_deref().is_some_and(|it| !is_dir(it));
        if self.emit == Emit::CodeObject && names_file {
            match settings.flags.hipcc_output {
                HipccOutput::DeviceCode if targets.len() > 1 && sources.len() == 1 => self.emit = Emit::Bundle,
                HipccOutput::HostObject if sources.iter().any(|it| it.kind == SourceKind::Hip) => notes.push(
                    "the output is a code object for the GPU, and not the host's object that hipcc -c writes: host code is not compiled".into(),
                ),
                _ => {}
            }
        }
        let units = sources.iter().map(|it| Unit {
            path: it.path.as_path(),
            content: &it.bytes,
            targets: &targets,
            product: settings.emit,
        });
        let plan = |index: usize, target: &Target| Ok(planner.plan(&sources[index], target)?);
        let work = Work {
            units: units.collect(),
            plan: &plan,
            linker: self.link.then_some(&planner),
            notes,
        };
        Ok(exit.max(self.build_all(common, engine, &settings, work)?))
    }

    /// The files are the names of kernels inside MIOpen.
    fn embedded(
        &self,
        common: &Common,
        engine: &Engine,
        miopen: &Miopen,
        settings: &Settings,
    ) -> Result<Exit, Failure> {
        let planner = KernelPlanner::new(engine, miopen, settings.options.clone());
        let names: Vec<&Path> = without_repeats(&self.files).map(PathBuf::as_path).collect();
        let plan = |index: usize, target: &Target| {
            let name = names[index].to_string_lossy();
            let request =
                planner.named_request(&name, &settings.flags.words(), target, settings.emit)?;
            Ok(Plan::from(request))
        };
        let (targets, notes) = self.compile.targets(settings, engine.toolchain())?;
        let notes = planner.mismatch().into_iter().chain(notes).collect();
        let units = names.iter().map(|path| Unit {
            path,
            content: path.as_os_str().as_encoded_bytes(),
            targets: &targets,
            product: settings.emit,
        });
        let work = Work { units: units.collect(), plan: &plan, linker: None, notes };
        self.build_all(common, engine, settings, work)
    }

    fn build_all(
        &self,
        common: &Common,
        engine: &Engine,
        settings: &Settings,
        Work { units, plan, linker, notes }: Work,
    ) -> Result<Exit, Failure> {
        // The server would write to its own debug log, and might send a result after we have exited.
        let uses_server = !self.no_server
            && common.settings.remote.is_none()
            && settings.options.shortcuts != Shortcuts::None
            && !tracing::enabled!(tracing::Level::DEBUG);
        let find_server =
            || uses_server.then(|| super::server::address_for_build(common)).flatten();
        let server = Delegate::new(&find_server);
        let elsewhere = |request: &Request| server.compile(engine, request);
        let layout = Layout {
            links: self.link,
            bundles: self.emit == Emit::Bundle,
            has_side_outputs: self.compile_commands.is_none(),
            expects_file: self.compile_commands.is_none()
                && units.len() == 1
                && settings.flags.hipcc_output == HipccOutput::HostObject,
        };
        let output = self.output.as_deref();
        let batch = Batch::new(engine, &elsewhere, &units, output, layout, self.shard, self.jobs)?;
        let (flags, writes_to_stdout) = (&settings.flags.dependencies, batch.writes_to_stdout());
        if writes_to_stdout && common.json {
            return Err(Failure::usage("--json and -o - would both write to stdout"));
        }
        if writes_to_stdout && flags.listed.is_some() && flags.file.is_none() {
            return Err(Failure::usage("with -o -, name the dependency file with -MF"));
        }
        notes.into_iter().for_each(note);
        let mut exit = Exit::Done;
        let reporter = Reporter { common, verbose: self.verbose, writes_to_stdout };
        let dependencies = DependencyFiles::new(flags, settings.precompiled_header.as_deref());
        batch.run(plan, linker, dependencies, |event| exit = exit.max(reporter.report(event)));
        super::describe::warn_of_missing(&(&engine.lacks() | &server.lacks()));
        Ok(exit)
    }
}
