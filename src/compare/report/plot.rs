//! An SVG chart of the kernels that changed: a row for each, and a column for each figure that changed.

use quick_xml::escape::escape;
use regex_lite::Regex;

use super::entries::{CAVEAT, Entry, Report, shortened};
use super::summary::counts;
use crate::compare::figures::{Change, Figure};
use crate::compare::finding::{Subject, Verdict};

const MAX_ROWS: usize = 25;
const MARGIN: usize = 16;
const ROW_HEIGHT: usize = 40;
const VERDICT_WIDTH: usize = 68;
/// The font is monospaced, and a character is at most this wide.
const CHARACTER: f64 = 7.3;
const NAME_LENGTH: usize = 52;
const COLUMNS_START: usize = 480;
const COLUMN_WIDTH: usize = 116;
const BAR_WIDTH: f64 = 60.0;
const MIN_WIDTH: usize = 980;

const INK: &str = "#1f2328";
const GREY: &str = "#6e7781";
const OLD: &str = "#b6bec6";
// People who confuse red and green can tell these apart.
const LOSS: &str = "#d55e00";
const GAIN: &str = "#0072b2";

#[derive(Default)]
struct Canvas(Vec<String>);

impl Canvas {
    fn text(&mut self, (x, y): (usize, usize), color: &str, is_bold: bool, text: &str) {
        let weight = if is_bold { r#" font-weight="bold""# } else { "" };
        // XML has no way to write these two.
        let text = text.replace(['\u{fffe}', '\u{ffff}'], "?");
        self.0.push(format!(
            r#"<text x="{x}" y="{y}" fill="{color}"{weight}>{}</text>"#,
            escape(text)
        ));
    }

    fn bar(&mut self, (x, y): (usize, usize), (width, height): (usize, usize), color: &str) {
        self.0.push(format!(
            r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{color}"/>"#
        ));
    }

    /// Two bars, the old above the new, on a scale that ends at `max`.
    fn cell(&mut self, (x, y): (usize, usize), change: Change, max: u64) {
        if change.old == change.new {
            return self.text((x, y + 24), OLD, false, &change.old.to_string());
        }
        let color = match change.loss() {
            1.. => LOSS,
            0 => INK,
            _ => GAIN,
        };
        for (top, value, fill, ink) in [(6, change.old, OLD, GREY), (21, change.new, color, color)]
        {
            let width = (value as f64 / max as f64 * BAR_WIDTH).ceil() as usize;
            self.bar((x, y + top), (width, 12), fill);
            self.text((x + width + 4, y + top + 10), ink, false, &value.to_string());
        }
    }
}

fn fitting(text: &str, width: usize) -> String {
    shortened(text, (width as f64 / CHARACTER) as usize)
}

pub fn plot(report: &Report) -> String {
    let is_drawn = |entry: &Entry| {
        entry.finding.verdict == Verdict::Broken || entry.finding.changes().next().is_some()
    };
    let mut entries = report.entries().filter(is_drawn);
    let rows = Vec::from_iter(entries.by_ref().take(MAX_ROWS));
    let column = |figure: Figure| {
        let changes =
            rows.iter().flat_map(|it| it.finding.changes()).filter(|it| it.figure == figure);
        Some((figure, changes.map(|it| it.old.max(it.new)).max()?))
    };
    let columns = Vec::from_iter(Figure::ALL.into_iter().filter_map(column));
    let column_start = |at: usize| COLUMNS_START + at * COLUMN_WIDTH;
    let width = (column_start(columns.len()) + MARGIN).max(MIN_WIDTH);

    let mut canvas = Canvas::default();
    let heading = counts(report.comparison).join(" ");
    canvas.text((MARGIN, 26), INK, true, &fitting(&heading, width - 2 * MARGIN));
    let sides = [(48, "old", OLD, &report.sides.old), (65, "new", INK, &report.sides.new)];
    for (y, side, color, name) in sides {
        canvas.bar((MARGIN, y - 10), (24, 12), color);
        let name = fitting(&format!("{side}: {name}"), width - 2 * MARGIN - 32);
        canvas.text((MARGIN + 32, y), GREY, false, &name);
    }
    for (at, (figure, _)) in columns.iter().enumerate() {
        let unit = if figure.is_in_bytes() { " (B)" } else { "" };
        canvas.text((column_start(at), 94), INK, true, &format!("{figure}{unit}"));
    }
    // The return type, namespaces and parameters.
    let untelling =
        Regex::new(r"^void |(\w+|\(anonymous namespace\))::|\([^()]*\)$").expect("it is valid");
    let mut y = 102;
    for (at, Entry { finding, kernel, change, .. }) in rows.iter().enumerate() {
        if at % 2 == 0 {
            canvas.bar((MARGIN / 2, y), (width - MARGIN, ROW_HEIGHT), "#f3f5f7");
        }
        let color = match finding.verdict {
            Verdict::Broken | Verdict::Worse => LOSS,
            Verdict::Better => GAIN,
            _ => GREY,
        };
        canvas.text((MARGIN, y + 17), color, true, &finding.verdict.to_string());
        let Subject { source, arch, .. } = &*finding.subject;
        let place = format!("{source} [{}]", arch.processor);
        let kernel = untelling.replace_all(kernel.as_deref().unwrap_or_default(), "");
        let names = [(17, INK, &*kernel), (32, GREY, &place)];
        for (down, color, name) in names {
            canvas.text(
                (MARGIN + VERDICT_WIDTH, y + down),
                color,
                false,
                &shortened(name, NAME_LENGTH),
            );
        }
        let Some(usage) = finding.usage.both() else {
            canvas.text((COLUMNS_START, y + 24), LOSS, false, change);
            y += ROW_HEIGHT;
            continue;
        };
        for (at, (figure, max)) in columns.iter().enumerate() {
            figure
                .of(usage)
                .into_iter()
                .for_each(|it| canvas.cell((column_start(at), y), it, *max));
        }
        y += ROW_HEIGHT;
    }
    let rest = match (rows.len(), entries.count()) {
        (0, _) => "No kernel changed.".into(),
        (_, 0) => "Orange is a loss, and blue a gain.".into(),
        (_, more) => {
            format!("Orange is a loss, and blue a gain. {more} more that changed are not drawn.")
        }
    };
    canvas.text((MARGIN, y + 22), GREY, false, &rest);
    canvas.text((MARGIN, y + 39), GREY, false, CAVEAT);
    let height = y + 54;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="monospace" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{}
</svg>
"#,
        canvas.0.join("\n")
    )
}
