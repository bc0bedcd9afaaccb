//! Writes the finished rows to MIOpen's cache files, atomically.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, TransactionBehavior};

use super::find::install_find_results;
use super::vendor::Vendor;
use super::{Description, Error, Gpu, KernelPlanner, Key, Miopen, Worklist, kern_db};
use crate::recipe::miopen::MiopenVersion;
use crate::util::Text;
use crate::util::file_system::shared_kind;
use crate::util::sqlite::journals;
use crate::util::write::{AtomicFile, DEFAULT_MODE};

/// Up to ROCm 5.6, MIOpen opens only a system cache with the count of compute units in its name.
/// ROCm 5.7 opens one without it too, but both call themselves 2.20.
const MAY_FIND_PLAIN_KDB: MiopenVersion = MiopenVersion(2, 20);

pub struct Output {
    dir: PathBuf,
    /// Set for a system cache.
    vendor: Option<Vendor>,
    /// Set for the releases that add their version to the user's directory.
    version_dir: Option<PathBuf>,
    /// The names that a captured MIOpen gave its caches, by the stem that we would give them.
    captured_names: BTreeMap<String, PathBuf>,
    release: MiopenVersion,
}

impl Output {
    /// Validates the output now, so that a long build is not wasted.
    pub fn prepare(
        dir: &Path,
        is_system: bool,
        planner: &KernelPlanner,
        gpus: &[Gpu],
    ) -> Result<Self, Error> {
        let dir = std::path::absolute(dir).map_err(|error| Error::unwritable(dir, error))?;
        let release = planner.release();
        let version =
            planner.miopen.version.as_ref().filter(|_| release >= MiopenVersion::ROCM_7_0);
        let mut version_dir = version.map(|version| PathBuf::from(version.dir_name()));
        let mut captured_names = BTreeMap::new();
        for Description { arch, cus, cache, .. } in
            planner.miopen.captures.iter().map(|it| &it.description)
        {
            if let Some((dir, name)) =
                cache.as_ref().and_then(|path| path.parent().zip(path.file_name()))
            {
                version_dir = Some(dir.into()).filter(|dir| dir != Path::new(""));
                let gpu = Gpu { target: arch.clone(), cus: Default::default() };
                captured_names.insert(gpu.stem_with(cus.get()), name.into());
            }
        }
        let output = Self {
            vendor: is_system.then(|| Vendor::find(planner.miopen, &dir)),
            version_dir: version_dir.filter(|_| !is_system),
            captured_names,
            dir,
            release,
        };
        for gpu in gpus {
            if gpu.cus.is_empty() && (!is_system || release < MAY_FIND_PLAIN_KDB) {
                return Err(Error::Usage(format!(
                    "the cache's name holds the GPU's count of compute units, and neither the input nor this machine \
                     tells it for {}; give --cus (an MI210 has 104, an MI250X 110, an MI300X 304)",
                    gpu.target
                )));
            }
            let merged = output.vendor.iter().flat_map(|vendor| vendor.caches(gpu));
            for file in output.files(gpu).into_iter().chain(merged).filter(|file| holds_data(file))
            {
                kern_db::open_to_read(&file).map_err(|error| {
                    Error::bad_input(
                        &*file,
                        format!("cannot be read ({error}); see `prewarm --check --repair`"),
                    )
                })?;
            }
        }
        Ok(output)
    }

