//! Where a process finds its server. Those that share one see the same files, have the same limits,
//! and use the same store and executable.

use std::fs;
use std::path::PathBuf;

use serde::Serialize;

use super::Error;
use crate::intercept::{MAX_PATH, Scope, wire};
use crate::util::file_system::{private_dir_in, temporary_roots};
use crate::util::{Digest, Text, cannot};

pub struct Address {
    /// In a directory that only this user can enter.
    pub socket: PathBuf,
    pub executable: PathBuf,
}

impl Address {
    /// `store` is everything that configures the server's store.
    pub fn of(store: &impl Serialize) -> Result<Self, Error> {
        let scope = Scope::own().map_err(cannot("read /proc/self"))?;
        let executable = std::env::current_exe().map_err(cannot("find the executable"))?;
        // Hosts may share a temporary directory.
        let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        // Without cgroups, only this tells two allocations apart.
        let slurm_job = std::env::var_os("SLURM_JOB_ID").map(Text::from);
        let key = (wire::VERSION, Text::from(&*executable), store, scope, boot, slurm_job);
        let name = hex::encode(&Digest::of_value(&key).0[..12]);
        let socket =
            Self::dirs().map(|dir| dir.join(&name)).find(|path| path.as_os_str().len() <= MAX_PATH);
        let socket = socket.ok_or(Error::NoDir)?;
        Ok(Self { socket, executable })
    }

    /// This user's private directories. `TMPDIR` comes last, because two shells may disagree on it.
    pub fn dirs() -> impl Iterator<Item = PathBuf> {
        let name = format!("comgr-sandbox-{}", rustix::process::geteuid().as_raw());
        let roots = temporary_roots().skip(1).chain(temporary_roots().take(1));
        roots.filter_map(move |root| private_dir_in(&root, &name))
    }
}
