//! Finds `libamd_comgr` where users have it.

use std::path::{Path, PathBuf};

use derive_more::Display;

use super::layout::{entries_named, find_library, path_list_variable, path_variable};
use crate::util::Text;

const COMGR: &str = "libamd_comgr";

pub struct Found {
    /// With links resolved.
    pub library: PathBuf,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub enum Origin {
    #[display("--comgr")]
    NamedLibrary,
    #[display("--comgr")]
    NamedDir,
    Variable(&'static str),
    #[display("the environment that comgr-sandbox is installed in")]
    OwnEnvironment,
    #[display("/opt")]
    Opt,
    #[display("the distribution")]
    Distribution,
    #[display("your own Python packages")]
    UserPackages,
}

#[derive(Debug, thiserror::Error)]
pub enum NotFound {
    #[error(
        "there is no comgr at {0}: give libamd_comgr.so, or the directory of a ROCm installation"
    )]
    Named(Text),
    #[error(
        "found no libamd_comgr in {0}. Install ROCm, or your distribution's comgr (on Debian: \
         apt install libamd-comgr-dev libamdhip64-dev hipcc), or name one with --comgr"
    )]
    Anywhere(String),
}

/// Takes the library or the installation that the user `named`, or else the first one found.
pub fn discover(named: Option<&Path>) -> Result<Found, NotFound> {
    if let Some(named) = named {
        let (library, origin) = match named.is_file() {
            true => (named.canonicalize().ok(), Origin::NamedLibrary),
            false => {
                let mut roots = [named.into()].into_iter().chain(releases_in(named));
                (roots.find_map(|root| find_library(&root, COMGR)), Origin::NamedDir)
            }
        };
        return Ok(Found {
            library: library.ok_or_else(|| NotFound::Named(named.into()))?,
            origin,
        });
    }
    search(COMGR).map_err(NotFound::Anywhere)
}

/// Finds another of ROCm's libraries as comgr is found, or else says where it looked.
pub fn find_anywhere(stem: &str) -> Result<PathBuf, String> {
    search(stem).map(|found| found.library)
}

fn search(stem: &str) -> Result<Found, String> {
    let places = places();
    let within = |(root, origin): &(PathBuf, Origin)| {
        Some(Found { library: find_library(root, stem)?, origin: *origin })
    };
    places.iter().find_map(within).ok_or_else(|| {
        let roots: Vec<String> =
            places.iter().map(|(root, _)| Text::from(&**root).to_string()).collect();
        let unset: Vec<&str> =
            ROOT_VARIABLES.into_iter().filter(|name| path_variable(name).is_none()).collect();
        let unset = if unset.is_empty() {
            String::new()
        } else {
            format!(" (not set: {})", unset.join(", "))
        };
        roots.join(", ") + &unset
    })
}

/// The comgr that was installed with another of ROCm's libraries.
pub fn comgr_beside(library: &Path) -> Option<PathBuf> {
    library_beside(library, COMGR)
}

pub fn library_beside(library: &Path, stem: &str) -> Option<PathBuf> {
    // ROCm's wheels put them in different packages.
    library.ancestors().skip(1).take(3).find_map(|root| find_library(root, stem))
}

/// A directory that may hold ROCm's libraries.
pub struct Installation {
    pub root: PathBuf,
    pub origin: Origin,
    /// Set if the user named the library file itself.
    comgr: Option<PathBuf>,
}

impl Installation {
    pub fn named(path: &Path) -> Result<Self, NotFound> {
        let Found { library, origin } = discover(Some(path))?;
        let is_root = origin == Origin::NamedDir && find_library(path, COMGR).is_some();
        let root = if is_root { path } else { library.parent().unwrap_or(path) };
        Ok(Self { root: root.into(), origin, comgr: Some(library) })
    }

    pub fn library(&self, stem: &str) -> Option<PathBuf> {
        self.comgr.clone().filter(|_| stem == COMGR).or_else(|| find_library(&self.root, stem))
    }
}

/// In the order in which they are searched.
pub fn installations() -> Vec<Installation> {
    places().into_iter().map(|(root, origin)| Installation { root, origin, comgr: None }).collect()
}

/// Every comgr that [`discover`] could have found, perhaps with repeats.
pub fn discover_all() -> Vec<PathBuf> {
    places().iter().filter_map(|(root, _)| find_library(root, COMGR)).collect()
}

const ROOT_VARIABLES: [&str; 3] = ["ROCM_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"];

/// An active environment comes before the system, because its programs load its own comgr.
fn places() -> Vec<(PathBuf, Origin)> {
    let variable = |name| Some((path_variable(name)?, Origin::Variable(name)));
    let mut places: Vec<_> = ROOT_VARIABLES.into_iter().filter_map(variable).collect();
    places.extend(own_environment().map(|root| (root, Origin::OwnEnvironment)));
    let loader_path =
        path_list_variable("LD_LIBRARY_PATH").into_iter().filter(|dir| dir.is_absolute());
    places.extend(loader_path.map(|dir| (dir, Origin::Variable("LD_LIBRARY_PATH"))));
    places.push(("/opt/rocm".into(), Origin::Opt));
    places.extend(
        entries_named(Path::new("/opt"), "rocm").into_iter().map(|root| (root, Origin::Opt)),
    );
    places.extend(["/usr", "/usr/local"].map(|root| (root.into(), Origin::Distribution)));
    places.extend(path_variable("HOME").map(|home| (home.join(".local"), Origin::UserPackages)));
    let mut all = Vec::new();
    for (root, origin) in places {
        let releases = releases_in(&root);
        all.extend([root].into_iter().chain(releases).map(|root| (root, origin)));
    }
    all
}

/// TheRock's packages put each release in a directory of its own, and may link `lib` to one of them.
fn releases_in(root: &Path) -> Vec<PathBuf> {
    entries_named(root, "core-").into_iter().filter(|release| release.is_dir()).collect()
}

/// The Python or conda environment that this program is installed in.
fn own_environment() -> Option<PathBuf> {
    let root = std::env::current_exe().ok()?.ancestors().nth(2)?.to_owned();
    ["pyvenv.cfg", "conda-meta"].iter().any(|mark| root.join(mark).exists()).then_some(root)
}
