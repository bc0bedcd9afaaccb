//! The crash being reduced, and how to distinguish it from others.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::reduce::Verdict;
use crate::clang::log;
use crate::job::{Crash, CrashKind, Job, Limits, Outcome, Stage, normalize};
use crate::sandbox::Run;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bug {
    #[serde(rename = "death")]
    pub kind: CrashKind,
    pub stage: Stage,
    pub signature: String,
    /// Errors that preceded the original crash, and may be part of it.
    errors: BTreeSet<String>,
    /// The limits under which it was confirmed.
    pub limits: Limits,
    /// Whether it shows reliably only with [`HEAP_POISON`] set.
    pub needs_poison: bool,
    /// A precompiled header from another clang is misread, so the crash location varies.
    #[serde(rename = "strikes_anywhere")]
    pub has_no_fixed_location: bool,
}

/// Makes glibc fill new and freed memory with a pattern. A crash that reads such memory then
/// reproduces every time.
pub const HEAP_POISON: (&str, &str) =
    ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165");

/// How many runs crashed, out of how many.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Rate {
    pub crashes: u32,
    pub runs: u32,
}

impl Bug {
    pub fn new(crash: &Crash, log: &[u8], limits: Limits) -> Self {
        Self {
            kind: crash.kind,
            stage: crash.stage,
            signature: crash.signature.clone(),
            errors: errors(log),
            limits,
            needs_poison: false,
            has_no_fixed_location: false,
        }
    }

    /// The same bug on a poisoned heap, if it is of a kind that may depend on the heap.
    pub fn poisoned(&self) -> Option<Self> {
        let may_help = matches!(self.kind, CrashKind::Signal(_)) && !self.needs_poison;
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
        job
    }

    pub fn is(&self, crash: &Crash) -> bool {
        if self.has_no_fixed_location {
            return matches!(crash.kind, CrashKind::Signal(_));
        }
        // A single-action compile has no separate stages.
        let stageless =
            |signature: &str, stage| signature.trim_end_matches(&format!(" in {stage}")).to_owned();
        stageless(&crash.signature, crash.stage) == stageless(&self.signature, self.stage)
    }

    pub fn verdict(&self, run: &Run) -> Verdict {
        match &run.outcome {
            _ if !errors(&run.log).is_subset(&self.errors) => Verdict::Breaks,
            Outcome::Crashed(crash) if self.is(crash) => Verdict::Crashes,
            Outcome::Crashed(_) => Verdict::Breaks,
            // With -fsyntax-only there is no output, which comgr calls an error.
            Outcome::Ok | Outcome::Error(_) => Verdict::Compiles,
        }
    }
}

/// The error messages, without their locations.
fn errors(log: &[u8]) -> BTreeSet<String> {
    let diagnostics = log::diagnostics(log);
    let message = |line: &str| {
        let (place, message) = line.split_once("error: ")?;
        // A quoted source line has a margin, or no location before the word.
        let is_diagnostic = !place.starts_with(' ')
            && (place.is_empty() || place.ends_with(": ") || place.ends_with("fatal "));
        // The back end may name a function and its type where it has no line to give.
        let message =
            if message.contains("in function ") { message.rsplit(": ").next()? } else { message };
        // The linker's location names a section, which `normalize` removes.
        is_diagnostic.then(|| normalize(&format!("error: {message}")))
    };
    String::from_utf8_lossy(&diagnostics).lines().filter_map(message).collect()
}

impl Rate {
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
        assert_eq!(
            errors(b"a.h:1:2: error: no member 'x'\n    1 | error: y\n"),
            errors(b"k.hip:9:9: error: no member 'y'\n")
        );
        assert_eq!(errors(b"k.hip:9:9: warning: unused\nLLVM ERROR: dead\n").len(), 0);
    }
}
