//! Turns what the user named into the compile that failed.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Minimize;
use crate::build::{Planner, Source, SourceKind};
use crate::cli::common::Common;
use crate::cli::compile_flags::{CompileFlags, current_dir};
use crate::cli::failure::Failure;
use crate::cli::print;
use crate::engine::{CompileOptions, Engine, Request};
use crate::job::{Job, Product, Record};
use crate::minimize::inputs::{CrashScript, ForComgr, Trial, crashes_in_log, saved_jobs};
use crate::minimize::{Error, Subject, first_failure};
use crate::store::Store;
use crate::toolchain::{compiler_environment, discover_all};
use crate::util::{CancelToken, Contents, Text};

/// `llc` runs no optimizer, which may remove what crashes the back end.
const AS_LLC: [&str; 3] =
    ["-Xclang -disable-llvm-passes", "-O2 -Xclang -disable-llvm-passes", "-O0"];

pub struct Finder<'a> {
    pub(super) command: &'a Minimize,
    pub(super) common: &'a Common,
    pub(super) trial: Trial<'a>,
    pub(super) here: PathBuf,
    options: CompileOptions,
    /// The user's own tool needs none.
    store: OnceCell<Arc<Store>>,
}

impl<'a> Finder<'a> {
    pub fn new(
        command: &'a Minimize,
        common: &'a Common,
        stop: &'a CancelToken,
    ) -> Result<Self, Failure> {
        let options =
            CompileOptions { cancel: stop.clone(), ..common.compile_options(command.retry) };
        let trial =
            Trial { limits: common.limits(), pattern: command.pattern.as_ref(), cancel: stop };
        Ok(Self { command, common, trial, here: current_dir()?, options, store: OnceCell::new() })
    }

    pub fn subject(&self) -> Result<Subject, Failure> {
        let Some(path) = &self.command.subject else { return self.of_command() };
        if let Some(id) = self.command.id() {
            return self.recorded(id);
        }
        if let Some(script) = CrashScript::find(path)? {
            return self.of_script(path, CrashScript::read(&script)?);
        }
        if path.is_dir() {
            let engine = self.announced_engine(None)?;
            let record = self.first_failure(&engine, &self.of_saved_temps(&engine, path)?)?;
            return Ok(Subject::of_job(engine, &record, None)?);
        }
        let options = self.command.compile.clang_options();
        let after =
            |name| options.iter().skip_while(|word| *word != name).nth(1).map(String::as_str);
        let named = after("-x").or(options.iter().find_map(|word| word.strip_prefix("-x")));
        let kind =
            named.map_or(SourceKind::of_extension(path), |it| SourceKind::named(it.as_bytes()));
        match (kind, named.or(path.extension().and_then(|it| it.to_str()))) {
            (Some(SourceKind::Ir), _) => self.of_ir(path),
            (None, Some("c" | "c++")) => self.of_c(path),
            (None, _) if named.is_none() && path.exists() || path == Path::new("-") => {
                self.refuse_flags("a log")?;
                self.of_log(path, crashes_in_log(path, &self.here)?)
            }
            _ => self.of_file(path, &self.command.compile, None)?.map_err(Failure::from),
        }
    }

    pub(super) fn store(&self) -> Result<&Arc<Store>, Failure> {
        match self.store.get() {
            Some(store) => Ok(store),
            None => self.common.open_store().map(|store| self.store.get_or_init(|| store)),
        }
    }

    fn refuse_flags(&self, holder: &str) -> Result<(), Failure> {
        match self.command.compile.are_given() {
            true => Err(Failure::usage(format!(
                "{holder} has its flags already; give flags only with a FILE"
            ))),
            false => Ok(()),
        }
    }

    fn recorded(&self, id: &str) -> Result<Subject, Failure> {
        self.refuse_flags("a recorded job")?;
        let store = self.store()?;
        let record = store.find(id)?.record;
        if !record.job.is_understood() {
            return Err(Failure::usage(
                "that job has an action or a language that this release does not know; `show --temps` writes its source",
            ));
        }
        let engine =
            self.common.announced_engine(store, Some(record.compiler.library.as_path()))?;
        if engine.toolchain().compiler.content != record.compiler.content {
            print::note(format!(
                "the job was recorded with another comgr ({})",
                record.compiler.comgr
            ));
        }
        engine.toolchain().check(&record.job.target)?;
        Ok(Subject::of_job(engine, &record, None)?)
    }

