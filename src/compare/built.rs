//! Reads the kernels of what is built already. Only their figures are kept.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use object::FileKind;
use object::read::archive::ArchiveFile;
use walkdir::WalkDir;

use super::finding::{Comparison, Subject};
use super::pairing::{Listed, pair_up};
use super::{Error, Pair};
use crate::clang::code_object::{CodeObject, is_code_object};
use crate::clang::offload_bundle;
use crate::job::Target;
use crate::miopen::{Row, SQLITE_MAGIC, each_row, is_named_as_cache, open_to_read};
use crate::util::Text;
use crate::util::file_system::identity;
use crate::util::mapped::map_file;
use crate::util::parallel::{available_cores, map_in_parallel};

/// How many rows of a cache are decompressed at once.
const BATCH: usize = 64;
const KINDS: &str = "code object, offload bundle, HIP library or MIOpen cache";

pub fn compare_built(paths: Pair<&Path>) -> Result<Comparison, Error> {
    let read_alone = |path: &Path| {
        let mut kernels = read_file(path, path.file_name().unwrap_or_default().as_ref())?
            .ok_or_else(|| {
                bad(
                    path,
                    format!(
                        "is no {KINDS}; to build it both ways, give --old-comgr or --old-flags"
                    ),
                )
            })?;
        kernels.iter_mut().for_each(|it| it.is_alone = it.subject.args.is_none());
        Ok(kernels)
    };
    let kernels =
        paths.try_map(|path| if path.is_dir() { read_dir(path) } else { read_alone(path) })?;
    Ok(Comparison::new(pair_up(kernels).collect(), Vec::new()))
}

/// Whether it is a code object, or holds some in offload bundles.
pub fn is_built(path: &Path) -> bool {
    path.is_file() && map_file(path).is_ok_and(|bytes| holds_code(&bytes))
}

fn holds_code(bytes: &[u8]) -> bool {
    is_code_object(bytes) || bundles_in(bytes).is_some()
}

fn bundles_in(bytes: &[u8]) -> Option<&[u8]> {
    if offload_bundle::is_bundle(bytes) { Some(bytes) } else { offload_bundle::in_host_file(bytes) }
}

fn bad(path: &Path, defect: impl ToString) -> Error {
    Error::BadInput { path: path.into(), defect: defect.to_string() }
}

/// Other kinds of file are passed over, and a file with several names is read once.
fn read_dir(dir: &Path) -> Result<Vec<Listed>, Error> {
    let (mut kernels, mut seen) = (None::<Vec<Listed>>, HashSet::new());
    for entry in WalkDir::new(dir).sort_by_file_name() {
        let entry = entry.map_err(|error| Error::Unreadable {
            path: error.path().unwrap_or(dir).into(),
            source: error.into_io_error().unwrap_or(std::io::ErrorKind::Other.into()),
        })?;
        let path = entry.path();
        if path.is_file()
            && seen.insert(identity(path))
            && let Some(found) = read_file(path, path.strip_prefix(dir).unwrap_or(path))?
        {
            kernels.get_or_insert_default().extend(found);
        }
    }
    kernels.ok_or_else(|| bad(dir, format!("holds no {KINDS}")))
}

/// `None` for any other kind of file.
fn read_file(path: &Path, name: &Path) -> Result<Option<Vec<Listed>>, Error> {
    let unreadable = |source| Error::Unreadable { path: path.into(), source };
    if !fs::metadata(path).map_err(unreadable)?.is_file() {
        return Err(bad(path, "is not a regular file"));
    }
    let bytes = map_file(path).map_err(unreadable)?;
    if bytes.starts_with(SQLITE_MAGIC) {
        return read_cache(path);
    }
    let damaged = |_| bad(path, "is truncated or damaged");
    let members = match FileKind::parse(&*bytes) {
        Ok(FileKind::Archive) => {
            let members = ArchiveFile::parse(&*bytes).map_err(damaged)?.members();
            members.map(|it| it?.data(&*bytes)).collect::<Result<_, _>>().map_err(damaged)?
        }
        // It may have held kernels.
        Ok(FileKind::Elf64) => {
            object::File::parse(&*bytes).map(|_| vec![&*bytes]).map_err(damaged)?
        }
        _ => vec![&*bytes],
    };
    let mut kernels = None::<Vec<Listed>>;
    for member in members.into_iter().filter(|it| holds_code(it)) {
        let found = read_code(member, &name.into(), None).map_err(|defect| bad(path, defect))?;
        kernels.get_or_insert_default().extend(found);
    }
    Ok(kernels)
}

fn read_code(bytes: &[u8], source: &Text, args: Option<&str>) -> Result<Vec<Listed>, &'static str> {
    let mut objects = Vec::new();
    match bundles_in(bytes) {
        // The other entries are the host's, or bitcode.
        Some(bundles) => offload_bundle::each_entry(bundles, |entry| {
            if is_code_object(entry) {
                objects.push(CodeObject::read(entry));
            }
        })
        .ok_or("has an offload bundle that is truncated or damaged")?,
        None => objects.push(CodeObject::read(bytes)),
    }
    let mut kernels = Vec::new();
    for object in objects {
        let object = object.ok_or(
            "has a code object that is truncated or damaged, or lacks the metadata of version 3 and later",
        )?;
        let subject = Arc::new(Subject {
            source: source.clone(),
            args: args.map(Into::into),
            arch: object.target.unwrap_or_else(Target::none),
            compiles: Pair::default(),
        });
        kernels.extend(object.kernels.iter().map(|kernel| Listed::new(&subject, kernel)));
    }
    Ok(kernels)
}

fn read_cache(path: &Path) -> Result<Option<Vec<Listed>>, Error> {
    let damaged = |error: rusqlite::Error| bad(path, format!("cannot be read: {error}"));
    let cache = match open_to_read(path) {
        Err(_) if !is_named_as_cache(path) => return Ok(None),
        opened => opened.map_err(damaged)?,
    };
    let read_row = |row: &Row| {
        let object = row.object().map_err(|defect| defect.to_string());
        let source = Text::from(row.key.source_name());
        let read = |object: Vec<u8>| Ok(read_code(&object, &source, Some(&row.key.stable_args()))?);
        object.and_then(read).map_err(|defect| {
            bad(path, format!("has a bad row for {source} ({defect}); see `prewarm --check`"))
        })
    };
    let (mut read, mut batch, threads) = (Vec::new(), Vec::new(), available_cores());
    let add = |row| {
        batch.push(row);
        if batch.len() == BATCH {
            read.extend(map_in_parallel(&std::mem::take(&mut batch), threads, read_row));
        }
        Ok(())
    };
    each_row(&cache, add).map_err(damaged)?;
    read.extend(map_in_parallel(&batch, threads, read_row));
    let rows: Result<Vec<_>, _> = read.into_iter().collect();
    Ok(Some(rows?.into_iter().flatten().collect()))
}
