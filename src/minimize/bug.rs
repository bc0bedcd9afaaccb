//! The crash being reduced, and how to distinguish it from others.

use std::collections::BTreeSet;
use std::time::Duration;

use reduce::Verdict;
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use crate::clang::log;
use crate::job::{Crash, CrashKind, Job, Limits, Outcome, Stage, normalize};
use crate::sandbox::Run;
use crate::util::Text;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bug {
    #[serde(rename = "death")]
    pub symptom: Symptom,
    pub stage: Stage,
    pub signature: String,
    /// Of the same job's other runs. A bug that reads freed memory strikes at several places.
    #[serde(default)]
    pub other_signatures: BTreeSet<String>,
    /// The original's errors, which may be part of the bug.
    errors: BTreeSet<String>,
    /// The limits under which it was confirmed.
    pub limits: Limits,
    /// Whether it shows reliably only with [`HEAP_POISON`] set.
    pub needs_poison: bool,
    /// A precompiled header from another clang is misread, so the compiler may fault anywhere, or
    /// allocate a garbage size.
    #[serde(rename = "strikes_anywhere")]
    pub has_no_fixed_location: bool,
    #[serde(default)]
    pub validity: Validity,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Symptom {
    /// The back end reports an error, which is the signature, in code that the front end accepts.
    BackEndError,
    /// A diagnostic matches the signature, which is a regular expression.
    Diagnostic,
    #[serde(untagged)]
    Crash(CrashKind),
}

/// What keeps a candidate as valid as the original, beyond having no new error.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Validity {
    #[default]
    Unchecked,
    /// Options that turn warnings into errors.
    Options(Vec<Text>),
    /// LLVM's verifier, which comgr turns off.
    Verifier,
}

/// Where the assembler places an error in the user's own instructions.
const INLINE_ASSEMBLY: &str = "<inline asm>:";

/// Makes glibc fill new and freed memory with a pattern. A crash that reads such memory then
/// reproduces every time.
pub const HEAP_POISON: (&str, &str) =
    ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165");

/// A crash that reproduces every time is confirmed after this much compile time, or two runs.
pub const CONFIRM_TIME: Duration = Duration::from_millis(1_500);

/// How many runs crashed, out of how many.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Rate {
    pub crashes: u32,
    pub runs: u32,
}

impl Bug {
    fn new(symptom: Symptom, stage: Stage, signature: String, log: &[u8], limits: Limits) -> Self {
        Self {
            symptom,
            stage,
            signature,
            other_signatures: BTreeSet::new(),
            errors: errors(&diagnostics(log)).collect(),
            limits,
            needs_poison: false,
            has_no_fixed_location: false,
            validity: Validity::Unchecked,
        }
    }

    pub fn of_crash(crash: &Crash, log: &[u8], limits: Limits) -> Self {
        Self::new(Symptom::Crash(crash.kind), crash.stage, crash.current_signature(), log, limits)
    }

    /// `None` if the linker or the assembler rejected the code, since they judge what the user wrote.
    pub fn of_error(stage: Stage, log: &[u8], limits: Limits) -> Option<Self> {
        let said = diagnostics(log);
        let is_users = stage == Stage::Link || said.contains(INLINE_ASSEMBLY);
        let signature = errors(&said).next().filter(|_| !is_users)?;
        Some(Self::new(Symptom::BackEndError, stage, signature, log, limits))
    }

    pub fn of_diagnostic(pattern: &Regex, outcome: &Outcome, log: &[u8], limits: Limits) -> Self {
        // A candidate has another name and other lines, so a pattern that needs those keeps the message.
        let said = diagnostics(log);
        let message =
            said.lines().find(|line| pattern.is_match(line)).and_then(|line| line.split_once(": "));
        let is_located = |(place, rest): &(&str, &str)| {
            place.ends_with(|c: char| c.is_ascii_digit())
                && !pattern.is_match(&format!("_:0:0: {rest}"))
        };
        Self::new(
            Symptom::Diagnostic,
            outcome.stage().unwrap_or(Stage::Compile),
            message
                .filter(is_located)
                .map_or(pattern.as_str().into(), |(_, rest)| regex_lite::escape(rest)),
            log,
            limits,
        )
    }

    pub fn kind(&self) -> Option<CrashKind> {
        match self.symptom {
            Symptom::Crash(kind) => Some(kind),
            _ => None,
        }
    }

    pub fn is_limit(&self) -> bool {
        self.kind().is_some_and(CrashKind::is_limit)
    }

    /// Whether its signature is made of what the compiler prints.
    pub fn has_message(&self) -> bool {
        matches!(self.kind(), None | Some(CrashKind::FatalError))
    }

    pub fn is_signal(&self) -> bool {
        matches!(self.kind(), Some(CrashKind::Signal(_)))
    }

    /// The same bug on a poisoned heap, if it is of a kind that may depend on the heap.
    pub fn poisoned(&self) -> Option<Self> {
        let may_help = self.is_signal() && !self.needs_poison;
        may_help.then(|| Self { needs_poison: true, ..self.clone() })
    }

    /// The variable that the compiler must be run with, if any.
    pub fn variable(&self) -> Option<(&'static str, &'static str)> {
        self.needs_poison.then_some(HEAP_POISON)
    }

    /// That variable as the start of a shell command.
    pub fn shell_prefix(&self) -> String {
        self.variable().map(|(name, value)| format!("{name}={value} ")).unwrap_or_default()
    }

