//! Replaces directories and files with copies in a tmpfs, one at a time, as overlayfs would.
//!
//! The copy of a directory has a read-only bind mount for each entry, until that entry is copied too.
//! overlayfs itself cannot rename a directory, copy up another group's files or show the mounts
//! below it, and on GPFS it can panic the kernel.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, DirEntry, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, fchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, fstatfs, fstatvfs, mknodat, open};
use rustix::mount::{
    MountFlags, UnmountFlags, mount, mount_bind, mount_bind_recursive, mount_move, unmount,
};
use rustix::process::Resource;

use super::mounts::protect_new_mount;
use crate::util::file_system::{by_descriptor, is_writable_by_mode};
use crate::util::process::raise_to_hard_limit;

/// Landlock takes its rules at the start, so each tree's directory in the tmpfs is made then.
const MAX_TREES: usize = 256;
/// A namespace may have 100,000 mounts.
const MAX_ENTRIES: usize = 20_000;
const AUTOFS: i64 = 0x187;

pub struct Copies {
    tmpfs: File,
    device: u64,
    scratch: PathBuf,
    trees: Vec<Tree>,
    /// The directory beneath each bind mount. The copy is made there, so that no reader sees half of it.
    mount_points: HashMap<PathBuf, OwnedFd>,
    failures: HashMap<PathBuf, String>,
}

/// A copied directory whose parent is not one.
struct Tree {
    top: PathBuf,
    real: File,
    /// Shows the copies without the bind mounts.
    in_tmpfs: PathBuf,
}

impl Copies {
    pub fn new(scratch: &Path) -> io::Result<Self> {
        raise_to_hard_limit(Resource::Nofile);
        let point = scratch.join("discarded");
        fs::create_dir(&point)?;
        mount("tmpfs", &point, "tmpfs", MountFlags::empty(), c"size=25%,mode=700")?;
        let tmpfs = File::open(point)?;
        // This hides the tmpfs.
        mount_bind(scratch, scratch)?;
        let (trees, mount_points, failures) = Default::default();
        let (device, scratch) = (tmpfs.metadata()?.dev(), scratch.into());
        let copies = Self { tmpfs, device, scratch, trees, mount_points, failures };
        copies.writable().try_for_each(fs::create_dir)?;
        Ok(copies)
    }

    pub fn writable(&self) -> impl Iterator<Item = PathBuf> {
        (0..MAX_TREES).map(|number| by_descriptor(&self.tmpfs).join(number.to_string()))
    }

