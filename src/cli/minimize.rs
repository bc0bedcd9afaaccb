//! `minimize`: reduce a crash to a reproducer and a report.

mod by_test;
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
use crate::job::{Outcome, Record};
use crate::minimize::{Error, Options, Progress, Session};
use crate::store::Store;
use crate::util::parallel::available_cores;
use crate::util::{CancelToken, Text};

/// Reduce a crash to a `clang -cc1` reproducer and a bug report
///
/// Ctrl-C writes the best result so far, and a later run resumes from it.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  comgr-sandbox minimize 3fa91c --out crash/\n  \
    comgr-sandbox minimize ntt.hip --arch gfx90a -DLIMB_BITS=64 --out crash/\n  \
    comgr-sandbox minimize /tmp/app-1a2b3c.sh --out crash/\n  \
    comgr-sandbox minimize k.hip --match 'loop not unrolled' --out small/")]
pub struct Minimize {
    /// A recorded job, a file to build first, clang's crash script, or a directory of AMD_COMGR_SAVE_TEMPS files with their log
    #[arg(value_name = "ID|FILE|CRASH.sh|DIR")]
    subject: PathBuf,
    /// The directory to write into
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// Keep a diagnostic that matches this, instead of a crash
    #[arg(long = "match", value_name = "REGEX")]
    pattern: Option<Regex>,
    /// Keep whatever makes this program or shell command exit with 0. It runs beside a copy of the file, whose name is $1
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["pattern", "clang"])]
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
            Progress::Wrote(path) => {
                progress.clear();
                print::note(format!(
                    "wrote {} after {:.0} s; the source is next",
                    Text::from(path),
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
        if let Some(command) = &self.test {
            let reduction = self.reduce_by_test(common, command, stop, &report);
            progress.clear();
            reduction?.print(common, &self.out, started.elapsed());
            return Ok(Exit::Done);
        }

        let retest_with = self.clang.as_deref().map(find_program).transpose()?;
        let store = common.open_store()?;
        let (engine, record) = self.job(common, &store, stop)?;
        let id = record.id();
        let record = store.joined(&record)?;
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
        let done =
            Session { engine: &engine, id, record: &record, options, stop, report: &report }.run();
        drop(progress);
        describe::warn_if_unconfined(&engine);
        let done = done.map_err(|error| self.failure(error, &store, &record))?;
        self.print_result(common, &done, id, &record, started.elapsed());
        Ok(Exit::Done)
    }

    fn threads(&self) -> NonZeroUsize {
        self.jobs.unwrap_or_else(available_cores)
    }

    fn failure(&self, error: Error, store: &Store, record: &Record) -> Failure {
        let subject = describe::subject(&record.job);
        match (&error, &record.outcome) {
            (Error::NoBug, Outcome::Error(_)) if self.id().is_none() => {
                print::diagnostics(&log::diagnostics(&store.whole_log(record).unwrap_or_default()));
                Failure::new(
                    Exit::Rejected,
                    "the source has errors, and does not crash the compiler; --match reduces an error",
                )
            }
            (Error::NoBug, _) => {
                Failure::usage(format!("{subject} {}; {error}", describe::ending(record)))
            }
            _ => Failure::from(error).about(&subject),
        }
    }
}

/// A path, or a name on `PATH`, as an absolute path.
fn find_program(name: &Path) -> Result<PathBuf, Failure> {
    which::which(name).map_err(|_| {
        Failure::usage(format!("--clang {}: there is no such program", Text::from(name)))
    })
}
