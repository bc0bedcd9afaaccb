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
mod unused_name;

use std::time::Duration;

use super::cache::{Cache, is_valid_in_working_dir, reject, took_only_allowed_shortcuts};
use super::runner::Runner;
use super::{Error, Finished, Request, key};
use crate::clang::log;
use crate::clang::similar::{has_front_end, ir_key, parts, similar_key};
use crate::job::{Job, Origin, Output, Record, Shortcut};
use crate::store::{Found, KeyLock, Reach, Remote};
use crate::util::parallel::both;
use crate::util::{Contents, Digest, Text};
use front_end::{FrontEnd, FrontEnds};
use renaming::Renaming;

/// One request's search. After a miss, keep it until the result is stored.
pub struct IrLookup<'a> {
    runner: &'a Runner,
    cache: &'a Cache,
    request: &'a Request,
    /// The direct key, under which a hit is stored.
    key: Digest,
    similar: Option<Digest>,
    /// The request's front end, if that was run and gave an IR.
    own: Option<FrontEnd>,
    has_run_front_end: bool,
    /// Whether the front end should be run beside the compile.
    is_wanted_beside: bool,
    /// Whether this source is likely to come again under another name.
    is_named_anew: bool,
    /// Others with the same IR wait for this.
    lock: Option<KeyLock>,
}

/// A stored job, or one of its actions, that is similar to the request.
struct Similar<'a> {
    found: Found<'a>,
    part: Job,
    action: Option<usize>,
}

impl<'a> IrLookup<'a> {
    pub fn new(runner: &'a Runner, cache: &'a Cache, request: &'a Request, key: Digest) -> Self {
        let similar = similar_key(&request.job, &runner.toolchain().compiler)
            .filter(|_| request.options.shortcuts.allow(Shortcut::IrHit));
        let (own, has_run_front_end, is_wanted_beside, lock) = Default::default();
        Self {
            runner,
            cache,
            request,
            key,
            similar,
            own,
            has_run_front_end,
            is_wanted_beside,
            is_named_anew: unused_name::looks_temporary(&request.job),
            lock,
        }
    }

    /// `None` if the request cannot be an IR hit.
    pub fn similar_key(&self) -> Option<Digest> {
        self.similar
    }

    pub fn has_run_front_end(&self) -> bool {
        self.has_run_front_end
    }

    /// The IR keys that [`Self::find`] would begin with.
    pub fn next_keys(&self) -> Vec<Digest> {
        match (self.similar, &self.own) {
            (None, _) => Vec::new(),
            (Some(similar), Some(own)) => {
                vec![ir_key(similar, Some(own.ir)), ir_key(similar, None)]
            }
            (Some(_), None) if self.has_run_front_end => Vec::new(),
            (Some(similar), None) if has_front_end(&self.request.job) => vec![similar],
            (Some(similar), None) => vec![ir_key(similar, None)],
        }
    }

    pub fn find(&mut self, reach: Reach, max_wait: Duration) -> Result<Option<Finished>, Error> {
        let (request, store) = (self.request, self.cache.store());
        let Request { job, options, .. } = request;
        let front_ends = FrontEnds::new(self.runner, self.cache);
        let Some(similar) = self.similar else { return Ok(None) };
        let remote = store.tiers().remote().filter(|_| reach == Reach::Remote);
        if has_front_end(job) && !self.has_run_front_end {
            // So the first compile of a source costs nothing more.
            let first = store.by_ir_key(similar, reach)?.next();
            if !options.expects_similar && first.is_none() {
                // A remote gets no headers, so its readers cannot always replay this front end.
                self.is_wanted_beside = !unused_macros::with_addresses(job).is_empty()
                    || self.is_named_anew
                    || remote.is_some_and(Remote::takes_results);
                return Ok(None);
            }
            (self.has_run_front_end, self.is_wanted_beside) = (true, false);
            self.is_named_anew |=
                first.is_some_and(|it| it.record.job.source_name() != job.source_name());
            self.own = front_ends.of_request(request, similar, reach, self.is_named_anew)?;
            if let Some(own) = &self.own {
                self.lock =
                    store.lock_key(ir_key(similar, Some(own.ir)), max_wait, &options.cancel);
            }
            // The lock's last holder may have stored the result here.
            if remote.is_some()
                && let Some(hit) = self.find(Reach::Local, max_wait)?
            {
                return Ok(Some(hit));
            }
        }
        if self.has_run_front_end && self.own.is_none() {
            return Ok(None);
        }
        remote.iter().for_each(|remote| remote.ask_together(&self.next_keys()));
        // A job that was compiled before any similar one is filed without its IR.
        for ir in self.own.iter().map(|own| Some(own.ir)).chain([None]) {
            for found in store.by_ir_key(ir_key(similar, ir), reach)? {
                let Some(stored) = self.similar_part(similar, found) else { continue };
                if let Some(own) = &self.own
                    && front_ends.ir_of_stored(&stored.found, request, own)? != Some(own.ir)
                {
                    reject(&stored.found.record, "its front end is not known to write the same IR");
                } else if let Some(hit) = self.adopt(&stored)? {
                    if reach == Reach::Remote {
                        self.copy_in(&stored.found)?;
                    }
                    let is_remote_hit = hit.cached && reach == Reach::Remote;
                    return Ok(Some(Finished { is_remote_hit, ..hit }));
                }
            }
        }
        Ok(None)
    }

