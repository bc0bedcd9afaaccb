//! Splits a command line into options and inputs, where clang's driver would.

use std::path::Path;

use bstr::ByteSlice;

use super::{Error, response_file};
use crate::clang::options::{Group, has_known_form, takes_separate_value};
use crate::util::Text;

/// clang's other spellings of the options that are handled before the driver sees them.
const ALIASES: [(&str, &str); 12] = [
    ("--compile", "-c"),
    ("--dependencies", "-M"),
    ("--imacros", "-imacros"),
    ("--include", "-include"),
    ("--include-directory", "-I"),
    ("--language", "-x"),
    ("--no-offload-inc", "-nogpuinc"),
    ("-nocudainc", "-nogpuinc"),
    ("--output", "-o"),
    ("--user-dependencies", "-MM"),
    ("--write-dependencies", "-MD"),
    ("--write-user-dependencies", "-MMD"),
];

/// For each word, how many of the next ones are its values. It is not called unless it is needed.
pub type CountValues<'a, E> = &'a dyn Fn(&[Text]) -> Result<Vec<usize>, E>;

#[derive(Default)]
pub struct CommandLine {
    /// Each with its values.
    pub options: Vec<Vec<Text>>,
    pub inputs: Vec<Text>,
}

impl CommandLine {
    pub fn split<E: From<Error>>(
        arguments: &[Text],
        dir: &Path,
        ask: CountValues<E>,
    ) -> Result<Self, E> {
        let words = response_file::expand(arguments, dir)?;
        let is_option = |word: &Text| matches!(&**word, [b'-', _, ..]);
        let is_unknown = |word: &&Text| is_option(word) && **word != *"--" && !has_known_form(word);
        let unknown = Vec::from_iter(words.iter().filter(is_unknown).cloned());
        let counts = if unknown.is_empty() { Vec::new() } else { ask(&unknown)? };

        let mut line = Self::default();
        let mut rest = &words[..];
        while let Some(word) = rest.split_off_first() {
            if word == "--" {
                line.inputs.extend_from_slice(std::mem::take(&mut rest));
            } else if !is_option(word) {
                line.inputs.extend((!word.is_empty()).then(|| word.clone()));
            } else {
                let asked = unknown.iter().position(|it| it == word).map(|at| counts[at]);
                let bad = |advice| Error::BadOption { option: word.clone(), advice };
                let count = asked.unwrap_or(takes_separate_value(word).into());
                let values = rest.split_off(..count).ok_or(bad("its value is missing"))?;
                let option = with_usual_name(word, values);
                // Later stages split the options again, and know only the usual ones.
                if !has_known_form(&option[0]) && values.iter().any(is_option) {
                    return Err(bad(
                        "it takes the next word as its value, which looks like an option",
                    )
                    .into());
                }
                line.options.push(option);
            }
        }
        Ok(line)
    }

    pub fn groups(&self) -> impl Iterator<Item = Group<'_>> {
        self.options.iter().map(|option| Group(option))
    }
}

fn with_usual_name(word: &Text, values: &[Text]) -> Vec<Text> {
    let (name, joined) =
        word.split_once_str("=").map_or((&**word, None), |(name, value)| (name, Some(value)));
    let alias = ALIASES.iter().find(|(alias, _)| alias.as_bytes() == name);
    let usual = alias.map(|(_, usual)| [(*usual).into()].into_iter().chain(joined.map(Text::from)));
    let start = usual.map_or_else(|| vec![word.clone()], Vec::from_iter);
    [&start, values].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn split(line: &str) -> Result<CommandLine, Error> {
        let ask = |words: &[Text]| {
            Ok(words.iter().map(|it| (it == "-z" || it == "--output").into()).collect())
        };
        CommandLine::split(&Text::words(line), Path::new("/"), &ask)
    }

    #[test]
    fn a_value_is_never_an_input_or_an_option() {
        let line =
            split("-z now a.hip -fnew b.hip -Xarch_gfx90a -O1 --output k.o --language=hip -- -c")
                .unwrap();
        let options = ["-z now", "-fnew", "-Xarch_gfx90a -O1", "-o k.o", "-x hip"];
        assert_eq!(line.options, options.map(Text::words));
        assert_eq!(line.inputs, Text::words("a.hip b.hip -c"));
        assert!(split("-z").is_err() && split("-z -DA").is_err() && split("-O1 -I").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_word_is_lost(words in prop::collection::vec("-z|-I|-DA|-fnew|[a-c]", 0..8)) {
            if let Ok(line) = split(&words.join(" ")) {
                prop_assert_eq!(line.options.concat().len() + line.inputs.len(), words.len());
            }
        }
    }
}
