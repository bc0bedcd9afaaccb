//! The format of a `.ukdb` and a `.kdb`.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use bstr::ByteSlice;
use bzip2::Compression;
use md5::{Digest as _, Md5};
use rusqlite::{Connection, params};

use super::{Error, Key};
use crate::clang::ObjectTarget;
use crate::job::Target;
use crate::util::Digest;
use crate::util::sqlite::{self, Access};

pub const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
const MAX_OBJECT: u64 = 1 << 30;
/// The same as MIOpen's own busy timeout.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

const TABLE: &str = "CREATE TABLE IF NOT EXISTS kern_db (
        id INTEGER PRIMARY KEY ASC, kernel_name TEXT NOT NULL, kernel_args TEXT NOT NULL,
        kernel_blob BLOB NOT NULL, kernel_hash TEXT NOT NULL, uncompressed_size INT NOT NULL);
    CREATE UNIQUE INDEX IF NOT EXISTS idx_kern_db ON kern_db (kernel_name, kernel_args)";
pub const COLUMNS: &str = "kernel_name, kernel_args, kernel_blob, kernel_hash, uncompressed_size";

pub struct Row {
    pub key: Key,
    pub blob: Vec<u8>,
    /// Of the object before it is compressed.
    pub md5: String,
    /// 0 if the blob is not compressed.
    pub size: i64,
}

/// Why MIOpen would fail a call with this row.
#[derive(Debug, thiserror::Error)]
pub enum Defect {
    #[error("it does not decompress to its stated size")]
    Blob,
    #[error("it does not match its hash")]
    Hash,
    #[error("it is not a code object")]
    NotCodeObject,
    #[error("it was built for {0}")]
    Target(Target),
}

impl Row {
    pub fn new(key: Key, object: &[u8]) -> Self {
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), Compression::best());
        let blob = encoder.write_all(object).and_then(|()| encoder.finish());
        let blob = blob.expect("compressing in memory does not fail");
        Self { key, blob, md5: hex::encode(Md5::digest(object)), size: object.len() as i64 }
    }

    /// From a query that begins with [`COLUMNS`]. SQLite holds any type in any column.
    pub fn read(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        let bytes = |column: usize| {
            Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_bytes().unwrap_or_default())
        };
        let text = |column| bytes(column).map(|bytes| bytes.to_str_lossy().into_owned());
        Ok(Self {
            key: Key { name: text(0)?, args: text(1)? },
            blob: bytes(2)?.to_vec(),
            md5: text(3)?,
            size: row.get(4).unwrap_or(-1),
        })
    }

    pub fn write(&self, cache: &Connection) -> rusqlite::Result<()> {
        let insert = format!("INSERT OR REPLACE INTO kern_db ({COLUMNS}) VALUES (?, ?, ?, ?, ?)");
        let values = params![self.key.name, self.key.args, self.blob, self.md5, self.size];
        cache.prepare_cached(&insert)?.execute(values).map(drop)
    }

    pub fn object(&self) -> Result<Vec<u8>, Defect> {
        let mut object = Vec::new();
        if self.size == 0 {
            object.clone_from(&self.blob);
        } else {
            let mut decoder = bzip2::read::BzDecoder::new(&self.blob[..]).take(MAX_OBJECT);
            let length = decoder.read_to_end(&mut object).map_err(|_| Defect::Blob)?;
            (length as i64 == self.size).then_some(()).ok_or(Defect::Blob)?;
        }
        (hex::encode(Md5::digest(&object)) == self.md5).then_some(object).ok_or(Defect::Hash)
    }
}

/// MIOpen hands an object to the loader without looking at it.
pub fn check_target(object: &[u8], wanted: &Target) -> Result<(), Defect> {
    match ObjectTarget::of(object) {
        ObjectTarget::Known(built) if !built.runs_on(wanted) => Err(Defect::Target(built)),
        // A MIOpen that calls clang itself stores offload bundles.
        ObjectTarget::NotCodeObject if !object.starts_with(b"__CLANG_OFFLOAD") => {
            Err(Defect::NotCodeObject)
        }
        _ => Ok(()),
    }
}

pub fn open_to_write(path: &Path) -> rusqlite::Result<Connection> {
    let cache = Connection::open(std::path::absolute(path).unwrap_or(path.into()))?;
    cache.busy_timeout(BUSY_TIMEOUT)?;
    cache.execute_batch(TABLE)?;
    Ok(cache)
}

pub fn open_to_read(path: &Path) -> rusqlite::Result<Connection> {
    let open = |access| {
        let cache = sqlite::open_to_read(path, access)?;
        cache.busy_timeout(BUSY_TIMEOUT)?;
        // Otherwise SQLite rejects a truncated file entirely.
        cache.pragma_update(None, "writable_schema", true)?;
        cache.prepare(&format!("SELECT {COLUMNS} FROM kern_db")).map(drop)?;
        Ok(cache)
    };

    open(Access::Locking)
        .or_else(|error: rusqlite::Error| open(Access::Immutable).map_err(|_| error))
}

pub fn row_of(cache: &Connection, key: &Key) -> Option<Row> {
    let select = format!("SELECT {COLUMNS} FROM kern_db WHERE kernel_name = ? AND kernel_args = ?");
    cache.prepare_cached(&select).ok()?.query_row([&key.name, &key.args], Row::read).ok()
}

/// One row at a time, however many there are.
pub fn each_row<E: From<rusqlite::Error>>(
    cache: &Connection,
    mut visit: impl FnMut(Row) -> Result<(), E>,
) -> Result<(), E> {
    let mut select = cache.prepare(&format!("SELECT {COLUMNS} FROM kern_db"))?;
    select.query_map([], Row::read)?.try_for_each(|row| visit(row?))
}

/// The digest of each object in a cache whose writer may have been killed.
pub fn written_objects(file: &Path) -> Result<BTreeMap<Key, Digest>, Error> {
    let mut objects = BTreeMap::new();
    let add = |row: Row| {
        objects.extend(row.object().ok().map(|object| (row.key, Digest::of(&object))));
        Ok(())
    };
    // Only a writer can roll back a journal.
    let read = open_to_write(file).and_then(|cache| each_row(&cache, add));
    read.map(|()| objects)
        .map_err(|error| Error::bad_input(file, format!("cannot be read: {error}")))
}