    pub fn prepared(&self, mut job: Job) -> Job {
        job.environment.extend(self.variable().map(|(name, value)| (name.into(), value.into())));
        job.with_added_options(&self.options())
    }

    /// The options that clang must be run with.
    pub fn options(&self) -> Vec<Text> {
        // The pattern must not match a quoted line of the source.
        Text::words(if self.symptom == Symptom::Diagnostic { "-fno-caret-diagnostics" } else { "" })
    }

    fn is(&self, crash: &Crash) -> bool {
        if self.has_no_fixed_location {
            return matches!(crash.kind, CrashKind::Signal(_) | CrashKind::OutOfMemory);
        }
        // A single-action compile has no separate stages.
        let stageless =
            |signature: &str, stage| signature.trim_end_matches(&format!(" in {stage}")).to_owned();
        stageless(&crash.signature, crash.stage) == stageless(&self.signature, self.stage)
            || self.other_signatures.contains(&crash.signature)
    }

    /// Whether a compiler's output has this bug's error or diagnostic. A crash has none.
    pub fn is_reported_in(&self, output: &str) -> bool {
        match self.symptom {
            Symptom::BackEndError => errors(output).any(|error| error == self.signature),
            Symptom::Diagnostic => Regex::new(&self.signature)
                .is_ok_and(|it| output.lines().any(|line| it.is_match(line))),
            Symptom::Crash(_) => false,
        }
    }

    pub fn shows_in(&self, run: &Run) -> bool {
        match self.symptom {
            Symptom::Crash(_) => run.outcome.crash().is_some_and(|crash| self.is(crash)),
            _ => self.is_reported_in(&diagnostics(&run.log)),
        }
    }

    pub fn verdict(&self, run: &Run) -> Verdict {
        match &run.outcome {
            _ if errors(&diagnostics(&run.log)).any(|error| !self.errors.contains(&error)) => {
                Verdict::Breaks
            }
            _ if self.shows_in(run) => Verdict::Crashes,
            Outcome::Crashed(_) => Verdict::Breaks,
            // With -fsyntax-only there is no output, which comgr calls an error.
            Outcome::Ok | Outcome::Error(_) => Verdict::Compiles,
        }
    }
}

pub fn diagnostics(log: &[u8]) -> String {
    String::from_utf8_lossy(&log::diagnostics(log)).into_owned()
}

/// The signatures of the error messages.
fn errors(diagnostics: &str) -> impl Iterator<Item = String> {
    // The linker's location names a section, which `normalize` removes.
    let signature = |message| normalize(&format!("error: {message}"));
    // clang and llc name the function in different words.
    let nameless = |text: String| {
        let end = [" in '_'", " in function _"].iter().filter_map(|it| text.find(it)).min();
        text[..end.unwrap_or(text.len())].to_owned()
    };
    error_messages(diagnostics).map(signature).map(nameless)
}

/// As they were printed, without their locations.
pub fn error_messages(diagnostics: &str) -> impl Iterator<Item = &str> {
    diagnostics.lines().filter_map(|line| {
        let (place, message) = line.split_once("error: ")?;
        // A quoted source line has a margin, or no location before the word.
        let is_diagnostic = !place.starts_with(' ')
            && (place.is_empty() || place.ends_with(": ") || place.ends_with("fatal "));
        // The back end may name a function and its type where it has no line to give.
        let typed = message.split_once("in function ").and_then(|(_, it)| it.split_once("): "));
        // llc puts the location after the word.
        let is_location =
            |it: &str| !it.contains(' ') && it.ends_with(|c: char| c.is_ascii_digit());
        let located = || message.split_once(": ").filter(|(location, _)| is_location(location));
        is_diagnostic.then(|| typed.or_else(located).map_or(message, |(_, message)| message))
    })
}

impl Rate {
    pub fn of(crashed: impl Iterator<Item = bool>) -> Self {
        crashed.fold(Self::default(), |rate, crashed| Self {
            crashes: rate.crashes + u32::from(crashed),
            runs: rate.runs + 1,
        })
    }

    pub fn is_flaky(self) -> bool {
        self.crashes < self.runs
    }

    /// How many runs reproduce the crash with 90% probability.
    pub fn attempts(self) -> u32 {
        const MOST: f64 = 12.0;
        let misses = 1.0 - f64::from(self.crashes) / f64::from(self.runs.max(1));
        if self.is_flaky() {
            (0.1_f64.ln() / misses.ln()).abs().ceil().clamp(2.0, MOST) as u32
        } else {
            1
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rarer_a_crash_the_more_attempts() {
        let attempts = |crashes| Rate { crashes, runs: 20 }.attempts();
        assert_eq!([20, 19, 10, 8, 1].map(attempts), [1, 2, 4, 5, 12]);
    }

    #[test]
    fn an_error_is_the_same_wherever_it_is() {
        assert!(
            errors("a.h:1:2: error: no member 'x'\n    1 | error: y\n")
                .eq(errors("k.hip:9:9: error: no member 'y'\n"))
        );
        assert_eq!(errors("k.hip:9:9: warning: unused\nLLVM ERROR: dead\n").count(), 0);
    }

    #[test]
    fn released_checkpoints_name_a_kind_of_crash() {
        for (json, kind) in [
            (r#""fatal-error""#, CrashKind::FatalError),
            (r#"{"signal":11}"#, CrashKind::Signal(11)),
        ] {
            assert_eq!(serde_json::from_str::<Symptom>(json).unwrap(), Symptom::Crash(kind));
        }
    }
}
