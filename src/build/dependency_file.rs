//! The rules that `-MD` and `-MMD` write for make and ninja.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::{Destination, Error};
use crate::clang::options::Group;
use crate::engine::{self, Engine, Request};
use crate::job::{Outcome, Record};
use crate::util::Text;
use crate::util::file_system::identity;

#[derive(Clone, Copy, PartialEq)]
pub enum Listed {
    All,
    UsersOnly,
}

#[derive(Default)]
pub struct DependencyFlags {
    /// `None` if no file is wanted.
    pub listed: Option<Listed>,
    pub file: Option<PathBuf>,
    /// As make is to read them.
    targets: Vec<Vec<u8>>,
    has_phony_targets: bool,
}

impl DependencyFlags {
    /// Returns whether the option is one of these.
    pub fn take(&mut self, group: Group) -> bool {
        let for_preprocessor = [("-Wp,-MD,", Listed::All), ("-Wp,-MMD,", Listed::UsersOnly)];
        if let Some((file, listed)) =
            for_preprocessor.iter().find_map(|(name, it)| Some((group.value_of(name)?, *it)))
        {
            (self.file, self.listed) = (Some(Text::from(file).as_path().into()), Some(listed));
        } else if let Some(file) = group.value_of("-MF") {
            self.file = Some(Text::from(file).as_path().into());
        } else if let Some(target) =
            group.value_of("-MT").map(Vec::from).or(group.value_of("-MQ").map(escaped))
        {
            self.targets.push(target);
        } else {
            match &**group.flag() {
                // As under clang, `-MMD` wins in either order.
                b"-MD" => self.listed = self.listed.or(Some(Listed::All)),
                b"-MMD" => self.listed = Some(Listed::UsersOnly),
                b"-MP" => self.has_phony_targets = true,
                _ => return false,
            }
        }
        true
    }
}

/// Collects what each output was built from.
pub struct DependencyFiles<'a> {
    flags: &'a DependencyFlags,
    /// What the job names only by its content.
    precompiled_header: Option<&'a Path>,
    /// By the index of the output, and of the source.
    files: BTreeMap<usize, BTreeMap<usize, Vec<Text>>>,
}

impl Listed {
    /// The files that a successful job was built from. Only clang knows which headers count as the
    /// system's, so it lists them in a job of its own. That leaves the key of the first as it is.
    pub fn files(
        self,
        engine: &Engine,
        request: &Request,
        record: &Record,
    ) -> Result<Vec<Text>, engine::Error> {
        let job = request.job.listing_headers(self == Self::All);
        let listing =
            job.map(|job| engine.compile(&Request { job, ..request.clone() })).transpose()?;
        let listing = listing.map(|it| it.record).filter(|it| it.outcome == Outcome::Ok);
        let rule = listing
            .as_ref()
            .and_then(|it| Some((engine.store().blob(it.printed?.stdout).ok()?, it)));
        let (headers, preprocessed) = match rule {
            Some((rule, it)) => (prerequisites(&rule), HashSet::from_iter(it.manifest.files())),
            None => (Vec::new(), HashSet::new()),
        };
        // clang lists nothing that the assembler reads, and then make would keep a stale object.
        // Its rule also garbles a name with a newline or a backslash.
        let is_garbled = |path: &Text| path.find_byteset(b"\n\\").is_some();
        let read =
            record.manifest.found_files().into_iter().filter_map(|(path, it)| Some((path, it?)));
        let others = read.filter(|it| !preprocessed.contains(it) || is_garbled(it.0));
        let others = others.map(|(path, _)| path);
        // The headers that comgr was given by name were in its temporary directory.
        let headers =
            headers.into_iter().filter(|it| request.working_dir.join(it.as_path()).is_file());
        Ok([record.job.source_name()].into_iter().chain(headers).chain(others.cloned()).collect())
    }
}

impl<'a> DependencyFiles<'a> {
    pub fn new(flags: &'a DependencyFlags, precompiled_header: Option<&'a Path>) -> Self {
        Self { flags, precompiled_header, files: BTreeMap::new() }
    }

    pub fn listed(&self) -> Option<Listed> {
        self.flags.listed
    }

    pub fn add(&mut self, output: usize, unit: usize, files: Vec<Text>) {
        if self.flags.listed.is_some() {
            let all = self.files.entry(output).or_default().entry(unit).or_default();
            all.extend(files.into_iter().chain(self.precompiled_header.map(Text::from)));
        }
    }

