//! `original/`: the user's files as they were when the compiler crashed.

use std::path::{Component, Path, PathBuf};

use crate::job::{DataKind, Record};
use crate::recipe::BUILTIN_HEADER;
use crate::recipe::opencl_header::STUB_HEADER;
use crate::store::{self, Store};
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

/// Applies to headers that are passed to comgr by name.
pub fn is_users_header(name: &str) -> bool {
    ![BUILTIN_HEADER, STUB_HEADER].contains(&name)
}

/// The source and its headers relative to their common directory, the precompiled header, and the
/// log.
pub fn files(
    record: &Record,
    toolchain: &Toolchain,
    store: &Store,
) -> Result<Vec<(PathBuf, Vec<u8>)>, store::Error> {
    let name = record.job.source_name();
    let source = record.job.source().map(|source| (&name, source.content));
    let placed: Vec<_> = source
        .into_iter()
        .chain(users_files(record, toolchain))
        .map(|(path, digest)| (absolute(record, path), digest))
        .collect();
    let holds_all = |dir: &&Path| placed.iter().all(|(path, _)| path.starts_with(dir));
    let root = placed
        .first()
        .and_then(|(source, _)| source.ancestors().skip(1).find(holds_all))
        .unwrap_or(Path::new("/"));

    let mut files = vec![("comgr.log".into(), store.whole_log(record)?)];
    for (path, digest) in &placed {
        // A file that was too large to keep is left out.
        files.extend(
            store
                .blob(*digest)
                .ok()
                .map(|bytes| (path.strip_prefix(root).unwrap_or(path).into(), bytes)),
        );
    }
    if let Some(header) = record.job.precompiled_header() {
        files.push((PRECOMPILED_HEADER.into(), store.blob(header.content)?));
    }
    Ok(files)
}

pub const PRECOMPILED_HEADER: &str = "header.pch";

/// Removes `..`, so that the path cannot escape the output directory.
fn absolute(record: &Record, path: &Text) -> PathBuf {
    let mut plain = PathBuf::from("/");
    for component in record.working_dir.as_path().join(path.as_path()).components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => _ = plain.pop(),
            _ => {}
        }
    }
    plain
}
