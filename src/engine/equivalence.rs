//! Proves that two jobs have the same result: their front ends produce the same IR, and the later
//! stages get the same options.

use std::collections::BTreeSet;

use super::{Engine, Error, Finished, Request};
use crate::clang::{ir, log};
use crate::job::{Job, Language, Product, Record, Shortcut};
use crate::sandbox::{Run, Task};
use crate::util::Text;
use crate::util::parallel::both;

/// A run of a job's front end alone.
pub struct FrontEnd {
    pub run: Run,
    pub shortcuts: BTreeSet<Shortcut>,
}

impl FrontEnd {
    pub fn ir(&self) -> &[u8] {
        self.run.result().unwrap_or_default()
    }

    pub fn diagnostics(&self) -> Vec<u8> {
        log::diagnostics(&self.run.log)
    }
}

/// Every other product contains its source's path or the macros themselves.
pub fn makes_object(job: &Job) -> bool {
    matches!(job.product(), Some(Product::Object | Product::CodeObject))
}

impl Engine {
    /// Runs both front ends, and returns them if their IR is equal. `overlay` applies to `other`.
    pub(super) fn same_ir(
        &self,
        request: &Request,
        other: &Request,
        overlay: &[(Text, Text)],
    ) -> Result<Option<(FrontEnd, FrontEnd)>, Error> {
        let (own, others) =
            both(|| self.front_end(request, &[]), || self.front_end(other, overlay));
        Ok(own?.zip(others?).filter(|(own, others)| ir::is_same(own.ir(), others.ir())))
    }

    /// Returns `None` unless the front end succeeds on a single source, and is cacheable.
    pub(super) fn front_end(
        &self,
        request: &Request,
        overlay: &[(Text, Text)],
    ) -> Result<Option<FrontEnd>, Error> {
        // Only one source's IR is compared.
        let has_one_source = request.job.inputs.iter().filter(|it| it.is_source()).count() == 1;
        let Some(mut job) = request.job.front_end_only().filter(|_| has_one_source) else {
            return Ok(None);
        };
        if job.language == Some(Language::Hip) {
            // Unless the job gives this ID, clang derives it from temporary paths.
            let action = job.actions.last_mut().expect("the job has a front end");
            action.options.insert(0, "-cuid=0".into());
        }
        let request = Request { job, ..request.clone() };
        let (run, shortcuts) = match self.run_with_header(&request, overlay)? {
            Some(run) => (run, [Shortcut::PrecompiledHeader].into()),
            None => (self.run(Task { overlay, ..request.task() })?, BTreeSet::new()),
        };
        let is_decided = run.result().is_some() && run.manifest.uncacheable.is_none();
        Ok(is_decided.then_some(FrontEnd { run, shortcuts }))
    }

    /// Stores an equivalent job's result under the request's key. Returns `None` if it was evicted,
    /// or if it printed more than the request's own front end does, since that may name its files.
    pub(super) fn adopt(
        &self,
        request: &Request,
        mut record: Record,
        own: Option<FrontEnd>,
        shortcut: Shortcut,
        edit_log: impl Fn(&[u8]) -> Vec<u8>,
    ) -> Result<Option<Finished>, Error> {
        if record.printed != own.as_ref().and_then(|own| own.run.printed()) {
            return Ok(None);
        }
        let mut contents = request.contents.clone();
        for digest in record.outputs.iter().map(|output| output.content).chain(record.logs()) {
            let Some(bytes) = self.content(digest)? else { return Ok(None) };
            contents.add_hashed(digest, bytes);
        }
        let log = edit_log(contents.get(&record.log).expect("it has just been read"));
        if let Some(own) = own {
            contents.extend(&own.run.contents);
            // The request may have looked for files that the other job did not.
            record.manifest.include(&own.run.manifest, &request.working_dir);
            record.shortcuts.extend(own.shortcuts);
        }
        record.shortcuts.insert(shortcut);
        let record = Record {
            key: self.key(request),
            job: request.job.clone(),
            working_dir: request.working_dir.clone().into(),
            log: contents.add(log),
            ..record
        };
        // It is a hit, so it does not wait for a writer. If it is not stored, it is proven again.
        if self.store.put_unless_busy(request.options.program.as_ref(), &record, &contents)? {
            self.store.share(&record);
        }
        Ok(Some(Finished { cached: true, ..Finished::new(record.id(), record, &contents) }))
    }
}
