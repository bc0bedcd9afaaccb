//! The options that every command takes.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use super::failure::Failure;
use super::print;
use crate::engine::{CompileOptions, Engine};
use crate::intercept::{CallOptions, Variables};
use crate::job::{Compiler, Limits, Shortcuts, Size};
use crate::miopen::Miopen;
use crate::store::{self, Store};
use crate::toolchain::{Found, Installation, Origin, discover, own_variables, path_variable};
use crate::util::Text;
use crate::util::write::Unwritable;

pub const STORE_VARIABLE: &str = "COMGR_SANDBOX_STORE";
const READ_STORE_VARIABLE: &str = "COMGR_SANDBOX_READ_STORE";
const MAX_SIZE_VARIABLE: &str = "COMGR_SANDBOX_MAX_SIZE";
const DEBUG_LOG_VARIABLE: &str = "COMGR_SANDBOX_DEBUG_LOG";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// libamd_comgr, or the directory of an installation [env: COMGR_SANDBOX_COMGR] [default: the first found]
    #[arg(long, global = true, value_name = "LIB")]
    comgr: Option<PathBuf>,
    /// Where results are kept [env: COMGR_SANDBOX_STORE] [default: ~/.cache/comgr-sandbox]
    #[arg(long, global = true, value_name = "DIR")]
    pub store: Option<PathBuf>,
    /// A read-only store to check before compiling [env: COMGR_SANDBOX_READ_STORE]
    #[arg(long, global = true, value_name = "DIR")]
    read_store: Vec<PathBuf>,
    /// The store's size cap [env: COMGR_SANDBOX_MAX_SIZE] [default: 5G]
    #[arg(long, global = true, value_name = "SIZE")]
    max_size: Option<Size>,
    /// The time limit of each job [default: 600]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// The address space of each job [default: 16G]
    #[arg(long, global = true, value_name = "SIZE", value_parser = nonzero_size)]
    pub memory: Option<Size>,
    /// Do not precompile the HIP header, or reuse results that did
    #[arg(long, global = true)]
    no_pch: bool,
    /// Compile every job exactly as given, and reuse only results that were built that way
    #[arg(long, global = true)]
    no_shortcuts: bool,
    /// Append key inputs, reasons for misses and worker exits to this file, or - for stderr [env: COMGR_SANDBOX_DEBUG_LOG]
    #[arg(long, global = true, value_name = "FILE")]
    debug_log: Option<PathBuf>,
    /// Print one JSON object per line
    #[arg(long, global = true)]
    pub json: bool,
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| *seconds > 0.0 && *seconds <= Limits::MAX_TIME.as_secs_f64());
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a number of seconds above 0, and at most a billion")
}

fn nonzero_size(text: &str) -> Result<Size, &'static str> {
    text.parse().ok().filter(|size| *size > Size(0)).ok_or("expected a size such as 512M or 4G")
}

fn unusable(dir: &Path, error: store::Error) -> String {
    format!("cannot use the store in {}: {error}", Text::from(dir))
}

impl Common {
    pub fn limits(&self) -> Limits {
        let default = Limits::default();
        Limits {
            time: self.timeout.unwrap_or(default.time),
            memory: self.memory.unwrap_or(default.memory),
        }
    }

    pub fn compile_options(&self, retry: bool) -> CompileOptions {
        let shortcuts = match (self.no_shortcuts, self.no_pch) {
            (true, _) => Shortcuts::None,
            (false, true) => Shortcuts::NoPch,
            (false, false) => Shortcuts::All,
        };
        let variables = own_variables().into();
        CompileOptions {
            limits: self.limits(),
            shortcuts,
            retry,
            variables,
            ..CompileOptions::default()
        }
    }

    /// With no option of `run`'s own.
    pub fn call_options(&self) -> CallOptions {
        let CompileOptions { limits, shortcuts, .. } = self.compile_options(false);
        CallOptions { limits, shortcuts, ..CallOptions::default() }
    }

