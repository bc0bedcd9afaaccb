//! Per-key locks, so that only one thread of one process compiles a job while the others wait.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use super::Store;
use crate::util::{CancelToken, Digest};

const MAX_PAUSE: Duration = Duration::from_millis(10);

/// A lock on one byte of an empty file. The kernel releases it if we die.
pub struct KeyLock {
    _file: File,
}

impl Store {
    /// Returns `None` if the lock was contended, the wait timed out or was cancelled, or locking is
    /// unsupported. At worst a job is then compiled twice.
    pub fn lock_key(
        &self,
        key: Digest,
        max_wait: Duration,
        cancel: &CancelToken,
    ) -> Option<KeyLock> {
        let file = File::options().append(true).create(true).open(self.dir.join("claims")).ok()?;
        let started = Instant::now();
        let mut has_waited = false;
        // The holder may be suspended, so this must not block.
        while let Err(error) = lock_byte(&file, (key.number() >> 2) as i64) {
            let is_held = error.kind() == io::ErrorKind::WouldBlock;
            if !is_held || started.elapsed() >= max_wait || cancel.is_cancelled() {
                return None;
            }
            std::thread::sleep((started.elapsed() / 8 + Duration::from_micros(500)).min(MAX_PAUSE));
            has_waited = true;
        }
        (!has_waited).then_some(KeyLock { _file: file })
    }
}

/// This kind of lock belongs to the open file, so it also keeps threads apart.
fn lock_byte(file: &File, offset: i64) -> io::Result<()> {
    let l_type = libc::F_WRLCK as i16;
    let l_whence = libc::SEEK_SET as i16;
    let range = libc::flock { l_type, l_whence, l_start: offset, l_len: 1, l_pid: 0 };
    #[allow(unsafe_code)]
    // SAFETY: the descriptor is open, and the call only reads the range.
    let status = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &range) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
