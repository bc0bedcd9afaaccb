//! A recorded job's intermediate files: those that its stages wrote, and those made on demand.

use std::path::Path;

use super::{Engine, Error, Replay};
use crate::clang::log;
use crate::job::{Job, Limits, Product, Record};
use crate::store::Store;
use crate::util::write::{prepare_dir, write_output};
use crate::util::{CancelToken, Digest, Notice, Text};

/// Writes them into a directory.
pub struct Temps<'a> {
    record: &'a Record,
    dir: &'a Path,
    /// What no stage wrote, each with the job that produces it.
    to_replay: Vec<(Product, Job)>,
    /// The files written so far.
    pub files: Vec<Text>,
}

impl<'a> Temps<'a> {
    pub fn write_stored(store: &Store, record: &'a Record, dir: &'a Path) -> Result<Self, Error> {
        prepare_dir(dir)?;
        let mut temps = Self { record, dir, to_replay: Vec::new(), files: Vec::new() };
        if let Some(source) = record.job.source() {
            // Not under its own name, which `--temps .` would overwrite.
            let extension = source.name.as_path().extension().unwrap_or_default();
            temps
                .write(&format!("source.{}", extension.display()), &store.blob(source.content)?)?;
        }
        for (product, stored) in reached_products(record) {
            match stored {
                Some(digest) => temps.write(product.extension(), &store.blob(digest)?)?,
                None => temps
                    .to_replay
                    .extend(record.job.stopping_at(product).map(|job| (product, job))),
            }
        }
        Ok(temps)
    }

    pub fn needs_replay(&self) -> bool {
        !self.to_replay.is_empty()
    }

    pub fn write_replayed(
        &mut self,
        engine: &Engine,
        limits: Limits,
        notify: impl Fn(Notice),
    ) -> Result<(), Error> {
        if engine.toolchain().compiler.content != self.record.compiler.content {
            notify(Notice::Warning(
                "the files that no stage wrote are made by another comgr than the job's".into(),
            ));
        }
        let replay = Replay::load(engine.store(), self.record, limits, CancelToken::default())?;
        for (product, job) in std::mem::take(&mut self.to_replay) {
            let run = replay.run(engine, &job)?;
            match run.result() {
                Some(bytes) => self.write(product.extension(), bytes)?,
                None => notify(Notice::Note(format!(
                    "no .{} file: {}",
                    product.extension(),
                    log::reason(&run.outcome, &run.log)
                ))),
            }
        }
        Ok(())
    }

    fn write(&mut self, extension: &str, bytes: &[u8]) -> Result<(), Error> {
        let name = self.record.job.source().and_then(|source| source.name.as_path().file_name());
        let file = self.dir.join(name.unwrap_or("job".as_ref())).with_extension(extension);
        write_output(&file, bytes)?;
        self.files.push(file.into());
        Ok(())
    }
}

/// Each form that the job's source reached, with its blob if a stage wrote it.
fn reached_products(record: &Record) -> Vec<(Product, Option<Digest>)> {
    use Product::*;
    let actions = &record.job.actions;
    let written = |product| {
        record.outputs.iter().rfind(|output| actions[output.action].product() == Some(product))
    };
    let was_reached = |product| match product {
        // An action that goes straight to an object may well have got this far.
        Bitcode => actions.iter().all(|action| action.product() != Some(Bitcode)),
        Assembly => written(Object).is_some(),
        _ => product == Preprocessed,
    };
    [Preprocessed, Bitcode, Ir, Assembly, Object, CodeObject]
        .map(|product| (product, written(product).map(|output| output.content)))
        .into_iter()
        .filter(|(product, stored)| stored.is_some() || was_reached(*product))
        .collect()
}
