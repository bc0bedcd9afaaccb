//! The tiers behind this host's database: read stores, and the directory that hosts share.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::database::{self, Database};
use super::exchange::Exchange;
use super::index::{self, Found};
use super::jobs::Jobs;
use super::{Error, migration, schema};
use crate::util::file_system::{private_dir_in, shared_kind, temporary_roots};
use crate::util::write::AtomicFile;
use crate::util::{Digest, Text};

/// Another store, opened read-only. It may be damaged or in use, which only makes a miss.
pub struct Tier {
    exchange: Exchange,
    database: Option<Database>,
}

impl Tier {
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let file = dir.join(database::FILE);
        let exists = file.try_exists().map_err(Error::Dir)?;
        let database = exists.then(|| schema::open_to_read(&file)).transpose()?;
        Ok(Self { database: database.map(Database::read_only), ..Self::of_bundles(dir) })
    }

    pub fn of_bundles(dir: &Path) -> Self {
        Self { exchange: Exchange::of_store(dir), database: None }
    }

    pub fn exists(&self) -> bool {
        self.database.is_some() || self.exchange.dir().is_dir()
    }

    pub fn database(&self) -> Option<&Database> {
        self.database.as_ref()
    }

    pub fn by_direct_key(&self, key: Digest) -> impl Iterator<Item = Found<'_>> {
        let in_database = self.database.iter().flat_map(move |database| {
            let candidates = Jobs(database).candidates(key).unwrap_or_default().into_iter();
            candidates.filter(|it| it.succeeded).filter_map(|it| index::load(database, it.record))
        });
        self.exchange.result(key).map(Found::in_bundle).into_iter().chain(in_database)
    }

    pub fn by_ir_key(&self, key: Digest) -> impl Iterator<Item = Found<'_>> {
        let in_database = self.database.iter().flat_map(move |it| index::find(it, key)).flatten();
        self.exchange.linked(key).map(Found::in_bundle).into_iter().chain(in_database)
    }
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
