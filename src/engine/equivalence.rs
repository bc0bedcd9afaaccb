//! Proves that two jobs have the same result: their front ends produce the same IR, and the later
//! stages get the same options.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::lookup::unless_damaged;
use super::{Engine, Error, Finished, Request};
use crate::clang::log;
use crate::job::{Language, Product, Record, Shortcut};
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

/// The lines of IR, without the two that only name its source.
pub fn ir_lines(ir: &[u8]) -> impl Iterator<Item = &[u8]> {
    let names_source =
        |line: &[u8]| line.starts_with(b"; ModuleID = ") || line.starts_with(b"source_filename = ");
    ir.lines().skip_while(move |line| names_source(line))
}

impl Engine {
    /// Runs both front ends, and returns them if their IR is equal. `overlay` applies to `other`.
    pub(super) fn same_ir(
        &self,
        request: &Request,
        other: &Request,
        overlay: &[(Text, Text)],
    ) -> Result<Option<(FrontEnd, FrontEnd)>, Error> {
        // Every other product contains its source's name or the macros themselves.
        if !matches!(request.job.product(), Some(Product::Object | Product::CodeObject)) {
            return Ok(None);
        }
        let (own, others) =
            both(|| self.front_end(request, &[]), || self.front_end(other, overlay));
        Ok(own?.zip(others?).filter(|(own, others)| ir_lines(own.ir()).eq(ir_lines(others.ir()))))
    }

    /// Returns `None` unless the front end succeeds and is cacheable.
    fn front_end(
        &self,
        request: &Request,
        overlay: &[(Text, Text)],
    ) -> Result<Option<FrontEnd>, Error> {
        let Some(mut job) = request.job.front_end_only() else { return Ok(None) };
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

    /// Stores an equivalent job's result under the request's key. Returns `None` if it was evicted.
    pub(super) fn adopt(
        &self,
        request: &Request,
        mut record: Record,
        own: FrontEnd,
        shortcut: Shortcut,
        edit_log: impl Fn(&[u8]) -> Vec<u8>,
    ) -> Result<Option<Finished>, Error> {
        let mut contents = request.contents.clone();
        for digest in record.outputs.iter().map(|output| output.content).chain([record.log]) {
            let Some(bytes) = unless_damaged(self.store.blob(digest))? else { return Ok(None) };
            contents.add_hashed(digest, bytes.into());
        }
        let log = edit_log(contents.get(&record.log).expect("it has just been read"));
        let diagnostics = log::diagnostics(&log);
        contents.extend(&own.run.contents);

        // The request may have looked for files that the other job did not.
        record.manifest.include(&own.run.manifest, &request.working_dir);
        record.shortcuts.extend(own.shortcuts.into_iter().chain([shortcut]));
        let record = Record {
            key: self.key(request),
            job: request.job.clone(),
            working_dir: request.working_dir.clone().into(),
            log: contents.add(log),
            ..record
        };
        self.store.put(&record, &contents)?;
        self.store.share(&record);
        let result = record.result().and_then(|digest| contents.get(&digest)).map(Vec::from);
        Ok(Some(Finished { id: record.id(), record, cached: true, result, diagnostics }))
    }
}
