//! Unpacks the interposer, and injects it into a command.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{MemfdFlags, StatVfsMountFlags, memfd_create, statvfs};

use super::Error;
use super::wire::SOCKET_VARIABLE;
use crate::util::Digest;
use crate::util::write::{AtomicFile, PRIVATE_MODE};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/interposer.so"));
const NAME: &str = "sandbox-interposer";

pub struct Interposer {
    path: PathBuf,
    _memory: Option<File>,
}

impl Interposer {
    /// A file in the store outlives us, as the program's children may. If the store is unsuitable,
    /// a memfd is used instead, which lasts only as long as we do.
    pub fn unpack(store: &Path) -> Result<Self, Error> {
        if let Ok(path) = unpack_into(store) {
            return Ok(Self { path, _memory: None });
        }
        let in_memory = || {
            let mut file = File::from(memfd_create(NAME, MemfdFlags::CLOEXEC)?);
            file.write_all(LIBRARY)?;
            Ok(Self { path: own_descriptor(&file), _memory: Some(file) })
        };
        in_memory().map_err(Error::set_up("unpack the interposer"))
    }

    /// Keeps the user's own libraries first, and removes the interposer of an outer `run`.
    pub fn attach(&self, command: &mut Command, socket: &Path) {
        for variable in ["LD_PRELOAD", "LD_AUDIT"] {
            let theirs = std::env::var_os(variable).unwrap_or_default();
            let is_theirs =
                |path: &&[u8]| !path.is_empty() && !bstr::ByteSlice::contains_str(*path, NAME);
            let theirs = theirs
                .as_bytes()
                .split(|byte| *byte == b':')
                .filter(is_theirs)
                .map(OsStr::from_bytes);
            let list: OsString =
                theirs.chain([self.path.as_os_str()]).collect::<Vec<_>>().join(":".as_ref());
            command.env(variable, list);
        }
        command.env(SOCKET_VARIABLE, socket);
    }
}

/// The name by which another process of this user can open one of our files.
pub fn own_descriptor(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

fn unpack_into(dir: &Path) -> io::Result<PathBuf> {
    // The loader splits its lists at these, and expands `$`.
    let is_spellable = !dir.as_os_str().as_bytes().iter().any(|byte| b": $".contains(byte));
    if !is_spellable || statvfs(dir)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let path = dir.join(format!("{NAME}-{}.so", Digest::of(LIBRARY).short()));
    if !fs::read(&path).is_ok_and(|bytes| bytes == LIBRARY) {
        AtomicFile::write(&path, PRIVATE_MODE, LIBRARY)?;
    }
    Ok(path)
}
