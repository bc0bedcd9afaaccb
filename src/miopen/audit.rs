//! Finds the rows of a cache that would make MIOpen fail, and removes them.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::kern_db::{self, COLUMNS, Defect, Row, SQLITE_MAGIC, check_target};
use super::publish::{WriteError, new_cache, update};
use super::{Error, Gpu, Key, Worklist};
use crate::job::Target;
use crate::toolchain::entries_named;
use crate::util::sqlite::journals;

/// Give up on a damaged file after this many consecutive unreadable rows.
const MAX_LOST_ROWS: u32 = 10_000;

pub struct Audit {
    pub file: PathBuf,
    /// What the file's name says.
    pub gpu: Option<Gpu>,
    pub rows: u32,
    pub bad_rows: Vec<(Key, Defect)>,
    /// What is wrong with the file as a whole.
    pub damage: Option<String>,
}

/// The file itself, or the caches in a directory and in its version directories.
pub fn cache_files(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let dirs = [path.to_owned()].into_iter().chain(entries_named(path, ""));
    let files = dirs.flat_map(|dir| entries_named(&dir, ""));
    let files: Vec<PathBuf> =
        files.filter(|file| is_named_as_cache(file) && !file.is_symlink()).collect();
    if files.is_empty() { Err(Error::bad_input(path, "holds no .ukdb or .kdb")) } else { Ok(files) }
}

pub fn is_named_as_cache(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "ukdb" || extension == "kdb")
}

impl Audit {
    pub fn of(file: &Path) -> Result<Self, Error> {
        let mut start = Vec::new();
        let read = fs::File::open(file)
            .and_then(|it| it.take(SQLITE_MAGIC.len() as u64).read_to_end(&mut start));
        read.map_err(|source| Error::Unreadable { path: file.into(), source })?;
        let opened = kern_db::open_to_read(file);
        // Do not mistake another kind of file for a corrupt cache and replace it.
        if opened.is_err() && !is_named_as_cache(file) {
            return Err(Error::bad_input(file, "is not a MIOpen kernel cache"));
        }
        let gpu = Gpu::from_file_name(&file.file_name().unwrap_or_default().to_string_lossy());
        let mut audit =
            Self { file: file.into(), gpu, rows: 0, bad_rows: Vec::new(), damage: None };
        match opened {
            Ok(cache) => audit.inspect(&cache),
            // MIOpen creates its table in an empty user cache.
            Err(_) if start.is_empty() && !audit.is_system() => {}
            Err(error) => audit.damage = Some(error.to_string()),
        }
        Ok(audit)
    }

    pub fn is_sound(&self) -> bool {
        self.bad_rows.is_empty() && self.damage.is_none()
    }

    fn is_system(&self) -> bool {
        self.file.extension().is_some_and(|extension| extension == "kdb")
    }

    fn inspect(&mut self, cache: &Connection) {
        let text = |query| {
            cache.query_row(query, [], |row| row.get(0)).unwrap_or_else(|error| error.to_string())
        };
        let integrity = text("PRAGMA integrity_check(1)");
        let journal = text("PRAGMA journal_mode");
        if integrity != "ok" {
            self.damage = Some(integrity.lines().last().unwrap_or_default().into());
        } else if self.is_system() && journal == "wal" {
            self.damage =
                Some("it is in WAL mode, which MIOpen cannot open on a read-only mount".into());
        }
        let mut rows = 0;
        let mut bad_rows = Vec::new();
        salvage(cache, |row| {
            rows += 1;
            bad_rows.extend(self.defect(&row).map(|defect| (row.key, defect)));
        });
        (self.rows, self.bad_rows) = (rows, bad_rows);
    }

    fn defect(&self, row: &Row) -> Option<Defect> {
        let named = self.gpu.as_ref().map(Gpu::running_target);
        let wanted = row
            .key
            .target()
            .map(|own| Target { xnack: named.as_ref().and_then(|it| it.xnack), ..own })
            .or(named);
        row.object()
            .and_then(|object| wanted.map_or(Ok(()), |wanted| check_target(&object, &wanted)))
            .err()
    }

    /// Drops the bad rows, adds the worklist's, and returns the backup of the file as it was.
    pub fn repair(&self, rebuilt: Option<&Worklist>) -> Result<PathBuf, Error> {
        self.try_repair(rebuilt).map_err(|error| Error::unwritable(&*self.file, error))
    }

    fn try_repair(&self, rebuilt: Option<&Worklist>) -> Result<PathBuf, WriteError> {
        let file = &self.file.canonicalize()?;
        let backup = back_up(file)?;
        let add = |cache: &Connection| rebuilt.map_or(Ok(()), |rows| rows.copy_rows(None, cache));
        if self.damage.is_none()
            && !self.is_system()
            && crate::util::file_system::shared_kind(file).is_none()
        {
            let delete = "DELETE FROM kern_db WHERE CAST(kernel_name AS TEXT) = ? AND CAST(kernel_args AS TEXT) = ?";
            update(file, &|cache| {
                self.bad_rows.iter().try_for_each(|(key, _)| {
                    cache.execute(delete, [&key.name, &key.args]).map(drop)
                })?;
                add(cache)
            })?;
            return Ok(backup);
        }
        let copy = |cache: &Connection| {
            let mut written = Ok(());
            for old in kern_db::open_to_read(file).iter() {
                salvage(old, |row| {
                    if written.is_ok() && self.defect(&row).is_none() {
                        written = row.write(cache);
                    }
                });
            }
            written.and_then(|()| add(cache))
        };
        let (new, _) = new_cache(file, fs::metadata(file)?.permissions().mode(), &copy)?;
        for journal in journals(file) {
            let _ = fs::remove_file(journal);
        }
        new.commit()?;
        Ok(backup)
    }
}

/// Visits every row that can be read, stepping over those on damaged pages.
fn salvage(cache: &Connection, mut visit: impl FnMut(Row)) {
    let query =
        format!("SELECT {COLUMNS}, rowid FROM kern_db WHERE rowid >= ? ORDER BY rowid LIMIT 1");
    let Ok(mut select) = cache.prepare(&query) else { return };
    let mut next = 0_i64;
    let mut lost = 0;
    while lost < MAX_LOST_ROWS && next < i64::MAX {
        match select.query_row([next], |row| Ok((Row::read(row)?, row.get::<_, i64>(5)?))) {
            Ok((row, id)) => {
                (next, lost) = (id.max(next).saturating_add(1), 0);
                visit(row);
            }
            Err(rusqlite::Error::QueryReturnedNoRows) => break,
            Err(_) => (next, lost) = (next + 1, lost + 1),
        }
    }
}

/// With its journal, which may hold the newest rows. An earlier backup is never replaced.
fn back_up(file: &Path) -> std::io::Result<PathBuf> {
    let names = (1..).map(|number| if number == 1 { "bak".into() } else { format!("bak{number}") });
    let mut backups =
        names.map(|name| PathBuf::from([file.as_os_str(), name.as_ref()].join(".".as_ref())));
    let backup = backups.find(|backup| !backup.exists()).expect("the numbers do not run out");
    fs::copy(file, &backup)?;
    for (journal, copy) in journals(file).iter().zip(journals(&backup)) {
        if fs::metadata(journal).is_ok_and(|found| found.len() > 0)
            && !journal.to_string_lossy().ends_with("-shm")
        {
            fs::copy(journal, copy)?;
        }
    }
    Ok(backup)
}
