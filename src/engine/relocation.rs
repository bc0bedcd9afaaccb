//! Whether a result made in one folder serves the same tree in another.

use std::fs;

use bstr::ByteSlice;

use super::Request;
use super::key::{Root, roots, without_roots};
use crate::job::skim::{is_name_part, without_comments};
use crate::job::{Job, Product, Record, Text};

/// Through these a path can shape the code without appearing in it, as in `sizeof(__FILE__)`.
const PATH_REVEALERS: [&str; 6] = [
    "__FILE__",
    "__BASE_FILE__",
    "__builtin_FILE",
    "__PRETTY_FUNCTION__",
    "source_location",
    "assert",
];

/// Options that put paths in the output in pieces, hashed or compressed, where no search finds them.
const PATH_ENCODERS: [&str; 9] = [
    "-g",
    "-debug-info-kind",
    "-funique-internal-linkage-names",
    "-fprofile",
    "-fcoverage",
    "--coverage",
    "-fsanitize",
    "-frecord-command-line",
    "-fembed-",
];

/// Options that a path may follow with nothing between.
const PATH_OPTIONS: [&str; 7] =
    ["-I", "-include", "-imacros", "-iquote", "-isystem", "-idirafter", "-isysroot"];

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
        !records_its_invocation(&self.record.job)
            && (same_folder || !result.contains_str(&*self.record.working_folder))
            && (same_roots || self.is_placeless(result))
    }

    fn is_placeless(&self, result: &[u8]) -> bool {
        let job = without_roots(&self.request.job);
        let mut settings = job.options().chain(job.environment.values());
        // Every other product names its source, in an escaped spelling.
        job.product() == Some(Product::CodeObject)
            && self.renamed_files().all(|(old, _)| !result.contains_str(&*old))
            && !settings.any(|setting| self.depends_on_place(setting, false))
            && self
                .users_code()
                .is_some_and(|files| !files.iter().any(|code| self.depends_on_place(code, true)))
    }

    /// The source, and the headers that are not the system's.
    fn users_code(&self) -> Option<Vec<Vec<u8>>> {
        let source = self.request.contents.get(&self.request.job.source()?.content)?;
        let mut files = vec![without_comments(source)];
        for (old, _) in self.record.manifest.files() {
            let new = self.new_path(old)?;
            let is_users = |(from, _): &(Root, Root)| !from.is_system && below(old, from).is_some();
            if new != *old || !old.starts_with(b"/") || self.roots.iter().any(is_users) {
                files.push(without_comments(
                    &fs::read(self.request.working_folder.join(new.as_path())).ok()?,
                ));
            }
        }
        Some(files)
    }

    /// A text that spells out an old root may have been the true origin of a path under it.
    fn depends_on_place(&self, text: &[u8], is_code: bool) -> bool {
        let spells = |(from, _): &(Root, Root)| {
            // Any relative path may be asked for with `./` before it.
            let folder = from.folder.strip_prefix(b"./").unwrap_or(&from.folder);
            // In code, a folder's bare name is more likely a variable's.
            let counts_bare = !is_code || folder.contains(&b'/');
            let is_mention = |at: usize| {
                let (before, after) = (&text[..at], text.get(at + folder.len()));
                let starts = !before.last().is_some_and(is_name_part)
                    || PATH_OPTIONS.iter().any(|it| before.ends_with_str(it));
                starts
                    && (after == Some(&b'/') || (counts_bare && !after.is_some_and(is_name_part)))
            };
            folder == b"." || text.find_iter(folder).any(is_mention)
        };
        let mut moved = self.roots.iter().filter(|(from, to)| from != to);
        PATH_REVEALERS.iter().any(|word| has_word(text, word)) || moved.any(spells)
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

/// Whether an option puts paths or the command line in the output.
pub fn records_its_invocation(job: &Job) -> bool {
    let appended = job.environment.get("AMD_COMGR_DRIVER_OPTIONS_APPEND");
    let appended = appended.into_iter().flat_map(|options| options.split_str(" "));
    let encodes = |option: &[u8]| {
        option != b"-g0" && PATH_ENCODERS.iter().any(|start| option.starts_with_str(start))
    };
    job.options().map(|option| &**option).chain(appended).any(encodes)
}

fn below<'p>(path: &'p [u8], root: &Root) -> Option<&'p [u8]> {
    path.strip_prefix(&*root.folder).filter(|rest| rest.is_empty() || rest.starts_with(b"/"))
}

fn has_word(text: &[u8], word: &str) -> bool {
    text.find_iter(word).any(|at| !text[..at].last().is_some_and(is_name_part))
}
