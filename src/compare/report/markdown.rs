//! A summary for a pull request.

use super::entries::{CAVEAT, Entry, Report, shortened};
use super::summary::{Time, counts, times};
use crate::compare::finding::KnownFlags;
use crate::util::markdown::{code, table};

/// GitHub refuses a comment of more than 65,536 characters.
const MAX_ROWS: usize = 30;
const MAX_NAME: usize = 160;

pub fn markdown(report: &Report) -> String {
    let sides = report.sides.as_ref().map(|it| code(&shortened(it, 1000)));
    let mut parts = vec![
        "## GPU kernels, before and after".into(),
        format!("- Old: {}\n- New: {}", sides.old, sides.new),
        format!("**{}**", counts(report.comparison).join(" ")),
    ];
    let mut entries = report.entries();
    let rows = Vec::from_iter(entries.by_ref().take(MAX_ROWS).map(row));
    if !rows.is_empty() {
        parts.push(table(["verdict", "kernel", "source", "change"], rows));
    }
    parts.extend(Some(entries.count()).filter(|it| *it > 0).map(|it| format!("And {it} more.")));
    let times = times(report.comparison);
    if !times.is_empty() {
        let row = |Time { source, compiles, seconds }: Time| {
            let seconds = seconds.map(|it| format!("{it:.2}"));
            let source = source.map_or("in all".into(), |it| name(&it));
            [source, compiles.to_string(), seconds.old, seconds.new]
        };
        let times = table(["source", "compiles", "old", "new"], times.into_iter().map(row));
        parts.push(format!(
            "<details><summary>Seconds to compile</summary>\n\n{times}\n\n</details>"
        ));
    }
    parts.push(format!("{CAVEAT}\n"));
    parts.join("\n\n")
}

fn name(text: &str) -> String {
    code(&shortened(text, MAX_NAME))
}

fn row(Entry { finding, kernel, place, variant, change, message, next }: Entry) -> [String; 4] {
    let verdict = match finding.verdict {
        verdict if verdict.is_regression() => format!("**{verdict}**"),
        verdict => verdict.to_string(),
    };
    let source = Vec::from_iter([place].iter().chain(&variant).map(|it| name(it)));
    let mut said = vec![change.replace("->", "→")];
    said.extend(message.map(name));
    said.extend(next.filter(|it| it.len() < 2 * MAX_NAME).map(|it| format!("next: {}", code(&it))));
    for KnownFlags { flags, reference, condition } in finding.restored_by.iter().flatten() {
        let condition = condition.map(|it| format!("; {it}")).unwrap_or_default();
        said.push(format!("restored by [{}]({reference}){condition}", code(flags)));
    }
    [
        verdict,
        kernel.as_deref().map(name).unwrap_or_default(),
        source.join("<br>"),
        said.join("<br>"),
    ]
}
