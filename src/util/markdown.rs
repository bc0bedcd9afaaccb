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

pub fn table(heading: [&str; 2], rows: impl IntoIterator<Item = [String; 2]>) -> String {
    let row = |cells: [String; 2]| {
        format!("\n| {} |", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
    };
    format!(
        "| {} |\n|---|---|{}",
        heading.join(" | "),
        rows.into_iter().map(row).collect::<String>()
    )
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
