//! Unpacks the interposer, and makes the variables that load it into programs.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::{MemfdFlags, StatVfsMountFlags, memfd_create, statvfs};

use super::CallOptions;
use super::wire::{self, PROGRAM_VARIABLE, RUN_VARIABLE, SOCKET_VARIABLE};
use crate::deps::FileStat;
use crate::util::write::AtomicFile;
use crate::util::{Cannot, Digest, Text, cannot};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/interposer.so"));
pub const AUDIT_VARIABLE: &str = "LD_AUDIT";
const NAME: &str = "sandbox-interposer";

/// A process that has changed its user must still be able to load it, and nobody else to change it.
const MODE: u32 = 0o644;

/// Variables to set, or with `None` to unset.
pub type Variables = Vec<(&'static str, Option<Text>)>;

pub struct Interposer {
    pub path: PathBuf,
    _memory: Option<File>,
}

impl Interposer {
    /// Writes it into the first of these directories that is suitable.
    pub fn install(dirs: impl IntoIterator<Item = PathBuf>) -> Result<Self, Cannot> {
        let mut last_error = io::ErrorKind::NotFound.into();
        for dir in dirs {
            match install_library(&dir, NAME, LIBRARY) {
                Ok(path) => return Ok(Self { path, _memory: None }),
                Err(error) => last_error = error,
            }
        }
        Err(cannot("install the interposer")(last_error))
    }

    /// A file in the store outlives us, as the program's children may. If the store is unsuitable,
    /// a memfd is used instead, which lasts only as long as we do.
    pub fn unpack(store: &Path) -> Result<Self, Cannot> {
        let in_memory = |_| {
            let mut file = File::from(memfd_create(NAME, MemfdFlags::CLOEXEC)?);
            file.write_all(LIBRARY)?;
            Ok(Self { path: own_descriptor(&file), _memory: Some(file) })
        };
        Self::install([store.into()]).or_else(in_memory).map_err(cannot("unpack the interposer"))
    }

    pub fn is_named_so(file_name: &OsStr) -> bool {
        file_name.as_bytes().starts_with_str(NAME)
    }

    /// The variables under which programs' calls reach the per-user server.
    pub fn variables(&self, options: &CallOptions) -> Variables {
        let mut variables = loader_variables(Some(&self.path));
        variables.push((PROGRAM_VARIABLE, own_path().map(Text::from)));
        variables.extend(options.variables());
        variables
    }
}

/// Undoes `env` and `run`.
pub fn variables_without_interposer() -> Variables {
    let own = CallOptions::default().variables().map(|(name, _)| name);
    let own = own.into_iter().chain([PROGRAM_VARIABLE, SOCKET_VARIABLE, RUN_VARIABLE]);
    loader_variables(None).into_iter().chain(own.map(|name| (name, None))).collect()
}

/// Keeps the user's own libraries first, and removes any other interposer.
fn loader_variables(interposer: Option<&Path>) -> Variables {
    let is_ours = |path: &&[u8]| {
        let target = fs::read_link(Text::from(*path).as_path()).map(Text::from);
        path.contains_str(NAME) || target.is_ok_and(|target| target.contains_str(NAME))
    };
    // Returns the variable, and whether it had an interposer.
    let replaced = |name: &'static str, separators: &[u8], added: Option<&Path>| {
        let old = Text::from(std::env::var_os(name).unwrap_or_default());
        let paths = old.split(|byte| separators.contains(byte)).filter(|path| !path.is_empty());
        let (ours, theirs): (Vec<_>, Vec<_>) = paths.partition(is_ours);
        let added = added.map(|path| path.as_os_str().as_bytes());
        let list = bstr::join(":", theirs.into_iter().chain(added));
        ((name, (!list.is_empty()).then(|| list[..].into())), !ours.is_empty())
    };
    // A shell may have been set up by a release that also preloaded its interposer.
    let (preloads, is_stale) = replaced("LD_PRELOAD", b": ", None);
    is_stale
        .then_some(preloads)
        .into_iter()
        .chain([replaced(AUDIT_VARIABLE, b":", interposer).0])
        .collect()
}

/// Prefers the path by which we were run, since an upgrade may replace a link and delete its target.
fn own_path() -> Option<PathBuf> {
    let own = std::env::current_exe().ok()?;
    let named = std::env::args_os().next().and_then(|name| which::which(name).ok());
    let named = named.and_then(|path| std::path::absolute(path).ok());
    Some(named.filter(|path| FileStat::of(path) == FileStat::of(&own)).unwrap_or(own))
}

/// The name by which another process of this user can open one of our files.
pub fn own_descriptor(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

/// Writes an embedded library where the loader can load it, under a name that changes with its content.
pub fn install_library(dir: &Path, name: &str, library: &[u8]) -> io::Result<PathBuf> {
    // The loader splits its lists at these, and expands `$`.
    let is_spellable = !dir.as_os_str().as_bytes().iter().any(|byte| b": $".contains(byte));
    if !is_spellable || !dir.is_absolute() {
        return Err(io::Error::other(format!(
            "the loader cannot take the path {}",
            Text::from(dir)
        )));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    if statvfs(dir)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other(format!("{} is mounted noexec", Text::from(dir))));
    }
    let path = dir.join(format!("{name}-{}.so", Digest::of(library).short()));
    if !fs::read(&path).is_ok_and(|bytes| bytes == library) {
        AtomicFile::write(&path, MODE, library)?;
    }
    // Whatever the umask. The file may be another user's.
    let _ = fs::set_permissions(&path, Permissions::from_mode(MODE));
    Ok(path)
}

/// Whether the interposer leaves this process's children alone.
pub fn is_disabled() -> bool {
    std::env::var_os(wire::DISABLE_VARIABLE).is_some_and(|value| wire::is_on(value.as_bytes()))
}
