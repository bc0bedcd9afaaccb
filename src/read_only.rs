//! Opens a SQLite file that is not ours to write.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Sees what others write, which for a file in WAL mode takes a writable folder.
    Locking,
    /// Takes no lock, and reads no journal.
    Immutable,
}

pub fn open(path: &Path, access: Access) -> rusqlite::Result<Connection> {
    let path = std::path::absolute(path).unwrap_or(path.into());
    let escaped: String =
        path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let uri = format!("file:{escaped}?immutable={}", access == Access::Immutable);
    Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)
}
