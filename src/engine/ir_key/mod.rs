//! The second kind of hit. A stored result is the request's if all of these hold:
//!
//! 1. The two jobs are similar: they have the same compiler, sources and later options.
//! 2. The request's own front end writes the IR that the stored job's wrote (`front_end`).
//! 3. The driver would give the later stages the same commands (`driver`).
//! 4. The later stages saw nothing else: no other file, no pragma, and no name of the old source.
//!
//! The IR is only a key. A miss is compiled from its source, or the object would not be hiprtc's.

mod driver;
mod front_end;
mod renaming;
mod unused_macros;

use std::time::Duration;

use super::cache::{Cache, is_valid_in_working_dir, reject, took_only_allowed_shortcuts};
use super::runner::Runner;
use super::{Error, Finished, Request, key};
use crate::clang::log;
use crate::clang::similar::{has_front_end, ir_key, parts, similar_key};
use crate::job::{Job, Output, Record, Shortcut};
use crate::store::{Found, KeyLock};
use crate::util::{Contents, Digest, Text};
use front_end::{FrontEnd, FrontEnds};
use renaming::Renaming;

pub enum IrLookup {
    Hit(Box<Finished>),
    Miss(Box<Miss>),
}

#[derive(Default)]
pub struct Miss {
    /// The request's own, if it was run.
    pub front_end: Option<FrontEnd>,
    /// The similar key, if the front end was not run and should be run beside the compile.
    pub wanted_beside: Option<Digest>,
    /// Others with the same IR wait until the result is stored.
    _lock: Option<KeyLock>,
}

pub struct IrKeys<'a> {
    runner: &'a Runner,
    cache: &'a Cache,
    front_ends: FrontEnds<'a>,
}

/// A stored job, or one of its actions, that is similar to the request.
struct Similar<'a> {
    found: Found<'a>,
    part: Job,
    action: Option<usize>,
}

impl<'a> IrKeys<'a> {
    pub fn new(runner: &'a Runner, cache: &'a Cache) -> Self {
        Self { runner, cache, front_ends: FrontEnds::new(runner, cache) }
    }

    pub fn front_end(&self, request: &Request, similar: Digest) -> Result<Option<FrontEnd>, Error> {
        self.front_ends.of_request(request, similar)
    }

    /// `key` is the request's direct key, under which a hit is then stored.
    pub fn find(
        &self,
        request: &Request,
        key: Digest,
        max_wait: Duration,
    ) -> Result<IrLookup, Error> {
        let store = self.cache.store();
        let mut miss = Box::<Miss>::default();
        let similar = similar_key(&request.job, &self.runner.toolchain().compiler);
        let Some(similar) = similar.filter(|_| request.options.shortcuts.allow(Shortcut::IrHit))
        else {
            return Ok(IrLookup::Miss(miss));
        };
        if has_front_end(&request.job) {
            // So the first compile of a source costs nothing more.
            if !request.options.expects_similar && store.by_ir_key(similar)?.next().is_none() {
                let has_addresses = !unused_macros::with_addresses(&request.job).is_empty();
                miss.wanted_beside = has_addresses.then_some(similar);
                return Ok(IrLookup::Miss(miss));
            }
            miss.front_end = self.front_end(request, similar)?;
            let Some(own) = &miss.front_end else { return Ok(IrLookup::Miss(miss)) };
            miss._lock =
                store.lock_key(ir_key(similar, Some(own.ir())), max_wait, &request.options.cancel);
        }
        let own = miss.front_end.as_ref();
        // A job that was compiled before any similar one is filed without its IR.
        for ir in own.map(|own| Some(own.ir())).into_iter().chain([None]) {
            for found in store.by_ir_key(ir_key(similar, ir))? {
                let Some(stored) = self.similar_part(request, similar, found) else { continue };
                if let Some(own) = own
                    && self.front_ends.ir_of_stored(&stored.found, request, own)? != Some(own.ir())
                {
                    reject(&stored.found.record, "its front end is not known to write the same IR");
                } else if let Some(hit) = self.adopt(request, key, &stored, own)? {
                    return Ok(IrLookup::Hit(hit.into()));
                }
            }
        }
        Ok(IrLookup::Miss(miss))
    }

