//! Parses clang's options.

use bstr::ByteSlice;

use super::option_table::{self, Properties};
use crate::job::{Action, ActionKind, Input, Job};
use crate::util::Text;

/// Besides the options that allow shortcuts.
const IN_EVERY_STAGE: [&str; 5] = ["-g", "-fgpu-rdc", "-imacros", "-mllvm", "-Xclang"];

pub fn takes_separate_value(option: &[u8]) -> bool {
    option_table::exact(option).is_some_and(Properties::takes_separate_value)
        || option_table::PASSING_ON.iter().any(|start| option.starts_with_str(start))
}

/// Whether [`takes_separate_value`] can be trusted for this word. A short name that it begins with
/// may be the start of a longer one, as `-l` is of `-lazy_library`.
pub fn has_known_form(word: &[u8]) -> bool {
    let is_whole_name = |(name, _): (&[u8], _)| {
        name == word || matches!(name, [.., b'=' | b','] | [b'-', b'A'..=b'Z'])
    };
    takes_separate_value(word) || option_table::find(word).is_some_and(is_whole_name)
}

/// One option with its value, if that is a separate argument.
#[derive(Clone, Copy, Debug)]
pub struct Group<'a>(pub &'a [Text]);

pub fn groups(mut options: &[Text]) -> impl Iterator<Item = Group<'_>> {
    std::iter::from_fn(move || {
        let length = if takes_separate_value(options.first()?) { 2 } else { 1 };
        let (group, rest) = options.split_at(length.min(options.len()));
        options = rest;
        Some(Group(group))
    })
}

impl<'a> Group<'a> {
    pub fn flag(self) -> &'a Text {
        &self.0[0]
    }

    /// As in a message.
    pub fn text(self) -> Text {
        bstr::join(" ", self.0.iter().map(|word| &**word))[..].into()
    }

    /// The value, if this is the option `name`: `-I dir` and `-Idir` both give `dir`.
    pub fn value_of(self, name: &str) -> Option<&'a [u8]> {
        match self.0 {
            [flag, value] => (flag == name).then_some(value),
            _ => self.flag().strip_prefix(name.as_bytes()).filter(|value| !value.is_empty()),
        }
    }

    /// The macro named by a `-D` or `-U`.
    pub fn macro_name(self) -> Option<&'a [u8]> {
        self.value_of("-D").or(self.value_of("-U"))?.split(|byte| b"=(".contains(byte)).next()
    }

    /// The option's name and its directory, if it adds one to the header search.
    pub fn search_dir(self) -> Option<(&'a [u8], &'a [u8])> {
        let (name, _) = option_table::find(self.flag()).filter(|(_, it)| it.is_search_dir)?;
        Some((name, self.value_of(name.to_str().ok()?)?))
    }

    pub fn allows_shortcuts(self) -> bool {
        // `-I-` and `-isystem-after` are other options.
        if self.0.len() == 1 && self.search_dir().is_some_and(|(_, dir)| dir.starts_with(b"-")) {
            return false;
        }
        option_table::find(self.flag()).is_some_and(|(_, it)| it.allows_shortcuts)
            || matches!(self.0, [flag, value] if option_table::is_safe_value(flag, value))
    }

    /// Whether it is known to mean the same when a compile is split into stages.
    pub fn suits_every_stage(self) -> bool {
        option_table::find(self.flag()).is_some_and(|(_, it)| !it.is_for_front_end)
            && (self.allows_shortcuts() || IN_EVERY_STAGE.iter().any(|it| self.flag() == *it))
    }

    pub fn forces_header(self) -> bool {
        ["-include", "-imacros"].iter().any(|name| self.flag() == *name)
    }

    /// Whether it writes intermediate files, whose names no option gives.
    pub fn saves_temps(self) -> bool {
        ["-save-temps", "--save-temps"].iter().any(|name| self.flag().starts_with_str(name))
            || self.is_llvm_option("ir-dump-directory")
    }

    /// Whether it passes this option, with a joined value or none, on to LLVM.
    pub fn is_llvm_option(self, name: &str) -> bool {
        let value = self.value_of("-mllvm").unwrap_or_default();
        value.trim_start_with(|c| "=-".contains(c)).split_str("=").next() == Some(name.as_bytes())
    }

    /// `-o`, and not one of the few options that begin as it does.
    pub fn names_output(self) -> bool {
        self.flag()
            .strip_prefix(b"-o")
            .is_some_and(|it| !it.starts_with(b"bjc") && !it.starts_with(b"bject-"))
    }

    pub fn is_for_linker(self) -> bool {
        self.flag() == "-Xlinker" || self.flag().starts_with(b"-Wl,")
    }

    pub fn is_for_front_end(self) -> bool {
        option_table::find(self.flag()).is_some_and(|(_, it)| it.is_for_front_end)
    }

    pub fn is_dropped_when_isolated(self) -> bool {
        option_table::find(self.flag()).is_some_and(|(_, it)| it.is_dropped_when_isolated)
    }
}

