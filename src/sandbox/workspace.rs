//! A fork server's private temporary directory, and the cleanup of those left by killed processes.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tempfile::TempDir;

use crate::util::Digest;
use crate::util::file_system::temporary_root;

pub const PREFIX: &str = "comgr-sandbox-workers-";
const RANDOM_LENGTH: usize = 10;

pub struct Workspace {
    dir: TempDir,
    /// The kernel releases this lock when we exit, which is how a sweep detects stale directories.
    _lock: File,
}

impl Workspace {
    pub fn create() -> io::Result<Self> {
        Self::create_in(&temporary_root())
    }

    pub fn create_in(root: &Path) -> io::Result<Self> {
        // Canonical, because workers run in other directories and know their own files by prefix.
        let parent = root.canonicalize()?;
        let prefix = own_prefix();
        loop {
            let mut builder = tempfile::Builder::new();
            builder.prefix(&prefix).rand_bytes(RANDOM_LENGTH);
            let dir = builder.permissions(Permissions::from_mode(0o700)).tempdir_in(&parent)?;
            let lock = match File::open(dir.path()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                other => other?,
            };
            // Where the file system has no locks, no sweep can take one either.
            let is_being_swept = matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock));
            // A sweep may have come between creating and locking.
            if !is_being_swept && dir.path().exists() {
                return Ok(Self { dir, _lock: lock });
            }
        }
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

/// Names the running kernel. Hosts may share `TMPDIR`, but need not see each other's locks.
fn own_prefix() -> String {
    let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let host = rustix::system::uname();
    format!("{PREFIX}{}-", Digest::of_value(&(boot, host.nodename().to_bytes())).short())
}

/// Removes this user's workspaces on this host whose owners are gone.
pub fn sweep() {
    let entries = fs::read_dir(temporary_root()).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()))
        .for_each(|entry| remove_if_abandoned(&entry.path()));
}

fn remove_if_abandoned(dir: &Path) {
    let name = dir.file_name().unwrap_or_default().as_encoded_bytes();
    let user = rustix::process::geteuid().as_raw();
    if name.strip_prefix(own_prefix().as_bytes()).is_some_and(|it| it.len() == RANDOM_LENGTH)
        && dir.symlink_metadata().is_ok_and(|found| found.is_dir() && found.uid() == user)
        && let Ok(lock) = File::open(dir)
        && lock.try_lock().is_ok()
    {
        // What cannot be removed now is tried again by the next run.
        let _ = fs::remove_dir_all(dir);
    }
}
