//! Jobs that differ only in macros that make no difference, and so need compiling only once.

use bstr::ByteSlice;

use super::{Engine, Error, Finished, Request};
use crate::job::options::groups;
use crate::job::skim::is_name_part;
use crate::job::{ActionKind, Digest, Job, Product, Text};
use crate::sandbox::{Run, Task};

/// A pragma that has only these words and numbers names no macro.
const PRAGMA_WORDS: &str = "unroll nounroll clang GCC diagnostic push pop ignored visibility default \
    force_cuda_host_device begin end fp contract fast on off STDC FP_CONTRACT ON OFF DEFAULT";

impl Engine<'_> {
    /// Equal for requests that are probably twins; none if this one can have no twin.
    pub fn fingerprint(&self, request: &Request) -> Result<Option<Digest>, Error> {
        let run = self.begin(request, request.job.stopping_at(Product::Preprocessed), false)?;
        Ok(run.and_then(|run| fingerprint_of(request, &run)))
    }

    /// Takes the twin's result if it really is one, and otherwise compiles.
    pub fn compile_as_twin(&self, request: &Request, twin: &Request) -> Result<Finished, Error> {
        let Some((own, other)) = self.expanded(request)?.zip(self.expanded(twin)?) else {
            return self.compile(request);
        };
        let fingerprint = fingerprint_of(request, &own);
        let are_twins = fingerprint.is_some()
            && fingerprint == fingerprint_of(twin, &other)
            && own.manifest.gap.is_none();
        match self.lookup(twin)?.filter(|found| are_twins && found.result.is_some()) {
            Some(found) => self.adopt(request, found, own),
            None => self.compile(request),
        }
    }

    /// Goes as far as it takes for every macro to be expanded. The preprocessor leaves those of a
    /// precompiled header and those in a pragma to the front end.
    fn expanded(&self, request: &Request) -> Result<Option<Run>, Error> {
        let job = &request.job;
        let adds_header = job.actions.iter().any(|it| it.kind == ActionKind::AddPrecompiledHeaders);
        if !adds_header && job.precompiled_header().is_none() {
            let run = self.begin(request, job.stopping_at(Product::Preprocessed), true)?;
            if run.as_ref().and_then(Run::result).is_none_or(has_only_plain_pragmas) {
                return Ok(run);
            }
        }
        self.begin(request, job.front_end_only(), true)
    }

    fn begin(
        &self,
        request: &Request,
        start: Option<Job>,
        is_recorded: bool,
    ) -> Result<Option<Run>, Error> {
        // Debug information and recorded command lines hold the macros themselves.
        let start = start.filter(|_| !super::relocation::records_its_invocation(&request.job));
        start.map(|job| self.run(Task { job: &job, is_recorded, ..self.task(request) })).transpose()
    }

    /// Under its own macros the request may have looked for other files, which `own` tells.
    fn adopt(&self, request: &Request, mut twin: Finished, own: Run) -> Result<Finished, Error> {
        let mut contents = request.contents.clone();
        let files = twin.record.manifest.files().map(|(_, digest)| digest);
        let outputs = twin.record.outputs.iter().map(|output| output.content);
        for digest in outputs.chain([twin.record.log]).chain(files) {
            match super::lookup::unless_damaged(self.store.blob(digest))? {
                Some(bytes) => _ = contents.add(bytes),
                None => return self.compile(request),
            }
        }
        contents.extend(&own.contents);
        twin.record.manifest.include(&own.manifest, &request.working_folder);
        (twin.record.key, twin.record.job) = (self.key(request), request.job.clone());
        self.store.put(&twin.record, &contents)?;
        self.store.share(&twin.record);
        Ok(Finished { id: twin.record.id(), ..twin })
    }
}

fn fingerprint_of(request: &Request, run: &Run) -> Option<Digest> {
    let rest = (without_macros(&request.job), Text::from(&*request.working_folder));
    run.result().map(|text| Digest::of_value(&(Digest::of(text), rest)))
}

fn has_only_plain_pragmas(text: &[u8]) -> bool {
    let pragmas = text.lines().filter_map(|line| line.trim_ascii_start().strip_prefix(b"#pragma"));
    let unquoted = pragmas.flat_map(|rest| rest.split(|byte| *byte == b'"').step_by(2));
    let mut words = unquoted.flat_map(|part| part.split(|byte| !is_name_part(byte)));
    words.all(|word| {
        word.first().is_none_or(u8::is_ascii_digit)
            || PRAGMA_WORDS.split(' ').any(|it| it.as_bytes() == word)
    })
}

fn without_macros(job: &Job) -> Job {
    let mut job = job.clone();
    for action in &mut job.actions {
        let kept = groups(&action.options).filter(|group| group.macro_name().is_none());
        action.options = kept.flat_map(|group| group.0.to_vec()).collect();
    }
    job
}
