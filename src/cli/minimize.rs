//! `minimize`: reduce a crash to a reproducer and a report.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::common::{Common, seconds};
use super::compile_flags::CompileFlags;
use super::failure::{Exit, Failure};
use super::interruption::interruption;
use super::progress::ProgressLine;
use super::{describe, print};
use crate::build::{Planner, Source};
use crate::engine::Engine;
use crate::job::{Outcome, Product, Record};
use crate::minimize::{Done, Options, Progress, Session};
use crate::store::Store;
use crate::util::parallel::available_cores;
use crate::util::{Digest, Text};

/// Reduce a crash to a `clang -cc1` reproducer and a bug report
///
/// Ctrl-C writes the best result so far, and a later run resumes from it.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  comgr-sandbox minimize 3fa91c --out crash/\n  \
    comgr-sandbox minimize ntt.hip --arch gfx90a -DLIMB_BITS=64 --out crash/")]
pub struct Minimize {
    /// A recorded job, or a file to build first
    #[arg(value_name = "ID|FILE")]
    subject: PathBuf,
    /// The directory to write into
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// Stop reducing after this long, and write the best so far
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
        let retest_with = self.clang.as_deref().map(find_program).transpose()?;
        let store = common.open_store()?;
        let (engine, record) =
            match self.subject.to_str().filter(|id| id.chars().all(|c| c.is_ascii_hexdigit())) {
                Some(id) => self.recorded(common, &store, id)?,
                None => self.built(common, &store)?,
            };
        let id = record.id();
        let record = store.joined(&record)?;
        let subject = describe::subject(&record.job);
        let Outcome::Crashed(crash) = &record.outcome else {
            let exit = Exit::from(&record.outcome).max(Exit::Usage);
            return Err(Failure::new(
                exit,
                format!("{subject} {}; there is no crash to minimize", describe::ending(&record)),
            ));
        };

        let progress = ProgressLine::new();
        let report = |event| match event {
            Progress::Step(step) => progress.show(step),
            Progress::Reducing { tokens, tests } => progress.update(|| {
                format!(
                    "reducing: {tokens} tokens, {tests} tests, {:.0} tests/s",
                    tests as f64 / started.elapsed().as_secs_f64()
                )
            }),
        };
        let options = Options {
            out: self.out.clone(),
            shortcuts: common.compile_options(false).shortcuts,
            threads: self.jobs.unwrap_or_else(available_cores),
            deadline: self.time_limit.map(|limit| started + limit),
            timeout: common.timeout,
            memory: common.memory,
            retest_with,
            start_over: self.retry,
        };
        let cancel = &interruption();
        let done = Session {
            engine: &engine,
            id,
            record: &record,
            crash,
            options,
            cancel,
            report: &report,
        }
        .run();
        drop(progress);
        describe::warn_if_unconfined(&engine);
        let done = done.map_err(|error| Failure::from(error).about(&subject))?;
        self.print_result(common, &done, id, &record, started.elapsed());
        Ok(Exit::Done)
    }

    fn recorded(
        &self,
        common: &Common,
        store: &Arc<Store>,
        id: &str,
    ) -> Result<(Engine, Record), Failure> {
        if self.compile.are_given() {
            return Err(Failure::new(
                Exit::Usage,
                "a recorded job has its flags already; give flags only with a FILE",
            ));
        }
        let record = store.find(id)?.record;
        let (engine, origin_note) =
            common.engine(store, Some(record.compiler.library.as_path()))?;
        if let Some(text) = origin_note {
            print::note(text);
        }
        if engine.toolchain().compiler.content != record.compiler.content {
            print::note(format!(
                "the job was recorded with another comgr ({})",
                record.compiler.comgr
            ));
        }
        engine.toolchain().check(&record.job.target)?;
        Ok((engine, record))
    }

    /// The first target that crashes, or else the last.
    fn built(&self, common: &Common, store: &Arc<Store>) -> Result<(Engine, Record), Failure> {
        let settings =
            self.compile.settings(Product::CodeObject, common.compile_options(self.retry))?;
        let source = Source::read(&self.subject, settings.flags.language)?;
        let (engine, origin_note) = common.engine(store, None)?;
        let (targets, target_notes) = self.compile.targets(&settings, engine.toolchain())?;
        origin_note.into_iter().chain(target_notes).for_each(print::note);
        let finished = Planner::new(&engine, &settings)?.first_crash(&source, &targets)?;
        if let Outcome::Error(_) = finished.record.outcome {
            print::diagnostics(&finished.diagnostics);
            return Err(Failure::new(
                Exit::Rejected,
                "the source has errors, and does not crash the compiler",
            ));
        }
        Ok((engine, finished.record))
    }

    fn print_result(
        &self,
        common: &Common,
        Done { state, result, is_cached, is_resumed, tests }: &Done,
        id: Digest,
        record: &Record,
        time: Duration,
    ) {
        let tokens = state.tokens();
        let rate = state.rate;
        if common.json {
            let fields = json!({
                "id": id, "signature": state.bug.signature, "component": result.component,
                "crashes": rate.crashes, "runs": rate.runs, "tokens": tokens, "original_tokens": state.original_tokens,
                "reduced": state.is_isolated, "finished": state.is_finished, "cached": is_cached, "resumed": is_resumed,
                "reproduces": result.reproduces, "comgr_command": result.comgr_command, "tests": tests,
                "seconds": time.as_secs_f64(), "out": Text::from(&*self.out).lossy(), "files": result.files.keys().collect::<Vec<_>>(),
            });
            return print::json([fields, describe::job_fields(&record.job)]);
        }
        let effort = if *is_cached {
            "from the store".into()
        } else {
            format!("{tests} tests, {:.1} s", time.as_secs_f64())
        };
        let size = match tokens {
            _ if !state.is_isolated => {
                "not reduced, since it crashes only with its own files".into()
            }
            0 => "an empty source crashes too".into(),
            _ => format!("{} tokens reduced to {tokens}", state.original_tokens),
        };
        print::line(format!(
            "{}: {}; {size} ({effort})",
            describe::subject(&record.job),
            result.component
        ));
        let remarks = [
            rate.is_flaky().then(|| {
                format!("it is flaky: it crashed in {} of {} runs", rate.crashes, rate.runs)
            }),
            (!state.is_finished)
                .then(|| "stopped early; run the same command again to go on".into()),
            Some(format!("repro.sh: {}", result.verdict)),
            (result.reproduces != Some(true))
                .then(|| format!("with comgr alone: {}", Text::from(&*result.comgr_command))),
            Some(format!("report: {}", Text::from(self.out.join("report.md")))),
        ];
        remarks.iter().flatten().for_each(|remark| print::line(format!("  {remark}")));
    }
}

/// A path, or a name on `PATH`, as an absolute path.
fn find_program(name: &Path) -> Result<PathBuf, Failure> {
    which::which(name).map_err(|_| {
        Failure::new(Exit::Usage, format!("--clang {}: there is no such program", Text::from(name)))
    })
}