    /// `written` are the outputs that were built, by their index.
    pub fn write<'d>(
        &self,
        written: impl Iterator<Item = (usize, &'d Destination)>,
    ) -> Result<(), Error> {
        let mut texts = BTreeMap::<PathBuf, Vec<u8>>::new();
        for (output, destination) in written {
            let Some(files) = self.files.get(&output) else { continue };
            let files = Vec::from_iter(files.values().flatten().cloned());
            let name = destination.name();
            let path = self.flags.file.clone().unwrap_or(name.as_path().with_extension("d"));
            if let Some(file) = files.iter().find(|file| file.contains(&b'\n')) {
                return Err(Error::BadOption {
                    option: file.clone(),
                    advice: "make cannot name a file with a newline",
                });
            }
            let own = identity(&path);
            if own.is_some() && files.iter().any(|file| identity(file.as_path()) == own) {
                return Err(Error::OutputIsInput { path: path.into(), option: "-MF" });
            }
            texts.entry(path).or_default().extend(self.rule(&name, &files));
        }
        let destination = |path: PathBuf| {
            if path == Path::new("-") { Destination::Stdout } else { Destination::File(path) }
        };
        texts.into_iter().try_for_each(|(path, text)| destination(path).write(&text))
    }

    fn rule(&self, output: &Text, files: &[Text]) -> Vec<u8> {
        let mut seen = HashSet::new();
        let names = files.iter().map(|file| escaped(file.strip_prefix(b"./").unwrap_or(file)));
        let names = Vec::from_iter(names.filter(|name| seen.insert(name.clone())));
        let targets = if self.flags.targets.is_empty() {
            escaped(output)
        } else {
            self.flags.targets.join(&b' ')
        };
        let mut rule = [&targets[..], b": ", &names.join(&b" \\\n  "[..]), b"\n"].concat();
        for header in names.iter().skip(1).filter(|_| self.flags.has_phony_targets) {
            rule.extend([&header[..], b":\n"].concat());
        }
        rule
    }
}

/// The file names in the rules that [`Job::listing_headers`](crate::job::Job::listing_headers) printed.
fn prerequisites(rule: &[u8]) -> Vec<Text> {
    let mut names = vec![Vec::new()];
    let mut rest = rule.trim_ascii_end();
    while !rest.is_empty() {
        let name = names.last_mut().expect("there is one from the start");
        let backslashes = rest.iter().take_while(|byte| **byte == b'\\').count();
        let (length, kept) = match rest[backslashes..] {
            [b'\n', ..] => (backslashes + 1, None),
            [b' ', ..] if backslashes % 2 == 0 => (backslashes + 1, None),
            [b' ', ..] => (backslashes + 1, Some(&rest[backslashes / 2 + 1..=backslashes])),
            [b'#', ..] if backslashes > 0 => (backslashes + 1, Some(&rest[1..=backslashes])),
            [b'$', b'$', ..] if backslashes == 0 => (2, Some(&rest[..1])),
            _ => (backslashes.max(1), Some(&rest[..backslashes.max(1)])),
        };
        match kept {
            Some(bytes) => name.extend(bytes),
            None => names.push(Vec::new()),
        }
        rest = &rest[length..];
    }
    let is_file = |name: &&Vec<u8>| !name.is_empty() && *name != b"target:";
    names.iter().filter(is_file).map(|name| name[..].into()).collect()
}

/// As clang and GCC write a file name for make.
fn escaped(name: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    for (at, byte) in name.iter().enumerate() {
        match byte {
            b' ' | b'\t' => {
                let backslashes = name[..at].iter().rev().take_while(|it| **it == b'\\').count();
                text.extend(std::iter::repeat_n(b'\\', backslashes + 1));
            }
            b'#' => text.push(b'\\'),
            b'$' => text.push(b'$'),
            _ => {}
        }
        text.push(*byte);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_rule_reads_back(names in prop::collection::vec(r"[a #$\\]{0,6}\.h", 0..4), gap in " | \\\\\n  ") {
            let escaped = names.iter().map(|name| [gap.as_bytes(), &escaped(name.as_bytes())].concat());
            let rule = [b"target:".to_vec(), escaped.flatten().collect(), b"\n".to_vec()].concat();
            prop_assert_eq!(prerequisites(&rule), Vec::from_iter(names.into_iter().map(Text::from)));
        }
    }

    #[test]
    fn what_make_would_misread_is_escaped() {
        assert_eq!(escaped(br"a b\ c\d#$.h"), br"a\ b\\\ c\d\#$$.h");
    }
}
