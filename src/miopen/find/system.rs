//! Writes Find's results into a directory of system databases.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::session::read_if_there;
use super::text::Kind;
use super::{scope_of, solver_settings};
use crate::miopen::{Gpu, Miopen};
use crate::store::{FindResults, Store};
use crate::util::write::{AtomicFile, DEFAULT_MODE};

/// Some builds of MIOpen have no assembly kernels and are always run with this set to 0, which `prewarm`
/// does not need.
const ASSEMBLY_VARIABLE: &str = "MIOPEN_DEBUG_GCN_ASM_KERNELS";

/// The parts of `PREFIX_gfx90a68.HIP.VERSION.SUFFIX.ufdb.txt`.
struct UserName<'a> {
    gpu: Gpu,
    version: &'a str,
    /// Of the system database for the same results.
    system_name: String,
    kind: Kind,
}

impl<'a> UserName<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let kind = Kind::of(name)?;
        let [stem, backend, version, suffixes @ .., _, _] = &Vec::from_iter(name.split('.'))[..]
        else {
            return None;
        };
        let system_name = match kind {
            Kind::Find => [&[*stem, backend], suffixes, &["fdb.txt"]].concat().join("."),
            Kind::Tuning => format!("{stem}.db.txt"),
        };
        Some(Self {
            gpu: Gpu::from_file_name(&stem[stem.find("gfx")?..])?,
            version,
            system_name,
            kind,
        })
    }

    fn is_for(&self, gpu: &Gpu) -> bool {
        self.gpu.stem() == gpu.stem()
    }
}

/// Adds the results for these GPUs and this MIOpen to the vendor's and to any that `dir` has. Returns
/// each file with the count of results from the store.
pub fn install_find_results(
    store: &Store,
    miopen: &Miopen,
    gpus: &[Gpu],
    vendor_dir: Option<&Path>,
    dir: &Path,
) -> io::Result<Vec<(PathBuf, usize)>> {
    let own = solver_settings();
    let mut without_assembly = own.clone();
    without_assembly.entry(ASSEMBLY_VARIABLE.into()).or_insert("0".into());
    let mut installed = BTreeMap::<PathBuf, BTreeSet<String>>::new();
    // The results of our own settings come last, and so win.
    for scope in Vec::from_iter(
        [&without_assembly].into_iter().filter(|it| **it != own).chain([&own]).map(scope_of),
    ) {
        let all = store.find_db(scope).read();
        let version = version_among(&all, miopen);
        for (name, results) in all.files() {
            let is_wanted = |it: &UserName| {
                Some(it.version) == version && gpus.iter().any(|gpu| it.is_for(gpu))
            };
            let Some(UserName { system_name, kind, .. }) = UserName::parse(name).filter(is_wanted)
            else {
                continue;
            };
            let (file, results) = (dir.join(&system_name), Vec::from_iter(results));
            let base = vendor_dir
                .filter(|_| !file.exists())
                .map_or(file.clone(), |it| it.join(system_name));
            AtomicFile::write(
                &file,
                DEFAULT_MODE,
                &kind.overlay(&read_if_there(&base)?, results.iter().copied()),
            )?;
            installed
                .entry(file)
                .or_default()
                .extend(results.iter().map(|(key, _)| key.to_string()));
        }
    }
    Ok(installed.into_iter().map(|(file, keys)| (file, keys.len())).collect())
}

/// This MIOpen's version as file names spell it. If its commit is unknown, only one build may have its numbers.
fn version_among<'a>(results: &'a FindResults, miopen: &Miopen) -> Option<&'a str> {
    let version = miopen.version.as_ref()?;
    let whole = version.dir_name().replace('.', "_");
    let numbers = String::from_iter(version.numbers().iter().map(|number| format!("{number}_")));
    let fits =
        |it: &&str| if miopen.is_version_whole { **it == whole } else { it.starts_with(&numbers) };
    let versions = results.files().filter_map(|(name, _)| Some(UserName::parse(name)?.version));
    let mut fitting = BTreeSet::from_iter(versions.filter(fits));
    fitting.pop_first().filter(|_| fitting.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_user_database_has_the_system_name_that_miopen_opens() {
        for (user, system) in [
            ("gfx90a68.HIP.3_5_1_.ufdb.txt", "gfx90a68.HIP.fdb.txt"),
            (
                "gfx1100_48.HIP.3_3_0_a85ca8a54-dirty.fusion.ufdb.txt",
                "gfx1100_48.HIP.fusion.fdb.txt",
            ),
            ("batchnorm_gfx942130.HIP.3_5_1_.udb.txt", "batchnorm_gfx942130.db.txt"),
        ] {
            assert_eq!(UserName::parse(user).unwrap().system_name, system);
        }
    }
}
