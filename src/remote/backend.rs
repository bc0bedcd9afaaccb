//! What a kind of remote store must do.

use std::io::Read;

use crate::job::Size;
use crate::util::Digest;

pub const MAX_OBJECT: Size = Size(128 << 20);

/// Its text is for the user, and holds no credential.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Other objects may well be usable.
    #[error("{0}")]
    Object(String),
    /// The server may have closed a connection that was idle, so one more attempt is worthwhile.
    #[error("{0}")]
    Connection(String),
    #[error("{0}")]
    Server(String),
}

/// Calls may block for long.
pub trait Backend: Send + Sync {
    /// `None` if there is no such object.
    fn get(&self, name: Digest) -> Result<Option<Vec<u8>>, Error>;
    fn put(&self, name: Digest, bytes: &[u8]) -> Result<(), Error>;
}

pub fn read_object(source: impl Read) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    match source.take(MAX_OBJECT.0 + 1).read_to_end(&mut bytes) {
        Ok(size) if size as u64 > MAX_OBJECT.0 => {
            Err(Error::Server(format!("it sent an object of more than {MAX_OBJECT}")))
        }
        Ok(_) => Ok(bytes),
        Err(error) => Err(Error::Connection(error.to_string())),
    }
}
