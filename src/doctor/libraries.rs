//! ROCm's libraries in one installation, and their versions.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::Fact;
use crate::deps::FileStat;
use crate::engine::library_version;
use crate::miopen::Consumer;
use crate::store::{MemoKind, Store};
use crate::toolchain::{
    Installation, comgr_beside, entries_named, hash_files, version_in_files, version_in_name,
    version_suffix,
};
use crate::util::write::dir_of;
use crate::util::{Digest, Text, version_numbers};

const HASHES: MemoKind<Digest> = MemoKind::new("library");

pub const HIPRTC: &str = "libhiprtc";
const NAMES: [&str; 9] = [
    "libamd_comgr",
    "libamdhip64",
    HIPRTC,
    "libhsa-runtime64",
    "libMIOpen",
    "librocblas",
    "librocprofiler-sdk",
    "librocprofiler64",
    "libroctracer64",
];

/// ROCm's major and minor version.
pub type Release = (u64, u64);

#[derive(Clone)]
pub struct Library {
    pub name: &'static str,
    pub path: PathBuf,
    version: Option<String>,
    hash: Option<Digest>,
    /// The ROCm releases that this library may belong to.
    pub releases: Option<RangeInclusive<Release>>,
}

pub fn within(installation: &Installation, store: Option<&Store>) -> Vec<Library> {
    let newest = NAMES.into_iter().filter_map(|name| Some((name, installation.library(name)?)));
    let older = older_hiprtcs(installation).into_iter().map(|path| (HIPRTC, path));
    newest.chain(older).map(|(name, path)| Library::at(name, path, store).hashed(store)).collect()
}

/// An upgrade leaves those of other major versions, for the programs that are linked to them.
fn older_hiprtcs(installation: &Installation) -> BTreeSet<PathBuf> {
    let Some(newest) = installation.library(HIPRTC) else { return BTreeSet::new() };
    let names = entries_named(dir_of(&newest), "libhiprtc.so.").into_iter();
    let sonames = names.filter(|it| it.file_stem().is_some_and(|stem| stem == "libhiprtc.so"));
    sonames.filter_map(|it| it.canonicalize().ok()).filter(|it| *it != newest).collect()
}

impl Library {
    pub fn at(name: &'static str, path: PathBuf, store: Option<&Store>) -> Self {
        // MIOpen's version is read below, and the HSA runtime reports its version only on a GPU.
        let can_be_asked = !["libMIOpen", "libhsa-runtime64"].contains(&name);
        let ask = || {
            let comgr = comgr_beside(&path).filter(|_| name == HIPRTC);
            library_version(store, &path, comgr.as_deref())
        };
        let mut version = version_in_name(&path)
            .or_else(|| can_be_asked.then(ask)?)
            .or_else(|| version_in_files(&path));
        let mut releases = [version_suffix(&path), version.clone()]
            .iter()
            .flatten()
            .find_map(|it| releases_of(name, it));
        if let Some(Some(miopen)) = (name == "libMIOpen").then(|| Consumer::of_library(&path)) {
            version = Some(miopen.version.to_string());
            releases =
                miopen.hip.map(|hip| (hip.major, hip.minor)..=(hip.major, hip.minor)).or(releases);
        }
        Self { name, path, version, hash: None, releases }
    }

    fn hashed(self, store: Option<&Store>) -> Self {
        let compute = || hash_files([&*self.path]).ok();
        let hash = match store.zip(FileStat::trusted(&self.path)) {
            Some((store, stat)) => store.memo(HASHES, &stat).or_compute(|_| true, compute),
            None => compute(),
        };
        Self { hash, ..self }
    }

    pub fn is_comgr(&self) -> bool {
        self.name == NAMES[0]
    }

    pub fn shown(&self) -> Text {
        Text::from(&self.path)
    }

    pub fn fact(&self, installation: &Installation) -> Fact {
        Fact::Library {
            name: self.name.into(),
            version: self.version.clone(),
            hash: self.hash.map(|hash| hash.to_string()),
            path: self.shown().to_string(),
            installation: Text::from(&*installation.root).to_string(),
            origin: installation.origin.to_string(),
        }
    }
}

fn releases_of(name: &str, version: &str) -> Option<RangeInclusive<Release>> {
    let only = |release: Release| Some(release..=release);
    match (name, &version_numbers(version)[..]) {
        ("libamdhip64" | "libhiprtc", &[major, minor, _, ..]) => only((major, minor)),
        // AMD's own builds end in ROCm's version, as 60302 for 6.3.2.
        (_, &[.., packed @ 30_000..100_000]) if !version.contains(char::is_alphabetic) => {
            only((packed / 10_000, packed / 100 % 100))
        }
        ("libamd_comgr", &[2, minor, ..]) => {
            Some(if minor < 6 { (4, 0)..=(5, 7) } else { (6, 0)..=(6, 3) })
        }
        ("libamd_comgr", &[3, ..]) => Some((6, 4)..=(u64::MAX, 0)),
        _ => None,
    }
}
