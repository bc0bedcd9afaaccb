//! The entries of `--compile-commands`, which `build` and `compare` share.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::compile_flags::CompileFlags;
use super::failure::Failure;
use crate::build::{
    Entry, Error, Origin, Settings, Source, SourceKind, count_values, read_compile_commands,
};
use crate::engine::Engine;
use crate::util::Text;

/// Those of the files that were named, or else all.
pub fn entries(database: &Path, files: &[PathBuf]) -> Result<Vec<Entry>, Failure> {
    let mut entries = read_compile_commands(database)?;
    if files.is_empty() {
        return Ok(entries);
    }
    let wanted = Vec::from_iter(files.iter().map(|file| file.canonicalize().ok()));
    let is_wanted: HashSet<&PathBuf> = wanted.iter().flatten().collect();
    let mut found = HashSet::new();
    entries.retain(|entry| {
        let path = entry.path().canonicalize().ok().filter(|it| is_wanted.contains(it));
        path.map(|path| found.insert(path)).is_some()
    });
    match files.iter().zip(&wanted).find(|(_, it)| it.as_ref().is_none_or(|it| !found.contains(it)))
    {
        Some((file, _)) => {
            let (file, database) = (Text::from(&**file), Text::from(database));
            Err(Failure::usage(format!("{database} has no entry for {file}")))
        }
        None => Ok(entries),
    }
}

/// The entry's flags and then the user's, of which `own` was made. `None` if it has no HIP device code.
pub fn settings(
    entry: &Entry,
    engine: &Engine,
    flags: &CompileFlags,
    own: &Settings,
) -> Result<Option<Settings>, Failure> {
    let ask = |words: &[Text]| count_values(engine, words);
    let Some(options) = entry.device_options(engine.toolchain().compiler.comgr, &ask)? else {
        return Ok(None);
    };
    let flags = flags.with_defaults(&options, None);
    let dir = entry.directory.clone();
    let (mut settings, _) =
        flags.settings_in(dir, own.emit, own.options.clone(), &|words| Ok(ask(words)?))?;
    settings.origin = Origin::Entry;
    if !flags.named_targets().is_empty() || !own.flags.targets.is_empty() {
        settings.flags.targets = own.flags.targets.clone();
    }
    Ok(Some(settings))
}

pub fn source(entry: &Entry) -> Result<Source, Error> {
    Source::read_in(&entry.directory, &entry.file, Some(SourceKind::Hip))
}
