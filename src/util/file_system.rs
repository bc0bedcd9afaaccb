//! The kinds of file system, and directories that are temporary, private or locked.

use std::ffi::CString;
use std::fs::{DirBuilder, File, TryLockError};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// ext2 to ext4, XFS, Btrfs and overlayfs.
const LOCAL_DISKS: [u32; 4] = [0xef53, 0x5846_5342, 0x9123_683e, 0x794c_7630];
const SHARED: [(u32, &str); 12] = [
    (0x6969, "NFS"),
    (0x0bd0_0bd0, "Lustre"),
    (0x4750_4653, "GPFS"),
    (0x1983_0326, "BeeGFS"),
    (0x00c3_6400, "Ceph"),
    (0xff53_4d42, "CIFS"),
    (0xfe53_4d42, "SMB"),
    (0x5346_414f, "AFS"),
    (0x7461_636f, "OCFS2"),
    (0x0116_1970, "GFS2"),
    (0xaad7_aaea, "PanFS"),
    (0x1803_1977, "WekaFS"),
];

/// `statfs`'s number for the file system that holds the path, or will hold it.
fn magic(path: &Path) -> Option<u32> {
    let path = std::path::absolute(path).ok()?;
    let existing =
        CString::new(path.ancestors().find(|dir| dir.exists())?.as_os_str().as_bytes()).ok()?;
    #[allow(unsafe_code)]
    // SAFETY: the structure is plain numbers, and the path is a C string.
    unsafe {
        let mut found: libc::statfs = std::mem::zeroed();
        (libc::statfs(existing.as_ptr(), &mut found) == 0).then_some(found.f_type as u32)
    }
}

/// The name of the path's file system, if several hosts share it. SQLite's locks are not safe there.
pub fn shared_kind(path: &Path) -> Option<&'static str> {
    let magic = magic(path)?;
    SHARED.iter().find(|(known, _)| *known == magic).map(|(_, name)| *name)
}

pub fn is_on_local_disk(path: &Path) -> bool {
    magic(path).is_some_and(|it| LOCAL_DISKS.contains(&it))
}

/// A path to an open file, which stays valid when a mount hides the file.
pub fn by_descriptor(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Whether its permissions let this user write to it, although its mount may be read-only.
pub fn is_writable_by_mode(path: &Path) -> bool {
    let allowed = rustix::fs::access(path, rustix::fs::Access::WRITE_OK);
    matches!(allowed, Ok(()) | Err(rustix::io::Errno::ROFS))
}

/// The device and the inode, which are equal for two paths to one file.
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|found| (found.dev(), found.ino()))
}

/// Creates the directory if need be. `None` if another user could have put something there.
pub fn private_dir_in(parent: &Path, name: &str) -> Option<PathBuf> {
    let dir = Some(parent.join(name)).filter(|dir| dir.is_absolute())?;
    let _ = DirBuilder::new().mode(0o700).create(&dir);
    let found = dir.symlink_metadata().ok()?;
    let is_own = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
    let is_writable = rustix::fs::access(&dir, rustix::fs::Access::WRITE_OK).is_ok();
    (is_own && is_writable && found.mode() & 0o077 == 0).then_some(dir)
}

/// `TMPDIR`, and then the directories to try if that is full, gone or unsuitable.
pub fn temporary_roots() -> impl Iterator<Item = PathBuf> {
    [temporary_root()].into_iter().chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from))
}

pub fn temporary_root() -> PathBuf {
    Some(std::env::temp_dir()).filter(|root| root != Path::new("")).unwrap_or("/tmp".into())
}

/// `None` if the file system has no locks, or if their holder seems to be suspended.
pub fn lock_dir(
    dir: &Path,
    try_lock: fn(&File) -> Result<(), TryLockError>,
    max_wait: Duration,
) -> Option<File> {
    File::open(dir).ok().filter(|dir| wait_for_lock(dir, try_lock, max_wait))
}

/// Returns whether it got the lock.
pub fn wait_for_lock(
    file: &File,
    try_lock: fn(&File) -> Result<(), TryLockError>,
    max_wait: Duration,
) -> bool {
    let deadline = Instant::now() + max_wait;
    loop {
        match try_lock(file) {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(2));
            }
            other => return other.is_ok(),
        }
    }
}
