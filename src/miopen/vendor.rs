//! The directory of databases that came with MIOpen, all of which `MIOPEN_SYSTEM_DB_PATH` hides.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Gpu, Miopen};
use crate::toolchain::{entries_named, path_variable, prefix_of};

pub struct Vendor {
    pub dir: Option<PathBuf>,
}

impl Vendor {
    /// The directory that MIOpen uses now, unless that is the one being written.
    pub fn find(miopen: &Miopen, output: &Path) -> Self {
        let beside = miopen.installed.iter().flat_map(|library| {
            [
                library.with_file_name("../share/miopen/db"),
                prefix_of(library).join("share/miopen/db"),
            ]
        });
        let places = path_variable("MIOPEN_SYSTEM_DB_PATH").into_iter().chain(beside);
        let mut places = places.filter_map(|dir| dir.canonicalize().ok());
        Self { dir: places.find(|dir| output.canonicalize().ok().as_ref() != Some(dir)) }
    }

    /// The kernel caches that MIOpen might open for this GPU, with any count of compute units.
    pub fn caches(&self, gpu: &Gpu) -> Vec<PathBuf> {
        self.dir.iter().flat_map(|dir| Self::caches_in(dir, gpu)).collect()
    }

    pub fn caches_in(dir: &Path, gpu: &Gpu) -> Vec<PathBuf> {
        let is_for_it = |file: &PathBuf| {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            name.ends_with(".kdb")
                && Gpu::from_file_name(&name).is_some_and(|other| other.stem() == gpu.stem())
        };
        entries_named(dir, "gfx").into_iter().filter(is_for_it).collect()
    }

    /// Links the files that `output` lacks, except caches that would hide one of its own.
    pub fn link_into(&self, output: &Path) -> io::Result<()> {
        let Some(dir) = &self.dir else { return Ok(()) };
        let mut entries = fs::read_dir(dir)?.collect::<io::Result<Vec<_>>>()?;
        entries.retain(|entry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            let own = Gpu::from_file_name(&name)
                .filter(|_| name.ends_with(".kdb"))
                .map(|gpu| output.join(gpu.stem() + ".kdb"));
            !own.is_some_and(|own| own.is_file() && !own.is_symlink())
        });
        entries.iter().try_for_each(|entry| {
            match symlink(entry.path(), output.join(entry.file_name())) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
                other => other,
            }
        })
    }
}
