//! The engines of a long-lived process, which follow upgrades of comgr and retry after faults.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::debug;

use super::{Engine, Error};
use crate::sandbox::{Confinement, Sandbox};
use crate::store::Store;
use crate::util::Text;
use crate::util::parallel::Semaphore;

/// Has its own lock, so that loading one library delays no request for another.
type Slot = Arc<Mutex<Option<Arc<Engine>>>>;

pub struct EnginePool {
    store: Arc<Store>,
    semaphore: Arc<Semaphore>,
    /// By library and `LD_LIBRARY_PATH`.
    slots: Mutex<HashMap<(PathBuf, Option<Text>), Slot>>,
}

impl EnginePool {
    /// `max_workers` is shared by all the engines.
    pub fn new(store: Arc<Store>, max_workers: NonZeroUsize) -> Self {
        Self { store, semaphore: Semaphore::new(max_workers).into(), slots: Mutex::default() }
    }

    /// The engine for the library as it is on disk now. Call this for each request: an engine that
    /// is kept would return the old compiler's hits after an upgrade. Errors are not cached.
    pub fn get(&self, library: &Path, loader_path: Option<&Text>) -> Result<Arc<Engine>, Error> {
        let name = (library.into(), loader_path.cloned());
        let slot = self.slots.lock().entry(name).or_default().clone();
        let mut slot = slot.lock();
        if slot.take_if(|engine| !engine.toolchain().is_current()).is_some() {
            debug!(library = %Text::from(library), "the toolchain has changed on disk");
        }
        if let Some(engine) = &*slot {
            return Ok(engine.clone());
        }
        let sandbox = Sandbox::new(library, loader_path.cloned(), true);
        let engine =
            Engine::load(&self.store, sandbox, library)?.limited_by(self.semaphore.clone());
        Ok(slot.insert(engine.into()).clone())
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Leaves out any that is being loaded.
    fn engines(&self) -> Vec<Arc<Engine>> {
        let slots = self.slots.lock();
        slots.values().filter_map(|slot| slot.try_lock_for(BRIEF_WAIT)?.clone()).collect()
    }

    pub fn lacks(&self) -> BTreeSet<Confinement> {
        self.engines().iter().flat_map(|engine| engine.lacks()).collect()
    }

    /// Frees the memory of the fork servers that have been idle for this long. Returns how many.
    pub fn retire_idle(&self, max_idle: Duration) -> usize {
        self.engines().iter().map(|engine| engine.runner().retire_idle(max_idle)).sum()
    }
}

/// Long enough for another thread's `stat` calls.
const BRIEF_WAIT: Duration = Duration::from_millis(50);
