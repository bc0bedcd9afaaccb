//! Finds the engine for the exact comgr and LLVM that a process has loaded.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Instant;

use object::{Object, ObjectSymbol};
use parking_lot::Mutex;

use super::mappings::{Loaded, MAX_REMEMBERED, Mappings, is_llvm, mapped_files};
use crate::engine::{Engine, EnginePool};
use crate::util::Text;
use crate::util::mapped::map_file;

/// Setters that the interposer reads back or records, or that do not affect a compile.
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

/// Retrying a library that does not load takes at most about a twentieth of the program's time.
const BACKOFF: u32 = 20;
/// Until it has failed this often in a row, the next call tries again.
const PROMPT_RETRIES: u32 = 3;

pub struct Library {
    pub engine: Arc<Engine>,
    /// If so, a caller could use a setter that an interposer of version 2 does not see.
    pub has_unknown_setter: bool,
}

#[derive(Clone)]
struct Known {
    /// The pool decides how long it lives.
    engine: Weak<Engine>,
    has_unknown_setter: bool,
    /// The `LD_LIBRARY_PATH` under which comgr loads the program's LLVM.
    loader_path: Option<Text>,
}

pub struct Libraries {
    pub pool: EnginePool,
    mappings: Mappings,
    known: Mutex<HashMap<Loaded, Known>>,
    failed: Mutex<HashMap<Loaded, FailedLoads>>,
}

struct FailedLoads {
    count: u32,
    reason: String,
    retry_at: Instant,
}

impl Libraries {
    pub fn new(pool: EnginePool) -> Self {
        Self {
            pool,
            mappings: Mappings::default(),
            known: Mutex::default(),
            failed: Mutex::default(),
        }
    }

    /// The comgr at this address in this process, or why a worker cannot use it.
    pub fn at(&self, pid: i32, address: u64) -> Result<Library, String> {
        let loaded = self
            .mappings
            .loaded(pid, address)
            .map_err(|error| format!("cannot see what the program has loaded: {error}"))?;
        let is_replaced =
            |path: &&PathBuf| path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)");
        if let Some(path) = [&loaded.comgr].into_iter().chain(&loaded.llvm).find(is_replaced) {
            return Err(format!("the program still uses {}; restart it", Text::from(&**path)));
        }
        let known = self.known.lock().get(&loaded).cloned();
        if let Some(Known { engine: earlier, has_unknown_setter, loader_path }) = known
            && let Ok(engine) = self.pool.get(&loaded.comgr, loader_path.as_ref())
            && earlier.as_ptr() == Arc::as_ptr(&engine)
        {
            return Ok(Library { engine, has_unknown_setter });
        }
        if let Some(FailedLoads { count: PROMPT_RETRIES.., reason, retry_at }) =
            self.failed.lock().get(&loaded)
            && Instant::now() < *retry_at
        {
            return Err(reason.clone());
        }
        let started = Instant::now();
        // Another loader path often leads to the same libraries.
        let mapped = mapped_files(pid);
        let has_same_files = |engine: &Engine| {
            let is_mapped =
                |path: &Text| path.as_path().canonicalize().is_ok_and(|it| mapped.contains(&it));
            engine.toolchain().libraries.iter().all(|(path, _)| is_mapped(path))
        };
        let loader_path = self.pool.loader_path_of(&loaded.comgr, has_same_files);
        let loader_path = loader_path.unwrap_or_else(|| loaded.loader_path.clone());
        let library = self.load(&loaded, loader_path).or_else(|reason| {
            // The program may have found LLVM through its own search path.
            let llvm_dirs = loaded.llvm.iter().filter_map(|path| path.parent()).map(Text::from);
            let dirs = llvm_dirs.chain(loaded.loader_path.clone()).map(|dir| dir.to_vec());
            self.load(&loaded, Some(bstr::join(":", dirs)[..].into())).map_err(|_| reason)
        });
        let library = library.inspect_err(|reason| {
            let retry_at = Instant::now() + BACKOFF * started.elapsed();
            let mut failed = self.failed.lock();
            let count = failed.get(&loaded).map_or(0, |earlier| earlier.count) + 1;
            failed.insert(loaded.clone(), FailedLoads { count, reason: reason.clone(), retry_at });
        })?;
        self.failed.lock().remove(&loaded);
        Ok(library)
    }

    fn load(&self, loaded: &Loaded, loader_path: Option<Text>) -> Result<Library, String> {
        let engine =
            self.pool.get(&loaded.comgr, loader_path.as_ref()).map_err(|it| it.to_string())?;
        for (path, _) in &engine.toolchain().libraries {
            let is_loaded =
                || path.as_path().canonicalize().is_ok_and(|real| loaded.llvm.contains(&real));
            if is_llvm(path.as_path()) && !is_loaded() {
                return Err(format!("the program has another LLVM than {path}"));
            }
        }
        let has_unknown_setter = has_unknown_setter(&loaded.comgr).unwrap_or(true);
        let mut known = self.known.lock();
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        let found = Known { engine: Arc::downgrade(&engine), has_unknown_setter, loader_path };
        known.insert(loaded.clone(), found);
        Ok(Library { engine, has_unknown_setter })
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
