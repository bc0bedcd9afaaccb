//! What every command has: its settings, and the store and the engine that they name.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::Level;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use super::failure::Failure;
use super::print;
use super::settings::{Name, Settings};
use crate::engine::{CompileOptions, Engine};
use crate::intercept::CallOptions;
use crate::job::{Compiler, Limits, Shortcuts};
use crate::miopen::Miopen;
use crate::store::{self, Store};
use crate::toolchain::{Found, Installation, Origin, discover, own_variables};
use crate::util::Text;
use crate::util::write::Unwritable;

#[derive(Clone)]
pub struct Common {
    pub settings: Settings,
    pub json: bool,
}

fn unusable(dir: &Path, error: store::Error) -> String {
    format!("cannot use the store in {}: {error}", Text::from(dir))
}

impl Common {
    pub fn limits(&self) -> Limits {
        self.settings.limits()
    }

    pub fn compile_options(&self, retry: bool) -> CompileOptions {
        let shortcuts = match (self.settings.no_shortcuts, self.settings.no_pch) {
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
        let Some(path) = self.settings.debug_log.clone() else { return };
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
        self.settings.store.clone()
    }

    /// For a command that can do without one.
    pub fn existing_store(&self) -> Option<Arc<Store>> {
        self.store_dir().filter(|dir| dir.is_dir()).and_then(|_| self.open_store().ok())
    }

    pub fn named_comgr(&self) -> Option<PathBuf> {
        self.settings.comgr.clone()
    }

    pub fn named_installation(&self) -> Result<Option<Installation>, Failure> {
        Ok(self.named_comgr().as_deref().map(Installation::named).transpose()?)
    }

    pub fn open_store(&self) -> Result<Arc<Store>, Failure> {
        self.open_unshared_store().map(Arc::new)
    }

    /// For a command that adds a read store of its own.
    pub fn open_unshared_store(&self) -> Result<Store, Failure> {
        let mut store = self.open_own_store(self.store_settings())?;
        if let Some(text) = store.sharing_note() {
            print::note(text);
        }
        for dir in &self.settings.read_stores {
            match store.also_read(dir).map_err(|error| unusable(dir, error)) {
                Err(text) if self.settings.is_flag(Name::ReadStore) => {
                    return Err(Failure::usage(text));
                }
                // A site sets it for all users, so a broken store must only draw a warning.
                other => other.unwrap_or_else(print::warning),
            }
        }
        store.use_remote(self.settings.remote.clone(), &self.settings.trusted);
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

    /// For serving a program, which must run whatever is wrong with the stores.
    pub fn optional_store(&self, warn: fn(String)) -> Result<Store, Failure> {
        crate::util::mapped::survive_truncation();
        let settings = store::Settings { warn, is_optional: true, ..self.store_settings() };
        let mut store = self.open_own_store(settings).or_else(|failure| {
            warn(format!(
                "{failure}. Compiles are still sandboxed, but nothing is cached or recorded"
            ));
            Store::unopened(self.store_dir().as_deref(), settings)
        })?;
        for dir in &self.settings.read_stores {
            store.also_read(dir).unwrap_or_else(|error| warn(unusable(dir, error)));
        }
        store.use_remote(self.settings.remote.clone(), &self.settings.trusted);
        Ok(store)
    }

    /// For a command that goes on despite a bad setting.
    pub fn settings_warning(&self) -> Option<String> {
        let problem = &self.settings.problem.as_ref()?.message;
        Some(format!("{problem}. That is ignored, and no remote store is used"))
    }

    pub fn after_warning(&self) -> &Self {
        self.settings_warning().into_iter().for_each(print::warning);
        self
    }

    pub fn store_settings(&self) -> store::Settings {
        store::Settings {
            max_size: self.settings.max_size,
            warn: print::warning,
            is_optional: false,
        }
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
        let store = (self.settings.store.as_deref().filter(|_| self.settings.is_flag(Name::Store)))
            .map(|store| format!(" --store {}", Text::from(store).shell_word()));
        format!("comgr-sandbox {command}{}", store.unwrap_or_default())
    }
}
