//! `minimize`: reduce a crash to a reproducer and a report.

mod by_test;
mod own_tool;
mod result;
mod subject;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use regex_lite::Regex;

use super::common::Common;
use super::compile_flags::CompileFlags;
use super::failure::{Exit, Failure};
use super::interruption::interruption;
use super::progress::ProgressLine;
use super::settings::seconds;
use super::{describe, print};
use crate::clang::log;
use crate::job::Outcome;
use crate::minimize::{Error, Options, Progress, Session, Subject};
use crate::util::parallel::available_cores;
use crate::util::{CancelToken, Text};
use subject::Finder;

/// Reduce a crash to a `clang -cc1` reproducer and a bug report
///
/// Ctrl-C writes the best result so far, and a later run resumes from it.
#[derive(clap::Args)]
#[command(
    override_usage = "comgr-sandbox minimize [OPTIONS] --out <DIR> <ID|FILE|LOG|DIR> [CLANG_OPTION]...\n       \
    comgr-sandbox minimize [OPTIONS] --out <DIR> -- <COMMAND>..."
)]
#[command(after_help = "Examples:\n  comgr-sandbox minimize 3fa91c --out crash/\n  \
    comgr-sandbox minimize --out crash/ -- hipcc --offload-arch=gfx1100 -c k.hip\n  \
    comgr-sandbox minimize build.log --out crash/\n  \
    comgr-sandbox minimize k.ll -mtriple=amdgcn-amd-amdhsa -mcpu=gfx942 -global-isel --out crash/\n  \
    comgr-sandbox minimize ntt.hip --arch gfx90a -DLIMB_BITS=64 --out crash/\n  \
    comgr-sandbox minimize /tmp/app-1a2b3c.sh --out crash/\n  \
    comgr-sandbox minimize k.hip --match 'loop not unrolled' --out small/")]
pub struct Minimize {
    /// A recorded job, a file to build first, a build's log, clang's crash script, or a directory of AMD_COMGR_SAVE_TEMPS files with their log. Without one, the hipcc, clang, llc or opt command that fails follows `--`
    #[arg(value_name = "ID|FILE|LOG|DIR")]
    subject: Option<PathBuf>,
    /// The directory to write into
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// Keep a diagnostic that matches this, instead of a crash
    #[arg(long = "match", value_name = "REGEX")]
    pattern: Option<Regex>,
    /// Keep whatever makes this program or shell command exit with 0. It runs beside a copy of the file, whose name is $1
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["pattern", "clang"], requires = "subject")]
    test: Option<String>,
    /// Stop after this long, and write the best so far
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time_limit: Option<Duration>,
    /// Also retest with this clang, such as a trunk or an assertions build
    #[arg(long, value_name = "PATH")]
    clang: Option<PathBuf>,
    /// Start over, ignoring any stored result
    #[arg(long)]
    retry: bool,
    /// How many tests to run at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten, next_help_heading = "With a FILE")]
    compile: CompileFlags,
}

impl Minimize {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let started = Instant::now();
        let (interrupted, limit) = (interruption(), self.time_limit);
        let stop = &CancelToken::when(move || {
            interrupted.is_cancelled() || limit.is_some_and(|it| started.elapsed() >= it)
        });
        let progress = ProgressLine::new();
        let report = |event| match event {
            Progress::Step(step) => progress.show(step),
            Progress::Wrote(path, pass) => {
                progress.clear();
                let pass = pass.map(|pass| format!(", which fails in {},", Text::from(pass)));
                print::note(format!(
                    "wrote {}{} after {:.0} s; the source is next",
                    Text::from(path),
                    pass.unwrap_or_default(),
                    started.elapsed().as_secs_f64()
                ));
            }
            Progress::Reducing { tokens, tests } => progress.update(|| {
                format!(
                    "reducing: {tokens} tokens, {tests} tests, {:.0} tests/s",
                    tests as f64 / started.elapsed().as_secs_f64()
                )
            }),
        };
        if let Some((command, file)) = self.test.as_ref().zip(self.subject.as_ref()) {
            let reduction = self.reduce_by_test(common, file, command, stop, &report);
            progress.clear();
            reduction?.print(common, &self.out, started.elapsed());
            return Ok(Exit::Done);
        }

        let retest_with = self.clang.as_deref().map(find_program).transpose()?;
        let subject = &Finder::new(&self, common, stop)?.subject()?;
        let options = Options {
            out: self.out.clone(),
            shortcuts: common.compile_options(false).shortcuts,
            threads: self.threads(),
            pattern: self.pattern.clone(),
            timeout: common.settings.timeout,
            memory: common.settings.memory,
            retest_with,
            start_over: self.retry,
        };
        let done = Session { subject, options, stop, report: &report }.run();
        drop(progress);
        subject.job().iter().for_each(|job| describe::warn_if_unconfined(&job.engine));
        let done = done.map_err(|error| self.failure(error, subject))?;
        self.print_result(common, &done, subject, started.elapsed());
        Ok(Exit::Done)
    }

    fn threads(&self) -> NonZeroUsize {
        self.jobs.unwrap_or_else(available_cores)
    }

    fn id(&self) -> Option<&str> {
        let subject = self.subject.as_ref().filter(|subject| !subject.is_dir())?;
        subject.to_str().filter(|id| id.chars().all(|c| c.is_ascii_hexdigit()))
    }

    fn failure(&self, error: Error, subject: &Subject) -> Failure {
        match (&error, subject.outcome(), subject.job()) {
            (Error::NoBug, Outcome::Error(_), _) if self.id().is_none() => {
                print::diagnostics(&log::diagnostics(&subject.log().unwrap_or_default()));
                let cause = if subject.job().is_some() {
                    "the source has errors, and does"
                } else {
                    "the source or the command has errors, and they do"
                };
                Failure::new(
                    Exit::Rejected,
                    format!("{cause} not crash the compiler; --match reduces an error"),
                )
            }
            (Error::NoBug, _, Some(job)) => Failure::usage(format!(
                "{} {}; {error}",
                subject.name(),
                describe::ending(&job.record)
            )),
            _ => Failure::from(error).about(&subject.name()),
        }
    }
}

/// A path, or a name on `PATH`, as an absolute path.
fn find_program(name: &Path) -> Result<PathBuf, Failure> {
    which::which(name).map_err(|_| {
        Failure::usage(format!("--clang {}: there is no such program", Text::from(name)))
    })
}
