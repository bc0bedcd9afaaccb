//! Runs a job's front end alone, for the digest of its IR.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::{unused_macros, unused_name};
use crate::clang::options::Group;
use crate::clang::similar::names_place;
use crate::clang::{ir, log};
use crate::deps::Manifest;
use crate::engine::cache::Cache;
use crate::engine::manifest::Files;
use crate::engine::pch::Precompiler;
use crate::engine::runner::Runner;
use crate::engine::{Error, Request};
use crate::job::{Job, Language, Record};
use crate::recipe::BUILTIN_HEADER;
use crate::sandbox::Task;
use crate::store::{Found, MemoKind, Reach, Remote};
use crate::toolchain::prefix_of;
use crate::util::{Contents, Digest, Text};

/// By a stored job's ID, and the comgr that replayed the job.
const REPLAYED: MemoKind<Option<Digest>> = MemoKind::new("replayed front end");
/// By similar key: the macros that last had an address as their value.
const ADDRESS_MACROS: MemoKind<Vec<Text>> = MemoKind::new("address macros");
/// By the direct key of a job under the stand-in name: that the source may see its name.
const NAME_READERS: MemoKind<()> = MemoKind::new("name reader");
/// By the direct key of a job that cannot expand those macros, or that never saw its stand-in name, and
/// whose front end printed nothing.
const QUIET_FRONT_ENDS: MemoKind<(Digest, Record)> = MemoKind::new("front end");

/// The groups of the warnings that the optimizer and the back end give.
const LATER_WARNINGS: [&str; 8] = [
    "attribute-warning",
    "backend-plugin",
    "everything",
    "frame-larger-than",
    "inline-asm",
    "misexpect",
    "pass-failed",
    "source-mgr",
];

/// A successful run.
pub struct FrontEnd {
    pub ir: Digest,
    pub record: Record,
    /// The logs, and the files that were read.
    pub contents: Contents,
    /// Its key in [`QUIET_FRONT_ENDS`], if it is one of those.
    pub quiet_key: Option<Digest>,
}

impl FrontEnd {
    /// The IR's digest, if this run accounts for all that the whole job read and printed. That shows
    /// that both saw the same files, and that no later stage read a file or gave a diagnostic.
    pub fn ir_of(&self, whole: &Record, log: &[u8]) -> Option<Digest> {
        // Only a logged command tells the driver's files from the front end's.
        let accounts_for_all = !log::commands(log).is_empty()
            // What we sign must not rest on another's word.
            && self.record.origin.is_none()
            && whole.manifest.found_files() == self.record.manifest.found_files()
            && whole.printed == self.record.printed
            && log::diagnostics(log) == self.diagnostics();
        accounts_for_all.then_some(self.ir)
    }

    fn diagnostics(&self) -> Vec<u8> {
        log::diagnostics(self.contents.get(&self.record.log).unwrap_or_default())
    }
}

pub struct FrontEnds<'a> {
    runner: &'a Runner,
    cache: &'a Cache,
}

impl<'a> FrontEnds<'a> {
    pub fn new(runner: &'a Runner, cache: &'a Cache) -> Self {
        Self { runner, cache }
    }

    pub fn of_request(
        &self,
        request: &Request,
        similar: Digest,
        reach: Reach,
        is_named_anew: bool,
    ) -> Result<Option<FrontEnd>, Error> {
        let mut known = self.without_addresses(request, similar, reach)?;
        if known.is_none() && is_named_anew {
            known = self.without_name(request, reach)?;
        }
        known.map_or_else(|| self.run(request, None), |known| Ok(Some(known)))
    }

    /// hiprtc and CuPy name each program at random. If a source never saw a stand-in name, its IR holds
    /// for any name.
    fn without_name(&self, request: &Request, reach: Reach) -> Result<Option<FrontEnd>, Error> {
        let clang = self.runner.toolchain().compiler.clang;
        let Some(job) = unused_name::under_stand_in(&request.job, clang) else { return Ok(None) };
        let request = Request { job, ..request.clone() };
        let key = self.cache.key(&request);
        if let Some(known) = self.known_quiet(&request, key, reach)? {
            return Ok(Some(known));
        }
        let reads_name = self.cache.store().memo(NAME_READERS, &key);
        if reads_name.get()?.is_some() {
            return Ok(None);
        }
        let proven = match unused_name::files_if_unseen(self.runner, &request)? {
            Some(files) => self.run(&request, None)?.filter(|it| {
                let ir = it.record.result().and_then(|digest| it.contents.get(&digest));
                ir.is_some_and(unused_name::is_absent_from)
                    && it.record.manifest.found_files() == files.found_files()
            }),
            None => None,
        };
        let kept = self.keep_if_quiet(proven, key)?;
        if kept.is_none() {
            reads_name.set(&())?;
        }
        Ok(kept)
    }

