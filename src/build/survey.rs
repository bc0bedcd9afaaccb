//! Skims a source and the user's headers, to tell which kind of HIP it is written in.
//!
//! This is no preprocessor: it follows every `#include`, whatever condition it is under.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::source::{folder_of, read_file};
use super::{Flags, Source};
use crate::job::{Size, Stamp, Text};

const MOST_FILES: usize = 2_000;
const LARGEST_HEADER: Size = Size(4 << 20);

/// What MIOpen's kernels test for, and its users have no reason to.
const MIOPEN_MARKS: [&str; 5] = [
    "MIOPEN_DONT_USE_HIP_RUNTIME_HEADERS",
    "MIOPEN_USE_FP16",
    "MIOPEN_USE_FP32",
    "MIOPEN_USE_RNE_BFLOAT16",
    "HIP_PACKAGE_VERSION_FLAT",
];
const HOST_CODE_MARKS: [&str; 6] =
    ["<<<", "int main(", "int main (", "hipMalloc", "hipLaunchKernel", "hipError_t"];

#[derive(Default)]
pub struct Survey {
    /// Included, and either HIP's own or not among the user's files.
    pub system_headers: BTreeSet<Text>,
    pub has_host_code: bool,
    pub is_miopen: bool,
}

impl Survey {
    pub fn of(source: &Source, flags: &Flags) -> Self {
        let folders = flags.search_folders().map(|folder| folder.as_path().into()).collect();
        let mut walk = Walk { folders, ..Walk::default() };
        for header in flags.forced_headers() {
            walk.include(&header, Some(Path::new(".")));
        }
        walk.skim(&source.bytes, source.folder());
        while let Some(header) = walk.pending.pop() {
            // The compiler will say what is wrong with a header that cannot be read.
            if let Ok(text) = read_file(&header, LARGEST_HEADER) {
                walk.skim(&text, folder_of(&header));
            }
        }
        walk.survey
    }

    /// Whether the source is written for hipcc rather than for hiprtc.
    pub fn is_hipcc_style(&self) -> bool {
        self.has_host_code || !self.system_headers.is_empty()
    }
}

#[derive(Default)]
struct Walk {
    folders: Vec<PathBuf>,
    seen: HashSet<Stamp>,
    pending: Vec<PathBuf>,
    survey: Survey,
}

impl Walk {
    fn skim(&mut self, text: &[u8], folder: &Path) {
        let code = without_comments(text);
        self.survey.is_miopen |= MIOPEN_MARKS.iter().any(|mark| code.contains_str(mark));
        self.survey.has_host_code |= HOST_CODE_MARKS.iter().any(|mark| code.contains_str(mark));
        for (name, is_quoted) in code.split(|byte| b"\r\n".contains(byte)).filter_map(included_name)
        {
            self.include(&name.into(), is_quoted.then_some(folder));
        }
    }

    /// `beside` is set for a quoted include.
    fn include(&mut self, name: &Text, beside: Option<&Path>) {
        let folders = beside.into_iter().chain(self.folders.iter().map(PathBuf::as_path));
        let found = folders.map(|folder| folder.join(name.as_path())).find(|path| path.is_file());
        let is_hips = name.starts_with(b"hip/");
        if let Some(path) = found.filter(|_| !is_hips) {
            let has_room = self.seen.len() < MOST_FILES;
            if has_room && Stamp::of(&path).is_some_and(|stamp| self.seen.insert(stamp)) {
                self.pending.push(path);
            }
        } else if is_hips || beside.is_none() {
            // A quoted header that is missing is more likely optional, or a mistake.
            self.survey.system_headers.insert(name.clone());
        }
    }
}

/// The name in an `#include` line, and whether it is in quotes.
fn included_name(line: &[u8]) -> Option<(&[u8], bool)> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let directive = line.trim_ascii_start().strip_prefix(b"#")?.trim_ascii_start();
    match directive.strip_prefix(b"include")?.trim_ascii_start() {
        [b'"', rest @ ..] => Some((rest.split_once_str("\"")?.0, true)),
        [b'<', rest @ ..] => Some((rest.split_once_str(">")?.0, false)),
        _ => None,
    }
}

fn without_comments(mut text: &[u8]) -> Vec<u8> {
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
    use super::super::source::SourceKind;
    use super::*;
    use proptest::prelude::*;

    fn survey(text: &str) -> Survey {
        let source = Source {
            path: "/nowhere/k.hip".into(),
            kind: SourceKind::Hip,
            bytes: text.as_bytes().into(),
        };
        Survey::of(&source, &Flags::default())
    }

    #[test]
    fn what_marks_a_file_as_written_for_hipcc() {
        for text in [
            "#include <cstdint>",
            " # include\"hip/hip_runtime.h\"\r\n",
            "k<<<1, 1>>>();",
            "\"/*\"\n#include <a>",
        ] {
            assert!(survey(text).is_hipcc_style(), "{text}");
        }
        for text in [
            "__global__ void k() {}",
            "#include \"optional.h\"",
            "/*\n#include <vector>\n*/ // <<<",
        ] {
            assert!(!survey(text).is_hipcc_style(), "{text}");
        }
    }

    #[test]
    fn a_program_that_calls_miopen_is_not_one_of_its_kernels() {
        assert!(!survey("#include <miopen/miopen.h>\nint s = MIOPEN_CONVOLUTION;").is_miopen);
        assert!(survey("#if MIOPEN_USE_FP16 == 1\n#endif").is_miopen);
    }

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
