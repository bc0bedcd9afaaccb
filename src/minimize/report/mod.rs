//! `report.md`, ready to paste into LLVM's or ROCm's tracker.

mod files;
mod links;
mod summary;
mod title;

pub use files::{render, write_files};

use super::bug::{Symptom, error_messages};
use super::command::shell_line;
use super::findings::{Attempt, Check, Component, Effect, Findings, Ir, Reproducer, Variant};
use super::scrub::Scrubber;
use super::state::State;
use super::subject::Subject;
use super::tools::Ending;
use crate::job::{CrashKind, Stage};
use crate::util::markdown::{block, code, table};
use title::{Printed, innermost_function};

/// Trackers refuse a longer post, and the files are beside the report anyway.
const MAX_LISTING: usize = 12_000;
const MAX_STACK_LINES: usize = 45;

struct Report<'a> {
    subject: &'a Subject,
    state: &'a State,
    findings: &'a Findings,
    printed: &'a Printed,
    scrubber: &'a Scrubber,
}

impl Report<'_> {
    pub fn markdown(&self) -> String {
        let sections = [
            vec![format!("# {}", self.title())],
            self.summary(),
            self.source(),
            self.commands(),
            self.state.ir.iter().flat_map(|ir| self.ir(ir)).collect(),
            self.output(),
            self.workarounds(),
            self.variants(
                "Other targets",
                "With the reduced source:",
                &self.findings.other_targets,
            ),
            self.other_compilers(),
            self.for_triagers(),
        ];
        sections.concat().join("\n\n") + "\n"
    }

    fn compiler_name(&self) -> &'static str {
        if self.subject.job().is_some() { "comgr" } else { "LLVM" }
    }

    fn source(&self) -> Vec<String> {
        let name = self.state.setup.file_name();
        let text = &self.state.text;
        let mut parts = vec!["## Source".into()];
        if !self.state.is_isolated {
            let reason = match self.state.is_finished {
                true => "The crash went away when the source was made self-contained",
                false => "The run was stopped before the source was made self-contained",
            };
            parts.push(format!(
                "{reason}, so it was **not reduced**. The files that crash are in `original/`."
            ));
            if self.state.ir.is_some() {
                return parts;
            }
        } else if !self.state.setup.has_front_end() && self.state.ir.is_some() {
            return Vec::new();
        }
        let language = if self.state.setup.has_front_end() { "cpp" } else { "text" };
        parts.push(if text.trim().is_empty() {
            format!("`{name}` is empty.")
        } else {
            listing(name, language, text)
        });
        parts
    }

    fn commands(&self) -> Vec<String> {
        let Findings { comgr_command, attempt, retest, reproducer, .. } = self.findings;
        let Reproducer { program_name, command, bug, linked_ir } = reproducer;
        let words = [program_name.clone()].into_iter().chain(command.arguments());
        let line = bug.shell_prefix() + &shell_line(words);
        let mut parts = vec!["## Command".into(), block("sh", &line), self.verdict()];
        if let Some(ir) = linked_ir {
            parts.push("The source alone does not show it in one `clang -cc1`. This is its IR, with what it needs of the device libraries.".into());
            parts.push(listing(command.input, "llvm", ir));
        }
        if let Some(Attempt { program, ending, is_same, output }) = retest {
            let how = if *is_same { "fails the same way: it" } else { "behaves otherwise: it" };
            parts.push(format!("Retested with {}, which {how} {ending}.", quoted(program)));
            parts.extend((!output.trim().is_empty()).then(|| block("text", &stack_dump(output))));
        }
        let lead = if attempt.as_ref().is_some_and(|attempt| attempt.is_same) {
            "Through comgr"
        } else {
            "With comgr alone"
        };
        parts.extend(comgr_command.iter().flat_map(|line| [format!("{lead}:"), block("sh", line)]));
        parts
    }

    /// Whether `repro.sh` shows the bug, and if not, why.
    fn verdict(&self) -> String {
        let Self { state, findings, .. } = self;
        match (&findings.attempt, state.bug.kind()) {
            _ if state.bug.stage == Stage::Link => {
                "This command does **not** show the crash: that is in the linker, which `clang -cc1` does not run.".into()
            }
            (None, _) if findings.is_cut_short && !state.is_finished => "This command was **not** run, for lack of time or of a clang.".into(),
            (None, _) => format!("No clang {} is installed, so this command was **not** run, nor its flags reduced.", self.subject.llvm().major),
            (Some(Attempt { program, ending, is_same: true, .. }), _) => format!("{program} fails the same way: it {ending}."),
            (Some(Attempt { program, ending, .. }), Some(CrashKind::Exit(_))) => format!(
                "{program} does **not** crash: it {ending}. A program may exit; inside comgr, that ends the caller's process."
            ),
            (Some(Attempt { program, ending, .. }), _) => format!("{program} does **not** fail the same way: it {ending}."),
        }
    }

    fn ir(&self, ir: &Ir) -> Vec<String> {
        let mut parts = vec!["## IR".into(), listing("reduced.ll", "llvm", &ir.with_run_line())];
        let tool = format!("`{}` {}", ir.tool(), self.subject.llvm().major);
        let check = match ir.check {
            Check::NoTool => format!("No {tool} is installed, so this command was not run."),
            Check::NotRun => "This command was not run, for lack of time.".into(),
            Check::DoesNotReproduce => format!("{tool} does **not** fail the same way on it."),
            Check::Reproduces => format!("{tool} fails the same way."),
        };
        // Otherwise it is the report's own command.
        if self.findings.reproducer.command.tool != ir.tool() {
            parts.extend([block("sh", &shell_line(&ir.command)), check]);
        }
        parts
    }

    fn output(&self) -> Vec<String> {
        let mut parts = vec!["## Message and stack".into()];
        let attempt =
            self.findings.attempt.as_ref().filter(|attempt| !attempt.output.trim().is_empty());
        parts.extend(attempt.iter().flat_map(|it| {
            [format!("From {}:", quoted(&it.program)), block("text", &stack_dump(&it.output))]
        }));
        let has_stack =
            attempt.is_some_and(|attempt| attempt.is_same && attempt.output.contains(" #0 "));
        let of_comgr = self.subject.job().and_then(|job| job.record.outcome.crash());
        if let Some(crash) = of_comgr.filter(|_| !has_stack) {
            let frames = crash.backtrace.iter().take(MAX_STACK_LINES).enumerate();
            let frames = frames.map(|(depth, frame)| format!("#{depth:<2} {frame}"));
            let lines: Vec<String> = crash.message.iter().cloned().chain(frames).collect();
            parts.extend([
                format!("From comgr, on the original ({}):", crash.kind),
                block("text", &lines.join("\n")),
            ]);
        }
        if parts.len() > 1 { parts } else { Vec::new() }
    }

    fn workarounds(&self) -> Vec<String> {
        let tried = &self.findings.workarounds;
        let mut parts = self.variants(
            "What avoids it",
            "With the original source and options, and one change:",
            tried,
        );
        if self.findings.is_cut_short {
            parts.push("The search for workarounds was stopped before its end.".into());
        } else if tried.iter().any(|it| it.effect == Effect::Compiles) {
            parts.push("These were compiled, and not run. Check the kernel's results.".into());
        }
        parts
    }

    fn for_triagers(&self) -> Vec<String> {
        let Self { state, findings, .. } = self;
        if state.bug.symptom == Symptom::Diagnostic
            || findings.location.component == Component::InvalidIr
        {
            return Vec::new();
        }
        let mut parts = vec!["## For triagers".into()];
        let command = &findings.reproducer.command;
        if state.ir.is_none()
            && state.setup.has_front_end()
            && command.input == state.setup.file_name()
        {
            let arguments = command.arguments();
            let run =
                format!("// RUN: %clang_cc1 {} %s", shell_line(&arguments[1..arguments.len() - 1]));
            parts.push(block("cpp", &run));
        }
        // The user's own clang was given the flags of `-cc1`.
        let mut for_driver = state.setup.clone();
        if self.subject.job().is_none() {
            let words = for_driver.options.concat().into_iter().filter(|word| word != "-Xclang");
            for_driver.options = words.map(|word| vec!["-Xclang".into(), word]).collect();
        }
        let explorer = links::compiler_explorer(state, command, &for_driver.flags(), self.scrubber)
            .filter(|_| state.is_isolated || state.ir.is_some());
        let function =
            || innermost_function(self.subject.outcome().crash(), findings.attempt.as_ref());
        let complaint = findings.location.invalid_ir.as_ref().and_then(|it| it.lines().next());
        let pass = findings.pass.as_ref().map(|pass| pass.name.clone());
        let mut terms = self.printed.search_terms();
        if terms.is_empty() {
            terms.extend(complaint.map(title::short).or(pass).or_else(function));
        }
        let search = links::tracker_search(&terms);
        let links = [
            ("Try it with LLVM's trunk on Compiler Explorer", explorer),
            ("Search LLVM's tracker for it", search),
        ];
        parts.extend(
            links.into_iter().filter_map(|(text, url)| Some(format!("[{text}]({})", url?))),
        );
        if parts.len() > 1 { parts } else { Vec::new() }
    }

    fn other_compilers(&self) -> Vec<String> {
        let Findings { other_compilers: others, newer, .. } = self.findings;
        let mut parts = vec!["## Other versions".to_owned()];
        parts.extend(newer.iter().map(Attempt::with_newer));
        if newer.is_empty() {
            let tool = self.findings.reproducer.command.tool;
            parts.push(format!(
                "No newer {tool} was tried. Check that the newest still has this bug."
            ));
        }
        parts.extend(self.variants("", "With the reduced source:", others).into_iter().skip(1));
        let compiles = |attempt: &Attempt| attempt.ending == Ending::Exit(0);
        if others.iter().any(|it| it.effect == Effect::Compiles) || newer.iter().any(compiles) {
            parts.push("If one that compiles is newer, the bug has probably been fixed: upgrade rather than report it.".into());
        }
        parts
    }

    fn variants(&self, heading: &str, lead: &str, variants: &[Variant]) -> Vec<String> {
        let row = |Variant { change, effect }: &Variant| {
            let effect = match effect {
                Effect::Compiles if change.is_unsafe() => {
                    "compiles, but **unsafe**: may miscompile".into()
                }
                Effect::Compiles => "**compiles**".into(),
                Effect::SameCrash if self.state.bug.kind().is_none() => "the same message".into(),
                Effect::SameCrash => "the same crash".into(),
                Effect::Crash(signature) => format!("crashes: {}", code(signature)),
                Effect::Rejected(error) if error.is_empty() => "an error".into(),
                Effect::Rejected(error) => format!("an error: {}", code(error)),
            };
            [code(&change.to_string()), effect]
        };
        match variants {
            [] => Vec::new(),
            _ => vec![
                format!("## {heading}"),
                lead.into(),
                table(["with", "result"], variants.iter().map(row)),
            ],
        }
    }
}

