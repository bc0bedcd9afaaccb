//! `build --compile-commands`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::loaded::{Compiler, Loaded};
use super::{Build, Emit, Work};
use crate::build::{Entry, Planner, Settings, Source, Unit};
use crate::cli::common::Common;
use crate::cli::failure::{Exit, Failure};
use crate::cli::project;
use crate::engine::Engine;
use crate::job::Target;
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
        let entries = project::entries(database, &self.files)?;
        let Compiler { engine, note, .. } = loaded.get()?;
        let (mut exit, mut prepared, mut skipped) = (Exit::Done, Vec::new(), 0_u64);
        let mut notes = BTreeSet::from_iter(note.clone());
        for entry in &entries {
            match self.prepare(engine, own, entry, &mut notes).transpose() {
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

    /// `None` for an entry with no HIP device code.
    fn prepare(
        &self,
        engine: &Engine,
        own: &Settings,
        entry: &Entry,
        notes: &mut BTreeSet<String>,
    ) -> Result<Option<Prepared>, Failure> {
        let Some(mut settings) = project::settings(entry, engine, &self.compile, own)? else {
            return Ok(None);
        };
        if self.emit == Emit::CodeObject {
            settings = settings.unlinked_if_rdc();
        }
        let (targets, about_targets) = self.compile.targets(&settings, engine.toolchain())?;
        notes.extend(about_targets);
        let (path, source) = (entry.directory.join(&entry.file), project::source(entry)?);
        Ok(Some(Prepared { path, source, settings, targets }))
    }
}
