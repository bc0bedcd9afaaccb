//! Scans C source without preprocessing it.

use bstr::ByteSlice;

/// The name in an `#include` line, and whether it is in quotes.
pub fn included_name(line: &[u8]) -> Option<(&[u8], bool)> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let directive = line.trim_ascii_start().strip_prefix(b"#")?.trim_ascii_start();
    match directive.strip_prefix(b"include")?.trim_ascii_start() {
        [b'"', rest @ ..] => Some((rest.split_once_str("\"")?.0, true)),
        [b'<', rest @ ..] => Some((rest.split_once_str(">")?.0, false)),
        _ => None,
    }
}

pub fn is_name_part(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// Whether the text contains the name as a whole word.
pub fn has_name(text: &[u8], name: &[u8]) -> bool {
    text.find_iter(name).any(|at| {
        !text[..at].last().is_some_and(is_name_part)
            && !text.get(at + name.len()).is_some_and(is_name_part)
    })
}

/// The identifiers and numbers, also within strings and comments.
pub fn names(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !is_name_part(byte)).filter(|name| !name.is_empty())
}

/// May also be true for a string that ends in such a prefix.
pub fn has_raw_string(text: &[u8]) -> bool {
    text.find_iter("R\"").any(|at| {
        let prefix = text[..at].rsplit(|byte| !is_name_part(byte)).next().unwrap_or_default();
        matches!(prefix, b"" | b"L" | b"u" | b"U" | b"u8")
    })
}

pub fn without_comments(mut text: &[u8]) -> Vec<u8> {
    let mut code = Vec::with_capacity(text.len());
    while let Some(at) = text.find_byteset(b"/\"") {
        code.extend(&text[..at]);
        text = &text[at..];
        let end_of = |set: &[u8]| text[1..].find_byteset(set).map_or(text.len(), |at| at + 1);
        let (length, is_comment) = match text {
            [b'/', b'/', ..] => (end_of(b"\r\n"), true),
            [b'/', b'*', rest @ ..] => (rest.find("*/").map_or(text.len(), |at| at + 4), true),
            [b'"', ..] => ((end_of(b"\"\r\n") + 1).min(text.len()), false),
            _ => (1, false),
        };
        code.extend(if is_comment { b" " } else { &text[..length] });
        text = &text[length..];
    }
    code.extend(text);
    code
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn comments_go_and_code_stays(code in "[a-z#<> \n]*", comment in "[a-z\"/ ]*", junk in "[/*\"\\\\\na]*") {
            let text = format!("{code}/*{comment}*/{code}//{comment}\n{code}");
            prop_assert_eq!(without_comments(text.as_bytes()), format!("{code} {code} \n{code}").into_bytes());
            prop_assert!(without_comments(junk.as_bytes()).len() <= junk.len());
        }
    }
}
