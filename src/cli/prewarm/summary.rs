//! Prints each failed key, the progress and the summary of `prewarm`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Instant;

use serde_json::json;

use crate::cli::common::Common;
use crate::cli::failure::Exit;
use crate::cli::progress::ProgressLine;
use crate::cli::{describe, print};
use crate::engine::Finished;
use crate::job::Outcome;
use crate::miopen::Miopen;
use crate::prewarm::{KernelOutcome, Report};
use crate::util::{Text, counted};

/// A mismatched compiler fails every kernel, and the first few failures show why.
const MAX_FAILURES_SHOWN: u32 = 20;
const MAX_SOURCES_NAMED: usize = 5;

pub struct Summary<'a> {
    common: &'a Common,
    total: usize,
    counts: BTreeMap<&'static str, usize>,
    failures: u32,
    missing: Vec<String>,
    rejected: BTreeSet<String>,
    exit: Exit,
    started: Instant,
    progress: ProgressLine,
}

impl<'a> Summary<'a> {
    pub fn new(common: &'a Common, total: usize) -> Self {
        let (counts, missing, rejected) = Default::default();
        let (failures, exit, started, progress) =
            (0, Exit::Done, Instant::now(), ProgressLine::new());
        Self { common, total, counts, missing, rejected, failures, exit, started, progress }
    }

    pub fn add(&mut self, Report { key, gpu, ending, time_left }: Report, file: Option<&Path>) {
        let subject = format!("{} [{}]", Text::from(key.source_name()), gpu.target);
        let unbuilt = |outcome| json!({ "id": null, "outcome": outcome, "cached": false });
        let (label, exit, fields) = match &ending {
            KernelOutcome::Finished(finished) => {
                let outcome = &finished.record.outcome;
                let mut fields = describe::outcome_fields(outcome);
                (fields["id"], fields["cached"]) = (json!(finished.id), json!(finished.cached));
                (self.finished(&subject, finished), Exit::from(outcome), fields)
            }
            KernelOutcome::NoSource => {
                let name = Text::from(key.source_name()).to_string();
                if self.missing.len() < MAX_SOURCES_NAMED && !self.missing.contains(&name) {
                    self.missing.push(name);
                }
                ("without a source", Exit::Usage, unbuilt("no-source"))
            }
            KernelOutcome::Refused(defect) => {
                self.fail(format!("{subject}: the compiler's object is left out, since {defect}"));
                ("for a wrong target", Exit::Rejected, unbuilt("wrong-target"))
            }
        };
        self.exit = self.exit.max(exit);
        self.rejected.extend((exit == Exit::Rejected).then(|| key.source_name().into()));
        *self.counts.entry(label).or_default() += 1;
        if self.common.json {
            let output = file.filter(|_| exit == Exit::Done).map(Path::to_string_lossy);
            let own = json!({ "name": key.name, "args": key.args, "source": key.source_name(), "arch": gpu.target, "output": output });
            print::json([own, fields]);
        }
        self.progress.update(|| {
            let left =
                time_left.map(|time| format!(", about {:.0} s left", time.as_secs_f64().ceil()));
            format!(
                "{} of {} kernels{}",
                self.counts.values().sum::<usize>(),
                self.total,
                left.unwrap_or_default()
            )
        });
    }

    fn finished(&mut self, subject: &str, finished: &Finished) -> &'static str {
        let id = finished.id.short();
        let said = String::from_utf8_lossy(&finished.messages()).into_owned();
        let (label, cause, next) = match &finished.record.outcome {
            Outcome::Ok if !finished.cached => return "compiled",
            Outcome::Ok => {
                return if finished.is_ir_hit { "equal to another" } else { "from the store" };
            }
            Outcome::Error(_) => {
                let first = said
                    .lines()
                    .find(|line| line.contains("error"))
                    .map(|line| Text::from(line).to_string());
                ("rejected", first, format!("show {id} --log"))
            }
            Outcome::Crashed(crash) => {
                let label = if crash.kind.is_limit() { "over a limit" } else { "crashed" };
                (label, describe::message(crash), format!("minimize {id} --out crash-{id:.6}"))
            }
        };
        let cause = cause.map(|cause| format!("\n  {cause}")).unwrap_or_default();
        let ending = describe::ending(&finished.record);
        let next = self.common.suggest(&next);
        self.fail(format!("{subject}: {ending}{cause}\n  recorded as job {id}; next: {next}"));
        label
    }

    fn fail(&mut self, message: String) {
        self.failures += 1;
        if self.failures <= MAX_FAILURES_SHOWN {
            self.progress.clear();
            print::error(message);
        }
    }

    /// The summary line, and the exit code.
    pub fn finish(self, miopen: &Miopen) -> (String, Exit) {
        self.progress.clear();
        if self.failures > MAX_FAILURES_SHOWN {
            print::note(format!(
                "{} more failed; --json lists them all",
                self.failures - MAX_FAILURES_SHOWN
            ));
        }
        if !self.missing.is_empty() {
            print::error(format!(
                "{miopen} has no {}; is the input from another release or build?",
                self.missing.join(", ")
            ));
        }
        if let Some(header) = self.rejected.iter().find_map(|name| miopen.missing_header(name)) {
            print::note(format!(
                "only MIOpen's build makes {header}; copy it from a build of this checkout into src/kernels"
            ));
        }
        let counts: Vec<String> =
            self.counts.iter().map(|(label, count)| format!("{count} {label}")).collect();
        let total = counted(self.total, "kernel");
        let seconds = self.started.elapsed().as_secs_f64();
        let line = format!("{total} in {seconds:.1} s: {}", counts.join(", "));
        (line.trim_end_matches(": ").into(), self.exit)
    }
}