impl Job {
    /// This job with only the options that are `kept`.
    pub fn with_options(&self, kept: impl Fn(Group) -> bool) -> Self {
        let mut job = self.clone();
        for action in &mut job.actions {
            let groups = groups(&action.options).filter(|group| kept(*group));
            action.options = groups.flat_map(|group| group.0.to_vec()).collect();
        }
        job
    }

    pub fn groups(&self) -> impl Iterator<Item = Group<'_>> {
        self.actions.iter().flat_map(|action| groups(&action.options))
    }

    /// The first option that disables the shortcuts, if any does.
    pub fn unsafe_option(&self) -> Option<Text> {
        if !self.is_understood() || self.actions.iter().any(|it| it.isa_name.is_some()) {
            return Some("an unknown action, language or ISA name".into());
        }
        let appended = self.environment.get("AMD_COMGR_DRIVER_OPTIONS_APPEND");
        let appended: Vec<Text> = appended
            .iter()
            .flat_map(|it| it.fields_with(char::is_whitespace))
            .map(Text::from)
            .collect();
        // That action's options only select among comgr's own libraries.
        let is_for_clang = |action: &&Action| action.kind != ActionKind::AddDeviceLibraries;
        let lists = self.actions.iter().filter(is_for_clang).map(Action::plain_options);
        let mut options = lists.chain([&appended[..]]).flat_map(groups);
        options.find(|group| !group.allows_shortcuts()).map(|group| group.flag().clone())
    }

    /// Whether the job's options may ask for this file: an unknown one names it, or it lies in the
    /// working directory and is named after the source. No other file is written for the compiler.
    pub fn may_ask_for(&self, file: &Text) -> bool {
        let names_it = |word: &Text| {
            let before = word.strip_suffix(&**file);
            before.is_some_and(|it| matches!(it, [] | [.., b'=' | b','] | b"-MF" | b"-MJ"))
        };
        let mut unknown =
            self.groups().filter(|it| !it.allows_shortcuts()).flat_map(|it| it.0).peekable();
        let is_named_after = |source: &Input| {
            let stem = source.name.as_path().file_stem().unwrap_or_default().as_encoded_bytes();
            let rest = file.strip_prefix(stem).filter(|_| !file.contains(&b'/'));
            matches!(rest, Some([b'.' | b'-', ..])) && !source.name.ends_with(file)
        };
        (unknown.peek().is_some() && self.source().is_some_and(is_named_after))
            || unknown.any(names_it)
    }
}

/// Defines the macro as a paste that the preprocessor rejects wherever it is expanded, even in a pragma or
/// an argument that is then stringified. No safe option turns that error off, and no macro can change it.
pub fn unexpandable_macro(name: &[u8]) -> Text {
    Text::concat(&[b"-D", name, b"=.##+"])
}

/// Whether the last of these options is an `on` option, or `None` if none is given.
pub fn switch(options: &[Text], on: &[&str], off: &[&str]) -> Option<bool> {
    let among = |flag: &Text, names: &[&str]| names.iter().any(|name| flag == *name);
    let flags = groups(options).map(Group::flag);
    flags.filter(|flag| among(flag, on) || among(flag, off)).last().map(|flag| among(flag, on))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_value_that_looks_like_an_option_is_not_one() {
        let options = Text::words("-Xclang -Ihidden -I a -I-b -D -Ic -isystem d -include e.h");
        let dirs: Vec<_> = groups(&options).filter_map(Group::search_dir).collect();
        assert_eq!(dirs, [(&b"-I"[..], &b"a"[..]), (b"-I", b"-b"), (b"-isystem", b"d")]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn grouping_keeps_every_argument(words in prop::collection::vec("-I|-D|-mllvm|-?[a-z]{0,3}", 0..8)) {
            let options: Vec<Text> = words.into_iter().map(Text::from).collect();
            let rejoined: Vec<Text> = groups(&options).flat_map(|group| group.0.to_vec()).collect();
            prop_assert_eq!(rejoined, options);
        }
    }
}
