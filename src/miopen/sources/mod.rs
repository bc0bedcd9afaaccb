//! The user's MIOpen: its version, and its kernels' sources.

mod library;
mod tree;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use parking_lot::Mutex;

use super::{Capture, Error, Gpu, Key, Version};
use crate::clang::scan::included_name;
use crate::job::{DataKind, HipVersion, Input};
use crate::recipe::miopen::MiopenVersion;
use crate::toolchain::{comgr_beside, discover, find_anywhere, find_library, library_beside};
use crate::util::{Contents, Text};
use library::Library;
use tree::Tree;

const LIBRARY: &str = "libMIOpen";
/// Every release has it.
const AN_ASSEMBLY_KERNEL: &str = "conv1x1u.s";
/// MIOpen's build makes these from the headers of other libraries.
const GENERATED_HEADERS: [&str; 1] = ["rocrand_xorwow_inlined.h"];

pub struct Miopen {
    pub path: PathBuf,
    pub version: Option<Version>,
    /// False for a source tree, until a log or a library supplies the commit.
    pub is_version_whole: bool,
    /// The library that these sources belong to.
    pub installed: Option<PathBuf>,
    /// The HIP that it was built with.
    pub hip: Option<HipVersion>,
    /// A key that is in one of these needs no source.
    pub captures: Vec<Arc<Capture>>,
    origin: Origin,
    kernels: Mutex<HashMap<String, Option<Arc<Kernel>>>>,
}

enum Origin {
    Library(Library),
    Tree(Tree),
    /// It has no sources but those of its captures.
    Captured,
}

/// Where the job for a key comes from.
pub enum KernelSource<'a> {
    /// MIOpen's own calls.
    Captured(&'a Capture),
    /// Our copy of MIOpen's options, applied to its sources.
    Recipe,
}

/// A source, and the headers that it may include.
pub struct Kernel {
    pub inputs: Vec<Input>,
    pub contents: Contents,
    /// Included, but absent from a checkout.
    pub generated_header: Option<&'static str>,
}

/// The version of a library, which need not show its sources, and the HIP that it was built with.
pub(super) fn identify(path: &Path) -> Option<(Version, Option<HipVersion>)> {
    let library = Library::open(path).ok()?;
    Some((library.version()?, library.hip_version()))
}

impl Miopen {
    /// Takes a library, an installation or a source tree; or else the first library found.
    pub fn open(named: Option<&Path>) -> Result<Self, Error> {
        let path = match named {
            Some(dir) if dir.is_dir() && !Tree::is_checkout(dir) => find_library(dir, LIBRARY).unwrap_or(dir.into()),
            Some(path) => path.canonicalize().map_err(|source| Error::Unreadable { path: path.into(), source })?,
            None => find_anywhere(LIBRARY).map_err(|places| {
                Error::Missing(format!("found no {LIBRARY} in {places}; name it, or MIOpen's source tree, with --miopen"))
            })?,
        };
        let (version, hip, origin) = if path.is_dir() {
            let tree = Tree::open(&path)?;
            (tree.version.clone(), None, Origin::Tree(tree))
        } else {
            let library = Library::open(&path)?;
            if !library.has_sources() {
                return Err(Error::Missing(format!(
                    "{} hides its kernels' sources, as newer releases do. Give --miopen a checkout of the same \
                     release's source; or use `comgr-sandbox capture`, which needs no sources",
                    Text::from(path)
                )));
            }
            (library.version(), library.hip_version(), Origin::Library(library))
        };
        let installed = matches!(origin, Origin::Library(_)).then(|| path.clone());
        let is_version_whole = installed.is_some();
        let kernels = Mutex::default();
        Ok(Self {
            path,
            version,
            is_version_whole,
            installed,
            hip,
            captures: Vec::new(),
            origin,
            kernels,
        })
    }

    /// The captured MIOpen, unless a key `needs_sources`. `named` is as for [`Self::open`].
    pub fn with_captures(
        captures: Vec<Arc<Capture>>,
        needs_sources: bool,
        named: Option<&Path>,
    ) -> Result<Self, Error> {
        let miopen = match captures.iter().max_by_key(|it| it.description.miopen.is_some()) {
            Some(capture) if !needs_sources => {
                let named = named.map(|it| Self::find_library(Some(it), None)).transpose()?;
                Self::captured_in(capture, named.as_deref())
            }
            _ => Self::open(named)?,
        };
        Ok(Self { captures, ..miopen })
    }

    /// The comgr that was captured, or else the one that is installed with this MIOpen.
    pub fn comgr(&self) -> Option<PathBuf> {
        let captured = self.captures.iter().flat_map(|capture| capture.compilers()).next();
        let captured = captured.map(|compiler| compiler.library.as_path().into());
        captured.or_else(|| self.library().and_then(comgr_beside))
    }

