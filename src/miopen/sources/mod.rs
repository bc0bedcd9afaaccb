//! The user's MIOpen: its version, and its kernels' sources.

mod library;
mod tree;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bstr::ByteSlice;

use super::Error;
use crate::job::miopen_recipe::MiopenVersion;
use crate::job::recipe::HipVersion;
use crate::job::skim::included_name;
use crate::job::{Contents, DataKind, Input, Text};
use crate::toolchain::{find_anywhere, find_library, version_numbers};
use library::Library;
use tree::Tree;

const LIBRARY: &str = "libMIOpen";

pub struct Miopen {
    pub path: PathBuf,
    /// As MIOpen spells it in its cache's folder: `3.4.0.`, with a commit after the last dot.
    pub version: Option<String>,
    /// The HIP that it was built with.
    pub hip: Option<HipVersion>,
    origin: Origin,
    kernels: Mutex<HashMap<String, Option<Arc<Kernel>>>>,
}

enum Origin {
    Library(Library),
    Tree(Tree),
}

/// A source, and the headers that it may include.
pub struct Kernel {
    pub inputs: Vec<Input>,
    pub contents: Contents,
}

impl Miopen {
    /// Takes a library, an installation or a source tree; or else the first library found.
    pub fn open(named: Option<&Path>) -> Result<Self, Error> {
        let path = match named {
            Some(folder) if folder.is_dir() && !Tree::is_checkout(folder) => find_library(folder, LIBRARY).unwrap_or(folder.into()),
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
            (
                library.text_after(", MIOpen version "),
                library.hip_version(),
                Origin::Library(library),
            )
        };
        Ok(Self { path, version, hip, origin, kernels: Mutex::default() })
    }

    pub fn library(&self) -> Option<&Path> {
        matches!(self.origin, Origin::Library(_)).then_some(&self.path)
    }

    pub fn release(&self) -> Option<MiopenVersion> {
        Self::release_of(self.version.as_deref()?)
    }

    pub fn release_of(version: &str) -> Option<MiopenVersion> {
        let numbers = version_numbers(version);
        Some(MiopenVersion(*numbers.first()?, *numbers.get(1)?))
    }

    pub(super) fn kernel(&self, name: &str) -> Option<Arc<Kernel>> {
        let mut kernels = self.kernels.lock().expect("no thread panics holding the lock");
        kernels.entry(name.into()).or_insert_with(|| self.read_kernel(name).map(Arc::new)).clone()
    }

    fn read_kernel(&self, name: &str) -> Option<Kernel> {
        let source = match &self.origin {
            Origin::Library(library) => library.source(name)?.to_vec(),
            Origin::Tree(tree) => tree.source(name)?,
        };
        // MIOpen passes all its headers to every HIP kernel. Those that none names only cost time.
        let mut headers = BTreeMap::new();
        let mut pending = if name.ends_with(".cpp") { included_names(&source) } else { Vec::new() };
        while let Some(name) = pending.pop() {
            if !headers.contains_key(&name)
                && let Some(text) = self.header(&name)
            {
                pending.extend(included_names(&text));
                headers.insert(name, text);
            }
        }
        let mut contents = Contents::default();
        let mut inputs = vec![Input::named(DataKind::Source, name, contents.add(source))];
        inputs.extend(
            headers
                .into_iter()
                .map(|(name, text)| Input::named(DataKind::Include, name, contents.add(text))),
        );
        Some(Kernel { inputs, contents })
    }

    fn header(&self, name: &str) -> Option<Vec<u8>> {
        match &self.origin {
            Origin::Library(library) => library.header(name).map(Vec::from),
            Origin::Tree(tree) => tree.header(name),
        }
    }
}

impl std::fmt::Display for Miopen {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let version =
            self.version.as_deref().map(|it| Text::from(format!(" {}", it.trim_end_matches('.'))));
        write!(f, "MIOpen{} ({})", version.unwrap_or_default(), Text::from(&*self.path))
    }
}

fn included_names(text: &[u8]) -> Vec<String> {
    text.lines()
        .filter_map(included_name)
        .map(|(name, _)| name.to_str_lossy().into_owned())
        .collect()
}