    /// A macro whose value is an address, as MIOpen 7.2 passes by mistake, differs in every run. If the
    /// front end succeeds where expanding that macro is an error, its IR holds for any value.
    fn without_addresses(
        &self,
        request: &Request,
        similar: Digest,
        reach: Reach,
    ) -> Result<Option<FrontEnd>, Error> {
        let store = self.cache.store();
        let known_names = store.memo(ADDRESS_MACROS, &similar);
        let last_names = known_names.get()?.unwrap_or_default();
        let mut names = unused_macros::with_addresses(&request.job);
        if names.is_empty() {
            names = last_names.clone();
        }
        let Some(job) = unused_macros::unexpandable(&request.job, &names) else { return Ok(None) };
        let request = Request { job, ..request.clone() };
        let key = self.cache.key(&request);
        let mut front_end = self.known_quiet(&request, key, reach)?;
        if front_end.is_none() {
            front_end = self.keep_if_quiet(self.run(&request, None)?, key)?;
        }
        if front_end.is_some() && last_names != names {
            known_names.set(&names)?;
        }
        Ok(front_end)
    }

    fn known_quiet(
        &self,
        request: &Request,
        key: Digest,
        reach: Reach,
    ) -> Result<Option<FrontEnd>, Error> {
        let store = self.cache.store();
        let memo = store.memo(QUIET_FRONT_ENDS, &key);
        let fits = |(_, record): &(Digest, Record)| {
            self.cache.fits(record, request, &mut Files::new(request))
        };
        let mut known = memo.get()?.filter(fits);
        let may_ask =
            |remote: &&Remote| reach == Reach::Remote || remote.has_asked_for_front_end(key);
        if let (None, Some(remote)) = (&known, store.tiers().remote().filter(may_ask)) {
            known = remote.front_ends(key).find(fits);
            known.iter().try_for_each(|it| memo.set(it))?;
        }
        Ok(known.map(|(ir, record)| {
            let mut contents = Contents::default();
            let record = Record { log: contents.add([]), ..record };
            FrontEnd { ir, record, contents, quiet_key: Some(key) }
        }))
    }

    /// A diagnostic would name the source, and a warning of a redefinition depends on the value.
    fn keep_if_quiet(&self, run: Option<FrontEnd>, key: Digest) -> Result<Option<FrontEnd>, Error> {
        let is_quiet = |it: &FrontEnd| it.record.printed.is_none() && it.diagnostics().is_empty();
        let Some(quiet) = run.filter(is_quiet) else { return Ok(None) };
        self.cache.store().memo(QUIET_FRONT_ENDS, &key).set(&(quiet.ir, quiet.record.clone()))?;
        Ok(Some(FrontEnd { quiet_key: Some(key), ..quiet }))
    }

    /// A job that was stored without its IR is replayed once, on its files as they were. A shared
    /// store keeps no sources, but the request's front end has usually just read the same ones.
    pub fn ir_of_stored(
        &self,
        found: &Found,
        request: &Request,
        own: &FrontEnd,
    ) -> Result<Option<Digest>, Error> {
        let record = &found.record;
        if record.ir.is_some() {
            return Ok(record.ir);
        }
        let library = self.runner.toolchain().library();
        let memo = self.cache.store().memo(REPLAYED, &(record.id(), Text::from(library)));
        if let Some(known) = memo.get()? {
            return Ok(known);
        }
        let mut then = Request { job: record.job.clone(), ..request.clone() };
        then.options.variables = Default::default();
        then.contents.extend(&own.contents);
        let inputs = || record.job.inputs.iter().map(|input| input.content);
        for digest in inputs().chain(record.manifest.files().map(|(_, digest)| digest)) {
            if then.contents.get(&digest).is_none() {
                found.blob(digest).map(|bytes| then.contents.add_hashed(digest, bytes));
            }
        }
        let has_inputs = inputs().all(|digest| then.contents.get(&digest).is_some());
        let Some(log) = found.blob(record.log).filter(|_| has_inputs) else { return Ok(None) };
        if record.compiler.library.as_path() != library {
            point_at_installation(&mut then.job, record);
        }
        // The driver finds its configuration beside today's comgr, and for a precompiled header as
        // the files are today.
        let is_configured_alike = |replay: &FrontEnd| {
            configuration(&replay.record.manifest) == configuration(&record.manifest)
        };
        let replay = self.run(&then, Some(&record.manifest))?.filter(is_configured_alike);
        let ir = replay.and_then(|it| it.ir_of(record, &log));
        memo.set(&ir)?;
        Ok(ir)
    }

