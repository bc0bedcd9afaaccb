//! Where a process finds its server. Those that share one see the same files, have the same limits
//! and priority, and use the same store and executable.

use std::fs;
use std::path::PathBuf;

use bstr::ByteSlice;
use serde::Serialize;

use super::Error;
use crate::intercept::{MAX_PATH, Scope, wire};
use crate::util::file_system::{private_dir_in, temporary_roots};
use crate::util::process::umask;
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
        let key =
            (wire::VERSION, Text::from(&*executable), store, scope, boot, slurm_job, inherited());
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

/// What a server takes over from its first caller and cannot undo, or would apply to another's files: the
/// niceness, the scheduling policy and the umask. Threads may differ in these, so they are in no [`Scope`].
fn inherited() -> impl Serialize {
    const POLICY_FIELD: usize = 41;
    let stat = fs::read("/proc/thread-self/stat").unwrap_or_default();
    // The second field is the name, which may have blanks.
    let fields = stat.rsplit_str(")").next().unwrap_or_default().trim_ascii().split_str(" ");
    let policy = fields.map(Text::from).nth(POLICY_FIELD - 3);
    (rustix::process::getpriority_process(None).ok(), policy, umask())
}
