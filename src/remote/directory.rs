//! A remote store in a directory. Files are replaced only by rename, and follow the umask.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use super::backend::{Backend, Error, read_object};
use crate::util::Digest;
use crate::util::write::{AtomicFile, DEFAULT_MODE};

pub struct Directory {
    pub path: PathBuf,
    /// A writer creates it.
    pub must_exist: bool,
}

impl Backend for Directory {
    fn get(&self, name: Digest) -> Result<Option<Vec<u8>>, Error> {
        match File::open(self.path.join(name.to_string())) {
            Ok(file) => read_object(file).map(Some),
            Err(_) if self.must_exist && !self.path.exists() => {
                Err(Error::Server("there is no such directory".into()))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            // Another user's umask may have made this one file private.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Err(Error::Object(format!("{name}: {error}; its writer's umask may be too strict")))
            }
            Err(error) => Err(Error::Server(error.to_string())),
        }
    }

    fn put(&self, name: Digest, bytes: &[u8]) -> Result<(), Error> {
        fs::create_dir_all(&self.path)
            .and_then(|()| {
                AtomicFile::write(&self.path.join(name.to_string()), DEFAULT_MODE, bytes)
            })
            .map_err(|error| Error::Server(error.to_string()))
    }
}
