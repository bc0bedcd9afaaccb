//! What a log shows of a build: that it is one, its first error, and a crash that `minimize` can read.

use super::finding::{Certainty, Evidence, Finding, Kind};
use super::messages::program_in;
use super::rules;

/// Every line that [`Build::read`] takes has one of these.
pub fn marks() -> impl Iterator<Item = &'static str> {
    let marks =
        ["error: ", "undefined reference to", "Program arguments: ", "diagnostic msg: ", "*** ["];
    marks.into_iter().chain(FAILURES)
}

const FAILURES: [&str; 4] =
    ["ninja: build stopped", "CMake Error", "Failed building wheel", "failed to execute:"];
/// These only say that an earlier error has ended a step.
const SUMMARIES: [&str; 5] = [
    "command failed",
    "unable to execute command: Segm",
    "unable to execute command: Abort",
    "returned 1 exit status",
    "too many errors",
];
const OTHER_TOOLS: [&str; 9] =
    ["hipcc", "ld", "collect2", "cc1", "cc1plus", "gcc", "g++", "c++", "cc"];
const EXTENSIONS: [&str; 16] = [
    "c", "cc", "cpp", "cxx", "cl", "cu", "cuh", "h", "hh", "hip", "hpp", "inc", "inl", "ll", "s",
    "tcc",
];
/// They watch a program that runs, and a build has none.
const FOR_A_PROGRAM: [&str; 4] = ["gdb ", "dmesg ", "comgr-sandbox run ", "AMD_LOG_LEVEL"];
const FIX: &str = "start with that error, since later ones often follow from it";
const WHOLE_LOG: &str = "triage the build's whole output, from `make VERBOSE=1` or `ninja -v`; the cause comes before the lines that say it failed";

/// How sure it is that a compiler or a linker wrote an error.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Author {
    Unknown,
    Compiler,
}

#[derive(Default)]
pub struct Build {
    has_failed: bool,
    has_command: bool,
    first_error: Option<(Author, Evidence)>,
}

impl Build {
    pub fn read(&mut self, line: u64, text: &str) {
        let is_made = ["all]", ".o]", ".so]", ".a]"].iter().any(|it| text.contains(it));
        self.has_failed |= FAILURES.iter().any(|mark| text.contains(mark))
            || (text.contains("*** [") && is_made)
            || (text.contains("command failed") && program_in(text).is_some());
        let command = text.split_once("Program arguments: ").map_or("", |(_, command)| command);
        let program = program_in(command.split(' ').next().unwrap_or_default());
        self.has_command |= command.contains(" -cc1 ")
            || (matches!(program, Some("llc" | "opt"))
                && [".ll", ".bc"].iter().any(|it| command.contains(it)))
            || (text.contains(" -c ")
                && text.contains("=gfx")
                && (text.contains("hipcc") || text.contains("clang")))
            || (text.contains("diagnostic msg: ") && text.trim_end().ends_with(".sh"));
        if let Some((author, error)) = error_in(text)
            && self.first_error.as_ref().is_none_or(|(earlier, _)| *earlier < author)
        {
            self.first_error = Some((author, Evidence::new(line, error)));
        }
    }

    pub fn first_error(&self) -> Option<&Evidence> {
        self.first_error.as_ref().map(|(_, error)| error)
    }

    /// For a log in which no rule has found the cause.
    pub fn finding(&self) -> Option<Finding> {
        let (_, error) =
            self.first_error.as_ref().filter(|(author, _)| *author == Author::Compiler)?;
        let program = program_in(error.text.split("error: ").next().unwrap_or_default());
        let reason = "the compiler or the linker reported an error, and did not crash";
        let mut finding = Finding::new(Kind::CompileError, program, Certainty::Sure, reason);
        finding.cite([error.clone()]);
        finding.advise([FIX]);
        Some(finding)
    }

    /// Leaves the steps that apply to a build, with the way to `minimize` last.
    pub fn advise(&self, finding: &mut Finding) {
        // A backtrace or a message of the runtime's is a program's, which the build may have run.
        let is_builds = finding.is_compiler
            || finding.certainty == Certainty::CannotTell && finding.top.is_empty();
        let steps = &mut finding.next_steps;
        if self.has_failed && is_builds {
            steps.retain(|step| !FOR_A_PROGRAM.iter().any(|it| step.starts_with(it)));
            steps.extend(steps.is_empty().then(|| rules::REDUCE.into()));
        }
        if finding.is_compiler && self.has_command && steps.iter().any(|step| step == rules::REDUCE)
        {
            steps.retain(|step| step != rules::REDUCE);
            steps.push(rules::REDUCE_LOG.into());
        }
    }

    pub fn what_to_collect(&self) -> Option<Vec<String>> {
        self.has_failed.then(|| vec![WHOLE_LOG.into(), rules::REDUCE.into()])
    }
}

/// Without what a logger put before it.
fn error_in(text: &str) -> Option<(Author, &str)> {
    if text.contains(": undefined reference to ") {
        return Some((Author::Compiler, text));
    }
    let (place, message) = text.split_once("error: ")?;
    let before = place.trim_end_matches("fatal ");
    let origin = before.strip_suffix(": ").and_then(|it| it.rsplit([' ', '/', '\\']).next());
    let file = origin.and_then(|it| it.split([':', '(']).next()).unwrap_or_default();
    let is_located =
        origin.is_some_and(|it| it.ends_with(|c: char| c.is_ascii_digit() || c == ')'));
    let is_source = match file.rsplit_once('.') {
        Some((_, extension)) => EXTENSIONS.contains(&&*extension.to_ascii_lowercase()),
        // A standard header has no extension. A time of day has no letter.
        None => {
            file.contains(char::is_alphabetic)
                && origin.is_some_and(|it| it.matches(':').count() == 2)
        }
    };
    let is_tool = program_in(file).is_some() || OTHER_TOOLS.contains(&file);
    let author = match () {
        () if SUMMARIES.iter().any(|it| message.contains(it)) => return None,
        () if is_tool || message.contains(": in function ") => Author::Compiler,
        () if is_located && is_source => Author::Compiler,
        () if is_located || before.len() < place.len() || before.trim().is_empty() => {
            Author::Unknown
        }
        () => return None,
    };
    Some((author, &text[place.rfind("] ").map_or(0, |at| at + 2)..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_compilers_or_a_linkers_own_error_explains_a_log() {
        let is_compilers =
            |text| error_in(text).is_some_and(|(author, _)| author == Author::Compiler);
        for text in [
            "12.5 /a b/k.hip:3:1: fatal error: 'x' file not found",
            "/usr/include/c++/15/type_traits:92:12: error: redefinition",
            "C:\\a\\k.cpp(3,1): error: no",
            "ld.lld-17: error: undefined symbol: f",
            "/usr/bin/ld: k.o:(.text+0x1): undefined reference to `f'",
            "error: <unknown>:0:0: in function k void (): unsupported call",
        ] {
            assert!(is_compilers(text), "{text}");
        }
        for text in [
            "srun: error: node1: task 1: Aborted",
            "train.py:3: error: Missing return",
            "10:11:12: error: no disk",
            "error: subprocess-exited-with-error",
            "clang++: error: linker command failed with exit code 1",
        ] {
            assert!(!is_compilers(text), "{text}");
        }
    }
}