    fn first_failure(&self, engine: &Engine, requests: &[Request]) -> Result<Record, Error> {
        first_failure(engine, requests, self.trial.pattern)
    }

    /// With `build`'s flags. The inner error is that of compiling.
    pub(super) fn of_file(
        &self,
        path: &Path,
        flags: &CompileFlags,
        major: Option<u32>,
    ) -> Result<Result<Subject, Error>, Failure> {
        let engine = self.announced_engine(major)?;
        let settings = flags.settings(&engine, Product::CodeObject, self.options.clone())?;
        let source = Source::read(path, settings.flags.language)?;
        let mut requests = Vec::new();
        for more in [""].iter().chain(AS_LLC.iter().filter(|_| source.kind == SourceKind::Ir)) {
            let flags = flags.with_defaults(&Text::words(more), None);
            requests.extend(self.requests(&engine, &source, &flags, more.is_empty())?);
        }
        Ok(self
            .first_failure(&engine, &requests)
            .and_then(|it| Ok(Subject::of_job(engine, &it, None)?)))
    }

    /// One for each target.
    fn requests(
        &self,
        engine: &Engine,
        source: &Source,
        flags: &CompileFlags,
        is_first: bool,
    ) -> Result<Vec<Request>, Failure> {
        let settings = flags.settings(engine, Product::CodeObject, self.options.clone())?;
        let (targets, notes) = flags.targets(&settings, engine.toolchain())?;
        notes.into_iter().filter(|_| is_first).for_each(print::note);
        let planner = Planner::new(engine, &settings)?;
        targets.iter().map(|target| Ok(planner.plan(source, target)?.request)).collect()
    }

    /// Compiles with comgr what a command of another tool compiles, and `flags` after its own.
    pub(super) fn as_command(
        &self,
        engine: &Engine,
        source: &Source,
        command: &ForComgr,
        flags: &CompileFlags,
    ) -> Result<Record, Failure> {
        let mut requests = Vec::new();
        let tries = if command.cc1_options.is_empty() { 1 } else { 2 };
        for cc1_options in &[&[], &command.cc1_options[..]][..tries] {
            let flags = flags
                .with_defaults(&[&command.options, *cc1_options].concat(), Some(&command.target));
            requests.extend(self.requests(engine, source, &flags, false)?);
        }
        // The command ends with an object, which need not link.
        let unlinked = |request: Request| Request {
            job: request.job.stopping_at(Product::Object).unwrap_or(request.job),
            ..request
        };
        Ok(self.first_failure(engine, &Vec::from_iter(requests.into_iter().map(unlinked)))?)
    }

    fn of_saved_temps(&self, engine: &Engine, dir: &Path) -> Result<Vec<Request>, Failure> {
        self.refuse_flags("comgr's log")?;
        let (toolchain, mut contents) = (engine.toolchain(), Contents::default());
        let jobs = saved_jobs(dir, &compiler_environment(toolchain), &mut contents)?;
        let request = |job: Job| {
            toolchain.check(&job.target)?;
            if job.actions.iter().any(|action| !toolchain.compiler.comgr.has(action.kind)) {
                return Err(Failure::usage(
                    "the log is of another release of comgr; name that one with --comgr",
                ));
            }
            Ok(Request::new(job, contents.clone(), &self.here, &self.options))
        };
        jobs.into_iter().map(request).collect()
    }

    /// Unless the user names a comgr, one that has this version of clang is preferred. Also returns a
    /// note that names it.
    pub(super) fn engine(&self, major: Option<u32>) -> Result<(Engine, Option<String>), Failure> {
        let store = self.store()?;
        let has_it = |engine: Engine| Some(engine.toolchain().compiler.clang.major) == major;
        let may_choose = major.is_some() && self.common.named_comgr().is_none();
        let mut libraries = may_choose.then(discover_all).into_iter().flatten();
        let preferred = libraries.find(|library| Engine::new(store, library).is_ok_and(has_it));
        self.common.engine(store, preferred.as_deref())
    }

    pub(super) fn announced_engine(&self, major: Option<u32>) -> Result<Engine, Failure> {
        let (engine, note) = self.engine(major)?;
        note.into_iter().for_each(print::note);
        Ok(engine)
    }
}
