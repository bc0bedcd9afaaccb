//! Marks what the compiler writes to comgr's log and to stdout, which share a pipe with stderr.

use std::ffi::c_int;
use std::io::IoSlice;
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::io::{Errno, dup, retry_on_intr, writev};
use rustix::stdio::stderr;

use super::watch;
use crate::clang::log::announces_command;
use crate::sandbox::protocol::{FRAME_MARK, Stream};

/// A bit for each descriptor of comgr's log, which it opens once or for each action.
static LOGS: AtomicU64 = AtomicU64::new(0);

fn bit(descriptor: c_int) -> u64 {
    1_u64.checked_shl(descriptor as u32).unwrap_or(0)
}

pub fn open_log() -> c_int {
    let descriptor = dup(stderr()).map_or(-1, IntoRawFd::into_raw_fd);
    LOGS.fetch_or(bit(descriptor), Relaxed);
    descriptor
}

pub fn forget(descriptor: c_int) {
    LOGS.fetch_and(!bit(descriptor), Relaxed);
}

/// `None` for stderr and for files.
pub fn of(descriptor: c_int) -> Option<Stream> {
    match descriptor {
        libc::STDOUT_FILENO => Some(Stream::Stdout),
        _ => (LOGS.load(Relaxed) & bit(descriptor) != 0).then_some(Stream::Log),
    }
}

/// Returns how many of the bytes were written.
pub fn write(stream: Stream, bytes: &[u8]) -> Result<usize, Errno> {
    if matches!(stream, Stream::Log) && announces_command(bytes) {
        watch::set_in_driver(false);
    }
    let bytes = &bytes[..bytes.len().min(u32::MAX as usize)];
    let (stream, length) = ([stream as u8], (bytes.len() as u32).to_le_bytes());
    let mut parts = [FRAME_MARK, &stream[..], &length, bytes].map(IoSlice::new);
    let mut parts = &mut parts[..];
    while !parts.is_empty() {
        let written = retry_on_intr(|| writev(stderr(), parts))?;
        IoSlice::advance_slices(&mut parts, written);
    }
    Ok(bytes.len())
}
