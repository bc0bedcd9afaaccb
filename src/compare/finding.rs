//! The verdict on each kernel, and their order.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use derive_more::Display;
use serde::Serialize;

use super::Pair;
use super::figures::{Change, Figure, changes};
use crate::clang::code_object::Usage;
use crate::job::{Outcome, Target};
use crate::util::{Digest, Text};

/// In the order in which they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
#[display(rename_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Broken,
    Worse,
    Skipped,
    Fixed,
    Better,
    Removed,
    Added,
    Changed,
    Same,
}

/// Where kernels come from: a source or a built file, for one target.
#[derive(Debug)]
pub struct Subject {
    pub source: Text,
    /// The options of MIOpen's key, or those that a program or a compilation database gave.
    pub args: Option<String>,
    pub arch: Target,
    /// `None` for what was built already, and where the comgr does not know the target.
    pub compiles: Pair<Option<Compile>>,
}

#[derive(Debug)]
pub struct Compile {
    pub id: Digest,
    pub outcome: Outcome,
    pub duration: Duration,
    /// The compiler's first error.
    pub message: Option<String>,
    pub misfit: Option<Misfit>,
    /// Whether it gave a code object whose kernels cannot be read.
    pub lacks_metadata: bool,
}

/// Why an error in a source would say nothing about the compiler.
#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub enum Misfit {
    #[display("it is a source of another release's MIOpen, and each release has its own")]
    MiopenSource,
    #[display("no hiprtc is installed with it, so it got another release's header")]
    NoHiprtc,
    #[display("HIP's headers are not installed with it; install them and its clang's")]
    NoSystemHeaders,
    #[display("the precompiled header is another clang's")]
    PrecompiledHeader,
}

/// Options that have cured a regression, and where that is told.
#[derive(Debug, PartialEq, Serialize)]
pub struct KnownFlags {
    pub flags: &'static str,
    pub reference: &'static str,
    pub condition: Option<&'static str>,
}

/// One kernel, or one source that did not compile both ways.
#[derive(Debug)]
pub struct Finding {
    pub verdict: Verdict,
    pub subject: Arc<Subject>,
    /// Demangled.
    pub kernel: Option<String>,
    pub usage: Pair<Option<Usage>>,
    /// For a source: its kernels, on the side where it compiled.
    pub kernel_names: Vec<String>,
    /// For a source: what went wrong.
    pub reason: Option<String>,
    /// The options that bring back the old figures, if any were tried.
    pub restored_by: Option<Vec<&'static KnownFlags>>,
}

pub struct Comparison {
    /// The worst first.
    pub findings: Vec<Finding>,
    /// Those that were compiled.
    pub subjects: Vec<Arc<Subject>>,
}

impl Verdict {
    pub fn of(usage: Pair<Option<Usage>>) -> Self {
        let Some(usage) = usage.both() else {
            return if usage.old.is_some() { Self::Removed } else { Self::Added };
        };
        let losses = || changes(usage).map(Change::loss);
        if losses().any(i128::is_positive) {
            Self::Worse
        } else if losses().any(i128::is_negative) {
            Self::Better
        } else if losses().next().is_some() {
            Self::Changed
        } else {
            Self::Same
        }
    }

    pub fn is_regression(self) -> bool {
        matches!(self, Self::Broken | Self::Worse)
    }
}

impl Subject {
    /// Whether a limit stopped both compiles, so that nothing is known.
    pub fn hit_limits(&self) -> bool {
        let is_limit = |it: &Compile| it.outcome.is_limit();
        [&self.compiles.old, &self.compiles.new].iter().all(|it| it.as_ref().is_some_and(is_limit))
    }
}

impl Finding {
    pub fn of_kernel(subject: Arc<Subject>, name: String, usage: Pair<Option<Usage>>) -> Self {
        let (kernel_names, reason, restored_by) = Default::default();
        let (verdict, kernel) = (Verdict::of(usage), Some(name));
        Self { verdict, subject, kernel, usage, kernel_names, reason, restored_by }
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> + use<> {
        self.usage.both().into_iter().flat_map(changes)
    }

    pub fn names(&self) -> (&Text, &Target, Option<&str>) {
        (&self.subject.source, &self.subject.arch, self.kernel.as_deref())
    }

    /// Within a verdict, the greater comes first: a kernel that begins to spill, then the losses or
    /// gains from the gravest figure on, and then the other figures' growth in thousandths.
    fn weight(&self) -> (bool, [i128; Figure::ALL.len()]) {
        let usage = self.usage.map(Option::unwrap_or_default);
        let weigh = |change: Change| match (change.loss(), self.verdict) {
            (0, _) => {
                i128::from(change.new.abs_diff(change.old)) * 1000 / i128::from(change.old.max(1))
            }
            (loss, Verdict::Worse) => loss.max(0),
            (loss, _) => loss.abs(),
        };
        let begins_to_spill = usage.old.vgpr_spills == 0 && usage.new.vgpr_spills > 0;
        (begins_to_spill, Figure::ALL.map(|figure| figure.of(usage).map_or(0, weigh)))
    }
}

impl Comparison {
    pub fn new(mut findings: Vec<Finding>, subjects: Vec<Arc<Subject>>) -> Self {
        findings.sort_by(|one, other| one.names().cmp(&other.names()));
        findings.sort_by_cached_key(|it| (it.verdict, Reverse(it.weight())));
        Self { findings, subjects }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_outweighs_a_gain_and_a_first_spill_comes_first() {
        let usage = |vgpr_spills, scratch_bytes, vgprs| {
            Some(Usage { vgpr_spills, scratch_bytes, vgprs, ..Usage::default() })
        };
        let cases = [
            (usage(0, 0, 9), usage(1, 8, 9), Verdict::Worse),
            (usage(5, 20, 9), usage(90, 360, 9), Verdict::Worse),
            (usage(5, 20, 9), usage(0, 800, 9), Verdict::Worse),
            (usage(5, 20, 9), usage(0, 0, 99), Verdict::Better),
            (usage(0, 0, 9), None, Verdict::Removed),
            (None, usage(3, 12, 9), Verdict::Added),
            (usage(0, 0, 9), usage(0, 0, 18), Verdict::Changed),
            (usage(0, 0, 50), usage(0, 0, 60), Verdict::Changed),
            (usage(5, 20, 9), usage(5, 20, 9), Verdict::Same),
        ];
        let (source, args, compiles) = Default::default();
        let subject = Arc::new(Subject { source, args, arch: Target::fallback(), compiles });
        let findings = cases.iter().enumerate().rev().map(|(at, &(old, new, _))| {
            Finding::of_kernel(subject.clone(), at.to_string(), Pair { old, new })
        });
        let ranked = Comparison::new(findings.collect(), Vec::new()).findings;
        for (at, (finding, case)) in ranked.into_iter().zip(cases).enumerate() {
            assert_eq!((finding.kernel, finding.verdict), (Some(at.to_string()), case.2));
        }
    }
}
