//! Turns what the user named into a recorded job.

use std::path::Path;
use std::sync::Arc;

use super::Minimize;
use crate::build::{Planner, Source, SourceKind};
use crate::cli::common::Common;
use crate::cli::compile_flags::{CompileFlags, current_dir};
use crate::cli::failure::Failure;
use crate::cli::print;
use crate::engine::{CompileOptions, Engine, Request};
use crate::job::{Job, Product, Record};
use crate::minimize::first_failure;
use crate::minimize::inputs::{CrashScript, saved_jobs};
use crate::store::Store;
use crate::toolchain::{compiler_environment, discover_all};
use crate::util::{CancelToken, Contents, Text};

/// `llc` runs no optimizer, which may remove what crashes the back end.
const AS_LLC: [&str; 3] =
    ["-Xclang -disable-llvm-passes", "-O2 -Xclang -disable-llvm-passes", "-O0"];

impl Minimize {
    pub(super) fn id(&self) -> Option<&str> {
        self.subject
            .to_str()
            .filter(|id| id.chars().all(|c| c.is_ascii_hexdigit()) && !self.subject.is_dir())
    }

    pub(super) fn job(
        &self,
        common: &Common,
        store: &Arc<Store>,
        stop: &CancelToken,
    ) -> Result<(Engine, Record), Failure> {
        if let Some(id) = self.id() {
            return self.recorded(common, store, id);
        }
        let options = CompileOptions { cancel: stop.clone(), ..common.compile_options(self.retry) };
        let script =
            CrashScript::find(&self.subject)?.as_deref().map(CrashScript::read).transpose()?;
        let engine =
            engine_with_clang(common, store, script.as_ref().and_then(|it| it.clang_major))?;
        let requests = match script {
            Some(script) => self.of_script(&engine, &script, &options)?,
            None if self.subject.is_dir() => self.of_saved_temps(&engine, &options)?,
            None => self.of_file(&engine, &self.subject, &self.compile, &options)?,
        };
        let record = first_failure(&engine, &requests, self.pattern.as_ref())?;
        Ok((engine, record))
    }

    fn recorded(
        &self,
        common: &Common,
        store: &Arc<Store>,
        id: &str,
    ) -> Result<(Engine, Record), Failure> {
        if self.compile.are_given() {
            return Err(Failure::usage(
                "a recorded job has its flags already; give flags only with a FILE",
            ));
        }
        let record = store.find(id)?.record;
        if !record.job.is_understood() {
            return Err(Failure::usage(
                "that job has an action or a language that this release does not know; `show --temps` writes its source",
            ));
        }
        let engine = common.announced_engine(store, Some(record.compiler.library.as_path()))?;
        if engine.toolchain().compiler.content != record.compiler.content {
            print::note(format!(
                "the job was recorded with another comgr ({})",
                record.compiler.comgr
            ));
        }
        engine.toolchain().check(&record.job.target)?;
        Ok((engine, record))
    }

    fn of_file(
        &self,
        engine: &Engine,
        path: &Path,
        flags: &CompileFlags,
        options: &CompileOptions,
    ) -> Result<Vec<Request>, Failure> {
        let settings = flags.settings(engine, Product::CodeObject, options.clone())?;
        let source = Source::read(path, settings.flags.language)?;
        let (targets, notes) = flags.targets(&settings, engine.toolchain())?;
        notes.into_iter().for_each(print::note);
        let mut requests = Vec::new();
        for more in [""].iter().chain(AS_LLC.iter().filter(|_| source.kind == SourceKind::Ir)) {
            let settings = flags.with_defaults(&Text::words(more), None).settings(
                engine,
                Product::CodeObject,
                options.clone(),
            )?;
            let planner = Planner::new(engine, &settings)?;
            for target in &targets {
                requests.push(planner.plan(&source, target)?.request);
            }
        }
        Ok(requests)
    }

    fn of_script(
        &self,
        engine: &Engine,
        script: &CrashScript,
        options: &CompileOptions,
    ) -> Result<Vec<Request>, Failure> {
        let mut requests = Vec::new();
        for cc1_options in [&script.cc1_options[..], &[]] {
            let all = [&script.options, cc1_options, &["-nogpuinc".into()]].concat();
            let flags = self.compile.with_defaults(&all, Some(&script.target));
            requests.extend(self.of_file(engine, &script.source, &flags, options)?);
        }
        // The script's command ends with an object, which need not link.
        let unlinked = |request: Request| Request {
            job: request.job.stopping_at(Product::Object).unwrap_or(request.job),
            ..request
        };
        Ok(requests.into_iter().map(unlinked).collect())
    }

    fn of_saved_temps(
        &self,
        engine: &Engine,
        options: &CompileOptions,
    ) -> Result<Vec<Request>, Failure> {
        if self.compile.are_given() {
            return Err(Failure::usage(
                "comgr's log has the flags already; give flags only with a FILE",
            ));
        }
        let (toolchain, mut contents) = (engine.toolchain(), Contents::default());
        let jobs = saved_jobs(&self.subject, &compiler_environment(toolchain), &mut contents)?;
        let working_dir = current_dir()?;
        let request = |job: Job| {
            toolchain.check(&job.target)?;
            if job.actions.iter().any(|action| !toolchain.compiler.comgr.has(action.kind)) {
                return Err(Failure::usage(
                    "the log is of another release of comgr; name that one with --comgr",
                ));
            }
            Ok(Request::new(job, contents.clone(), &working_dir, options))
        };
        jobs.into_iter().map(request).collect()
    }
}

/// Unless the user names a comgr, one that has this version of clang is preferred.
fn engine_with_clang(
    common: &Common,
    store: &Arc<Store>,
    major: Option<u32>,
) -> Result<Engine, Failure> {
    let has_it = |engine: &Engine| Some(engine.toolchain().compiler.clang.major) == major;
    let libraries =
        if major.is_some() && common.named_comgr().is_none() { discover_all() } else { Vec::new() };
    let preferred = libraries
        .into_iter()
        .find(|library| Engine::new(store, library).is_ok_and(|it| has_it(&it)));
    let engine = common.announced_engine(store, preferred.as_deref())?;
    if let Some(major) = major.filter(|_| !has_it(&engine)) {
        print::warning(format!(
            "the script is of clang {major}, and this comgr has another; --test reduces with any compiler"
        ));
    }
    Ok(engine)
}
