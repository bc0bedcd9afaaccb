//! Reuses a result for the same tree in another directory.
//!
//! A path can affect code in many ways, from `sizeof(__FILE__)` to a lambda's name. So the front
//! end runs for both the old and the new paths, and must produce the same IR.

use bstr::ByteSlice;

use super::equivalence::makes_object;
use super::key::{Root, roots};
use super::{Engine, Error, Finished, Request};
use crate::clang::ir::has_assembler_directive;
use crate::deps::{Dependency, FileState, Manifest};
use crate::job::{Record, Shortcut};
use crate::util::Text;

impl Engine {
    /// The stored result of this job at other paths, if it is proven valid for these.
    pub(super) fn relocated(&self, request: &Request) -> Result<Option<Finished>, Error> {
        if !makes_object(&request.job) || !request.may_take(Shortcut::Relocation) {
            return Ok(None);
        }
        let stored = self.stored_success(request, |record| record.job != request.job)?;
        let Some((candidate, record)) = stored else { return Ok(None) };
        let Some(Finished { record, result: Some(result), .. }) =
            self.serve(candidate.id, record)?
        else {
            return Ok(None);
        };
        let relocation = Relocation::between(&record, request);
        let Some(manifest) = relocation.manifest() else { return Ok(None) };
        // The manifest matches, so the files at the new paths can replace those at the old ones.
        let overlay: Vec<(Text, Text)> =
            relocation.moved().map(|(then, new)| (then.path.clone(), new)).collect();
        let there = Request { job: record.job.clone(), ..request.clone() };
        let Some((own, old)) = self.same_ir(request, &there, &overlay)? else { return Ok(None) };

        // `#include "/old/tree/x.h"` seems to have moved with the tree, but has not.
        let was_read_here = |(then, new): (&Dependency, Text)| {
            !matches!(then.state, FileState::Content(_))
                || own.run.manifest.files().any(|(path, _)| *path == new)
        };
        let is_proved = relocation.moved().all(was_read_here)
            && manifest.agrees_with(&own.run.manifest)
            && !has_assembler_directive(own.ir())
            && relocation.rename_files(&old.diagnostics()) == own.diagnostics()
            && !relocation.renamed_files().any(|(old, _)| result.contains_str(&*old));
        if !is_proved {
            return Ok(None);
        }
        let moved = Record { manifest, ..record.clone() };
        self.adopt(request, moved, Some(own), Shortcut::Relocation, |log| {
            relocation.rename_files(log)
        })
    }
}

/// How the paths of a stored job map to those of a request.
pub struct Relocation<'a> {
    record: &'a Record,
    request: &'a Request,
    /// Pairs of an old root and a new one.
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

    /// The path that the compiler would access now, or `None` if several roots make that ambiguous.
    pub fn new_path(&self, old: &Text) -> Option<Text> {
        let moved = |(from, to): &(Root, Root)| {
            let below = old.strip_prefix(&*from.0)?;
            (below.is_empty() || below.starts_with(b"/")).then(|| Text::concat(&[&to.0, below]))
        };
        let mut paths = self.roots.iter().filter_map(moved);
        match paths.next() {
            Some(first) => paths.all(|other| other == first).then_some(first),
            None => Some(old.clone()),
        }
    }

    /// The stored job's manifest, with the paths that it has here.
    pub fn manifest(&self) -> Option<Manifest> {
        let moved = |then: &Dependency| {
            Some(Dependency { path: self.new_path(&then.path)?, ..then.clone() })
        };
        let dependencies =
            self.record.manifest.dependencies.iter().map(moved).collect::<Option<_>>()?;
        Some(self.record.manifest.with_dependencies(dependencies))
    }

    /// The dependencies whose paths have changed, each with its new path.
    pub fn moved(&self) -> impl Iterator<Item = (&'a Dependency, Text)> {
        let dependencies = self.record.manifest.dependencies.iter();
        dependencies
            .filter_map(|then| Some((then, self.new_path(&then.path)?)))
            .filter(|(then, new)| then.path != *new)
    }

    fn renamed_files(&self) -> impl Iterator<Item = (Text, Text)> {
        let headers = self.moved().filter(|(then, _)| matches!(then.state, FileState::Content(_)));
        let source = (self.record.job.source_name(), self.request.job.source_name());
        let source = Some(source).filter(|(old, new)| old != new);
        headers.map(|(then, new)| (then.path.clone(), new)).chain(source)
    }

    /// Makes a stored log's diagnostics name the files that the user is compiling now.
    fn rename_files(&self, log: &[u8]) -> Vec<u8> {
        let renamed: Vec<(Text, Text)> = self.renamed_files().collect();
        let rename = |line: &[u8]| {
            let rest = line.strip_prefix(b"In file included from ").unwrap_or(line);
            let lead = &line[..line.len() - rest.len()];
            let with_new_name = |(old, new): &(Text, Text)| {
                let tail = rest.strip_prefix(&**old).filter(|tail| tail.starts_with(b":"))?;
                Some([lead, new, tail].concat())
            };
            renamed.iter().find_map(with_new_name).unwrap_or_else(|| line.to_vec())
        };
        log.lines_with_terminator().flat_map(rename).collect()
    }
}
