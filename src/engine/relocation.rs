//! Whether a result made in one folder serves the same tree in another.

use std::fs;

use bstr::ByteSlice;

use super::Request;
use super::key::{Root, roots, without_roots};
use crate::job::{Product, Record, Text};

/// Through these a path can shape the code without appearing in it, as in `sizeof(__FILE__)`.
const PATH_REVEALERS: [&str; 6] = [
    "__FILE__",
    "__BASE_FILE__",
    "__builtin_FILE",
    "__PRETTY_FUNCTION__",
    "source_location",
    "assert",
];

pub struct Relocation<'a> {
    record: &'a Record,
    request: &'a Request,
    /// Each root as it was and as it is.
    roots: Vec<(Root, Root)>,
}

impl<'a> Relocation<'a> {
    /// The two must have one key.
    pub fn between(record: &'a Record, request: &'a Request) -> Self {
        Self {
            record,
            request,
            roots: roots(&record.job).into_iter().zip(roots(&request.job)).collect(),
        }
    }

    /// The path that the compiler would ask for now; none if that depends on which of several
    /// roots it was built from.
    pub fn new_path(&self, old: &Text) -> Option<Text> {
        let moved =
            |(from, to): &(Root, Root)| Some(Text::concat(&[&to.folder, below(old, from)?]));
        let mut paths = self.roots.iter().filter_map(moved);
        match paths.next() {
            Some(first) => paths.all(|other| other == first).then_some(first),
            None => Some(old.clone()),
        }
    }

    /// Whether the compiler would give this very result here, given that the manifest holds.
    pub fn keeps(&self, result: &[u8]) -> bool {
        let same_roots = self.record.job == self.request.job;
        let same_folder = self.record.working_folder.as_path() == self.request.working_folder;
        if same_roots && same_folder {
            return true;
        }
        !self.has_debug_information()
            && (same_folder || !result.contains_str(&*self.record.working_folder))
            && (same_roots || self.is_placeless(result))
    }

    /// Such information names the folders, in pieces and perhaps compressed.
    fn has_debug_information(&self) -> bool {
        let job = &self.record.job;
        let appended = job.environment.get("AMD_COMGR_DRIVER_OPTIONS_APPEND");
        let appended = appended.into_iter().flat_map(|options| options.split_str(" "));
        let asks_for_it = |option: &[u8]| {
            (option.starts_with(b"-g") && option != b"-g0")
                || option.starts_with(b"-debug-info-kind")
        };
        job.options().map(|option| &**option).chain(appended).any(asks_for_it)
    }

    fn is_placeless(&self, result: &[u8]) -> bool {
        // Every other product names its source, in an escaped spelling.
        self.record.job.product() == Some(Product::CodeObject)
            && self.renamed_files().all(|(old, _)| !result.contains_str(&*old))
            && self
                .texts()
                .is_some_and(|texts| !texts.iter().any(|text| self.depends_on_place(text)))
    }

    /// The user's own words: options, variables, the source, and the headers under their roots.
    fn texts(&self) -> Option<Vec<Vec<u8>>> {
        let job = without_roots(&self.request.job);
        let mut texts: Vec<Vec<u8>> =
            job.options().chain(job.environment.values()).map(|text| text.to_vec()).collect();
        texts.push(self.request.contents.get(&job.source()?.content)?.to_vec());
        for (old, _) in self.record.manifest.files() {
            let new = self.new_path(old)?;
            let is_users = |(from, _): &(Root, Root)| !from.is_system && below(old, from).is_some();
            if new != *old || !old.starts_with(b"/") || self.roots.iter().any(is_users) {
                texts.push(fs::read(self.request.working_folder.join(new.as_path())).ok()?);
            }
        }
        Some(texts)
    }

    /// A text that spells out an old root may have been the true origin of a path under it.
    fn depends_on_place(&self, text: &[u8]) -> bool {
        let spells = |(from, to): &(Root, Root)| {
            // Any relative path may be asked for with `./` before it.
            let folder = from.folder.strip_prefix(b"./").unwrap_or(&from.folder);
            from != to && (folder == b"." || text.contains_str([folder, b"/"].concat()))
        };
        PATH_REVEALERS.iter().any(|word| has_word(text, word)) || self.roots.iter().any(spells)
    }

    fn renamed_files(&self) -> impl Iterator<Item = (Text, Text)> {
        let headers = self
            .record
            .manifest
            .files()
            .filter_map(|(old, _)| Some((old.clone(), self.new_path(old)?)));
        let source = (self.record.job.source_name(), self.request.job.source_name());
        headers.chain([source]).filter(|(old, new)| old != new)
    }

    /// Makes stored diagnostics name the files that the user is compiling now.
    pub fn rename_files(&self, diagnostics: Vec<u8>) -> Vec<u8> {
        let renamed: Vec<(Text, Text)> = self.renamed_files().collect();
        let rename = |line: &[u8]| {
            let rest = line.strip_prefix(b"In file included from ").unwrap_or(line);
            let lead = &line[..line.len() - rest.len()];
            let with_new_name = |(old, new): &(Text, Text)| {
                Some(
                    [lead, new, rest.strip_prefix(&**old).filter(|tail| tail.starts_with(b":"))?]
                        .concat(),
                )
            };
            renamed.iter().find_map(with_new_name).unwrap_or_else(|| line.to_vec())
        };
        diagnostics.lines_with_terminator().flat_map(rename).collect()
    }
}

fn below<'p>(path: &'p [u8], root: &Root) -> Option<&'p [u8]> {
    path.strip_prefix(&*root.folder).filter(|rest| rest.is_empty() || rest.starts_with(b"/"))
}

fn has_word(text: &[u8], word: &str) -> bool {
    let ends_a_name =
        |at: usize| at > 0 && (text[at - 1].is_ascii_alphanumeric() || text[at - 1] == b'_');
    text.find_iter(word).any(|at| !ends_a_name(at))
}
