//! `build --compile-commands`.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::loaded::{Compiler, Loaded};
use super::{Build, Emit, Work};
use crate::build::{
    Entry, Origin, Planner, Settings, Source, SourceKind, Unit, count_values, read_compile_commands,
};
use crate::cli::common::Common;
use crate::cli::failure::{Exit, Failure};
use crate::engine::Engine;
use crate::job::{Product, Target};
use crate::util::{Text, counted};

struct Prepared {
    path: PathBuf,
    source: Source,
    settings: Settings,
    targets: Vec<Target>,
}

impl Build {
    pub(super) fn project(
        &self,
        common: &Common,
        loaded: &Loaded,
        own: &Settings,
        database: &Path,
    ) -> Result<Exit, Failure> {
        let entries = self.selected(database)?;
        let Compiler { engine, note, .. } = loaded.get()?;
        let (mut exit, mut prepared, mut skipped) = (Exit::Done, Vec::new(), 0_u64);
        let mut notes = BTreeSet::from_iter(note.clone());
        for entry in &entries {
            let ask = |words: &[Text]| count_values(engine, words);
            let options = entry.device_options(engine.toolchain().compiler.comgr, &ask);
            let options = options.map_err(Failure::from).transpose();
            let prepare = |options: Vec<Text>| {
                self.prepare(engine, own, &entry.directory, &entry.file, &options, &mut notes)
            };
            match options.map(|options| options.and_then(prepare)) {
                Some(Ok(entry)) => prepared.push(entry),
                Some(Err(failure)) => {
                    exit = exit.max(failure.about(&Text::from(&entry.file).to_string()).report())
                }
                None => skipped += 1,
            }
        }
        if prepared.is_empty() && exit == Exit::Done {
            let message = format!("{} has nothing to compile as HIP", Text::from(database));
            return Err(Failure::usage(message));
        }
        notes.extend(
            (skipped > 0)
                .then(|| format!("skipping {} with no HIP device code", counted(skipped, "file"))),
        );

        let units = prepared.iter().map(|it| Unit {
            path: &it.path,
            content: &it.source.bytes,
            targets: &it.targets,
            product: it.settings.emit,
        });
        let planner = Planner::new(engine, own)?;
        let plan = |index: usize, target: &Target| {
            let Prepared { source, settings, path, .. } = &prepared[index];
            let plan = planner.with(settings).plan(source, target);
            plan.map_err(|error| Failure::from(error).about(&Text::from(&**path).to_string()))
        };
        let work = Work {
            units: units.collect(),
            plan: &plan,
            linker: None,
            notes: Vec::from_iter(notes),
        };
        Ok(exit.max(self.build_all(common, engine, own, work)?))
    }

    /// The entries of the files that were named, or else all.
    fn selected(&self, database: &Path) -> Result<Vec<Entry>, Failure> {
        let mut entries = read_compile_commands(database)?;
        if self.files.is_empty() {
            return Ok(entries);
        }
        let wanted = Vec::from_iter(self.files.iter().map(|file| file.canonicalize().ok()));
        let is_wanted: HashSet<&PathBuf> = wanted.iter().flatten().collect();
        let mut found = HashSet::new();
        entries.retain(|entry| {
            let path = entry.path().canonicalize().ok().filter(|it| is_wanted.contains(it));
            path.map(|path| found.insert(path)).is_some()
        });
        match self
            .files
            .iter()
            .zip(&wanted)
            .find(|(_, it)| it.as_ref().is_none_or(|it| !found.contains(it)))
        {
            Some((file, _)) => {
                let (file, database) = (Text::from(&**file), Text::from(database));
                Err(Failure::usage(format!("{database} has no entry for {file}")))
            }
            None => Ok(entries),
        }
    }

    fn prepare(
        &self,
        engine: &Engine,
        own: &Settings,
        dir: &Path,
        file: &Path,
        options: &[Text],
        notes: &mut BTreeSet<String>,
    ) -> Result<Prepared, Failure> {
        let flags = self.compile.with_defaults(options, None);
        let ask = |words: &[Text]| Ok(count_values(engine, words)?);
        let (mut settings, _) =
            flags.settings_in(dir.into(), own.emit, own.options.clone(), &ask)?;
        settings.origin = Origin::Entry;
        if flags.names_targets() || !own.flags.targets.is_empty() {
            settings.flags.targets = own.flags.targets.clone();
        }
        // Its symbols may be defined in other entries.
        if settings.flags.has_rdc() && self.emit == Emit::CodeObject {
            settings.emit = Product::Object;
        }
        let (targets, about_targets) = flags.targets(&settings, engine.toolchain())?;
        notes.extend(about_targets);
        let source = Source::read_in(dir, file, Some(SourceKind::Hip))?;
        Ok(Prepared { path: dir.join(file), source, settings, targets })
    }
}
