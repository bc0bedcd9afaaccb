//! `report.md`, ready to paste into LLVM's or ROCm's tracker.

mod files;
mod markdown;

pub use files::{render, write_files};

use super::cc1::shell_line;
use super::findings::{Attempt, Check, Component, Effect, Findings, Ir, Reproducer, Variant};
use super::state::State;
use crate::job::{Compiler, Crash, CrashKind, Stage};
use markdown::{block, code, table};

/// Trackers refuse a longer post, and the files are beside the report anyway.
const MAX_LISTING: usize = 12_000;
const MAX_STACK_LINES: usize = 45;

struct Report<'a> {
    pub crash: &'a Crash,
    pub compiler: &'a Compiler,
    pub state: &'a State,
    pub findings: &'a Findings,
}

impl Report<'_> {
    pub fn markdown(&self) -> String {
        let sections = [
            vec![format!("# {}", self.title())],
            self.summary(),
            self.source(),
            self.commands(),
            self.findings.ir.iter().flat_map(|ir| self.ir(ir)).collect(),
            self.output(),
            variants(
                "What avoids it",
                "With the source as it was before reducing:",
                &self.state.option_variants,
            ),
            self.other_compilers(),
        ];
        sections.concat().join("\n\n") + "\n"
    }

    fn clang_command(&self) -> String {
        let Reproducer { clang_name, command, bug } = &self.findings.reproducer;
        let words = [clang_name.clone()].into_iter().chain(command.arguments(&self.state.setup));
        bug.shell_prefix() + &shell_line(words)
    }

    fn title(&self) -> String {
        let bug = &self.state.bug;
        let component = self.findings.location.component;
        let tag = match component {
            Component::FrontEnd | Component::PrecompiledHeader => "clang",
            Component::Optimizer => "opt",
            Component::BackEnd | Component::Assembler => "AMDGPU",
            Component::Linker => "lld",
            Component::Option => "comgr",
        };
        let what = match bug.kind {
            CrashKind::FatalError => {
                code(&format!("{:.100}", bug.signature.trim_start_matches("LLVM ERROR: ")))
            }
            CrashKind::Timeout => "Hang".into(),
            CrashKind::OutOfMemory => "Out of memory".into(),
            CrashKind::StackOverflow => "Stack overflow".into(),
            kind => kind.to_string(),
        };
        let place = match component {
            Component::Option => "caused by an option".into(),
            Component::PrecompiledHeader => "caused by a precompiled header".into(),
            component => format!("in the {component}"),
        };
        format!(
            "[{tag}] {what} {place} ({}, clang {})",
            self.state.setup.target, self.compiler.clang.major
        )
    }

    fn summary(&self) -> Vec<String> {
        let Self { state, findings, compiler, .. } = self;
        let rate = state.rate;
        let limits = state.bug.limits;
        let flaky = if rate.is_flaky() && !state.bug.needs_poison {
            "; **it is flaky**, so run the reproducer several times"
        } else {
            ""
        };
        let progress =
            if state.is_finished { "" } else { "; the reduction was stopped before its end" };
        let mut rows = vec![
            ("Component", findings.location.component.to_string()),
            ("Versions", format!("comgr {}, with clang {}", compiler.comgr, compiler.clang)),
            ("Target", code(&state.setup.target.isa_name())),
            ("Signature", code(&state.bug.signature)),
            (
                "Reproduces",
                format!("in {} of {} runs of the original{flaky}", rate.crashes, rate.runs),
            ),
            (
                "Size",
                format!(
                    "{} tokens, from {} with all headers{progress}",
                    state.tokens(),
                    state.original_tokens
                ),
            ),
        ];
        rows.extend(findings.rate.map(|rate| {
            ("Reduced", format!("crashes comgr in {} of {} runs", rate.crashes, rate.runs))
        }));
        rows.extend(match state.bug.kind {
            CrashKind::Timeout => {
                Some(("Limit", format!("still running after {} s", limits.time.as_secs_f64())))
            }
            CrashKind::OutOfMemory => {
                Some(("Limit", format!("{} of address space", limits.memory)))
            }
            _ => None,
        });
        let mut parts =
            vec![table(["", ""], rows.into_iter().map(|(name, value)| [name.into(), value]))];
        match findings.location.component {
            Component::Option if state.setup.options.is_empty() => {
                parts.push("An empty source crashes too, with no special option.".into())
            }
            Component::Option => {
                let options =
                    shell_line(state.setup.options.concat().iter().map(|option| option.lossy()));
                parts.push(format!(
                    "An empty source crashes too. **The cause is the option** {}, not the code.",
                    code(&options)
                ));
            }
            Component::PrecompiledHeader => {
                parts.push("An empty source crashes too. **The cause is the precompiled header**, not the code.".into());
            }
            _ => {}
        }
        if findings.reproducer.bug.needs_poison {
            parts.push("**It depends on uninitialized or freed memory.** It comes reliably when glibc fills such memory with garbage, which `GLIBC_TUNABLES` below asks for.".into());
        }
        parts.extend(findings.foreign_header.iter().map(|cause| block("text", cause)));
        if let Some(complaint) = &findings.location.invalid_ir {
            let component = findings.location.component;
            parts.push(format!("The {component} writes invalid IR, and a later stage dies of it. The verifier, which comgr turns off, says:"));
            parts.push(block("text", complaint));
        }
        parts
    }

    fn source(&self) -> Vec<String> {
        let name = self.state.setup.file_name();
        let text = &self.state.text;
        let mut parts = vec!["## Source".into()];
        if !self.state.is_isolated {
            parts.push("The crash went away when the source was made self-contained, so it was **not reduced**, and the commands below may not show it. The files that crash are in `original/`.".into());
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
        let Findings { comgr_command, attempt, retest, .. } = self.findings;
        let clang_command = &self.clang_command();
        let mut parts = vec![
            "## Command".into(),
            block("sh", clang_command),
            self.findings.verdict(self.state, self.compiler),
        ];
        if let Some(Attempt { version, ending, is_same, output }) = retest {
            let how = if *is_same { "fails the same way: it" } else { "behaves otherwise: it" };
            parts.push(format!("Retested with clang {}, which {how} {ending}.", code(version)));
            parts.extend((!output.trim().is_empty()).then(|| block("text", &stack_dump(output))));
        }
        let lead = if attempt.as_ref().is_some_and(|attempt| attempt.is_same) {
            "Through comgr"
        } else {
            "With comgr alone"
        };
        parts.extend([format!("{lead}:"), block("sh", comgr_command)]);
        parts
    }

    fn ir(&self, ir: &Ir) -> Vec<String> {
        let tool = &ir.command[0];
        let major = self.compiler.clang.major;
        let check = match ir.check {
            Check::NoTool => {
                format!("No `{tool}` {major} is installed, so this command was not run.")
            }
            Check::DoesNotReproduce => {
                format!("`{tool}` {major} does **not** fail the same way on it.")
            }
            Check::Reproduces => format!(
                "`{tool}` {major} fails the same way. `llvm-reduce` has not made it smaller."
            ),
            Check::ReducedFurther => {
                format!("`{tool}` {major} fails the same way. `llvm-reduce` has reduced it.")
            }
        };
        vec![
            "## IR".into(),
            listing("reduced.ll", "llvm", &ir.text),
            block("sh", &shell_line(&ir.command)),
            check,
        ]
    }

    fn output(&self) -> Vec<String> {
        let mut parts = vec!["## Message and stack".into()];
        let attempt =
            self.findings.attempt.as_ref().filter(|attempt| !attempt.output.trim().is_empty());
        parts.extend(attempt.iter().flat_map(|it| {
            [format!("From clang {}:", code(&it.version)), block("text", &stack_dump(&it.output))]
        }));
        if !attempt.is_some_and(|attempt| attempt.is_same && attempt.output.contains(" #0 ")) {
            let frames = self
                .crash
                .backtrace
                .iter()
                .take(MAX_STACK_LINES)
                .enumerate()
                .map(|(depth, frame)| format!("#{depth:<2} {frame}"));
            let lines: Vec<String> = self.crash.message.iter().cloned().chain(frames).collect();
            parts.extend([
                format!("From comgr, on the original ({}):", self.crash.kind),
                block("text", &lines.join("\n")),
            ]);
        }
        parts
    }

    fn other_compilers(&self) -> Vec<String> {
        let others = &self.findings.other_compilers;
        let mut parts = variants("Other versions", "With the reduced source:", others);
        if others.is_empty() {
            parts = vec![
                "## Other versions".into(),
                "No other comgr was tried. Check that the newest still has this bug.".into(),
            ];
        } else if others.iter().any(|other| other.effect == Effect::Compiles) {
            parts.push("If one that compiles is newer, the bug has probably been fixed: upgrade rather than report it.".into());
        }
        parts
    }
}