    /// `None` unless the front end succeeds on a single source, and is cacheable.
    fn run(&self, request: &Request, replay: Option<&Manifest>) -> Result<Option<FrontEnd>, Error> {
        // Only one source's IR is compared.
        let has_one_source = request.job.inputs.iter().filter(|it| it.is_source()).count() == 1;
        let job = request.job.with_options(|group| !group.flag().starts_with_str("-cuid="));
        let Some(mut job) = job.front_end_only().filter(|_| has_one_source) else {
            return Ok(None);
        };
        if job.language == Some(Language::Hip) {
            // Otherwise clang derives this ID from temporary paths.
            let action = job.actions.last_mut().expect("the job has a front end");
            action.options.insert(0, "-cuid=0".into());
        }
        let mut request = Request { job, ..request.clone() };
        // A front end that hangs will hang in the compile too, which has the whole limit.
        request.options.limits.time /= 4;
        // The spare worker is for the compile.
        request.options.is_call = false;
        let faster = Precompiler::new(self.runner, self.cache).run(&request, replay)?;
        let run =
            match faster.map_or_else(|| self.runner.run(Task { replay, ..request.task() }), Ok) {
                // IR as text may be too large where the object is not.
                Err(Error::Sandbox(error)) if error.is_limit() => return Ok(None),
                other => other?,
            };
        // With a directive such as `.incbin`, the same IR may give another object.
        let text = run.result().filter(|text| !ir::has_assembler_directive(text));
        let ir = text.filter(|_| run.manifest.uncacheable.is_none()).map(ir::digest);
        let (record, contents) = self.cache.record_of(&request, self.cache.key(&request), run);
        let pragmas = diagnostic_state(&record, &contents);
        Ok(ir.map(|ir| FrontEnd {
            ir: Digest::of_value(&(ir, pragmas)),
            record,
            contents,
            quiet_key: None,
        }))
    }
}

/// A pragma can silence a later stage's warning or make it an error, and the IR does not show that.
/// If the text names such a warning, this gives all that decides which pragmas are active.
fn diagnostic_state(record: &Record, contents: &Contents) -> Option<(Vec<Digest>, Vec<Text>)> {
    // hiprtc's header ends with the state that it began with.
    let inputs =
        record.job.inputs.iter().filter(|it| it.name != *BUILTIN_HEADER).map(|it| it.content);
    let texts = Vec::from_iter(inputs.chain(record.manifest.found_files().into_values().flatten()));
    let options = record.job.groups().filter(|it| it.search_dir().is_none() && !names_place(*it));
    let options = Vec::from_iter(options.map(Group::text));
    let names_one = |text: &[u8]| {
        let mut warnings = text.find_iter("-W").map(|at| &text[at + 2..]);
        warnings.any(|rest| LATER_WARNINGS.iter().any(|name| rest.starts_with_str(name)))
    };
    let is_named = texts.iter().any(|it| contents.get(it).is_some_and(names_one))
        || options.iter().any(|it| it.starts_with(b"-D") && names_one(it));
    is_named.then_some((texts, options))
}

/// The contents of the files that the driver read, but for those that only identify the system or HIP.
fn configuration(manifest: &Manifest) -> BTreeSet<Digest> {
    let is_other = |path: &Text| {
        ["release", "version", ".hipVersion", ".bc"].iter().any(|end| path.ends_with_str(end))
    };
    let found = manifest.found_files();
    let by_driver =
        manifest.files().filter(|(path, _)| !found.contains_key(path) && !is_other(path));
    by_driver.map(|(_, content)| content).collect()
}

/// Makes this comgr look where the recorded one did. If that fails, the replay reads other files.
fn point_at_installation(job: &mut Job, record: &Record) {
    let prefix = prefix_of(record.compiler.library.as_path());
    if record.manifest.found_files().keys().any(|path| path.as_path().starts_with(prefix)) {
        let places = [
            ("ROCM_PATH", prefix.into()),
            ("HIP_PATH", prefix.join("hip")),
            ("LLVM_PATH", prefix.join("llvm")),
        ];
        for (name, dir) in places {
            job.environment.entry(name.into()).or_insert(dir.into());
        }
    }
}