    /// What may keep MIOpen from finding this cache, or its own.
    pub fn warnings(&self, miopen: &Miopen, gpus: &[Gpu]) -> Vec<&'static str> {
        let is_system = self.vendor.is_some();
        let warnings = [
            (
                self.vendor.as_ref().is_some_and(|vendor| vendor.dir.is_none()),
                "found none of MIOpen's own databases, which this cache will hide; if your MIOpen has \
                 them, set MIOPEN_SYSTEM_DB_PATH to its share/miopen/db and run again",
            ),
            (
                !is_system && self.release >= MiopenVersion::ROCM_7_0 && !miopen.is_version_whole,
                "MIOpen may look in a directory named for its version and commit, which neither a log nor \
                 an installed libMIOpen tells here; give a log too, or use --system",
            ),
            (
                self.release == MAY_FIND_PLAIN_KDB && gpus.iter().any(|gpu| gpu.cus.is_empty()),
                "ROCm 5.6 opens only a cache whose name holds the count of compute units; for it, give --cus",
            ),
        ];
        warnings.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
    }

    pub fn files(&self, gpu: &Gpu) -> Vec<PathBuf> {
        if self.vendor.is_some() {
            return vec![self.dir.join(gpu.stem() + ".kdb")];
        }
        let dir =
            self.version_dir.as_ref().map_or(self.dir.clone(), |version| self.dir.join(version));
        let name = |stem: String| {
            self.captured_names.get(&stem).cloned().unwrap_or((stem + ".ukdb").into())
        };
        gpu.cus.iter().map(|cus| dir.join(name(gpu.stem_with(*cus)))).collect()
    }

    /// Whether each of the GPU's files has a sound row for a key.
    pub fn holdings(&self, gpu: &Gpu) -> impl Fn(&Key) -> bool + use<> {
        let caches =
            Vec::from_iter(self.files(gpu).iter().map(|file| kern_db::open_to_read(file).ok()));
        let target = gpu.running_target();
        move |key| {
            let is_sound = |cache| {
                let object = kern_db::row_of(cache, key).and_then(|row| row.object().ok());
                object.is_some_and(|object| kern_db::check_target(&object, &target).is_ok())
            };
            caches.iter().all(|cache| cache.as_ref().is_some_and(is_sound))
        }
    }

    /// The shell command that makes MIOpen use this cache.
    pub fn export(&self) -> String {
        let variable =
            if self.vendor.is_some() { "MIOPEN_SYSTEM_DB_PATH" } else { "MIOPEN_CUSTOM_CACHE_DIR" };
        format!("export {variable}={}", Text::from(&*self.dir).shell_word())
    }

    /// Returns each file with its count of rows.
    pub fn publish(&self, worklist: &Worklist, gpus: &[Gpu]) -> Result<Vec<(PathBuf, u32)>, Error> {
        // Another prewarm may be creating or replacing the same files. Lustre may have no locks.
        let _lock = fs::File::open(&self.dir).inspect(|dir| _ = dir.lock());
        let mut published = Vec::new();
        for (index, gpu) in gpus.iter().enumerate() {
            let fill = |cache: &Connection| worklist.copy_rows(Some(index), cache);
            for file in self.files(gpu) {
                let rows = match &self.vendor {
                    Some(vendor) => self.system_cache(&file, vendor, gpu, &fill),
                    None => self.user_cache(&file, &fill),
                };
                published
                    .push((file.clone(), rows.map_err(|error| Error::unwritable(file, error))?));
            }
        }
        self.vendor
            .iter()
            .try_for_each(|vendor| vendor.link_into(&self.dir))
            .map_err(|error| Error::unwritable(&*self.dir, error))?;
        Ok(published)
    }

    /// Adds the store's Find results to a system directory. Returns each file with their count.
    pub fn publish_find_results(
        &self,
        planner: &KernelPlanner,
        gpus: &[Gpu],
    ) -> Result<Vec<(PathBuf, usize)>, Error> {
        let Some(vendor) = &self.vendor else { return Ok(Vec::new()) };
        let _lock = fs::File::open(&self.dir).inspect(|dir| _ = dir.lock());
        install_find_results(
            planner.engine.store(),
            planner.miopen,
            gpus,
            vendor.dir.as_deref(),
            &self.dir,
        )
        .map_err(|error| Error::unwritable(&*self.dir, error))
    }

    fn user_cache(&self, file: &Path, fill: Fill) -> Result<u32, WriteError> {
        if let Some(version) = &self.version_dir {
            fs::create_dir_all(self.dir.join(version))?;
            // Not every release from 7.0 on adds the directory. If a file is here, it is in use.
            let name = file.file_name().unwrap_or_default();
            match self.dir.join(name) {
                plain if plain.is_file() && !plain.is_symlink() => _ = extend(&plain, fill)?,
                plain => replace_link(&version.join(name), &plain)?,
            }
        }
        if !file.exists() {
            let (new, rows) = new_cache(file, DEFAULT_MODE, fill)?;
            // The journal of a file that was deleted would be replayed into ours. But if MIOpen
            // has created the file meanwhile, the journal is in use.
            for journal in journals(file).iter().filter(|it| it.exists() && !file.exists()) {
                let _ = fs::remove_file(journal);
            }
            if new.commit_new().is_ok() {
                return Ok(rows);
            }
        }
        extend(file, fill)
    }

    fn system_cache(
        &self,
        file: &Path,
        vendor: &Vendor,
        gpu: &Gpu,
        fill: Fill,
    ) -> Result<u32, WriteError> {
        // MIOpen opens one file only, and prefers one whose name has the count of compute units.
        let hiding = Vendor::caches_in(&self.dir, gpu).into_iter().filter(|other| other != file);
        let hiding: Vec<PathBuf> = hiding.collect();
        let own =
            [file.to_owned()].into_iter().chain(hiding.clone()).filter(|old| !old.is_symlink());
        let olds: Vec<PathBuf> =
            vendor.caches(gpu).into_iter().chain(own).filter(|old| holds_data(old)).collect();
        let merge = |cache: &Connection| {
            olds.iter().try_for_each(|old| {
                kern_db::each_row(&kern_db::open_to_read(old)?, |row| row.write(cache))
            })?;
            fill(cache)
        };
        let (new, rows) = new_cache(file, 0o444, &merge)?;
        new.commit()?;
        let needed = gpu.cus.iter().filter(|_| self.release <= MAY_FIND_PLAIN_KDB);
        for other in
            hiding.into_iter().chain(needed.map(|cus| self.dir.join(gpu.stem_with(*cus) + ".kdb")))
        {
            replace_link(Path::new(file.file_name().unwrap_or_default()), &other)?;
        }
        Ok(rows)
    }
}

