//! Where the database is when hosts share the store's directory.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::exchange::Exchange;
use super::{Error, database, migration, schema};
use crate::util::file_system::{private_dir_in, shared_kind, temporary_roots};
use crate::util::write::AtomicFile;
use crate::util::{Digest, Text};

/// The file server sees a local disk, but must follow the same protocol as its clients.
pub fn is_shared(dir: &Path) -> bool {
    shared_kind(dir).is_some() || Exchange::of_store(dir).dir().is_dir()
}

/// A private directory on this host for the database of a store that hosts share.
pub fn local_dir(shared: &Path) -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let name = format!(
        "comgr-sandbox-{user}-{}",
        Digest::of_value(&Text::from(shared.canonicalize()?)).short()
    );
    let mut local = temporary_roots().filter(|place| shared_kind(place).is_none());
    let found = local.find_map(|place| private_dir_in(&place, &name));
    found.ok_or(io::Error::other("no temporary directory is local and writable; set TMPDIR"))
}

/// A store that has become shared keeps its database from before. Hosts read that without locks,
/// so it is migrated in `local`, and then replaced whole.
pub fn migrate_own_database(home: &Path, local: &Path) -> Result<(), Error> {
    let file = home.join(database::FILE);
    // A journal belongs to the file as it is.
    if !file.exists() || file.with_extension("sqlite-wal").exists() || !schema::is_outdated(&file)?
    {
        return Ok(());
    }
    let scratch = tempfile::tempdir_in(local).map_err(Error::Dir)?;
    let copy = scratch.path().join(database::FILE);
    fs::copy(&file, &copy).map_err(Error::Dir)?;
    drop(schema::open(&copy, Duration::ZERO)?);
    let replace = || {
        let mut new = AtomicFile::create(&file, fs::metadata(&file)?.mode())?;
        io::copy(&mut File::open(&copy)?, &mut new)?;
        new.sync()?;
        new.commit()
    };
    replace().map_err(Error::Dir)?;
    migration::remove_old_hits(&file);
    Ok(())
}
