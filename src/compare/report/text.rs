//! The report for a terminal.

use super::entries::{CAVEAT, Entry, Report};
use super::summary::{Time, counts, times};
use crate::compare::finding::KnownFlags;

pub fn text(report: &Report, mut line: impl FnMut(String)) {
    line(format!("old: {}\nnew: {}", report.sides.old, report.sides.new));
    for (at, entry) in report.entries().enumerate() {
        let gap = if at == 0 { "\n" } else { "" };
        line(format!(
            "{gap}{:8}{}",
            entry.finding.verdict.to_string(),
            lines(entry).join("\n        ")
        ));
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
    let mut lines = vec![kernel.map_or(place.clone(), |kernel| format!("{kernel} in {place}"))];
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