impl Findings {
    /// Whether `repro.sh` shows the bug, and if not, why.
    pub fn verdict(&self, state: &State, compiler: &Compiler) -> String {
        match (&self.attempt, state.bug.kind) {
            _ if state.bug.stage == Stage::Link => {
                "This command does **not** show the crash: that is in the linker, which `clang -cc1` does not run.".into()
            }
            (None, _) => format!("No clang {} is installed, so this command was **not** run, nor its flags reduced.", compiler.clang.major),
            (Some(Attempt { version, ending, is_same: true, .. }), _) => format!("clang {version} fails the same way: it {ending}."),
            (Some(Attempt { version, ending, .. }), CrashKind::Exit(_)) => format!(
                "clang {version} does **not** crash: it {ending}. A program may exit; inside comgr, that ends the caller's process."
            ),
            (Some(Attempt { version, ending, .. }), _) => format!("clang {version} does **not** fail the same way: it {ending}."),
        }
    }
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

fn variants(heading: &str, lead: &str, variants: &[Variant]) -> Vec<String> {
    let row = |Variant { change, effect }: &Variant| {
        let effect = match effect {
            Effect::Compiles => "**compiles**".into(),
            Effect::SameCrash => "the same crash".into(),
            Effect::Crash(signature) => format!("crashes: {}", code(signature)),
            Effect::Rejected(error) if error.is_empty() => "an error".into(),
            Effect::Rejected(error) => format!("an error: {}", code(error)),
        };
        [code(change), effect]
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
