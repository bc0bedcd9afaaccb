//! Jobs that differ only in macros that make no difference, and so need compiling only once.

use super::{Engine, Error, Finished, Request};
use crate::job::options::groups;
use crate::job::{ActionKind, Digest, Job, Product, Text};
use crate::sandbox::Task;

impl Engine<'_> {
    /// Equal for requests that are probably twins; none if this one can have no twin.
    pub fn fingerprint(&self, request: &Request) -> Result<Option<Digest>, Error> {
        self.fingerprint_at(request, request.job.stopping_at(Product::Preprocessed))
    }

    /// Takes the twin's result if it really is one, and otherwise compiles.
    pub fn compile_as_twin(&self, request: &Request, twin: &Request) -> Result<Finished, Error> {
        let own = self.exact_fingerprint(request)?;
        let are_twins = own.is_some() && own == self.exact_fingerprint(twin)?;
        match self.lookup(twin)?.filter(|found| are_twins && found.result.is_some()) {
            Some(found) => self.adopt(request, found),
            None => self.compile(request),
        }
    }

    /// The preprocessor does not see a precompiled header's macros, but the front end does.
    fn exact_fingerprint(&self, request: &Request) -> Result<Option<Digest>, Error> {
        let job = &request.job;
        let adds_header = job.actions.iter().any(|it| it.kind == ActionKind::AddPrecompiledHeaders);
        if !adds_header && job.precompiled_header().is_none() {
            return self.fingerprint(request);
        }
        self.fingerprint_at(request, job.front_end_only())
    }

    fn fingerprint_at(
        &self,
        request: &Request,
        start: Option<Job>,
    ) -> Result<Option<Digest>, Error> {
        // Debug information and recorded command lines hold the macros themselves.
        let records_macros = super::relocation::records_its_invocation(&request.job);
        let Some(start) = start.filter(|_| !records_macros) else { return Ok(None) };
        let run = self.run(Task { job: &start, is_recorded: false, ..self.task(request) })?;
        let rest = (without_macros(&request.job), Text::from(&*request.working_folder));
        Ok(run.result().map(|text| Digest::of_value(&(Digest::of(text), rest))))
    }

    fn adopt(&self, request: &Request, mut twin: Finished) -> Result<Finished, Error> {
        let mut contents = request.contents.clone();
        let files = twin.record.manifest.files().map(|(_, digest)| digest);
        let outputs = twin.record.outputs.iter().map(|output| output.content);
        for digest in outputs.chain([twin.record.log]).chain(files) {
            match super::lookup::unless_damaged(self.store.blob(digest))? {
                Some(bytes) => _ = contents.add(bytes),
                None => return self.compile(request),
            }
        }
        (twin.record.key, twin.record.job) = (self.key(request), request.job.clone());
        self.store.put(&twin.record, &contents)?;
        self.store.share(&twin.record);
        Ok(Finished { id: twin.record.id(), ..twin })
    }
}

fn without_macros(job: &Job) -> Job {
    let mut job = job.clone();
    for action in &mut job.actions {
        let kept = groups(&action.options).filter(|group| group.macro_name().is_none());
        action.options = kept.flat_map(|group| group.0.to_vec()).collect();
    }
    job
}