    /// The MIOpen that was captured. `library` is where it is installed now.
    fn captured_in(capture: &Capture, library: Option<&Path>) -> Self {
        let captured = capture.description.miopen.as_ref();
        let version = captured.and_then(|it| it.version.clone());
        let own = captured.map(|it| it.library.as_path());
        let is_same =
            |path: &&Path| identify(path).map(|(version, _)| version) == version && path.is_file();
        Self {
            path: capture.path.as_path().into(),
            installed: library.into_iter().chain(own).find(is_same).map(PathBuf::from),
            version,
            is_version_whole: true,
            hip: captured.and_then(|it| it.hip),
            captures: Vec::new(),
            origin: Origin::Captured,
            kernels: Mutex::default(),
        }
    }

    /// Debian removes them, although the solvers still ask for them.
    pub fn lacks_assembly(library: &Path) -> bool {
        Library::open(library)
            .is_ok_and(|it| it.has_sources() && it.source(AN_ASSEMBLY_KERNEL).is_none())
    }

    pub fn has_sources(&self) -> bool {
        !matches!(self.origin, Origin::Captured)
    }

    pub(super) fn source_of(&self, key: &Key, gpu: &Gpu) -> KernelSource<'_> {
        let capture = self.captures.iter().find(|capture| capture.is_for(gpu) && capture.has(key));
        capture.map_or(KernelSource::Recipe, |capture| KernelSource::Captured(capture))
    }

    /// The library that was named, or else the installed one. It need not show its sources.
    pub fn find_library(named: Option<&Path>, comgr: Option<&Path>) -> Result<PathBuf, Error> {
        let Some(named) = named else {
            return Self::find_installed(comgr).ok_or(Error::Missing(format!(
                "found no {LIBRARY} to ask about MIOpenDriver lines; name it with --miopen"
            )));
        };
        let path = named
            .canonicalize()
            .map_err(|source| Error::Unreadable { path: named.into(), source })?;
        let library = if path.is_dir() { find_library(&path, LIBRARY) } else { Some(path) };
        let library = library.ok_or(Error::bad_input(named, format!("holds no {LIBRARY}")))?;
        Library::open(&library).map(|_| library)
    }

    /// The library beside this comgr, or else the first one found.
    pub fn find_installed(comgr: Option<&Path>) -> Option<PathBuf> {
        let beside = discover(comgr).ok().and_then(|found| library_beside(&found.library, LIBRARY));
        beside.or_else(|| find_anywhere(LIBRARY).ok())
    }

    pub(super) fn tree(&self) -> Option<&Tree> {
        match &self.origin {
            Origin::Tree(tree) => Some(tree),
            _ => None,
        }
    }

    pub fn library(&self) -> Option<&Path> {
        matches!(self.origin, Origin::Library(_)).then_some(&self.path)
    }

    pub fn release(&self) -> Option<MiopenVersion> {
        self.version.as_ref().map(Version::release)
    }

    /// A header that this kernel includes, and that only MIOpen's build makes.
    pub fn missing_header(&self, kernel: &str) -> Option<&'static str> {
        self.kernel(kernel)?.generated_header
    }

    pub(super) fn kernel(&self, name: &str) -> Option<Arc<Kernel>> {
        let mut kernels = self.kernels.lock();
        kernels.entry(name.into()).or_insert_with(|| self.read_kernel(name).map(Arc::new)).clone()
    }

    fn read_kernel(&self, name: &str) -> Option<Kernel> {
        let source = match &self.origin {
            Origin::Library(library) => library.source(name)?.to_vec(),
            Origin::Tree(tree) => tree.source(name)?,
            Origin::Captured => return None,
        };
        // MIOpen passes all its headers to every HIP kernel. Omitting the unused ones saves time.
        let mut headers = BTreeMap::new();
        let mut generated_header = None;
        let mut pending = if name.ends_with(".cpp") { included_names(&source) } else { Vec::new() };
        while let Some(name) = pending.pop() {
            if headers.contains_key(&name) {
                continue;
            }
            if let Some(text) = self.header(&name) {
                pending.extend(included_names(&text));
                headers.insert(name, text);
            } else if self.tree().is_some() {
                generated_header =
                    GENERATED_HEADERS.into_iter().find(|it| *it == name).or(generated_header);
            }
        }
        let mut contents = Contents::default();
        let mut inputs = vec![Input::named(DataKind::Source, name, contents.add(source))];
        inputs.extend(
            headers
                .into_iter()
                .map(|(name, text)| Input::named(DataKind::Include, name, contents.add(text))),
        );
        Some(Kernel { inputs, contents, generated_header })
    }

    fn header(&self, name: &str) -> Option<Vec<u8>> {
        match &self.origin {
            Origin::Library(library) => library.header(name).map(Vec::from),
            Origin::Tree(tree) => tree.header(name),
            Origin::Captured => None,
        }
    }
}

impl std::fmt::Display for Miopen {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let version = self.version.as_ref().map(|version| format!(" {version}"));
        write!(f, "MIOpen{} ({})", version.unwrap_or_default(), Text::from(&self.path))
    }
}

fn included_names(text: &[u8]) -> Vec<String> {
    text.lines()
        .filter_map(included_name)
        .map(|(name, _)| name.to_str_lossy().into_owned())
        .collect()
}
