//! SQLite helpers for both the store and MIOpen's caches.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Sees what others write, which for a file in WAL mode takes a writable directory.
    Locking,
    /// Takes no lock, and reads no journal.
    Immutable,
}

pub fn open_to_read(path: &Path, access: Access) -> rusqlite::Result<Connection> {
    let path = std::path::absolute(path).unwrap_or(path.into());
    let escaped: String =
        path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let uri = format!("file:{escaped}?immutable={}", access == Access::Immutable);
    Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)
}

/// The files that may lie beside a database, and belong to it.
pub fn journals(file: &Path) -> [PathBuf; 3] {
    ["-wal", "-shm", "-journal"]
        .map(|suffix| [file.as_os_str(), suffix.as_ref()].join("".as_ref()).into())
}
