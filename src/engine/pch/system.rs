//! The system's HIP headers, as far as a job for hipcc begins with them.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use crate::clang::options::groups;
use crate::clang::scan::{included_name, names, without_comments};
use crate::engine::{Error, Request};
use crate::store::{MemoKind, Store};
use crate::util::{Digest, Text};

/// By header, and a source's path or its words: the first such source with its macros.
const SOURCES: MemoKind<Digest> = MemoKind::new("source with system headers");
const C_HEADERS: [&str; 9] =
    ["assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string"];

/// Whether the header is HIP's or the standard library's. A user's own changes too often to precompile.
pub fn is_installed(name: &[u8]) -> bool {
    let is_c_header = |stem: &[u8]| C_HEADERS.iter().any(|it| it.as_bytes() == stem);
    (name.starts_with(b"hip/") && !name.contains_str(".."))
        || name.find_byteset("./").is_none()
        || name.strip_suffix(b".h").is_some_and(is_c_header)
}

pub struct Split {
    /// The `#include` lines of installed headers that come before all else but comments.
    pub includes: Vec<u8>,
    /// The source with spaces in their place.
    pub rest: Vec<u8>,
}

pub fn split(source: &[u8]) -> Split {
    let mut split = Split { includes: Vec::new(), rest: source.into() };
    let mut text = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source);
    loop {
        text = text.trim_ascii_start();
        let line = &text[..text.find_byteset("\r\n").unwrap_or(text.len())];
        let length = match (line, included_name(line)) {
            ([b'/', b'/', ..], _) => line.len(),
            ([b'/', b'*', ..], _) => text[2..].find("*/").map_or(0, |at| at + 4),
            ([b'#', ..], Some((name, false))) if is_installed(name) => {
                let end = line.find_byte(b'>').map_or(0, |at| at + 1);
                let after = line[end..].trim_ascii_start();
                if after.is_empty() || after.starts_with(b"//") { end } else { 0 }
            }
            _ => 0,
        };
        // A backslash, also as a trigraph, may join two lines.
        let joins = |part: &[u8]| part.contains(&b'\\') || part.contains_str("??/");
        if length == 0 || joins(line) || joins(&text[..length]) {
            return split;
        }
        if line[0] == b'#' {
            split.includes.extend([&text[..length], b"\n"].concat());
            split.rest[source.len() - text.len()..][..length].fill(b' ');
        }
        text = &text[length..];
    }
}

/// Whether another job had this header, and a source with this path or the same words. Only such a job is
/// likely to call no new function of the headers, and for another the shortcut would only cost time.
pub fn is_variant(store: &Store, request: &Request, header: Digest) -> Result<bool, Error> {
    let Some(source) = request.job.source() else { return Ok(false) };
    let code = without_comments(request.contents.get(&source.content).unwrap_or_default());
    let words = BTreeSet::from_iter(names(&code).map(without_digits));
    let path = (Text::from(&request.working_dir), request.job.source_name());
    let macros = request.job.actions[0].plain_options();
    let macros = Vec::from_iter(groups(macros).filter_map(|it| it.value_of("-D")));
    let own = Digest::of_value(&(source.content, macros));
    let by_words = store.memo(SOURCES, &(header, words)).get_or_set(&own)?;
    let by_path = store.memo(SOURCES, &(header, path)).get_or_set(&own)?;
    Ok(by_words.into_iter().chain(by_path).any(|first| first != own))
}

pub fn without_digits(text: &[u8]) -> Vec<u8> {
    text.iter().copied().filter(|byte| !byte.is_ascii_digit()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_includes_end_at_the_first_line_that_could_change_them() {
        let start =
            "\u{feff}/* a\n */ // b\r\n #include <hip/hip_runtime.h> // c\r\n#include<cmath>\n";
        for end in [
            "#define A\n#include <array>",
            "#include \"array\"",
            "#include <mine.h>\n#include <array>",
            "#include <array> x",
            "// \\\n#include <array>",
            "/* *\\\n/ int a; /* */\n#include <array>",
            "/*\n#include <array>",
        ] {
            let Split { includes, rest } = split(format!("{start}{end}").as_bytes());
            assert_eq!(includes.as_bstr(), "#include <hip/hip_runtime.h>\n#include<cmath>\n");
            let blank = format!("\u{feff}/* a\n */ // b\r\n {:28} // c\r\n{:15}\n{end}", "", "");
            assert_eq!(rest.as_bstr(), blank);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_other_byte_keeps_its_place(source in "(#include <a>|[/*\\\\ \r\n<>a#]|//|/\\*|\\*/){0,12}") {
            let Split { includes, rest } = split(source.as_bytes());
            let blanked = source.bytes().zip(&rest).filter(|(old, new)| old != *new).map(|(old, _)| old);
            prop_assert_eq!(Vec::from_iter(blanked), includes.replace(" ", "").replace("\n", ""));
            prop_assert_eq!(rest.len(), source.len());
        }
    }
}
