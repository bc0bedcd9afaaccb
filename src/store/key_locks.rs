//! Per-key locks, so that only one thread of one process compiles a job while the others wait.
//!
//! A lock is a byte range of an empty file, which the kernel releases if its holder dies. The holder
//! keeps lengthening its range, so that the others can tell when it has been suspended.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::database::Database;
use crate::util::{CancelToken, Digest};

const MAX_PAUSE: Duration = Duration::from_millis(10);
const HEARTBEAT: Duration = Duration::from_millis(250);
const MAX_SILENCE: Duration = Duration::from_secs(3);
/// A range can grow this long, which takes 48 days.
const RANGE_SIZE: i64 = 1 << 24;

pub struct KeyLock {
    pub has_waited: bool,
    _file: Arc<File>,
    /// Dropping it ends the heartbeat.
    _alive: mpsc::Sender<()>,
}

/// Returns `None` if the wait timed out or was cancelled, or locking is unsupported. At worst a
/// job is then compiled twice.
pub fn lock_key(
    database: &Database,
    key: Digest,
    max_wait: Duration,
    cancel: &CancelToken,
) -> Option<KeyLock> {
    let file = File::options().append(true).create(true).open(database.file("claims")?).ok()?;
    let mut start = (key.number() >> 2) as i64 & !(RANGE_SIZE - 1);
    let started = Instant::now();
    let mut last_beat = None;
    while let Err(error) = lock_range(&file, libc::F_OFD_SETLK, start, 1) {
        let is_held = error.kind() == io::ErrorKind::WouldBlock;
        if !is_held || started.elapsed() >= max_wait || cancel.is_cancelled() {
            return None;
        }
        let length = lock_range(&file, libc::F_OFD_GETLK, start, 1).ok()?;
        last_beat.take_if(|(before, _)| *before != length);
        if last_beat.get_or_insert((length, Instant::now())).1.elapsed() > MAX_SILENCE {
            // All who wait move on to the next range, so that again only one of them compiles.
            start += RANGE_SIZE;
            last_beat = Some((0, Instant::now()));
        }
        std::thread::sleep((started.elapsed() / 8 + Duration::from_micros(500)).min(MAX_PAUSE));
    }
    let file = Arc::new(file);
    let (alive, dropped) = mpsc::channel();
    let held = Arc::downgrade(&file);
    // Without a heartbeat, the others only stop waiting early.
    let _ = std::thread::Builder::new().spawn(move || {
        for length in 2..RANGE_SIZE {
            let _ = dropped.recv_timeout(HEARTBEAT);
            lock_range(&*held.upgrade()?, libc::F_OFD_SETLK, start, length).ok()?;
        }
        Some(())
    });
    Some(KeyLock { has_waited: last_beat.is_some(), _file: file, _alive: alive })
}

/// Sets a lock, or gets the length of the one in its way. This kind of lock belongs to the open
/// file, so it also keeps threads apart.
fn lock_range(file: &File, command: i32, l_start: i64, l_len: i64) -> io::Result<i64> {
    let l_type = libc::F_WRLCK as i16;
    let l_whence = libc::SEEK_SET as i16;
    let mut range = libc::flock { l_type, l_whence, l_start, l_len, l_pid: 0 };
    #[allow(unsafe_code)]
    // SAFETY: the descriptor is open, and both commands take a `flock`.
    let status = unsafe { libc::fcntl(file.as_raw_fd(), command, &mut range) };
    if status == 0 { Ok(range.l_len) } else { Err(io::Error::last_os_error()) }
}
