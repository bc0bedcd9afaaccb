//! Lets one thread of one process compile a job while the others that want it wait.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::Store;
use crate::job::Digest;

const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// The kernel gives it up however we end.
pub struct Claim {
    path: PathBuf,
    _lock: File,
}

impl Store {
    /// None once another holder is done, or has outlasted our patience, or if there are no locks.
    /// At worst a job is then compiled twice.
    pub fn claim(&self, key: Digest, patience: Duration) -> Option<Claim> {
        let path = self.folder.join(format!("claim-{}", key.short()));
        let lock = File::create(&path).ok()?;
        let (started, mut has_waited) = (Instant::now(), false);
        // The holder may be suspended, so this must not block.
        while let Err(TryLockError::WouldBlock) = lock.try_lock() {
            (started.elapsed() < patience).then_some(())?;
            std::thread::sleep(
                (started.elapsed() / 8 + Duration::from_micros(500)).min(LONGEST_PAUSE),
            );
            has_waited = true;
        }
        (!has_waited).then_some(Claim { path, _lock: lock })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
