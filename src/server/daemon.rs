//! The server's life: it detaches from the program that started it, and leaves when it is idle,
//! replaced or out of date.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::Resource;

use super::{Address, Error, status};
use crate::deps::FileStat;
use crate::engine::EnginePool;
use crate::intercept::{Describe, Handler, Role, Scope, Supervisor};
use crate::util::cannot;
use crate::util::file_system::lock_dir;
use crate::util::process::{close_inherited_descriptors, raise_to_hard_limit, set_default_action};

/// For another process to find that the old server is suspended, and to take its place.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(5);
const MAX_TIME_TO_CLOSE: Duration = Duration::from_secs(3);

/// The interposer's socket, on which it awaits the server's address.
pub struct Announcement(File);

impl Announcement {
    pub fn send(mut self, address: Result<&Address, &dyn std::error::Error>) {
        let text = match address {
            Ok(address) => address.socket.as_os_str().as_encoded_bytes().to_vec(),
            Err(error) => format!("!{error}").into_bytes(),
        };
        // The program may have died.
        let _ = self.0.write_all(&[&(text.len() as u64).to_le_bytes(), &text[..]].concat());
    }
}

/// Sheds what was inherited from the program. Call this before opening any file.
#[allow(unsafe_code)]
pub fn detach() -> io::Result<Announcement> {
    // SAFETY: the caller has opened no file, so nothing owns these descriptors.
    unsafe { close_inherited_descriptors() };
    let announcement = Announcement(io::stdin().as_fd().try_clone_to_owned()?.into());
    // A pipe that we held open would keep the program's reader waiting.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    let _ = rustix::process::setsid();
    set_default_action(libc::SIGTERM);
    [
        Resource::Nofile,
        Resource::Cpu,
        Resource::Fsize,
        Resource::Data,
        Resource::As,
        Resource::Nproc,
    ]
    .into_iter()
    .for_each(raise_to_hard_limit);
    // Launchers pin each rank to a core, but all ranks share the server. The kernel keeps us within
    // our cgroup's cores, so only a Slurm job without a cgroup needs its mask.
    if std::env::var_os("SLURM_JOB_ID").is_none() || Scope::own()?.is_in_slurm_cgroup() {
        let all_cores = [u64::MAX; 64];
        // SAFETY: the size is the mask's.
        unsafe { libc::sched_setaffinity(0, size_of_val(&all_cores), all_cores.as_ptr().cast()) };
    }
    Ok(announcement)
}

/// The socket of a server that is about to serve.
pub struct Bound {
    listener: UnixListener,
    socket: PathBuf,
    inode: Option<u64>,
    executable: PathBuf,
}

fn inode(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|found| found.ino())
}

/// Makes the programs that start at the same moment take turns. Its holder may be suspended.
fn lock_dir_of(socket: &Path) -> Option<File> {
    lock_dir(socket.parent()?, File::try_lock, MAX_LOCK_WAIT)
}

/// A server that does not answer loses its socket, and leaves once it runs again.
pub fn bind_unless_running(address: &Address) -> Result<Option<Bound>, Error> {
    let Address { socket, executable } = address;
    let _lock = lock_dir_of(socket);
    if let Ok(Some(_)) = status(address) {
        return Ok(None);
    }
    let _ = fs::remove_file(socket);
    let listener = UnixListener::bind(socket).map_err(cannot("listen"))?;
    fs::set_permissions(socket, Permissions::from_mode(0o600)).map_err(cannot("listen"))?;
    Ok(Some(Bound {
        listener,
        socket: socket.clone(),
        inode: inode(socket),
        executable: executable.clone(),
    }))
}

impl Bound {
    /// Calls that have begun are finished first, unless the server is told to stop.
    pub fn serve(self, pool: EnginePool, max_idle: Duration, describe: Describe) {
        let Self { listener, socket, inode: own_inode, executable } = self;
        // Do not keep a file system from being unmounted.
        let _ = std::env::set_current_dir("/");
        crate::sandbox::sweep();
        let store = pool.store().home().to_owned();
        let had_store = store.exists();
        let own_file = FileStat::of("/proc/self/exe".as_ref());
        let is_current = move || FileStat::of(&executable) == own_file;
        let role = Role::Server { is_current: Box::new(is_current.clone()) };
        let supervisor = Supervisor::new(Handler::new(pool, None), role, describe);
        // While it is open, no other socket can get its inode.
        let listeners = [listener];
        supervisor.serve(&listeners, || {
            supervisor.idle_time().is_none_or(|idle| {
                release_free_memory();
                idle < max_idle
                    && is_current()
                    && inode(&socket) == own_inode
                    && (store.exists() || !had_store)
            })
        });
        let _ = rustix::net::shutdown(&listeners[0], rustix::net::Shutdown::Both);
        let lock = lock_dir_of(&socket);
        if inode(&socket) == own_inode {
            let _ = fs::remove_file(&socket);
        }
        drop((lock, listeners));
        supervisor.close(MAX_TIME_TO_CLOSE);
    }
}

/// glibc keeps what each thread has freed, and a call's inputs are megabytes.
#[allow(unsafe_code)]
fn release_free_memory() {
    // SAFETY: it has no preconditions.
    unsafe { libc::malloc_trim(0) };
}
