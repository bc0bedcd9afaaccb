//! The counts of the verdicts, and the compile times.

use std::collections::BTreeMap;

use crate::compare::finding::{Comparison, Finding};
use crate::compare::pair::Pair;
use crate::job::Outcome;
use crate::util::{Text, counted};

/// The sources whose times are listed.
const MAX_TIMES: usize = 20;

pub struct Time {
    /// `None` for the total.
    pub source: Option<String>,
    pub compiles: usize,
    pub seconds: Pair<f64>,
}

/// A sentence for the kernels, and one for any sources that did not compile both ways.
pub fn counts(comparison: &Comparison) -> Vec<String> {
    let (kernels, sources): (Vec<&Finding>, _) =
        comparison.findings.iter().partition(|it| it.kernel.is_some());
    let tally = |findings: &[&Finding]| {
        let groups = findings.chunk_by(|one, other| one.verdict == other.verdict);
        Vec::from_iter(groups.map(|it| format!("{} {}", it.len(), it[0].verdict))).join(", ")
    };
    let mut lines = vec![match kernels.len() {
        0 => "No kernel was compared.".into(),
        count => format!("{}: {}.", counted(count, "kernel"), tally(&kernels)),
    }];
    if !sources.is_empty() {
        let count = counted(sources.len(), "source");
        lines.push(format!("{count} did not compile both ways: {}.", tally(&sources)));
    }
    lines
}

/// Of the sources that compiled both ways: those whose time changed most, and then the total.
pub fn times(comparison: &Comparison) -> Vec<Time> {
    let empty = |source| Time { source, compiles: 0, seconds: Pair::default() };
    let (mut by_source, mut total) = (BTreeMap::<&Text, Time>::new(), empty(None));
    for subject in &comparison.subjects {
        let compiles = subject.compiles.as_ref();
        let compiled = compiles.map(|it| it.as_ref().filter(|it| it.outcome == Outcome::Ok));
        let Some(Pair { old, new }) = compiled.both() else { continue };
        let name = &subject.source;
        let own = by_source.entry(name).or_insert_with(|| empty(Some(name.to_string())));
        for time in [own, &mut total] {
            time.compiles += 1;
            time.seconds.old += old.duration.as_secs_f64();
            time.seconds.new += new.duration.as_secs_f64();
        }
    }
    let mut times = Vec::from_iter(by_source.into_values());
    let change = |time: &Time| (time.seconds.new - time.seconds.old).abs();
    times.sort_by(|one, other| change(other).total_cmp(&change(one)));
    times.truncate(MAX_TIMES);
    times.extend((times.len() > 1).then_some(total));
    times
}
