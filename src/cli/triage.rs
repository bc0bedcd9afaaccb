//! `triage`: say whose crash a log shows.

use std::path::PathBuf;

use serde_json::json;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::print;
use crate::triage::{self, Analysis, Certainty, Evidence, Finding, Kind};
use crate::util::lines::{Stream, name_of};

const MAX_SHOWN: usize = 5;

/// Say whose crash a log shows, and what to do next
///
/// Reads the output of gdb, lldb, dmesg, UCX, coredumpctl, Python, Julia, Go, LLVM and ROCm's libraries,
/// from Linux or Windows, also several at once and amid other text.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  dmesg | comgr-sandbox triage -")]
pub struct Triage {
    /// The log, or - for stdin
    #[arg(value_name = "FILE")]
    log: PathBuf,
}

impl Triage {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let name = name_of(&self.log);
        let unreadable = |error| Failure::usage(format!("cannot read {name}: {error}"));
        let stream = Stream::open(&self.log).map_err(unreadable)?;
        if stream.head.is_empty() {
            return Err(Failure::usage(format!("{name} is empty")));
        } else if stream.head.starts_with(b"\x7fELF") {
            return Err(Failure::usage(format!(
                "{name} is a program or a core file; triage what gdb's `bt` prints for it"
            )));
        }
        let why_nothing = stream.encoding_hint().unwrap_or("shows no crash in a known format");
        let Analysis { mut findings, recognized, what_to_collect } =
            triage::read(stream).map_err(unreadable)?;
        let store = common.existing_store();
        let minimize_log = (self.log.is_file())
            .then(|| common.suggest(&format!("minimize {} --out crash", name.shell_word())));
        let named = common.named_installation()?;
        for finding in &mut findings {
            triage::resolve_address(finding, named.as_ref());
            if let Some(command) = &minimize_log
                && finding.next_steps.extract_if(.., |step| step == triage::REDUCE_LOG).count() > 0
            {
                finding.next_steps.push(command.clone());
            }
            if let Some(store) = &store {
                triage::name_stored_crash(finding, store);
            }
            // Unrelated bugs may share a message, so the log's own command is better.
            let has_own =
                finding.next_steps.last().is_some_and(|it| Some(it) == minimize_log.as_ref());
            let stored = finding.stored_crash.as_ref().filter(|_| !has_own);
            let minimize =
                stored.map(|id| common.suggest(&format!("minimize {id:.12} --out crash-{id:.6}")));
            let step = minimize
                .map(|command| command + "    # a crash with the same signature is in the store");
            finding.next_steps.splice(..0, step);
        }
        if findings.is_empty() {
            let mut lines = vec![format!("cannot tell: {name} {why_nothing}")];
            lines.extend(
                (!recognized.is_empty()).then(|| format!("recognized: {}", recognized.join("; "))),
            );
            lines.extend(what_to_collect.iter().map(|step| format!("next: {step}")));
            let text = lines.join("\n  ");
            if common.json { print::stderr_line(text) } else { print::line(text) }
        } else if common.json {
            findings.iter().for_each(print_json);
        } else {
            let more = findings.len().saturating_sub(MAX_SHOWN);
            let more = (more > 0).then(|| format!("and {more} more; --json lists them all"));
            print::line(
                findings
                    .iter()
                    .take(MAX_SHOWN)
                    .map(describe)
                    .chain(more)
                    .collect::<Vec<_>>()
                    .join("\n\n"),
            );
        }
        Ok(Exit::Done)
    }
}

fn print_json(finding: &Finding) {
    print::json([json!({
        "component": finding.component, "compiler_crash": finding.is_compiler, "kind": finding.kind,
        "certainty": finding.certainty, "reasons": finding.reasons, "evidence": finding.evidence,
        "next_steps": finding.next_steps, "count": finding.count, "stored_crash": finding.stored_crash,
        "address": finding.address.map(|address| format!("{address:#x}")),
    })]);
}

fn describe(finding: &Finding) -> String {
    let what = match finding.kind {
        Kind::Crash => "a crash",
        Kind::Hang => "a hang",
        Kind::CompileError => "a compile error",
        Kind::GpuFault => "a fault on the GPU",
        Kind::Error => "an error",
        Kind::LoadConflict => "a conflict between libraries",
    };
    let place =
        finding.component.as_ref().map(|component| format!(" in {component}")).unwrap_or_default();
    let verdict = match (finding.certainty, finding.is_compiler) {
        (Certainty::CannotTell, _) => "cannot tell whose, or whether the compiler's",
        (Certainty::Likely, true) => "probably the compiler",
        (Certainty::Likely, false) => "probably so, and not a compiler crash",
        (Certainty::Sure, true) => "it is the compiler",
        (Certainty::Sure, false) => "not a compiler crash",
    };
    let times =
        if finding.count > 1 { format!(", seen {} times", finding.count) } else { String::new() };
    let mut lines = vec![
        format!("{what}{place}{times}: {verdict}"),
        Evidence::printable(&finding.reasons.join("; ")),
    ];
    lines.extend(
        finding.evidence.iter().map(|Evidence { line, text }| format!("line {line}: {text}")),
    );
    lines.extend(finding.next_steps.iter().map(|step| format!("next: {step}")));
    lines.join("\n  ")
}
