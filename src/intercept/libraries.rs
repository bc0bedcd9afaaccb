//! An engine for each comgr that the program's processes have loaded: that very one, with its LLVM.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use object::{Object, ObjectSymbol};
use parking_lot::Mutex;

use crate::engine::Engine;
use crate::job::{Limits, Shortcuts};
use crate::store::Store;
use crate::util::Text;
use crate::util::mapped::map_file;
use crate::util::parallel::Semaphore;

/// Those that the interposer reads back or records, or that no compile heeds.
const KNOWN_SETTERS: [&str; 11] = [
    "isa_name",
    "language",
    "logging",
    "option_list",
    "options",
    "working_directory_path",
    "bundle_entry_ids",
    "vfs",
    "device_lib_linking",
    "block_sizes",
    "package_entry_ids",
];

pub struct Library<'a> {
    pub engine: Engine<'a>,
    /// A caller that is linked to it could then use a setter unseen.
    pub has_unknown_setter: bool,
}

type Choice<'a> = Result<Arc<Library<'a>>, String>;

/// What every engine gets.
pub struct Settings {
    pub limits: Limits,
    pub shortcuts: Shortcuts,
    pub semaphore: Arc<Semaphore>,
}

pub struct Libraries<'a> {
    store: &'a Store,
    settings: Settings,
    by_compiler: Mutex<HashMap<Loaded, Choice<'a>>>,
}

/// What a process has mapped of a compiler.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Loaded {
    comgr: PathBuf,
    llvm: Vec<PathBuf>,
    loader_path: Option<Text>,
}

fn is_llvm(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    ["libLLVM", "libclang-cpp", "liblld"].iter().any(|start| name.starts_with_str(start))
}

impl Loaded {
    /// A file that has been replaced is listed as deleted, and so is not found.
    fn by(pid: i32, address: u64) -> std::io::Result<Self> {
        let (mut comgr, mut llvm) = (PathBuf::new(), Vec::new());
        for line in fs::read(format!("/proc/{pid}/maps"))?.lines() {
            let Some(start) = line.find_byte(b'/') else { continue };
            let path = Text::from(&line[start..]).as_path().to_owned();
            let mut bounds = line
                .split(|byte| b"- ".contains(byte))
                .map(|hex| u64::from_str_radix(&hex.to_str_lossy(), 16));
            if matches!((bounds.next(), bounds.next()), (Some(Ok(from)), Some(Ok(to))) if (from..to).contains(&address))
            {
                comgr = path;
            } else if is_llvm(&path) && !llvm.contains(&path) {
                llvm.push(path);
            }
        }
        // The loader goes by the value that the process started with.
        let variables = fs::read(format!("/proc/{pid}/environ"))?;
        let loader_path =
            variables.split_str("\0").find_map(|entry| entry.strip_prefix(b"LD_LIBRARY_PATH="));
        Ok(Self { comgr, llvm, loader_path: loader_path.map(Text::from) })
    }
}

impl<'a> Libraries<'a> {
    pub fn new(store: &'a Store, settings: Settings) -> Self {
        Self { store, settings, by_compiler: Mutex::default() }
    }

    /// The one that has this address in this process, or why a worker cannot use it.
    pub fn at(&self, pid: i32, address: u64) -> Choice<'a> {
        let loaded = Loaded::by(pid, address)
            .map_err(|error| format!("cannot see what process {pid} has loaded: {error}"))?;
        let mut known = self.by_compiler.lock();
        known.entry(loaded).or_insert_with_key(|loaded| self.load(loaded)).clone()
    }

    pub fn all(&self) -> Vec<Arc<Library<'a>>> {
        self.by_compiler.lock().values().flatten().cloned().collect()
    }

    fn load(&self, loaded: &Loaded) -> Choice<'a> {
        let engine_with = |loader_path: Option<Text>| {
            let engine = Engine::with_loader_path(
                self.store,
                &loaded.comgr,
                loader_path,
                self.settings.limits,
            );
            let engine = engine.map_err(|error| error.to_string())?;
            let mut ours = engine
                .toolchain()
                .libraries
                .iter()
                .map(|(path, _)| path.as_path())
                .filter(|path| is_llvm(path));
            match ours
                .find(|path| !path.canonicalize().is_ok_and(|real| loaded.llvm.contains(&real)))
            {
                Some(other) => {
                    Err(format!("the program has another LLVM than {}", Text::from(other)))
                }
                None => Ok(engine),
            }
        };
        // The program may have found LLVM through a search path of its own.
        let dirs = loaded
            .llvm
            .iter()
            .filter_map(|path| path.parent())
            .map(Text::from)
            .chain(loaded.loader_path.clone());
        let widened = bstr::join(":", dirs.map(|dir| dir.to_vec()));
        let engine = engine_with(loaded.loader_path.clone())
            .or_else(|reason| engine_with(Some(widened[..].into())).map_err(|_| reason))?;
        let has_unknown_setter = has_unknown_setter(&loaded.comgr).unwrap_or(true);
        Ok(Arc::new(Library {
            engine: engine
                .behind(self.settings.semaphore.clone())
                .with_shortcuts(self.settings.shortcuts),
            has_unknown_setter,
        }))
    }
}

fn has_unknown_setter(library: &Path) -> Option<bool> {
    let bytes = map_file(library).ok()?;
    let elf = object::File::parse(&*bytes).ok()?;
    let mut setters = elf
        .dynamic_symbols()
        .filter_map(|symbol| symbol.name().ok()?.strip_prefix("amd_comgr_action_info_set_"));
    Some(setters.any(|setter| !KNOWN_SETTERS.contains(&setter)))
}
