//! The engines of a long-lived process, which follow upgrades of comgr and retry after faults.

use std::collections::BTreeSet;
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

/// Each has a fork server of a few hundred megabytes, and a PyInstaller program unpacks its libraries
/// to a new directory for each run.
const MAX_ENGINES: usize = 8;

/// A library and an `LD_LIBRARY_PATH`.
type Name = (PathBuf, Option<Text>);
/// Has its own lock, so that loading one library delays no request for another.
type Slot = Arc<Mutex<Option<Arc<Engine>>>>;

pub struct EnginePool {
    store: Arc<Store>,
    semaphore: Arc<Semaphore>,
    /// The most recently used comes last.
    slots: Mutex<Vec<(Name, Slot)>>,
}

impl EnginePool {
    /// `max_workers` is shared by all the engines.
    pub fn new(store: Arc<Store>, max_workers: NonZeroUsize) -> Self {
        Self { store, semaphore: Semaphore::new(max_workers).into(), slots: Mutex::default() }
    }

    /// The engine for the library as it is on disk now. Call this for each request: an engine that
    /// is kept would return the old compiler's hits after an upgrade. Errors are not cached.
    pub fn get(&self, library: &Path, loader_path: Option<&Text>) -> Result<Arc<Engine>, Error> {
        let slot = self.slot((library.into(), loader_path.cloned()));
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

    fn slot(&self, name: Name) -> Slot {
        let mut slots = self.slots.lock();
        let known = slots.iter().position(|(other, _)| *other == name).map(|at| slots.remove(at).1);
        let slot = known.unwrap_or_default();
        slots.push((name, slot.clone()));
        let oldest = (slots.len() > MAX_ENGINES).then(|| slots.remove(0));
        // Stopping its fork servers takes a moment.
        drop((slots, oldest));
        slot
    }

    /// The `LD_LIBRARY_PATH` of an engine that has loaded this library and is `wanted`.
    pub fn loader_path_of(
        &self,
        library: &Path,
        wanted: impl Fn(&Engine) -> bool,
    ) -> Option<Option<Text>> {
        let mut engines = self.engines().into_iter();
        engines.find(|((own, _), engine)| own == library && wanted(engine)).map(|((_, it), _)| it)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Leaves out any that is being loaded.
    fn engines(&self) -> Vec<(Name, Arc<Engine>)> {
        let slots = self.slots.lock();
        let loaded = |(name, slot): &(Name, Slot)| {
            Some((name.clone(), slot.try_lock_for(BRIEF_WAIT)?.clone()?))
        };
        slots.iter().filter_map(loaded).collect()
    }

    pub fn lacks(&self) -> BTreeSet<Confinement> {
        self.engines().iter().flat_map(|(_, engine)| engine.lacks()).collect()
    }

    /// Frees the memory of the fork servers that have been idle for this long. Returns how many.
    pub fn retire_idle(&self, max_idle: Duration) -> usize {
        self.engines().iter().map(|(_, engine)| engine.runner().retire_idle(max_idle)).sum()
    }
}

/// Long enough for another thread's `stat` calls.
const BRIEF_WAIT: Duration = Duration::from_millis(50);
