//! The user's clang options. Those that select the language or the target are handled here.

use bstr::ByteSlice;

use super::Error;
use super::source::{SourceKind, read_file};
use crate::clang::options::{Group, groups, takes_separate_value};
use crate::job::{Size, Target};
use crate::util::Text;

const MAX_RESPONSE_FILE: Size = Size(1 << 20);

#[derive(Default)]
pub struct Flags {
    pub options: Vec<Text>,
    /// From `-x`.
    pub language: Option<SourceKind>,
    /// From `--offload-arch` and `-mcpu`.
    pub targets: Vec<Target>,
}

/// hipcc needs these for a device-only compile, which is all that we do.
const IMPLIED: [&str; 4] = ["-c", "--genco", "--cuda-device-only", "--offload-device-only"];

impl Flags {
    pub fn parse(arguments: &[Text]) -> Result<Self, Error> {
        let mut flags = Self::default();
        for group in groups(&with_response_files(arguments)?) {
            let bad = |advice| {
                let words: Vec<&[u8]> = group.0.iter().map(|word| &**word).collect();
                Error::BadOption { option: words.join(&b' ')[..].into(), advice }
            };
            let targets = ["--offload-arch=", "--offload-arch", "-mcpu="]
                .iter()
                .find_map(|name| group.value_of(name));
            if let Some(advice) = refusal(group) {
                return Err(bad(advice));
            } else if let Some(name) = group.value_of("-x") {
                flags.language = Some(
                    SourceKind::named(name)
                        .ok_or(bad("the languages are hip, cl, assembler and ir"))?,
                );
            } else if let Some(targets) = targets {
                for target in String::from_utf8_lossy(targets).split(',') {
                    flags.targets.push(
                        target.parse().map_err(|_| bad("expected a target ID such as gfx90a"))?,
                    );
                }
            } else if !IMPLIED.iter().any(|implied| group.flag() == *implied) {
                flags.options.extend_from_slice(group.0);
            }
        }
        Ok(flags)
    }

    pub fn has(&self, test: impl Fn(&[u8]) -> bool) -> bool {
        groups(&self.options).any(|group| test(group.flag()))
    }

    pub fn search_dirs(&self) -> impl Iterator<Item = Text> {
        groups(&self.options).filter_map(Group::search_dir).map(|(_, dir)| dir.into())
    }

    /// The headers that `-include` and `-imacros` put before the source.
    pub fn forced_headers(&self) -> impl Iterator<Item = Text> {
        let header = |group: Group<'_>| {
            ["-include", "-imacros"].iter().find_map(|name| group.value_of(name)).map(Text::from)
        };
        groups(&self.options).filter_map(header)
    }
}

/// Expands `@file`, which comgr's driver would silently ignore.
fn with_response_files(arguments: &[Text]) -> Result<Vec<Text>, Error> {
    let mut expanded = Vec::new();
    for group in groups(arguments) {
        let Some(path) = group.flag().strip_prefix(b"@").map(Text::from) else {
            expanded.extend_from_slice(group.0);
            continue;
        };
        let text = read_file(path.as_path(), MAX_RESPONSE_FILE)?.replace("\r\n", "\n");
        let words = shlex::bytes::split(&text)
            .filter(|words| !words.iter().any(|word| word.starts_with(b"@")));
        let advice = "it has an open quote, or names another file of options";
        let words = words.ok_or(Error::BadOption { option: group.flag().clone(), advice })?;
        expanded.extend(words.iter().map(|word| Text::from(&word[..])));
    }
    Ok(expanded)
}

fn refusal(group: Group) -> Option<&'static str> {
    Some(match &**group.flag() {
        flag if takes_separate_value(flag) && group.0.len() == 1 => "its value is missing",
        b"-S" | b"-E" | b"-emit-llvm" | b"-fsyntax-only" => "choose what to build with --emit",
        b"-o" => "give it before `--`",
        b"-include-pch" => "give a precompiled header with --pch",
        b"-M" | b"-MM" | b"-MD" | b"-MMD" | b"-MF" => "the sandbox writes no dependency file",
        flag if flag.starts_with(b"-save-temps") || flag.starts_with(b"--save-temps") => {
            "every job keeps them; get them with `show ID --temps DIR`"
        }
        _ => return None,
    })
}
