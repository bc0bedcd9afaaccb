//! `original/`: the user's files as they were when the compiler crashed.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::preprocessed::{is_users_header, line_marker};
use crate::engine::Engine;
use crate::job::{DataKind, Record};
use crate::toolchain::Toolchain;
use crate::util::{Digest, Text};

const SYSTEM_DIRS: [&str; 6] = ["/usr", "/etc", "/lib", "/..", "/opt/rocm", "/proc"];

pub fn users_files<'a>(
    record: &'a Record,
    toolchain: &Toolchain,
) -> impl Iterator<Item = (&'a Text, Digest)> + use<'a> {
    let foreign: Vec<Text> =
        toolchain.dirs().into_iter().chain(SYSTEM_DIRS.map(Text::from)).collect();
    // A project in /usr/src is still the user's.
    let own = record
        .job
        .source_name()
        .as_path()
        .parent()
        .filter(|dir| dir.components().count() > 2)
        .map(PathBuf::from);
    let read = record.manifest.files().filter(move |(path, _)| {
        let is_in = |dir: &Path| path.as_path().starts_with(dir);
        own.as_deref().is_some_and(is_in) || !foreign.iter().any(|dir| is_in(dir.as_path()))
    });
    let passed =
        record.job.inputs.iter().filter(|input| {
            input.kind == DataKind::Include && is_users_header(&input.name.lossy())
        });
    passed.map(|input| (&input.name, input.content)).chain(read)
}

/// The source and its headers, by their absolute paths. One that was too large to keep is left out.
pub fn stored(record: &Record, engine: &Engine) -> Vec<(PathBuf, Vec<u8>)> {
    let name = record.job.source_name();
    let source = record.job.source().map(|source| (&name, source.content));
    let file = |(path, digest): (&Text, Digest)| {
        Some((
            absolute(record.working_dir.as_path(), path.as_path()),
            engine.store().blob(digest).ok()?,
        ))
    };
    source.into_iter().chain(users_files(record, engine.toolchain())).filter_map(file).collect()
}

/// The same from the disk, for a source that was preprocessed in `dir`.
pub fn included(dir: &Path, source: &Path, preprocessed: &str) -> Vec<(PathBuf, Vec<u8>)> {
    let markers = preprocessed.lines().filter_map(line_marker);
    let headers = markers
        .filter(|(_, flags)| flags.trim() == "1")
        .map(|(file, _)| absolute(dir, file.as_ref()));
    let source = absolute(dir, source);
    let is_users = |path: &PathBuf| {
        path.parent() == source.parent() || !SYSTEM_DIRS.iter().any(|dir| path.starts_with(dir))
    };
    let headers = BTreeSet::from_iter(headers.filter(is_users).filter(|path| path.is_file()));
    let paths = [source.clone()].into_iter().chain(headers);
    paths.filter_map(|path| fs::read(&path).ok().map(|bytes| (path, bytes))).collect()
}

/// With their paths relative to their common directory.
pub fn relative(files: Vec<(PathBuf, Vec<u8>)>) -> Vec<(PathBuf, Vec<u8>)> {
    let holds_all = |dir: &&Path| files.iter().all(|(path, _)| path.starts_with(dir));
    let root = files.first().and_then(|(source, _)| source.ancestors().skip(1).find(holds_all));
    let root = PathBuf::from(root.unwrap_or(Path::new("/")));
    let below = |path: PathBuf| path.strip_prefix(&root).unwrap_or(&path).into();
    files.into_iter().map(|(path, bytes)| (below(path), bytes)).collect()
}

pub const PRECOMPILED_HEADER: &str = "header.pch";

/// Removes `..`, so that the path cannot escape the output directory.
fn absolute(dir: &Path, path: &Path) -> PathBuf {
    let mut plain = PathBuf::from("/");
    for component in dir.join(path).components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => _ = plain.pop(),
            _ => {}
        }
    }
    plain
}