    /// A log that cannot be opened only draws a warning, so that it never stops a program.
    pub fn start_debug_log(&self) {
        let Some(path) = self.debug_log.clone().or_else(|| path_variable(DEBUG_LOG_VARIABLE))
        else {
            return;
        };
        let writer = if path == Path::new("-") {
            BoxMakeWriter::new(std::io::stderr)
        } else {
            match File::options().append(true).create(true).open(&path) {
                Ok(file) => BoxMakeWriter::new(file),
                Err(source) => return print::warning(Unwritable { path: path.into(), source }),
            }
        };
        let log = tracing_subscriber::fmt().with_max_level(Level::DEBUG).with_writer(writer);
        // This fails only if a program that embeds us has its own subscriber.
        let _ = log.with_level(false).with_target(false).log_internal_errors(false).try_init();
    }

    pub fn store_dir(&self) -> Option<PathBuf> {
        self.store.clone().or_else(|| path_variable(STORE_VARIABLE)).or_else(Store::default_dir)
    }

    /// For a command that can do without one.
    pub fn existing_store(&self) -> Option<Arc<Store>> {
        self.store_dir().filter(|dir| dir.is_dir()).and_then(|_| self.open_store().ok())
    }

    pub fn named_comgr(&self) -> Option<PathBuf> {
        self.comgr.clone().or_else(|| path_variable("COMGR_SANDBOX_COMGR"))
    }

    pub fn named_installation(&self) -> Result<Option<Installation>, Failure> {
        Ok(self.named_comgr().as_deref().map(Installation::named).transpose()?)
    }

    pub fn open_store(&self) -> Result<Arc<Store>, Failure> {
        self.open_unshared_store().map(Arc::new)
    }

    /// For a command that adds a read store of its own.
    pub fn open_unshared_store(&self) -> Result<Store, Failure> {
        let mut store = self.open_own_store(self.store_settings()?)?;
        if let Some(text) = store.sharing_note() {
            print::note(text);
        }
        for dir in &self.read_store {
            store.also_read(dir).map_err(|error| Failure::usage(unusable(dir, error)))?;
        }
        // A site sets the variable for all users, so a broken store must only draw a warning.
        for dir in self.read_stores().iter().filter(|_| self.read_store.is_empty()) {
            store.also_read(dir).unwrap_or_else(|error| print::warning(unusable(dir, error)));
        }
        Ok(store)
    }

    fn open_own_store(&self, settings: store::Settings) -> Result<Store, Failure> {
        let dir = self
            .store_dir()
            .ok_or(Failure::environment("there is no home directory; give --store"))?;
        Store::open(&dir, settings).map_err(|error| {
            let advice = if matches!(error, store::Error::Dir(_)) {
                "; give another with --store"
            } else {
                ""
            };
            Failure::environment(unusable(&dir, error) + advice)
        })
    }

    fn read_stores(&self) -> Vec<PathBuf> {
        if !self.read_store.is_empty() {
            return self.read_store.clone();
        }
        let listed = path_variable(READ_STORE_VARIABLE);
        listed.iter().flat_map(std::env::split_paths).filter(|dir| dir != Path::new("")).collect()
    }

    /// For serving a program, which must run whatever is wrong with the stores.
    pub fn optional_store(&self, warn: fn(String)) -> Result<Store, Failure> {
        crate::util::mapped::survive_truncation();
        let settings = self.store_settings().unwrap_or_else(|failure| {
            warn(failure.to_string());
            store::Settings::default()
        });
        let settings = store::Settings { warn, is_optional: true, ..settings };
        let mut store = self.open_own_store(settings).or_else(|failure| {
            warn(format!(
                "{failure}. Compiles are still sandboxed, but nothing is cached or recorded"
            ));
            Store::unopened(self.store_dir().as_deref(), settings)
        })?;
        for dir in self.read_stores() {
            store.also_read(&dir).unwrap_or_else(|error| warn(unusable(&dir, error)));
        }
        Ok(store)
    }