pub(super) type Fill<'a> = &'a dyn Fn(&Connection) -> rusqlite::Result<()>;

#[derive(Debug, thiserror::Error)]
pub(super) enum WriteError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
}

fn holds_data(file: &Path) -> bool {
    fs::metadata(file).is_ok_and(|found| found.len() > 0)
}

/// A running MIOpen would keep using the old file after a rename, so update it in place. On a
/// shared file system, where another host may be writing, use a rename.
fn extend(file: &Path, fill: Fill) -> Result<u32, WriteError> {
    if shared_kind(file).is_none() {
        return update(file, fill);
    }
    let merge = |cache: &Connection| {
        if holds_data(file) {
            kern_db::each_row(&kern_db::open_to_read(file)?, |row| row.write(cache))?;
        }
        fill(cache)
    };
    let (new, rows) = new_cache(file, DEFAULT_MODE, &merge)?;
    journals(file).iter().for_each(|journal| _ = fs::remove_file(journal));
    new.commit()?;
    Ok(rows)
}

/// In one transaction. Returns the file's count of rows.
pub(super) fn update(file: &Path, fill: Fill) -> Result<u32, WriteError> {
    let mut cache = kern_db::open_to_write(file)?;
    let transaction = cache.transaction_with_behavior(TransactionBehavior::Immediate)?;
    fill(&transaction)?;
    let rows = transaction.query_row("SELECT count(*) FROM kern_db", [], |row| row.get(0))?;
    transaction.commit()?;
    Ok(rows)
}

/// A new cache beside `file`. It is not in WAL mode, which fails on a read-only mount.
pub(super) fn new_cache(
    file: &Path,
    mode: u32,
    fill: Fill,
) -> Result<(AtomicFile, u32), WriteError> {
    let new = AtomicFile::create(file, DEFAULT_MODE)?;
    let rows = update(new.temp_path(), fill)?;
    let allowed = fs::metadata(new.temp_path())?.permissions().mode();
    fs::set_permissions(new.temp_path(), Permissions::from_mode(allowed & mode))?;
    Ok((new, rows))
}

fn replace_link(target: &Path, link: &Path) -> std::io::Result<()> {
    let mut builder = tempfile::Builder::new();
    let temp_file = builder
        .prefix(".comgr-sandbox-")
        .make_in(link.with_file_name("."), |path| symlink(target, path))?;
    temp_file.persist(link).map_err(|error| error.error)
}
