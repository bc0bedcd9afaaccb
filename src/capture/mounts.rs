//! Makes every mount of this namespace read-only, and lays an overlay in memory over the directories
//! that the program is likely to write to. A program whose log directory cannot be made never trains.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags, mount, mount_bind, mount_change, mount_remount,
};

use crate::util::Text;
use crate::util::file_system::{can_be_overlaid, shared_kind};

pub const SHARED_MEMORY: &str = "/dev/shm";
const NO_OVERLAYS: [&str; 4] = ["/proc", "/sys", "/dev", "/run"];
/// A user namespace may not change these.
const KEPT_FLAGS: [(&str, MountFlags); 3] =
    [("nosuid", MountFlags::NOSUID), ("nodev", MountFlags::NODEV), ("noexec", MountFlags::NOEXEC)];

struct Mount {
    point: PathBuf,
    flags: MountFlags,
    is_writable: bool,
}

/// Returns the directories that can still be written to. Only `scratch` keeps what is written.
pub fn discard_writes(scratch: &Path, command: &[OsString]) -> io::Result<Vec<PathBuf>> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let working_dir = std::env::current_dir();
    let likely = likely_dirs(command);
    // A bind mount keeps the flags that its source has now.
    mount_bind(scratch, scratch)?;
    let real_scratch = File::open(scratch)?;
    let mounts: Vec<Mount> =
        fs::read("/proc/self/mountinfo")?.lines().filter_map(Mount::parse).collect();
    // Of several mounts on one point, the last is the one that can be reached.
    let mounts = BTreeMap::from_iter(mounts.iter().map(|it| (&it.point, it)));
    let is_real = |it: &&Mount| it.point != scratch && !it.point.starts_with("/proc");
    for Mount { point, flags, .. } in
        mounts.values().copied().filter(is_real).filter(|it| it.is_writable)
    {
        match mount_remount(point, MountFlags::BIND | MountFlags::RDONLY | *flags, "") {
            // The program cannot reach it either, or another mount hides it.
            Ok(())
            | Err(Errno::NOENT | Errno::ACCESS | Errno::INVAL | Errno::NOTDIR | Errno::STALE) => {}
            Err(error) => {
                return Err(io::Error::other(format!("{}: {error}", Text::from(&**point))));
            }
        }
    }

    let memory = scratch.join("discarded");
    fs::create_dir(&memory)?;
    mount("tmpfs", &memory, "tmpfs", MountFlags::empty(), c"size=25%,mode=700")?;
    let memory = File::open(memory)?;
    let mut writable: Vec<PathBuf> = Vec::new();
    let (likely, unsafe_dirs): (Vec<_>, Vec<_>) =
        likely.into_iter().partition(|dir| can_be_overlaid(dir));
    // With no command, the confinement is only being tried.
    if !command.is_empty() {
        name_read_only(&unsafe_dirs);
    }
    for (number, dir) in likely.into_iter().enumerate() {
        // An overlay would hide the mounts below it.
        let has_mounts = mounts
            .values()
            .copied()
            .filter(is_real)
            .any(|it| it.point != dir && it.point.starts_with(&dir));
        let is_covered = writable.iter().any(|above| dir.starts_with(above));
        if !has_mounts
            && !is_covered
            && overlay(&dir, &by_descriptor(&memory).join(number.to_string())).is_ok()
        {
            writable.push(dir);
        }
    }
    if !writable.iter().any(|dir| dir == SHARED_MEMORY)
        && mount("tmpfs", SHARED_MEMORY, "tmpfs", MountFlags::empty(), None).is_ok()
    {
        writable.push(SHARED_MEMORY.into());
    }
    fs::create_dir_all(scratch)?;
    mount_bind(by_descriptor(&real_scratch), scratch)?;
    writable.push(scratch.into());
    // The old one lies under the overlay. If it has been deleted, nothing can be written there.
    let _ = working_dir.and_then(std::env::set_current_dir);
    Ok(writable)
}

fn name_read_only(dirs: &[PathBuf]) {
    let is_outermost = |dir: &&PathBuf| dirs.iter().all(|it| it == *dir || !dir.starts_with(it));
    for dir in dirs.iter().filter(is_outermost) {
        let (kind, dir) = (shared_kind(dir).unwrap_or("its file system"), Text::from(&**dir));
        let _ = writeln!(
            io::stderr(),
            "note: the program cannot write to {dir}, because an overlay on {kind} is not known to be safe"
        );
    }
}

/// The working directory, the usual temporary ones, and any that a variable or an argument names.
fn likely_dirs(command: &[OsString]) -> BTreeSet<PathBuf> {
    let arguments =
        command.iter().flat_map(|word| word.as_bytes().split(|byte| b"= >".contains(byte)));
    let arguments = arguments.map(Text::from).filter(|word| word.contains(&b'/'));
    let values =
        std::env::vars_os().map(|(_, value)| Text::from(value)).filter(|it| it.starts_with(b"/"));
    let nearest_dir = |path: Text| {
        let path = std::path::absolute(path.as_path()).ok()?;
        let dir = path.ancestors().find(|dir| dir.is_dir())?.canonicalize().ok()?;
        if dir.starts_with(SHARED_MEMORY) {
            return Some(SHARED_MEMORY.into());
        }
        let is_special = dir.parent().is_none() || NO_OVERLAYS.iter().any(|it| dir.starts_with(it));
        (!is_special && access(&dir, Access::WRITE_OK).is_ok()).then_some(dir)
    };
    let usual = [".", "/tmp", "/var/tmp"].map(Text::from);
    usual.into_iter().chain(arguments).chain(values).filter_map(nearest_dir).collect()
}

fn overlay(dir: &Path, memory: &Path) -> io::Result<()> {
    let [upper, work] = ["upper", "work"].map(|name| memory.join(name));
    [&upper, &work].into_iter().try_for_each(fs::create_dir_all)?;
    // Named by its descriptor, since the options have no quoting that every kernel knows.
    let lower = File::open(dir)?;
    fs::set_permissions(&upper, lower.metadata()?.permissions())?;
    let [lower_path, upper, work] = [by_descriptor(&lower), upper, work].map(Text::from);
    let options = format!("lowerdir={lower_path},upperdir={upper},workdir={work},userxattr");
    Ok(mount("overlay", dir, "overlay", MountFlags::empty(), &*CString::new(options)?)?)
}

/// This stays valid when a mount hides the directory.
fn by_descriptor(dir: &File) -> PathBuf {
    format!("/proc/self/fd/{}", dir.as_raw_fd()).into()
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
