//! The title of a report, its table, and what is known of the cause.

use super::Report;
use super::title::innermost_function;
use crate::clang::code_object::demangle;
use crate::job::CrashKind;
use crate::minimize::bug::Symptom;
use crate::minimize::command::shell_line;
use crate::minimize::findings::{AsHost, Component};
use crate::util::markdown::{block, code, table};

/// The back end rejects a valid program with the same kind of message as a bug gives.
pub const MAY_BE_THE_CODE: &str = "The front end accepts this code, and the back end rejects it. If the message is \
    about a limit of the target or about your inline assembly, change the code: that is no bug of LLVM's.";

impl Report<'_> {
    pub(super) fn title(&self) -> String {
        let Self { subject, findings, printed, .. } = self;
        let component = findings.location.component;
        let tag = match component {
            Component::FrontEnd | Component::PrecompiledHeader | Component::Unknown => "clang",
            Component::BackEnd if !subject.is_for_gpu() => "CodeGen",
            Component::Optimizer => "opt",
            Component::BackEnd | Component::Assembler => "AMDGPU",
            Component::Linker => "lld",
            Component::Option | Component::InvalidIr => self.compiler_name(),
        };
        let what = match (printed.title(), self.state.bug.kind()) {
            (_, Some(CrashKind::Timeout)) => "Hang".into(),
            (_, Some(CrashKind::OutOfMemory)) => "Out of memory".into(),
            (Some(message), _) => code(&message),
            (_, Some(CrashKind::StackOverflow)) => "Stack overflow".into(),
            (_, Some(kind)) => kind.to_string(),
            (None, None) => "A diagnostic".into(),
        };
        let pass = findings.pass.as_ref().map(|pass| pass.name.clone());
        let function = || innermost_function(subject.outcome().crash(), findings.attempt.as_ref());
        let complaint = findings.location.invalid_ir.as_ref().and_then(|it| it.lines().next());
        let heading = match (component, complaint) {
            (Component::Option, _) => format!("{what} caused by an option"),
            (Component::PrecompiledHeader, _) => format!("{what} caused by a precompiled header"),
            (Component::InvalidIr, _) => format!("{what} caused by invalid IR"),
            (_, Some(complaint)) => {
                format!(
                    "The {component} writes invalid IR: {}",
                    code(&super::title::short(complaint))
                )
            }
            _ => match printed.title().is_none().then(|| pass.or_else(function)).flatten() {
                Some(place) => format!("{what} in {}", code(&place)),
                None => format!("{what} in the {component}"),
            },
        };
        let tool = subject.backend().tool();
        format!("[{tag}] {heading} ({}, {tool} {})", subject.target(), subject.llvm().major)
    }

    pub(super) fn summary(&self) -> Vec<String> {
        let rows = self.rows().into_iter().filter_map(|(name, value)| Some([name.into(), value?]));
        [vec![table(["", ""], rows)], self.cause()].concat()
    }

    fn rows(&self) -> Vec<(&'static str, Option<String>)> {
        let Self { subject, state, findings, .. } = self;
        let (rate, limits, pass) = (state.rate, state.bug.limits, findings.pass.as_ref());
        let flaky = match (rate.is_flaky(), state.bug.needs_poison) {
            (true, false) => "; **it is flaky**, so run the reproducer several times",
            (true, true) => "; **it is flaky** without the variable below",
            _ if state.bug.other_signatures.len() > 1 => "; **it is flaky** in where it dies",
            (false, _) => "",
        };
        let progress =
            if state.is_finished { "" } else { "; the reduction was stopped before its end" };
        let size = format!(
            "{} tokens, from {} with all headers{progress}",
            state.tokens(),
            state.original_tokens
        );
        let function = pass.and_then(|pass| pass.function.as_ref());
        let file = subject.source().as_path().file_name().map(|name| code(&name.to_string_lossy()));
        let target = subject.job().map_or(subject.target(), |_| state.setup.target.isa_name());
        let limit = match state.bug.kind() {
            Some(CrashKind::Timeout) => {
                Some(format!("still running after {} s", limits.time.as_secs_f64()))
            }
            Some(CrashKind::OutOfMemory) => Some(format!("{} of address space", limits.memory)),
            _ => None,
        };
        vec![
            ("Component", Some(findings.location.component.to_string())),
            ("Pass", pass.map(|pass| code(&pass.name))),
            ("Function", function.map(|name| code(&format!("{:.300}", demangle(name))))),
            (
                "Source",
                findings
                    .place
                    .as_ref()
                    .map(|it| format!("near {}", code(&it.to_string())))
                    .or(file),
            ),
            ("Release", subject.rocm_release().map(|release| format!("ROCm {release}"))),
            ("Versions", Some(subject.versions())),
            ("Target", Some(code(&target))),
            ("Signature", Some(code(&state.bug.signature))),
            (
                "Reproduces",
                Some(format!("in {} of {} runs of the original{flaky}", rate.crashes, rate.runs)),
            ),
            ("Size", state.is_isolated.then_some(size)),
            (
                "Reduced",
                findings.rate.map(|it| format!("crashes in {} of {} runs", it.crashes, it.runs)),
            ),
            ("Limit", limit),
        ]
    }

    fn cause(&self) -> Vec<String> {
        let Self { state, findings, printed, .. } = self;
        let (mut parts, component) = (Vec::new(), findings.location.component);
        let empty = if state.bug.kind().is_some() {
            "An empty source crashes too"
        } else {
            "An empty source shows it too"
        };
        let options = shell_line(state.setup.options.concat().iter().map(|option| option.lossy()));
        parts.extend(match component {
            Component::Option if options.is_empty() => {
                Some(format!("{empty}, with no special option."))
            }
            Component::Option => Some(format!(
                "{empty}. **The cause is the option** {}, not the code.",
                code(&options)
            )),
            Component::PrecompiledHeader => {
                Some(format!("{empty}. **The cause is the precompiled header**, not the code."))
            }
            _ => (state.bug.symptom == Symptom::BackEndError).then(|| MAY_BE_THE_CODE.into()),
        });
        if !printed.errors.is_empty() {
            parts.push(
                "Before it crashed, the compiler reported an error, which may be the real cause:"
                    .into(),
            );
            parts.push(block("text", &printed.errors.join("\n")));
        }
        if findings.reproducer.bug.needs_poison {
            parts.push("**It depends on uninitialized or freed memory.** It comes reliably when glibc fills such memory with garbage, which `GLIBC_TUNABLES` below asks for.".into());
        }
        parts.extend(findings.foreign_header.iter().map(|cause| block("text", cause)));
        if let Some(complaint) = &findings.location.invalid_ir {
            let cause = match component {
                Component::InvalidIr => "**The input is invalid IR**, so the bug is in whatever wrote it, and not in LLVM.".into(),
                _ => format!("The {component} writes invalid IR, and a later stage dies of it."),
            };
            parts.push(format!("{cause} The verifier, which is off in a release build, says:"));
            parts.push(block("text", complaint));
        }
        if let Some(host @ AsHost { command, .. }) = &findings.as_host {
            parts.push(format!("As C++ for the host, {}.", host.verdict()));
            let words =
                [findings.reproducer.program_name.clone()].into_iter().chain(command.arguments());
            parts.extend(host.crashes().then(|| block("sh", &shell_line(words))));
        }
        parts
    }
}

impl AsHost {
    pub fn verdict(&self) -> String {
        match self.crashes() {
            true => format!("clang {} too, so the bug is not specific to AMDGPU", self.ending),
            false => format!("clang does not crash: it {}", self.ending),
        }
    }
}
