//! Runs variants of a recorded job on its files as they were then. Nothing is stored.

use super::{Engine, Error};
use crate::job::{Job, Limits, Record};
use crate::sandbox::{Run, Task};
use crate::store::{Store, unless_damaged};
use crate::util::{CancelToken, Contents};

#[derive(Clone)]
pub struct Replay<'a> {
    pub record: &'a Record,
    /// The job's inputs and the files that it read.
    pub contents: Contents,
    pub limits: Limits,
    pub cancel: CancelToken,
}

impl<'a> Replay<'a> {
    pub fn load(
        store: &Store,
        record: &'a Record,
        limits: Limits,
        cancel: CancelToken,
    ) -> Result<Self, Error> {
        let mut contents = store.inputs_of(&record.job)?;
        for (_, digest) in record.manifest.files() {
            // A file that was too large to keep is read from where it is now.
            unless_damaged(store.blob(digest))?
                .map(|bytes| contents.add_hashed(digest, bytes.into()));
        }
        Ok(Self { record, contents, limits, cancel })
    }

    pub fn run(&self, engine: &Engine, job: &Job) -> Result<Run, Error> {
        let task = Task::new(job, &self.contents, self.record.working_dir.as_path(), self.limits);
        engine.runner().run(Task {
            replay: Some(&self.record.manifest),
            cancel: Some(&self.cancel),
            ..task
        })
    }
}