    fn similar_part<'f>(
        &self,
        request: &Request,
        similar: Digest,
        found: Found<'f>,
    ) -> Option<Similar<'f>> {
        let record = &found.record;
        let (part, action) =
            parts(record).find(|(job, _)| similar_key(job, &record.compiler) == Some(similar))?;
        // The direct key also shows that a release which we trust stored the job.
        let is_usable = record.key == key::key(&record.job, &record.compiler, request.readable.is_some())
            && record.is_reusable()
            && record.job.unsafe_option().is_none()
            && took_only_allowed_shortcuts(record, request)
            // The front end is run with one ID for all. Unless a job gives an ID, any will do.
            && unit_id(&request.job).is_none_or(|id| unit_id(&part) == Some(id));
        is_usable.then_some(Similar { found, part, action })
    }

    /// Checks the last two conditions, and stores the result as the request's.
    fn adopt(
        &self,
        request: &Request,
        key: Digest,
        stored: &Similar,
        own: Option<&FrontEnd>,
    ) -> Result<Option<Finished>, Error> {
        let Similar { found, part, action } = stored;
        let renaming = Renaming::between(part, &request.job);
        let Some((renaming, mut contents)) = renaming.zip(found.written()) else { return Ok(None) };
        let mut record = stored.as_record(&mut contents);
        if record.outputs.is_empty() {
            // A chain does not keep the files that comgr only adds, and adding them compiles nothing.
            let added = self.cache.keep(
                request,
                key,
                (self.runner.run(request.task())?, None),
                |_, _| None,
            )?;
            let is_hit = added.result.is_some();
            return Ok(Some(Finished { cached: is_hit, is_ir_hit: is_hit, ..added }));
        }
        // With no front end of its own, the request gets what the stored job printed.
        let is_printed_by_another = own.is_none() && action.is_some() && record.printed.is_some();
        if is_printed_by_another
            || renaming.occurs_in(&record, &contents, own.is_none())
            || !is_valid_in_working_dir(&record, &contents, request)
        {
            reject(&found.record, "its result or its messages may name its own source");
            return Ok(None);
        }
        let log = contents.get(&record.log).unwrap_or_default();
        let Some(mut manifest) = driver::later_dependencies(
            self.runner,
            self.cache,
            request,
            &record,
            log,
            has_front_end(&found.record.job),
        )?
        else {
            reject(&found.record, "the driver may give its later stages other commands or files");
            return Ok(None);
        };
        if let Some(own) = own {
            let (front_end, read) = own.parts();
            contents.extend(read);
            manifest.include(&front_end.manifest, |_| true, &request.working_dir);
            record.shortcuts.extend(&front_end.shortcuts);
            (record.log, record.printed) = (front_end.log, front_end.printed);
        }
        contents.extend(&request.contents);
        record.shortcuts.insert(Shortcut::IrHit);
        for output in &mut record.outputs {
            output.name = renaming.output_name(part.actions[output.action].kind, &output.name);
        }
        let record = Record {
            key,
            job: request.job.clone(),
            working_dir: request.working_dir.clone().into(),
            compiler: self.runner.toolchain().compiler.clone(),
            manifest,
            ir: None,
            ..record
        };
        let store = self.cache.store();
        // The compiled job must outlive its hits in the order of eviction.
        store.count(Some(found.record.id()), None, &[]);
        // A hit does not wait for a writer. If it is not stored, it is found by its IR again.
        if store.jobs().put_unless_busy(request.options.program.as_ref(), &record, &contents)? {
            store.share(&record);
        }
        Ok(Some(Finished {
            cached: true,
            is_ir_hit: true,
            ..Finished::new(record.id(), record, &contents)
        }))
    }
}

impl Similar<'_> {
    /// The record that this part would have had by itself. `contents` gets the part's log.
    fn as_record(&self, contents: &mut Contents) -> Record {
        let record = &self.found.record;
        let Some(action) = self.action else { return record.clone() };
        let outputs = record.outputs.iter().filter(|output| output.action == action);
        let log = log::of_action(contents.get(&record.log).unwrap_or_default(), action);
        // Only the whole chain was timed.
        let is_first = record.job.first_reader().is_none_or(|first| first == action);
        Record {
            job: self.part.clone(),
            outputs: outputs.map(|output| Output { action: 0, ..output.clone() }).collect(),
            log: contents.add(log),
            duration: if is_first { record.duration } else { Duration::ZERO },
            ..record.clone()
        }
    }
}

fn unit_id(job: &Job) -> Option<&Text> {
    job.options().filter(|option| option.starts_with(b"-cuid=")).last()
}
