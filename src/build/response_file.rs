//! Expands `@file` as clang does. The driver inside comgr would ignore it.

use std::path::Path;

use super::source::{decode, read_file};
use super::{Defect, Error};
use crate::job::Size;
use crate::util::Text;

const MAX_SIZE: Size = Size(1 << 20);
/// It also ends a file that names itself.
const MAX_FILES: usize = 256;

/// Relative paths start at `dir`, also those within such a file.
pub fn expand(arguments: &[Text], dir: &Path) -> Result<Vec<Text>, Error> {
    let mut pending = Vec::from_iter(arguments.iter().rev().cloned());
    let (mut expanded, mut files) = (Vec::new(), 0);
    while let Some(word) = pending.pop() {
        let Some(path) = word.strip_prefix(b"@").map(|path| dir.join(Text::from(path).as_path()))
        else {
            expanded.push(word);
            continue;
        };
        let bad = |advice| Error::BadOption { option: word.clone(), advice };
        files += 1;
        if files > MAX_FILES {
            return Err(bad("more than 256 response files are named; does one name itself?"));
        }
        let bad_file = |defect| Error::BadFile { path: path.clone().into(), defect };
        let text = match read_file(&path, MAX_SIZE).and_then(|it| decode(it).map_err(bad_file)) {
            Err(Error::BadFile { defect: Defect::Empty, .. }) => continue,
            other => other?,
        };
        pending.extend(split(&text).ok_or(bad("it has an open quote"))?.into_iter().rev());
    }
    Ok(expanded)
}

/// Unlike in a shell, a backslash also escapes any character within quotes. Comments and continued
/// lines are a shell's: clang would take them for files, and fail.
fn split(text: &[u8]) -> Option<Vec<Text>> {
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut quote = None;
    let mut bytes = text.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', _) => match bytes.next() {
                Some(b'\r') => _ = bytes.next_if_eq(&b'\n'),
                Some(b'\n') => {}
                escaped => word.get_or_insert_default().push(escaped.unwrap_or(byte)),
            },
            _ if quote == Some(byte) => quote = None,
            (b'"' | b'\'', None) => (quote, _) = (Some(byte), word.get_or_insert_default()),
            (b' ' | b'\t' | b'\r' | b'\n', None) => words.extend(word.take()),
            (b'#', None) if word.is_none() => _ = bytes.find(|byte| b"\r\n".contains(byte)),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    quote.is_none().then(|| words.into_iter().chain(word).map(|word| word[..].into()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn words_are_split_as_by_clang() {
        let text = b"-DA='\\\"x y\\\"' \"-DB=\\n\"\r\n# -DC\r-DD=# \\\r\n-O2";
        let expected = ["-DA=\"x y\"", "-DB=n", "-DD=#", "-O2"].map(Text::from);
        assert_eq!(split(text), Some(expected.into()));
        assert_eq!(split(b"-DA='x"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn escaped_words_read_back(words in prop::collection::vec("[ -~]{1,6}", 0..5), quote in "[\"']?") {
            let escaped = |word: &String| String::from_iter(word.chars().flat_map(|c| ['\\', c]));
            let text = String::from_iter(words.iter().map(|it| format!("{quote}{}{quote}\n", escaped(it))));
            prop_assert_eq!(split(text.as_bytes()), Some(words.into_iter().map(Text::from).collect()));
        }
    }
}
