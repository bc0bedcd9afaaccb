//! The report for a terminal.

use std::collections::BTreeMap;

use super::entries::{CAVEAT, Entry, Report};
use super::summary::{Time, counts, times};
use crate::compare::finding::{KnownFlags, Verdict};

/// For each verdict that is no regression.
const MAX_OTHERS: usize = 200;

pub fn text(report: &Report, mut line: impl FnMut(String)) {
    line(format!("old: {}\nnew: {}", report.sides.old, report.sides.new));
    let mut listed = BTreeMap::<Verdict, usize>::new();
    for entry in report.entries() {
        let (verdict, gap) = (entry.finding.verdict, if listed.is_empty() { "\n" } else { "" });
        let count = listed.entry(verdict).or_default();
        *count += 1;
        if verdict.is_regression() || *count <= MAX_OTHERS {
            line(format!("{gap}{:8}{}", verdict.to_string(), lines(entry).join("\n        ")));
        } else if *count == MAX_OTHERS + 1 {
            line(format!("{:8}and more, which --json lists", verdict.to_string()));
        }
    }
    for (at, Time { source, compiles, seconds }) in times(report.comparison).iter().enumerate() {
        let heading = if at == 0 { "\nSeconds to compile:\n" } else { "" };
        let count = if *compiles > 1 { format!(" ({compiles} compiles)") } else { String::new() };
        let source = source.as_deref().unwrap_or("in all");
        line(format!("{heading}{:8.2} -> {:6.2}  {source}{count}", seconds.old, seconds.new));
    }
    line(format!("\n{}\n{CAVEAT}", counts(report.comparison).join("\n")));
}

fn lines(Entry { finding, kernel, place, variant, change, message, next }: Entry) -> Vec<String> {
    let mut lines = vec![match kernel {
        Some(kernel) if finding.kernel.is_some() => format!("{kernel} in {place}"),
        Some(kernels) => format!("{place}, which has {kernels}"),
        None => place,
    }];
    lines.extend(variant.map(|it| format!("({it})")));
    lines.push(change);
    lines.extend(message.map(String::from));
    lines.extend(next.map(|command| format!("next: {command}")));
    if let Some(cures) = &finding.restored_by {
        let describe = |KnownFlags { flags, reference, condition }: &KnownFlags| {
            let condition = condition.map(|it| format!("; {it}")).unwrap_or_default();
            format!("restored by {flags} (see {reference}{condition})")
        };
        lines.extend(cures.iter().copied().map(describe));
        lines.extend(cures.is_empty().then(|| "no known option restores it".into()));
    }
    lines
}
