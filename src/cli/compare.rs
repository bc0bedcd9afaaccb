//! `compare`: what another compiler or other flags do to kernels.

mod both_ways;
mod inputs;
mod json;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::common::Common;
use super::compile_flags::CompileFlags;
use super::failure::{Exit, Failure};
use super::miopen_flags::MiopenFlags;
use super::print;
use crate::compare::report::{self, Report};
use crate::compare::{Comparison, Pair, Verdict, compare_built};
use crate::util::Text;
use crate::util::file_system::identity;
use crate::util::write::{check_output, write_output};

/// Show what another compiler or other flags do to registers, spills and occupancy
///
/// With --old-comgr or --old-flags, each INPUT is built both ways: sources, recordings, captures,
/// and what else prewarm takes. Without, the two inputs are OLD and NEW, and are built already: code
/// objects, offload bundles, HIP libraries, MIOpen caches, or directories of them.
///
/// The figures name suspects, and measure no speed.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  comgr-sandbox compare train.capture --old-comgr /opt/rocm-6.4 --comgr /opt/rocm-7.2\n  \
    comgr-sandbox compare gemm.hip --arch gfx90a --old-flags '-DTILE=16' -DTILE=32\n  \
    comgr-sandbox compare main-build/ build/ --check --markdown kernels.md"
)]
pub struct Compare {
    /// What to build both ways, or else OLD and NEW
    #[arg(required_unless_present_any = ["compile_commands", "clang_options"], value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The comgr to compare --comgr with, or its installation
    #[arg(long, value_name = "LIB")]
    old_comgr: Option<PathBuf>,
    /// The old side's clang flags, in place of those on this command line
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    old_flags: Option<String>,
    /// Exit with 1 if anything is broken or worse
    #[arg(long)]
    check: bool,
    /// Write a summary for a pull request
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Draw the kernels that changed
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Try options that have cured known regressions on the worst kernels
    #[arg(long)]
    find_flags: bool,
    /// Take the device side of this compile_commands.json's HIP entries, or of those for each INPUT
    #[arg(long, value_name = "JSON")]
    compile_commands: Option<PathBuf>,
    /// Compile even on a cache hit
    #[arg(long)]
    retry: bool,
    /// How many jobs to run at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten, next_help_heading = "Targets, and how to build")]
    compile: CompileFlags,
    #[command(flatten)]
    miopen: MiopenFlags,
}

struct Compared {
    comparison: Comparison,
    sides: Pair<String>,
    /// For the inputs that could not be tried.
    exit: Exit,
}

impl Compare {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        self.check_outputs()?;
        let Compared { comparison, sides, exit } = match (&self.old_comgr, &self.old_flags) {
            (None, None) => self.built()?,
            _ => self.both_ways(common)?,
        };
        let findings = &comparison.findings;
        if findings.is_empty() && exit != Exit::Done {
            return Ok(exit);
        }
        let report = Report { comparison: &comparison, sides, suggest: &|it| common.suggest(it) };
        if common.json {
            findings.iter().for_each(|finding| print::json([json::row(finding, common)]));
        } else {
            report::text(&report, print::line);
        }
        if let Some(path) = &self.markdown {
            write_output(path, report::markdown(&report).as_bytes())?;
        }
        if let Some(path) = &self.plot {
            write_output(path, report::plot(&report).as_bytes())?;
        }
        if findings.iter().all(|it| it.usage.both().is_none() && it.verdict != Verdict::Broken) {
            print::warning("no kernel is on both sides, with the same name and processor");
        }
        let checked = findings.iter().filter(|_| self.check).map(|finding| match finding.verdict {
            Verdict::Broken | Verdict::Worse => Exit::Rejected,
            _ if finding.subject.hit_limits() => Exit::Limit,
            _ => Exit::Done,
        });
        Ok(checked.fold(exit, Exit::max))
    }

    /// Before a long build is wasted.
    fn check_outputs(&self) -> Result<(), Failure> {
        for output in self.markdown.iter().chain(&self.plot) {
            let mut inputs = self.inputs.iter().chain(&self.compile_commands);
            if identity(output).is_some_and(|own| inputs.any(|it| identity(it) == Some(own))) {
                let output = Text::from(output);
                return Err(Failure::usage(format!(
                    "{output} is an input, and would be overwritten"
                )));
            }
            check_output(output)?;
        }
        Ok(())
    }

    fn built(&self) -> Result<Compared, Failure> {
        let needing_a_compiler = [
            (self.find_flags, "--find-flags needs"),
            (self.compile_commands.is_some(), "--compile-commands needs"),
            (self.compile.are_given_beside_targets(), "flags for the compiler need"),
            (self.miopen.are_given(), "--miopen, --gpu and --cus need"),
        ];
        if let Some((_, what)) = needing_a_compiler.iter().find(|it| it.0) {
            return Err(Failure::usage(format!(
                "{what} inputs to build, and --old-comgr or --old-flags"
            )));
        }
        let [old, new] = &self.inputs[..] else {
            return Err(Failure::usage(
                "give --old-comgr or --old-flags to build both ways, or else OLD and NEW that are built already",
            ));
        };
        let paths = Pair::<&Path> { old, new };
        let mut comparison = compare_built(paths)?;
        let targets = self.compile.named_targets();
        if !targets.is_empty() {
            comparison.findings.retain(|it| targets.iter().any(|gpu| it.subject.arch.runs_on(gpu)));
        }
        Ok(Compared {
            comparison,
            sides: paths.map(|it| Text::from(it).to_string()),
            exit: Exit::Done,
        })
    }
}
