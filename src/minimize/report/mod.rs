//! `report.md`, ready to paste into LLVM's or ROCm's tracker.

mod files;
mod links;

pub use files::{render, write_files};

use super::bug::Symptom;
use super::command::shell_line;
use super::findings::{Attempt, Check, Component, Effect, Findings, Ir, Reproducer, Variant};
use super::scrub::Scrubber;
use super::state::State;
use crate::clang::code_object::demangle;
use crate::job::{Compiler, Crash, CrashKind, Stage};
use crate::util::markdown::{block, code, table};

/// Trackers refuse a longer post, and the files are beside the report anyway.
const MAX_LISTING: usize = 12_000;
const MAX_STACK_LINES: usize = 45;

struct Report<'a> {
    pub crash: Option<&'a Crash>,
    pub compiler: &'a Compiler,
    pub state: &'a State,
    pub findings: &'a Findings,
    pub scrubber: &'a Scrubber,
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
            self.workarounds(),
            variants("Other targets", "With the reduced source:", &self.findings.other_targets),
            self.other_compilers(),
            self.for_triagers(),
        ];
        sections.concat().join("\n\n") + "\n"
    }

    fn clang_command(&self) -> String {
        let Reproducer { clang_name, command, bug, .. } = &self.findings.reproducer;
        let words = [clang_name.clone()].into_iter().chain(command.arguments());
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
            Component::Option | Component::InvalidIr => "comgr",
        };
        let what = match bug.kind() {
            None | Some(CrashKind::FatalError) => {
                code(&format!("{:.100}", bug.signature.trim_start_matches("LLVM ERROR: ")))
            }
            Some(CrashKind::Timeout) => "Hang".into(),
            Some(CrashKind::OutOfMemory) => "Out of memory".into(),
            Some(CrashKind::StackOverflow) => "Stack overflow".into(),
            Some(kind) => kind.to_string(),
        };
        let place = match component {
            Component::Option => "caused by an option".into(),
            Component::PrecompiledHeader => "caused by a precompiled header".into(),
            Component::InvalidIr => "caused by invalid IR".into(),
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
        if let Some(pass) = &findings.pass {
            rows.insert(1, ("Pass", code(&pass.name)));
            let function = pass
                .function
                .iter()
                .map(|name| ("Function", code(&format!("{:.300}", demangle(name)))));
            rows.splice(2..2, function);
        }
        rows.extend(findings.rate.map(|rate| {
            ("Reduced", format!("crashes comgr in {} of {} runs", rate.crashes, rate.runs))
        }));
        rows.extend(match state.bug.kind() {
            Some(CrashKind::Timeout) => {
                Some(("Limit", format!("still running after {} s", limits.time.as_secs_f64())))
            }
            Some(CrashKind::OutOfMemory) => {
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
            let cause = match component {
                Component::InvalidIr => "**The input is invalid IR**, so the bug is in whatever wrote it, and not in LLVM.".into(),
                _ => format!("The {component} writes invalid IR, and a later stage dies of it."),
            };
            parts.push(format!("{cause} The verifier, which comgr turns off, says:"));
            parts.push(block("text", complaint));
        }
        parts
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
            parts.push(format!("{reason}, so it was **not reduced**, and the commands below may not show it. The files that crash are in `original/`."));
        } else if !self.state.setup.has_front_end() && self.findings.ir.is_some() {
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
        let Findings { comgr_command, attempt, retest, .. } = self.findings;
        let clang_command = &self.clang_command();
        let mut parts = vec![
            "## Command".into(),
            block("sh", clang_command),
            self.findings.verdict(self.state, self.compiler),
        ];
        if let Some(ir) = &self.findings.reproducer.linked_ir {
            parts.push("The source alone does not show it in one `clang -cc1`. This is its IR, with what it needs of the device libraries.".into());
            parts.push(listing(self.findings.reproducer.command.input, "llvm", ir));
        }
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
            listing("reduced.ll", "llvm", &ir.with_run_line()),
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
        let has_stack =
            attempt.is_some_and(|attempt| attempt.is_same && attempt.output.contains(" #0 "));
        if let Some(crash) = self.crash.filter(|_| !has_stack) {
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
        let mut parts = variants(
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
        if findings.ir.is_none()
            && state.setup.has_front_end()
            && command.input == state.setup.file_name()
        {
            let arguments = command.arguments();
            let run =
                format!("// RUN: %clang_cc1 {} %s", shell_line(&arguments[1..arguments.len() - 1]));
            parts.push(block("cpp", &run));
        }
        let explorer = links::compiler_explorer(state, findings.ir.as_ref(), self.scrubber)
            .filter(|_| state.is_isolated);
        let search = links::tracker_search(&state.bug, self.crash, findings.pass.as_ref());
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
        match (&self.attempt, state.bug.kind()) {
            _ if state.bug.stage == Stage::Link => {
                "This command does **not** show the crash: that is in the linker, which `clang -cc1` does not run.".into()
            }
            (None, _) if self.is_cut_short && !state.is_finished => "This command was **not** run, for lack of time or of a clang.".into(),
            (None, _) => format!("No clang {} is installed, so this command was **not** run, nor its flags reduced.", compiler.clang.major),
            (Some(Attempt { version, ending, is_same: true, .. }), _) => format!("clang {version} fails the same way: it {ending}."),
            (Some(Attempt { version, ending, .. }), Some(CrashKind::Exit(_))) => format!(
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
            Effect::Compiles if change.is_unsafe() => {
                "compiles, but **unsafe**: may miscompile".into()
            }
            Effect::Compiles => "**compiles**".into(),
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
