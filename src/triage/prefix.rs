//! Removes the line prefixes that launchers, loggers and mail add.

/// The process that wrote the line, if a prefix tells, and the line without any prefix.
pub fn split(mut line: &str) -> (&str, &str) {
    let mut rank = "";
    loop {
        let text = line.trim_start();
        let Some((length, is_rank)) = prefix(text) else { return (rank, line) };
        if is_rank && rank.is_empty() {
            rank = &text[..length];
        }
        line = &text[length..];
    }
}

/// The length of the prefix that the text begins with, and whether it names a process.
fn prefix(text: &str) -> Option<(usize, bool)> {
    let word = text.split(' ').next()?;
    let is_made_of = |text: &str, others: &str| {
        text.starts_with(|c: char| c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_digit() || others.contains(c))
    };
    match text.as_bytes().first()? {
        b'>' => Some((1, false)),
        b'[' => {
            let (inside, rest) =
                text[1..].split_once(']').filter(|(inside, _)| inside.len() < 60)?;
            // These are gdb's own, and an address is a frame's.
            if ["Current thread", "Switching to", "0x"]
                .iter()
                .any(|start| inside.starts_with(start))
            {
                return None;
            }
            let tail = ["<stderr>:", "<stdout>:", ":"]
                .iter()
                .find(|tail| rest.starts_with(**tail))
                .map_or(0, |it| it.len());
            Some((inside.len() + 2 + tail, tail > 0))
        }
        // Ray.
        b'(' => text
            .split_once(") ")
            .filter(|(inside, _)| inside.len() < 80 && inside.contains("pid="))
            .map(|(inside, _)| (inside.len() + 1, true)),
        // srun.
        _ if word.strip_suffix(':').is_some_and(|number| is_made_of(number, "")) => {
            Some((word.len(), true))
        }
        _ if word.len() >= 8 && word.contains(['-', ':']) && is_made_of(word, "-:.,TZ+") => {
            Some((word.len(), false))
        }
        // Docker Compose.
        _ => {
            let rest = text[word.len()..].trim_start().strip_prefix("| ")?;
            word.contains(char::is_alphabetic).then_some((text.len() - rest.len(), true))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn prefixes_go_and_the_line_stays(
            prefixes in "(> |\\[rank[0-9]\\]: ?| ?[0-9]{1,2}: |2025-01-02T03:04:05[.]678Z |\\[1,0\\]<stderr>:|web-1  \\| ){0,3}",
            line in "(#1  0x12 in f| 3 0x12 f|from /a.so|0\\.\tRunning pass)",
        ) {
            let text = prefixes + &line;
            prop_assert_eq!(split(&text).1.trim(), line.trim());
        }

        #[test]
        fn splitting_never_panics_or_loses_the_message(start in "[\\[\\]()>|: 0-9aé-]*") {
            let line = start + " Segmentation fault";
            prop_assert!(split(&line).1.ends_with("Segmentation fault"));
        }
    }
}
