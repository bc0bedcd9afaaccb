//! Reads the inputs that `compare` builds both ways.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Compare;
use crate::build::{Settings, Source, SourceKind};
use crate::cli::build::replay::open_recording;
use crate::cli::common::Common;
use crate::cli::compile_flags::{CompileFlags, without_repeats};
use crate::cli::failure::Failure;
use crate::cli::miopen_flags::read_keys;
use crate::cli::{print, project};
use crate::compare::{Pair, is_built};
use crate::engine::Engine;
use crate::job::Target;
use crate::miopen::{CAPTURE_FORMAT, Keys, Miopen, cache_files};
use crate::prewarm::InputOptions;
use crate::recording::{self, Recording};
use crate::util::{Notice, Text};

/// One side's compiler, with its flags as they were given and as they were parsed.
pub struct Side {
    pub engine: Engine,
    pub flags: CompileFlags,
    pub settings: Settings,
}

pub struct Unit {
    pub name: Text,
    pub source: Source,
    pub targets: Vec<Target>,
    /// Those of its entry in a compilation database.
    pub settings: Option<Pair<Settings>>,
}

#[derive(Default)]
pub struct Inputs {
    pub units: Vec<Unit>,
    pub recordings: Vec<Recording>,
    pub miopen: Option<(Keys, Miopen)>,
}

impl Compare {
    /// A bad input stops the command, since a comparison of the rest could pass `--check`.
    pub(super) fn read_inputs(
        &self,
        common: &Common,
        paths: &[PathBuf],
        sides: &Pair<Side>,
    ) -> Result<Inputs, Failure> {
        let (mut inputs, mut notes) = (Inputs::default(), BTreeSet::new());
        let Side { engine, flags, settings } = &sides.new;
        let mut of_miopen = Vec::new();
        if let Some(database) = &self.compile_commands {
            inputs.units = entries(database, paths, sides, &mut notes)?;
        }
        for path in without_repeats(paths).filter(|_| self.compile_commands.is_none()) {
            let kind = settings.flags.language.or(SourceKind::of_extension(path));
            if recording::FORMAT.is_of(path) {
                inputs.recordings.push(open_recording(path)?);
            } else if path.ends_with("compile_commands.json") {
                return Err(Failure::usage(format!(
                    "give {} as --compile-commands",
                    Text::from(path)
                )));
            } else if let Some(Ok(caches)) = path.is_dir().then(|| cache_files(path)) {
                of_miopen.extend(caches);
            } else if is_built(path) || path.is_dir() {
                return Err(Failure::usage(format!(
                    "{} is not a source, a recording or a capture; to compare what is built already, give only OLD and NEW",
                    Text::from(path)
                )));
            } else if kind.is_none() || CAPTURE_FORMAT.is_of(path) {
                of_miopen.push(path.clone());
            } else {
                let source = Source::read(path, kind)?;
                let (targets, about_targets) = flags.targets(settings, engine.toolchain())?;
                notes.extend(about_targets);
                inputs.units.push(Unit { name: path.into(), source, targets, settings: None });
            }
        }
        if !of_miopen.is_empty() {
            let options = self.miopen.input_options(common, flags.named_targets());
            // Both sides get the same sources, whichever MIOpen wrote a log.
            let options = InputOptions { allows_mismatch: true, ..options };
            let notify = |notice| match notice {
                Notice::Miss(_) => {}
                other => print::notice(other),
            };
            let keys = read_keys(common, &options, &of_miopen, self.threads(), notify)?;
            let miopen = options.open_miopen(&keys, &print::notice)?;
            inputs.miopen = Some((keys, miopen));
        }
        notes.into_iter().for_each(print::note);
        Ok(inputs)
    }
}

fn entries(
    database: &Path,
    files: &[PathBuf],
    sides: &Pair<Side>,
    notes: &mut BTreeSet<String>,
) -> Result<Vec<Unit>, Failure> {
    let mut units = Vec::new();
    for entry in project::entries(database, files)? {
        let mut read = || {
            let settings = (sides.as_ref())
                .try_map(|it| project::settings(&entry, &it.engine, &it.flags, &it.settings))?;
            let Some(settings) = settings.both() else { return Ok(None) };
            let (targets, about) =
                sides.new.flags.targets(&settings.new, sides.new.engine.toolchain())?;
            notes.extend(about);
            let (name, source) = (Text::from(&entry.file), project::source(&entry)?);
            Ok(Some(Unit {
                name,
                source,
                targets,
                settings: Some(settings.map(Settings::unlinked_if_rdc)),
            }))
        };
        units.extend(read().map_err(|it: Failure| it.about(&Text::from(&entry.file).to_string()))?);
    }
    Ok(units)
}