impl Attempt {
    fn with_newer(&self) -> String {
        let Self { program, ending, is_same, output } = self;
        match (ending, error_messages(output).next()) {
            _ if *is_same => format!("{program} **still fails** the same way: it {ending}."),
            (Ending::Exit(0), _) => format!("{program} **compiles** the reduced file."),
            (Ending::Exit(_), Some(error)) => {
                format!("{program} does not crash, and gives an error: {}", code(error))
            }
            _ => format!("{program} **still fails**, in another way: it {ending}."),
        }
    }
}

/// `clang 15.0.6` with its version as code, since a vendor may put anything there.
fn quoted(program: &str) -> String {
    let (name, version) = program.split_once(' ').unwrap_or((program, ""));
    format!("{name} {}", code(version))
}

fn listing(name: &str, language: &str, text: &str) -> String {
    match text.len() {
        ..=MAX_LISTING => format!("`{name}`:\n\n{}", block(language, text)),
        length => format!("`{name}` is too long to paste ({length} bytes); attach it."),
    }
}

fn stack_dump(output: &str) -> String {
    let is_news =
        |line: &&str| !line.starts_with("PLEASE submit") && !line.contains("Program arguments:");
    output
        .lines()
        .filter(is_news)
        .take(MAX_STACK_LINES)
        .map(|line| format!("{line:.260}\n"))
        .collect()
}
