//! Prints the result of each `build` job.

use bstr::ByteSlice;
use serde_json::json;

use crate::build::{Destination, Event, Plan};
use crate::clang::code_object;
use crate::cli::common::Common;
use crate::cli::failure::{Exit, Failure};
use crate::cli::{describe, print};
use crate::engine::{self, Finished};
use crate::job::{Crash, CrashKind, Outcome};
use crate::sandbox;
use crate::util::counted;

/// A crash may follow pages of output. `show --log` has all of it.
const MAX_LINES_BEFORE_A_CRASH: usize = 20;

pub struct Reporter<'a> {
    pub common: &'a Common,
    pub verbose: bool,
    pub writes_to_stdout: bool,
}

impl Reporter<'_> {
    pub fn report(&self, event: Event<Failure>) -> Exit {
        match event {
            Event::Finished { plan, finished, destination } => {
                self.finished(plan, finished, destination)
            }
            Event::Unfinished { plan, error } => self.unfinished(plan, error).report(),
            Event::Failed(failure) => failure.report(),
        }
    }

    fn finished(
        &self,
        plan: &Plan,
        finished: &Finished,
        destination: Option<&Destination>,
    ) -> Exit {
        let Finished { record, result, .. } = finished;
        let job = &plan.request.job;
        let foreign_header =
            record.foreign_header(|header| plan.request.contents.get(&header).map(Vec::from));
        let kernels = result.as_deref().and_then(code_object::kernels);

        let cause = foreign_header.or_else(|| failing_option(plan, finished));
        match &record.outcome {
            Outcome::Crashed(crash) => self.crash(plan, finished, crash, cause.as_deref()),
            outcome => {
                print::diagnostics(&finished.messages());
                if let Some(text) = &cause {
                    print::warning(text);
                }
                if *outcome != Outcome::Ok {
                    self.rejection(plan, finished);
                }
            }
        }
        if self.common.json {
            let fields = json!({
                "id": finished.id,
                "cached": finished.cached,
                "output": destination.map(|it| it.name().lossy().into_owned()),
                "seconds": record.duration.as_secs_f64(),
                "kernels": kernels,
                "cause": cause,
            });
            print::json(describe::json(fields, job, &record.outcome));
        } else if result.is_some() {
            self.success(plan, finished, destination, kernels.as_deref());
        }
        Exit::from(&record.outcome)
    }

    /// Reports a job that an environment error prevented from finishing.
    fn unfinished(&self, plan: &Plan, error: engine::Error) -> Failure {
        let job = &plan.request.job;
        if self.common.json && matches!(error, engine::Error::Sandbox(sandbox::Error::Killed(_))) {
            let fields =
                json!({ "id": null, "outcome": "killed", "cached": false, "output": null });
            print::json([fields, describe::job_fields(job)]);
        }
        Failure::from(error).about(&describe::subject(job))
    }

    fn success(
        &self,
        plan: &Plan,
        finished: &Finished,
        destination: Option<&Destination>,
        kernels: Option<&[code_object::Kernel]>,
    ) {
        let say = |text: String| match self.writes_to_stdout {
            true => print::stderr_line(text),
            false => print::line(text),
        };
        let count =
            kernels.map(|kernels| counted(kernels.len(), "kernel") + ", ").unwrap_or_default();
        let time = match finished.cached {
            true => "cached".into(),
            false => format!("{:.2} s", finished.record.duration.as_secs_f64()),
        };
        let subject = describe::subject(&plan.request.job);
        let arrow = destination.map(|it| format!(" -> {}", it.name())).unwrap_or_default();
        say(format!("{subject}{arrow} ({count}{time}, job {})", finished.id.short()));
        if self.verbose {
            kernels
                .into_iter()
                .flatten()
                .for_each(|kernel| say(format!("  {}", describe::kernel(kernel))));
            if let Some(uncacheable) = &finished.record.manifest.uncacheable {
                say(format!("  never a hit: {uncacheable}"));
            }
        }
    }

    fn rejection(&self, plan: &Plan, finished: &Finished) {
        if finished.messages().is_empty() {
            print::note(
                "the compiler wrote nothing and gave no reason; does an option change what it does?",
            );
        }
        if plan.lacks_system_headers {
            print::note(format!(
                "HIP's and clang {}'s headers are not installed with this comgr, so hiprtc's built-in \
                 header was used; it has no host API and little of the standard library",
                finished.record.compiler.clang.major
            ));
        }
        let subject = describe::subject(&plan.request.job);
        let ending = describe::ending(&finished.record);
        print::stderr_line(format!("{subject}: {ending} (job {})", finished.id.short()));
    }

    fn crash(&self, plan: &Plan, finished: &Finished, crash: &Crash, cause: Option<&str>) {
        // An error before the crash may be part of the bug.
        let is_last_message = |line: &&[u8]| {
            crash.message.as_ref().is_some_and(|message| line.starts_with(message.as_bytes()))
        };
        let lines = finished
            .diagnostics
            .split_inclusive(|byte| *byte == b'\n')
            .take_while(|line| !is_last_message(line));
        let shown = if crash.kind == CrashKind::OutOfMemory { 0 } else { MAX_LINES_BEFORE_A_CRASH };
        lines.take(shown).for_each(print::diagnostics);

        let id = finished.id.short();
        print::error(format!(
            "{}: {}",
            describe::subject(&plan.request.job),
            describe::ending(&finished.record)
        ));
        // Deeper frames are drivers and pass managers, which do not identify the bug.
        let mut top = crash.backtrace.iter().filter(|frame| !frame.is_runtime()).take(4);
        let named = top.find(|frame| frame.function.is_some());
        let mut lines = Vec::from_iter(describe::message(crash));
        if lines.is_empty() && !crash.kind.is_limit() {
            lines.push(format!("signature: {}", crash.current_signature()));
            lines.extend(
                named
                    .and_then(|frame| frame.function.as_ref())
                    .map(|name| format!("under: {name:.160}")),
            );
        }
        lines.extend(cause.map(|cause| format!("cause: {cause}")));
        match crash.kind {
            CrashKind::Timeout => lines.push("if it is only slow, raise --timeout".into()),
            CrashKind::OutOfMemory => lines.push("if it is only large, raise --memory".into()),
            _ => {}
        }
        if finished.cached {
            lines.push(
                "this crash has repeated, so it came from the store; --retry compiles again".into(),
            );
        }
        let next = self.common.suggest(&format!("minimize {id} --out crash-{id:.6}"));
        lines.push(format!("recorded as job {id}; next: {next}"));
        lines.iter().for_each(|line| print::stderr_line(format!("  {line}")));
    }
}

/// Names the option to blame, unless the compiler has.
fn failing_option(plan: &Plan, finished: &Finished) -> Option<String> {
    let option = plan.failing_option.as_ref().filter(|_| finished.result.is_none())?;
    let name = option.split(|byte| b"= ".contains(byte)).next()?;
    (!finished.messages().contains_str(name))
        .then(|| format!("with {option}, this comgr fails on an empty source too"))
}
