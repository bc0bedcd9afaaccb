//! Makes the mounts of this namespace read-only.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bstr::ByteSlice;
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, mount_bind, mount_change, mount_remount};

use crate::util::Text;

/// A user namespace may not change these.
const KEPT_FLAGS: [(&str, MountFlags); 3] =
    [("nosuid", MountFlags::NOSUID), ("nodev", MountFlags::NODEV), ("noexec", MountFlags::NOEXEC)];

struct Mount {
    point: PathBuf,
    flags: MountFlags,
    is_writable: bool,
}

/// All but `scratch`. An automounter's later mounts arrive writable, so they are let in only if
/// [`protect_new_mount`] will see them.
pub fn make_read_only(scratch: &Path, takes_new_mounts: bool) -> io::Result<()> {
    use MountPropagationFlags as Propagation;
    let kind = if takes_new_mounts { Propagation::DOWNSTREAM } else { Propagation::PRIVATE };
    mount_change("/", kind | Propagation::REC)?;
    // A bind mount keeps the flags that its source has now.
    mount_bind(scratch, scratch)?;
    let table = fs::read("/proc/self/mountinfo")?;
    // Of several mounts on one point, the last is the one that can be reached.
    let mounts = table.lines().filter_map(Mount::parse).map(|it| (it.point.clone(), it));
    for Mount { point, flags, is_writable } in BTreeMap::from_iter(mounts).into_values() {
        if !is_writable || point == scratch || point.starts_with("/proc") {
            continue;
        }
        match remount_read_only(&point, flags) {
            // The program cannot reach it either, or another mount hides it.
            Ok(())
            | Err(Errno::NOENT | Errno::ACCESS | Errno::INVAL | Errno::NOTDIR | Errno::STALE) => {}
            Err(error) => return Err(io::Error::other(format!("{}: {error}", Text::from(point)))),
        }
    }
    Ok(())
}

/// Does nothing unless the directory is the top of a writable mount.
pub fn protect_new_mount(dir: &Path) {
    if let Ok(found) = statvfs(dir)
        && !found.f_flag.contains(StatVfsMountFlags::RDONLY)
    {
        // `statvfs` and `mount` give these flags the same numbers.
        let kept = MountFlags::from_iter(KEPT_FLAGS.map(|(_, flag)| flag));
        let _ =
            remount_read_only(dir, MountFlags::from_bits_retain(found.f_flag.bits() as u32) & kept);
    }
}

fn remount_read_only(point: &Path, flags: MountFlags) -> Result<(), Errno> {
    mount_remount(point, MountFlags::BIND | MountFlags::RDONLY | flags, "")
}

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split_str(" ").skip(4);
        let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
        let point =
            escapes.iter().fold(fields.next()?.to_vec(), |path, (from, to)| path.replace(from, to));
        let options = fields.next()?;
        let has = |option: &str| options.split_str(",").any(|it| it == option.as_bytes());
        Some(Self {
            point: Text::from(&point[..]).as_path().into(),
            flags: KEPT_FLAGS
                .into_iter()
                .filter(|(name, _)| has(name))
                .map(|(_, flag)| flag)
                .collect(),
            is_writable: has("rw"),
        })
    }
}
