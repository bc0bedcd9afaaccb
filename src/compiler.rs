//! The library API: `comgr-sandbox build` for one file and one target.

use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use crate::build::{CommandLine, Flags, Planner, Settings, Source, as_under_clang, count_values};
use crate::engine::Engine;
use crate::job::{self, CrashKind, Target};
use crate::util::Text;
use crate::{sandbox, store, toolchain};

/// Bad input, or an environment error. The result of a compile is an [`Outcome`] instead.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<dyn std::error::Error + Send + Sync>);

fn error(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error(cause.into())
}

/// Where results and crashes are kept. The command line can use the same one at the same time.
pub struct Store(Arc<store::Store>);

impl Store {
    /// Creates the store if there is none.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        store::Store::open(dir.as_ref(), store::Settings::default())
            .map(|store| Self(store.into()))
            .map_err(error)
    }
}

/// One comgr library, which is only ever loaded in other processes. Threads may share it.
pub struct Compiler<'a>(Engine, PhantomData<&'a Store>);

/// How a compile ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// With the code object, a linked ELF.
    Ok(Vec<u8>),
    /// The compiler rejected the source.
    Error,
    /// With the signature, which is the same for every crash of this kind.
    Crash(String),
    /// The compile exceeded ten minutes.
    Timeout,
    /// The compile exceeded 16 GiB of address space.
    OutOfMemory,
}

/// A finished job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Built {
    /// For `comgr-sandbox show` and `comgr-sandbox minimize`.
    pub id: String,
    /// How it ended.
    pub outcome: Outcome,
    /// Whether this was a cache hit.
    pub cached: bool,
    /// The compiler's warnings and errors.
    pub diagnostics: String,
}

impl<'a> Compiler<'a> {
    /// `comgr` is a library or an installation's directory. With `None`, the first one found is
    /// used.
    pub fn new(store: &'a Store, comgr: Option<&Path>) -> Result<Self, Error> {
        if !sandbox::can_serve() {
            return Err(error("call comgr_sandbox::init() first in main"));
        }
        let found = toolchain::discover(comgr).map_err(error)?;
        Ok(Self(Engine::new(&store.0, &found.library).map_err(error)?, PhantomData))
    }

    /// `arch` is a target ID such as `gfx90a:xnack-`, and the options are spelled as for clang.
    pub fn build(
        &self,
        file: impl AsRef<Path>,
        arch: &str,
        options: &[&str],
    ) -> Result<Built, Error> {
        let target: Target = arch.parse().map_err(error)?;
        self.0.toolchain().check(&target).map_err(error)?;
        let options: Vec<Text> = options.iter().copied().map(Text::from).collect();
        let working_dir = std::env::current_dir().map_err(error)?;
        let line = CommandLine::split(&options, &working_dir, &|it| count_values(&self.0, it))
            .map_err(error)?;
        if let Some(input) = line.inputs.first() {
            return Err(error(format!("{input} is neither an option nor an option's value")));
        }
        let flags = Flags::parse(&line, &working_dir).map_err(error)?;
        let mut settings = Settings { flags, working_dir, ..Settings::default() };
        settings.options.variables = toolchain::own_variables().into();
        if settings.flags.targets.iter().any(|other| *other != target) {
            return Err(error("the options name another target than `arch`"));
        }
        if settings.flags.dependencies.listed.is_some() {
            return Err(error("only the command line writes dependency files"));
        }
        let source = Source::read(file.as_ref(), settings.flags.language).map_err(error)?;
        let plan =
            Planner::new(&self.0, &settings).and_then(|planner| planner.plan(&source, &target));
        let finished = self.0.compile(&plan.map_err(error)?.request).map_err(error)?;
        let finished = as_under_clang(&self.0, finished).map_err(error)?;
        if !finished.side_outputs.is_empty() {
            return Err(error(
                "an option asks for another file, which only the command line writes",
            ));
        }
        let messages = finished.messages();
        let outcome = match finished.record.outcome {
            job::Outcome::Ok => Outcome::Ok(finished.result.unwrap_or_default()),
            job::Outcome::Error(_) => Outcome::Error,
            job::Outcome::Crashed(crash) => match crash.kind {
                CrashKind::Timeout => Outcome::Timeout,
                CrashKind::OutOfMemory => Outcome::OutOfMemory,
                _ => Outcome::Crash(crash.signature),
            },
        };
        let diagnostics = String::from_utf8_lossy(&messages).into_owned();
        Ok(Built { id: finished.id.to_string(), outcome, cached: finished.cached, diagnostics })
    }
}
