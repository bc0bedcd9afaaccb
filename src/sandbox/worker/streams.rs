//! Marks what the compiler writes to comgr's log and to stdout, which share a pipe with stderr.

use std::ffi::c_int;
use std::io::IoSlice;
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::io::{Errno, dup, retry_on_intr, writev};
use rustix::stdio::stderr;

use super::watch;
use crate::clang::log::announces_command;
use crate::sandbox::protocol::{FRAME_MARK, Stream};

/// A bit for each descriptor of comgr's log, which it opens once or for each action.
static LOGS: AtomicU64 = AtomicU64::new(0);

/// The log's current line. comgr writes one word at a time, which would take hundreds of system calls.
static LINE: Mutex<Vec<u8>> = Mutex::new(Vec::new());
const MAX_LINE: usize = 64 << 10;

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
    let mut line = LINE.lock();
    if stream == Stream::Log && !bytes.contains(&b'\n') && line.len() + bytes.len() <= MAX_LINE {
        line.extend_from_slice(bytes);
        return Ok(bytes.len());
    }
    if stream == Stream::Log && (announces_command(&line) || announces_command(bytes)) {
        watch::set_in_driver(false);
    }
    write_line(&mut line)?;
    write_frame(stream, bytes)
}

/// Writes the start of an unfinished line. A signal handler may call this.
pub fn flush() {
    LINE.try_lock().iter_mut().for_each(|line| _ = write_line(line));
}

fn write_line(line: &mut Vec<u8>) -> Result<(), Errno> {
    if !line.is_empty() {
        write_frame(Stream::Log, line)?;
        line.clear();
    }
    Ok(())
}

fn write_frame(stream: Stream, bytes: &[u8]) -> Result<usize, Errno> {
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
