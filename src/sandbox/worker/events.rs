//! Sends events from a worker to the supervisor.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;

use crate::sandbox::protocol::Event;

static PIPE: OnceLock<File> = OnceLock::new();

pub fn open(pipe: OwnedFd) {
    PIPE.get_or_init(|| pipe.into());
}

/// Allocates only for a long event, so that a signal handler can send its short ones.
pub fn send(event: &Event) {
    let Some(mut pipe) = PIPE.get() else { return };
    let mut buffer = [b'\n'; 512];
    let mut rest = &mut buffer[..511];
    let written = if serde_json::to_writer(&mut rest, event).is_ok() {
        let length = 512 - rest.len();
        pipe.write_all(&buffer[..length])
    } else {
        let mut line = serde_json::to_vec(event).expect("an event is plain data");
        line.push(b'\n');
        pipe.write_all(&line)
    };
    // A missing event could cause a stale hit, so stop.
    if written.is_err() {
        super::leave(1);
    }
}

/// Closes the pipes, so that the supervisor need not wait for this process to be torn down.
pub fn hang_up() {
    for descriptor in [1, 2].into_iter().chain(PIPE.get().map(File::as_raw_fd)) {
        // SAFETY: the worker leaves at once, and uses none of them again.
        unsafe { libc::close(descriptor) };
    }
}
