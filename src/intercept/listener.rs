//! The socket that the interposer connects to.

use std::fs::File;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use super::Error;
use super::inject::own_descriptor;
use crate::sandbox::Scratch;

/// The maximum length of a Unix socket path.
const MAX_PATH: usize = 107;

/// A socket in a directory that only this user can enter.
pub struct Listener {
    pub path: PathBuf,
    pub socket: UnixListener,
    _dir: (Scratch, File),
}

impl Listener {
    pub fn bind() -> Result<Self, Error> {
        let scratch = Scratch::create().map_err(crate::engine::Error::from)?;
        let bind = || {
            let dir = File::open(scratch.path())?;
            let plain = scratch.path().join("socket");
            let path = if plain.as_os_str().len() > MAX_PATH {
                own_descriptor(&dir).join("socket")
            } else {
                plain
            };
            Ok((UnixListener::bind(&path)?, path, dir))
        };
        let (socket, path, dir) =
            bind().map_err(Error::set_up("listen in the temporary directory"))?;
        Ok(Self { path, socket, _dir: (scratch, dir) })
    }

    /// Later calls go to the real comgr.
    pub fn close(&self) {
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
    }
}
