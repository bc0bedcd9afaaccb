//! The code that runs in the fork server, its workers and the version query. No other process loads
//! a ROCm library.

#![allow(unsafe_code)]

mod compile;
mod confine;
mod events;
mod faults;
mod fork_server;
mod hooks;
mod imports;
mod libraries;
mod prefault;
mod side_outputs;
mod streams;
mod syscalls;
mod variables;
mod version;
mod watch;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use super::protocol::{HIPRTC_ARGUMENT, SERVER_ARGUMENT, VERSION_ARGUMENT};

static CAN_SERVE: AtomicBool = AtomicBool::new(false);

/// Whether `init` was called. If not, re-executing this program would restart it.
pub fn can_serve() -> bool {
    CAN_SERVE.load(Ordering::Relaxed)
}

/// Becomes a fork server, never to return, if the sandbox started this process as one.
///
/// The sandbox runs the current executable again, so a program that compiles must call this
/// first in `main`, before it starts a thread.
pub fn serve_if_asked() {
    CAN_SERVE.store(true, Ordering::Relaxed);
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if let [first, library, workspace] = &arguments[..]
        && first == SERVER_ARGUMENT
    {
        let served = fork_server::serve(Path::new(library), Path::new(workspace));
        leave(served.is_err().into());
    }
    if let [first, libraries @ ..] = &arguments[..]
        && (first == VERSION_ARGUMENT || first == HIPRTC_ARGUMENT)
    {
        leave(version::print_answer(first, libraries).is_none().into());
    }
}

/// Exits without running comgr's destructors, which take time and may crash.
fn leave(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
