//! A recorded job's intermediate files: those that its stages wrote, and those made on demand.

use super::lookup::unless_damaged;
use super::{Engine, Error};
use crate::job::{Job, Limits, Product, Record};
use crate::sandbox::{Run, Task};
use crate::store::{self, Store};

pub enum Temp {
    Stored(Vec<u8>),
    /// No stage wrote it, but replaying this job would.
    Derivable(Job),
}

/// Each form that the job's source took, as far as the job got.
pub fn stored_temps(store: &Store, record: &Record) -> Result<Vec<(Product, Temp)>, store::Error> {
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
    let mut temps = Vec::new();
    for product in [Preprocessed, Bitcode, Ir, Assembly, Object, CodeObject] {
        if let Some(output) = written(product) {
            temps.push((product, Temp::Stored(store.blob(output.content)?)));
        } else if was_reached(product) {
            temps
                .extend(record.job.stopping_at(product).map(|job| (product, Temp::Derivable(job))));
        }
    }
    Ok(temps)
}

impl Engine<'_> {
    /// Runs `job`, a variant of the record's, on the files as they were then.
    pub fn replay(&self, record: &Record, job: &Job, limits: Limits) -> Result<Run, Error> {
        let mut contents = self.store.inputs_of(job)?;
        for (_, digest) in record.manifest.files() {
            // A file that was too large to keep is read from where it is now.
            unless_damaged(self.store.blob(digest))?.map(|bytes| contents.add(bytes));
        }
        let task = Task::new(job, &contents, record.working_dir.as_path(), limits);
        self.run(Task { replay: Some(&record.manifest), ..task })
    }
}
