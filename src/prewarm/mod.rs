//! Builds MIOpen's kernel cache ahead of time: reads the keys, compiles each, and writes the files.

mod builder;
mod inputs;
pub mod repair;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

pub use builder::{Builder, KernelOutcome, Report};
pub use inputs::{InputOptions, Progress};

use crate::miopen::{Error, KernelPlanner, Keys, Output};
use crate::util::file_system::shared_kind;
use crate::util::write::prepare_dir;
use crate::util::{Notice, Shard, Text};

pub struct Prewarm<'a> {
    pub builder: Builder<'a>,
    /// Without one, only the store is filled.
    output: Option<Output>,
}

#[derive(Default)]
pub struct Published {
    /// Each with its count of rows.
    pub files: Vec<(PathBuf, u32)>,
    /// Each with its count of results from the store.
    pub find_files: Vec<(PathBuf, usize)>,
    /// The shell command that makes MIOpen use them.
    pub export: Option<String>,
}

pub struct PrewarmOptions<'a> {
    pub out: Option<&'a Path>,
    pub is_system: bool,
    pub shard: Option<Shard>,
    pub threads: NonZeroUsize,
}

impl<'a> Prewarm<'a> {
    /// Checks the targets and the output first, so that a long build is not wasted.
    pub fn new(
        planner: &'a KernelPlanner,
        keys: &'a Keys,
        options: &PrewarmOptions,
        notify: &dyn Fn(Notice),
    ) -> Result<Self, Error> {
        for gpu in &keys.gpus {
            planner.engine.toolchain().check(&gpu.target)?;
        }
        let mut output = None;
        if let Some(out) = options.out.filter(|_| !keys.gpus.is_empty()) {
            let dir = dir_for_shard(out, options.shard, notify);
            let prepared =
                output.insert(Output::prepare(&dir, options.is_system, planner, &keys.gpus)?);
            prepare_dir(&dir).map_err(|error| Error::unwritable(error.path, error.source))?;
            for warning in prepared.warnings(planner.miopen, &keys.gpus) {
                notify(Notice::Warning(warning.into()));
            }
        }
        let warnings = [planner.mismatch(), planner.unchecked_release()];
        warnings.into_iter().flatten().map(Notice::Warning).for_each(notify);
        Ok(Self { builder: Builder::new(planner, keys, options.threads), output })
    }

    /// Reports each key as it ends, with the file that it will go to.
    pub fn run(&self, mut report: impl FnMut(Report, Option<&Path>)) -> Result<Published, Error> {
        let Some(output) = &self.output else {
            return self.builder.run(|ended| report(ended, None)).map(|()| Published::default());
        };
        self.builder.run(|ended| {
            let files = output.files(ended.gpu);
            report(ended, files.first().map(PathBuf::as_path));
        })?;
        let files = output.publish(self.builder.worklist, self.builder.gpus)?;
        let find_files = output.publish_find_results(self.builder.planner, self.builder.gpus)?;
        Ok(Published { files, find_files, export: Some(output.export()) })
    }
}

/// Shards on several hosts must not write to one file.
fn dir_for_shard(out: &Path, shard: Option<Shard>, notify: &dyn Fn(Notice)) -> PathBuf {
    let Some((Shard { index, count }, kind)) = shard.zip(shared_kind(out)) else {
        return out.into();
    };
    notify(Notice::Note(format!(
        "{} is on {kind}, so this shard gets its own directory in it; when all are done, run once more \
         without --shard",
        Text::from(out)
    )));
    out.join(format!("shard-{index}-of-{count}"))
}