    pub fn has(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|it| it.dev() == self.device)
    }

    /// Copies from the outermost writable directory down, so that a rename within it is within one mount.
    pub fn copy_up_dir(&mut self, dir: &Path) -> io::Result<()> {
        let below_root = Vec::from_iter(dir.ancestors().filter(|it| it.parent().is_some()));
        for dir in below_root.into_iter().rev().filter(|dir| *dir != Path::new("/dev")) {
            if self.has(dir) || self.failures.contains_key(dir) || dir.starts_with(&self.scratch) {
                continue;
            }
            protect_new_mount(dir);
            if (self.mount_points.contains_key(dir) || is_writable_by_mode(dir))
                && let Err(error) = self.copy_entries(dir)
            {
                self.failures
                    .insert(dir.into(), format!("it cannot be copied to memory ({error})"));
            }
        }
        match self.failures.get(dir) {
            _ if self.has(dir) => Ok(()),
            Some(reason) => Err(io::Error::other(reason.clone())),
            None if dir.parent().is_none() => Err(io::Error::other("no mount can replace it")),
            None => Err(io::Error::other("the directory itself is not writable")),
        }
    }

    fn copy_entries(&mut self, dir: &Path) -> io::Result<()> {
        let real = File::open(dir)?;
        if fstatfs(&real)?.f_type == AUTOFS {
            return Err(io::Error::other("it is an automounter's"));
        }
        let entries = fs::read_dir(by_descriptor(&real))?.take(MAX_ENTRIES + 1);
        let entries = entries.collect::<io::Result<Vec<_>>>()?;
        if entries.len() > MAX_ENTRIES {
            return Err(io::Error::other(format!("it has more than {MAX_ENTRIES} entries")));
        }
        if let Some(point) = self.mount_points.remove(dir) {
            self.fill(dir, &real, &entries, &by_descriptor(&point))?;
            // Files that are open or mapped keep their paths there, which an unmount would lose.
            let (tree, rest) = self.tree_of(dir)?;
            mount_move(dir, by_descriptor(&tree.real).join(rest))?;
            // An automounter may have laid that mount over ours.
            while !self.has(dir) {
                unmount(dir, UnmountFlags::DETACH)?;
            }
            return Ok(());
        }
        let in_tmpfs = self.writable().nth(self.trees.len() + self.failures.len());
        let in_tmpfs = in_tmpfs.ok_or(io::Error::other("too many others have been"))?;
        mount_bind(&in_tmpfs, &in_tmpfs)?;
        self.fill(dir, &real, &entries, &in_tmpfs)?;
        mount_move(&in_tmpfs, dir)?;
        self.trees.push(Tree { top: dir.into(), real, in_tmpfs });
        Ok(())
    }

    fn fill(
        &mut self,
        dir: &Path,
        real: &File,
        entries: &[DirEntry],
        copy: &Path,
    ) -> io::Result<()> {
        for entry in entries {
            match mirror(entry, &copy.join(entry.file_name())) {
                Ok(point) => {
                    self.mount_points.extend(point.map(|it| (dir.join(entry.file_name()), it)))
                }
                // The program could not open it either.
                Err(error) if is_unreachable(&error) => {}
                Err(error) => return Err(error),
            }
        }
        copy_attributes(real, &File::open(copy)?)
    }

    fn tree_of<'a>(&self, path: &'a Path) -> io::Result<(&Tree, &'a Path)> {
        let mut trees = self.trees.iter().rev();
        Ok(trees
            .find_map(|it| Some((it, path.strip_prefix(&it.top).ok()?)))
            .ok_or(ErrorKind::NotFound)?)
    }

    /// Its directory must have been copied.
    pub fn copy_up_file(&self, file: &Path, keeps_content: bool) -> io::Result<()> {
        let (tree, rest) = self.tree_of(file)?;
        if file.is_file()
            && let Ok(mut real) = File::open(file)
        {
            let mut copy = File::create(tree.in_tmpfs.join(rest))?;
            if keeps_content {
                let room = fstatvfs(&copy)?;
                if real.metadata()?.len() > room.f_bavail * room.f_frsize {
                    return Err(io::Error::other(
                        "a file in it does not fit into a quarter of the memory",
                    ));
                }
                io::copy(&mut real, &mut copy)?;
            }
            copy_attributes(&real, &copy)?;
        }
        Ok(unmount(file, UnmountFlags::DETACH)?)
    }

    /// Goes breadth first through this many entries, and copies the files that are `wanted`.
    pub fn copy_up_tree(
        &mut self,
        top: &Path,
        mut count: usize,
        wanted: fn(&fs::Metadata) -> bool,
    ) {
        let mut dirs = VecDeque::from([top.to_owned()]);
        while let Some(dir) = dirs.pop_front().filter(|_| count > 0) {
            let entries = self.copy_up_dir(&dir).and_then(|()| fs::read_dir(dir));
            for entry in entries.into_iter().flatten().flatten().take(count) {
                count -= 1;
                match entry.metadata() {
                    Ok(found) if found.is_dir() => dirs.push_back(entry.path()),
                    Ok(found)
                        if found.is_file() && found.dev() != self.device && wanted(&found) =>
                    {
                        _ = self.copy_up_file(&entry.path(), true)
                    }
                    _ => {}
                }
            }
        }
    }
}

/// Returns the mount point, for a directory.
fn mirror(entry: &DirEntry, copy: &Path) -> io::Result<Option<OwnedFd>> {
    let (real, kind) = (entry.path(), entry.file_type()?);
    let mut point = None;
    if kind.is_symlink() {
        return symlink(fs::read_link(real)?, copy).map(|()| None);
    } else if kind.is_fifo() {
        // A read-only mount would not keep writes from its reader.
        mknodat(CWD, copy, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
        return Ok(None);
    } else if kind.is_dir() {
        fs::create_dir(copy)?;
        point = Some(open(copy, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    } else {
        File::create(copy)?;
    }
    mount_bind_recursive(real, copy)?;
    Ok(point)
}

fn is_unreachable(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), NotFound | PermissionDenied | StaleNetworkFileHandle | NotConnected)
}

fn copy_attributes(real: &File, copy: &File) -> io::Result<()> {
    let found = real.metadata()?;
    // It fails for an owner that this namespace does not know.
    let _ = fchown(copy, Some(found.uid()), Some(found.gid()));
    copy.set_permissions(found.permissions())?;
    copy.set_modified(found.modified()?)
}