    /// Keeps the job that a hit rests on, so that the next similar request is a local hit.
    fn copy_in(&self, found: &Found) -> Result<(), Error> {
        // Without its outputs, the job must never be found by its direct key.
        if let Some(mut contents) =
            found.written().filter(|_| found.record.results().next().is_some())
        {
            contents.extend(&self.request.contents);
            self.own.iter().for_each(|own| contents.extend(&own.contents));
            self.cache.store().copy_in(found, None, &contents)?;
        }
        Ok(())
    }

    /// Compiles a miss. If its options hold an address or its name is random, the next run will need
    /// its front end.
    pub fn beside<T>(&mut self, compile: impl FnOnce() -> T) -> T {
        let Some(similar) = self.similar.filter(|_| self.is_wanted_beside) else {
            return compile();
        };
        let front_ends = FrontEnds::new(self.runner, self.cache);
        let own = || front_ends.of_request(self.request, similar, Reach::Local, self.is_named_anew);
        let (own, compiled) = both(own, compile);
        self.own = own.ok().flatten();
        compiled
    }

    /// After a miss. A job with an address among its options is never a direct hit, so the next machine
    /// would have to run this front end.
    pub fn send_front_end(&self) {
        if let Some(remote) = self.cache.store().tiers().remote()
            && let Some(FrontEnd { ir, record, quiet_key: Some(key), .. }) = &self.own
        {
            remote.offer_front_end(*key, *ir, record);
        }
    }

    /// The [`Record::ir`] of the compiled miss.
    pub fn ir_of(&self, record: &Record, contents: &Contents) -> Option<Digest> {
        self.own.as_ref()?.ir_of(record, contents.get(&record.log)?)
    }

    fn similar_part<'f>(&self, similar: Digest, found: Found<'f>) -> Option<Similar<'f>> {
        let (request, record) = (self.request, &found.record);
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
    fn adopt(&self, stored: &Similar) -> Result<Option<Finished>, Error> {
        let Self { runner, cache, request, key, ref own, .. } = *self;
        let Similar { found, part, action } = stored;
        let renaming = Renaming::between(part, &request.job);
        let Some((renaming, mut contents)) = renaming.zip(found.written()) else { return Ok(None) };
        let mut record = stored.as_record(&mut contents);
        if record.outputs.is_empty() {
            // A chain does not keep the files that comgr only adds, and adding them compiles nothing.
            let added =
                cache.keep(request, key, runner.run(request.task())?, Reach::Local, |_, _| None)?;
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
        let has_read_source = has_front_end(&found.record.job);
        let later =
            driver::later_dependencies(runner, cache, request, &record, log, has_read_source)?;
        let Some(mut manifest) = later else {
            reject(&found.record, "the driver may give its later stages other commands or files");
            return Ok(None);
        };
        if let Some(FrontEnd { record: front_end, contents: read, .. }) = own {
            contents.extend(read);
            manifest.include(&front_end.manifest, |_| true, &request.working_dir);
            record.shortcuts.extend(&front_end.shortcuts);
            record.origin = match (record.origin, front_end.origin) {
                // No one signer vouches for both.
                (Some(one), Some(other)) if one != other => Some(Origin::Unsigned),
                (one, other) => one.or(other),
            };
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
            compiler: runner.toolchain().compiler.clone(),
            manifest,
            ir: None,
            ..record
        };
        let store = cache.store();
        // The compiled job must outlive its hits in the order of eviction.
        store.usages().count(Some(found.record.id()), None, &[]);
        // A hit does not wait for a writer. If it is not stored, it is found by its IR again.
        if store.jobs().put_unless_busy(request.options.program.as_ref(), &record, &contents)? {
            store.share(&record);
        }
        store
            .tiers()
            .remote()
            .iter()
            .for_each(|it| it.offer_ir_hit(&found.record, &record, &contents));
        let finished = Finished::new(record.id(), record, &contents);
        Ok(Some(Finished { cached: true, is_ir_hit: true, ..finished }))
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
