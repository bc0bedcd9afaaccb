//! Atomic writes: a reader sees the old file or the new one, never a part.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, CWD, RenameFlags, access, renameat_with};
use tempfile::NamedTempFile;

use super::Text;

/// File modes, before the umask.
pub const DEFAULT_MODE: u32 = 0o666;
pub const PRIVATE_MODE: u32 = 0o600;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {path}: {source}")]
pub struct Unwritable {
    pub path: Text,
    pub source: io::Error,
}

/// A hidden temporary file that is renamed over its target, or else deleted on drop.
pub struct AtomicFile {
    temp: NamedTempFile,
    target: PathBuf,
}

impl AtomicFile {
    pub fn create(target: &Path, mode: u32) -> io::Result<Self> {
        let temp = tempfile::Builder::new()
            .prefix(".comgr-sandbox-")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(dir_of(target))
            // The crate's own error would name the temporary file.
            .map_err(|error| error.kind())?;
        Ok(Self { temp, target: target.into() })
    }

    pub fn write(target: &Path, mode: u32, bytes: &[u8]) -> io::Result<()> {
        let mut file = Self::create(target, mode)?;
        file.write_all(bytes)?;
        file.commit()
    }

    /// For a writer that opens the file itself, as SQLite does.
    pub fn temp_path(&self) -> &Path {
        self.temp.path()
    }

    pub fn sync(&self) -> io::Result<()> {
        self.temp.as_file().sync_all()
    }

    pub fn commit(self) -> io::Result<()> {
        Ok(self.temp.persist(self.target).map(drop)?)
    }

    /// Fails if the target exists.
    pub fn commit_new(self) -> io::Result<()> {
        Ok(self.temp.persist_noclobber(self.target).map(drop)?)
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.temp.as_file_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes a file that the user named, which may be a device or a symbolic link.
pub fn write_output(path: &Path, bytes: &[u8]) -> Result<(), Unwritable> {
    let write = || {
        // A rename would replace the device or the link itself.
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return File::options().write(true).open(path)?.write_all(bytes);
        }
        let resolved = path.is_symlink().then(|| path.canonicalize().ok()).flatten();
        let path = resolved.as_deref().unwrap_or(path);
        let mut file = AtomicFile::create(path, DEFAULT_MODE)?;
        file.write_all(bytes)?;
        // Renaming over a file makes ext4 start writing to the disk, which takes a tenth of a hit's
        // time. After an exchange, the old file has the temporary name and is deleted with it.
        renameat_with(CWD, file.temp_path(), CWD, path, RenameFlags::EXCHANGE)
            .or_else(|_| file.commit())
    };
    write().map_err(|source| Unwritable { path: path.into(), source })
}

/// Fails as [`write_output`] would for a directory, or for a file whose directory cannot be written.
pub fn check_output(path: &Path) -> Result<(), Unwritable> {
    let checked = match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(_) => Ok(()),
        Err(_) => access(dir_of(path), Access::WRITE_OK).map_err(Into::into),
    };
    checked.map_err(|source| Unwritable { path: path.into(), source })
}

/// Creates the directory if needed, and checks that it is writable.
pub fn prepare_dir(dir: &Path) -> Result<(), Unwritable> {
    let prepared = fs::create_dir_all(dir).and_then(|()| Ok(access(dir, Access::WRITE_OK)?));
    prepared.map_err(|source| Unwritable { path: dir.into(), source })
}

/// The parent directory, or `.` for a bare file name.
pub fn dir_of(file: &Path) -> &Path {
    file.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."))
}
