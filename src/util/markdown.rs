//! Escapes text from the user or the compiler for Markdown.

/// Longer than any run of backticks in the text.
fn backticks(text: &str, fewest: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(fewest.max(longest + 1))
}

fn printable(text: &str, allowed: &[char]) -> String {
    text.chars().map(|c| if c.is_control() && !allowed.contains(&c) { ' ' } else { c }).collect()
}

pub fn block(language: &str, text: &str) -> String {
    let fence = backticks(text, 3);
    format!("{fence}{language}\n{}\n{fence}", printable(text, &['\n', '\t']).trim_end())
}

pub fn code(text: &str) -> String {
    let fence = backticks(text, 1);
    let pad = if text.contains('`') { " " } else { "" };
    format!("{fence}{pad}{}{pad}{fence}", printable(text, &[]))
}

pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let row = |cells: [String; N]| {
        format!("\n| {} |", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
    };
    let rows = String::from_iter(rows.into_iter().map(row));
    format!("| {} |\n|{}{rows}", heading.join(" | "), "---|".repeat(N))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_text_ends_its_fence_or_its_row(text in "[`|a\r\n\u{1b} ]*") {
            let fenced = block("", &text);
            let fence = fenced.lines().next().unwrap();
            prop_assert_eq!(fenced.matches(fence).count(), 2);
            let row = table(["a", "b"], [[code(&text), "b".into()]]);
            prop_assert_eq!((row.lines().count(), row.replace("\\|", "").matches('|').count()), (3, 9));
        }
    }
}