    /// The store's options as variables, with paths that hold in any directory. The default store
    /// is left out unless `names_default`.
    pub fn store_variables(&self, names_default: bool) -> Variables {
        let absolute = |dir: PathBuf| {
            std::path::absolute(&dir).unwrap_or(dir).components().collect::<PathBuf>()
        };
        let is_named =
            names_default || self.store.is_some() || path_variable(STORE_VARIABLE).is_some();
        let read_stores = std::env::join_paths(self.read_stores().into_iter().map(absolute));
        let max_size = self.max_size.map(|size| size.0.to_string().into());
        let variables = [
            (STORE_VARIABLE, self.store_dir().filter(|_| is_named).map(absolute).map(Text::from)),
            (READ_STORE_VARIABLE, read_stores.ok().filter(|list| !list.is_empty()).map(Text::from)),
            (MAX_SIZE_VARIABLE, max_size.or(path_variable(MAX_SIZE_VARIABLE).map(Text::from))),
        ];
        variables.into_iter().filter(|(_, value)| value.is_some()).collect()
    }

    /// For `env`, whose server must log to the same file from any directory.
    pub fn debug_log_variable(&self) -> Option<(&'static str, Option<Text>)> {
        let path = std::path::absolute(self.debug_log.as_ref().filter(|it| *it != Path::new("-"))?)
            .ok()?;
        Some((DEBUG_LOG_VARIABLE, Some(path.into())))
    }

    pub fn store_settings(&self) -> Result<store::Settings, Failure> {
        let max_size = match (self.max_size, path_variable(MAX_SIZE_VARIABLE)) {
            (None, Some(text)) => (text.to_string_lossy().parse())
                .map_err(|error| Failure::usage(format!("COMGR_SANDBOX_MAX_SIZE: {error}")))?,
            (given, _) => given.unwrap_or(store::Settings::default().max_size),
        };
        Ok(store::Settings { max_size, warn: print::warning, is_optional: false })
    }

    /// Uses the comgr that the user named, else `preferred` if it exists, else the first one found.
    /// Also returns a note naming it, unless the user named the library file.
    pub fn engine(
        &self,
        store: &Arc<Store>,
        preferred: Option<&Path>,
    ) -> Result<(Engine, Option<String>), Failure> {
        let named = self.named_comgr();
        let Found { library, origin } =
            discover(named.as_deref().or(preferred.filter(|path| path.is_file())))?;
        let engine = Engine::new(store, &library)?;
        let Compiler { comgr, clang, library, .. } = &engine.toolchain().compiler;
        let note = format!("using comgr {comgr} (clang {clang}) from {origin}: {library}");
        Ok((engine, (origin != Origin::NamedLibrary).then_some(note)))
    }

    /// Prints the note at once.
    pub fn announced_engine(
        &self,
        store: &Arc<Store>,
        preferred: Option<&Path>,
    ) -> Result<Engine, Failure> {
        let (engine, note) = self.engine(store, preferred)?;
        note.into_iter().for_each(print::note);
        Ok(engine)
    }

    /// Prefers the comgr that was captured or installed with this MIOpen, and says which it took.
    pub fn engine_for(&self, store: &Arc<Store>, miopen: &Miopen) -> Result<Engine, Failure> {
        let (engine, _) = self.engine(store, miopen.comgr().as_deref())?;
        let compiler = &engine.toolchain().compiler;
        let is_used = miopen.has_sources()
            || miopen.captures.iter().any(|it| !it.description.keys.is_empty());
        let miopen = if is_used { format!("{miopen} and ") } else { String::new() };
        print::note(format!("using {miopen}comgr {} ({})", compiler.comgr, compiler.library));
        Ok(engine)
    }

    /// A command for the user to paste, which finds the store that this one used.
    pub fn suggest(&self, command: &str) -> String {
        let store = self
            .store
            .as_deref()
            .map(|store| format!(" --store {}", Text::from(store).shell_word()));
        format!("comgr-sandbox {command}{}", store.unwrap_or_default())
    }
}
