//! A remote store in a directory. Files are replaced only by rename, and follow the umask.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use super::backend::{Backend, Error, read_object};
use crate::util::Digest;
use crate::util::write::{AtomicFile, DEFAULT_MODE};

pub struct Directory(pub PathBuf);

impl Backend for Directory {
    fn get(&self, name: Digest) -> Result<Option<Vec<u8>>, Error> {
        match File::open(self.0.join(name.to_string())) {
            Ok(file) => read_object(file).map(Some),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            // Another user's umask may have made this one file private.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Err(Error::Object(format!("cannot read a file in it: {error}")))
            }
            Err(error) => Err(Error::Server(error.to_string())),
        }
    }

    fn put(&self, name: Digest, bytes: &[u8]) -> Result<(), Error> {
        fs::create_dir_all(&self.0)
            .and_then(|()| AtomicFile::write(&self.0.join(name.to_string()), DEFAULT_MODE, bytes))
            .map_err(|error| Error::Server(error.to_string()))
    }
}
