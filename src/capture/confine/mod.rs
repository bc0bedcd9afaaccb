//! Keeps a captured program from changing files and from reaching the network. None of it needs root.

mod copy_up;
mod guard;
mod mounts;
mod namespaces;
mod notify;
mod restrict;
mod syscalls;

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use copy_up::Copies;
use guard::Guard;
use notify::Listener;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Confinement {
    /// Writes are discarded, and the network is a loopback interface of its own.
    Namespaces,
    /// Writes are discarded, and network sockets are refused.
    MountNamespace,
    /// Writes and network sockets are refused.
    Landlock,
}

/// Drop it once the program's processes are gone.
pub struct Confined {
    confinement: Confinement,
    guard: Arc<Mutex<Guard>>,
    has_listener: bool,
}

fn step(what: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{what}: {error}"))
}

impl Confinement {
    /// The best one first.
    pub const ALL: [Self; 3] = [Self::Namespaces, Self::MountNamespace, Self::Landlock];

    /// What the program lacks, beyond what every capture takes from it.
    pub fn note(self) -> Option<&'static str> {
        match self {
            Self::Namespaces => None,
            Self::MountNamespace => Some(
                "this host has no network namespaces, so the program cannot open network sockets",
            ),
            Self::Landlock => Some(
                "namespaces are not allowed here, so the program can write only to $TMPDIR and to new \
                 files in /dev/shm, and cannot open network sockets",
            ),
        }
    }

    /// This process must have one thread. With no command, the confinement is only being tried.
    pub fn prepare(self, scratch: &Path, command: &[OsString]) -> io::Result<Confined> {
        restrict::close_writable_descriptors()?;
        if self != Self::Landlock {
            namespaces::unshare_mounts().map_err(step("namespaces"))?;
        }
        if self == Self::Namespaces {
            namespaces::unshare_network().map_err(step("network namespace"))?;
        }
        let listener = Listener::check();
        let has_listener = listener.is_ok();
        let guard = if self == Self::Landlock {
            // Landlock does not govern `chmod` and `utime`.
            listener.map_err(step("seccomp"))?;
            Guard::refusing(scratch)
        } else {
            let likely = if has_listener { Vec::new() } else { guard::likely_dirs(command) };
            mounts::make_read_only(scratch, has_listener).map_err(step("mounts"))?;
            let mut guard =
                Guard::discarding(scratch, Copies::new(scratch).map_err(step("mounts"))?);
            if !command.is_empty() {
                guard.before_start(&likely);
            }
            guard
        };
        Ok(Confined { confinement: self, guard: Arc::new(guard.into()), has_listener })
    }
}

impl Confined {
    /// Calls `start` on a restricted thread. The others stay free to mount for the program.
    pub fn start<T: Send>(&self, start: impl FnOnce() -> T + Send) -> io::Result<T> {
        let (sender, receiver) = mpsc::channel::<Listener>();
        let (guard, writable) = (self.guard.clone(), self.guard.lock().writable());
        thread::Builder::new().spawn(move || {
            receiver.recv().map(|listener| listener.serve(|call| guard.lock().answer(call)))
        })?;
        let restricted = || {
            // Read-only mounts protect all but devices and pipes.
            if restrict::restrict_writes(writable).is_err()
                && self.confinement == Confinement::Landlock
            {
                return Err(io::Error::other("Landlock: it needs Linux 6.2, and must be enabled"));
            }
            if self.confinement != Confinement::Namespaces {
                restrict::refuse_network().map_err(io::Error::other).map_err(step("seccomp"))?;
            }
            if self.has_listener {
                sender.send(Listener::install()?).map_err(io::Error::other)?;
            }
            Ok(start())
        };
        thread::scope(|scope| scope.spawn(restricted).join()).expect("it does not panic")
    }
}

impl Drop for Confined {
    fn drop(&mut self) {
        self.guard.lock().clean_up();
    }
}
