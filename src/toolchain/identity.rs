//! The identity of one comgr: a hash of its content, revalidated by `stat`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use serde::{Deserialize, Serialize};

use super::environment::{ReadVariables, own_variables};
use super::layout::{distributed_llvms, prefix_of};
use crate::deps::FileStat;
use crate::job::{Compiler, Environment, Target};
use crate::util::mapped::map_file;
use crate::util::parallel::{available_cores, map_in_parallel};
use crate::util::{Digest, OpenDirs, Text};

const NOWHERE: &str = "/nonexistent/comgr-sandbox";

const PIECE: usize = 32 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Toolchain {
    pub compiler: Compiler,
    /// Each processor, with each supported feature turned on.
    pub targets: Vec<Target>,
    pub variables: ReadVariables,
    /// comgr and the libraries that it loads.
    pub libraries: Vec<(Text, FileStat)>,
    /// Where a new file would make the loader choose another library.
    shadows: Vec<(Text, Option<FileStat>)>,
}

#[derive(Debug, thiserror::Error)]
pub enum UnknownTarget {
    #[error("unknown target {target}: comgr {comgr} knows {known}")]
    Processor { target: Target, comgr: String, known: String },
    #[error("unknown target {target}: {} has no {feature} setting", target.processor)]
    Feature { target: Target, feature: &'static str },
}

/// One digest of the files' contents, ignoring names and order. They total hundreds of megabytes,
/// so this uses BLAKE3 on all cores.
pub fn hash_files<'a>(paths: impl IntoIterator<Item = &'a Path>) -> io::Result<Digest> {
    let files = paths.into_iter().map(map_file).collect::<io::Result<Vec<_>>>()?;
    let pieces: Vec<&[u8]> = files.iter().flat_map(|file| file.chunks(PIECE)).collect();
    let hash = |piece: &&[u8]| <[u8; 32]>::from(blake3::hash(piece));
    let mut of_pieces = map_in_parallel(&pieces, available_cores(), hash).into_iter();
    let of_file = |file: &Mmap| of_pieces.by_ref().take(file.len().div_ceil(PIECE)).collect();
    let mut hashes: Vec<Vec<[u8; 32]>> = files.iter().map(of_file).collect();
    hashes.sort();
    Ok(Digest::of(hashes.concat().as_flattened()))
}

/// Each by the name before its `.so`, which an update keeps.
pub fn library_hashes(paths: &[Text]) -> BTreeMap<String, Digest> {
    let entry = |path: &Text| {
        let name = path.as_path().file_name()?.to_str()?.split(".so").next()?;
        Some((name.into(), hash_files([path.as_path()]).ok()?))
    };
    paths.iter().filter_map(entry).collect()
}

impl Toolchain {
    /// comgr, and the libraries that it loads.
    pub fn library_paths(&self) -> Vec<Text> {
        self.libraries.iter().map(|(path, _)| path.clone()).collect()
    }

    pub fn new(
        compiler: Compiler,
        targets: Vec<Target>,
        variables: ReadVariables,
        libraries: Vec<(Text, FileStat)>,
        loader_path: Option<&Text>,
    ) -> Self {
        let paths = || libraries.iter().map(|(path, _)| path.as_path());
        let mut dirs = BTreeSet::from_iter(
            loader_path.iter().flat_map(|list| std::env::split_paths(list.as_path())),
        );
        dirs.extend(paths().filter_map(Path::parent).map(PathBuf::from));
        let names = || paths().filter_map(Path::file_name);
        let rivals = dirs.iter().flat_map(|dir| names().map(|name| dir.join(name)));
        let rivals = rivals.filter(|rival| paths().all(|library| library != rival));
        let with_stat = |path: PathBuf| (Text::from(&*path), FileStat::of(&path));
        let shadows = rivals.chain(["/etc/ld.so.cache".into()]).map(with_stat).collect();
        Self { compiler, targets, variables, libraries, shadows }
    }

    /// Whether the libraries are still those that were hashed.
    pub fn is_intact(&self) -> bool {
        self.libraries.iter().all(|(path, stat)| FileStat::of(path.as_path()) == Some(*stat))
    }

    /// Whether loading the library now would give this toolchain.
    pub fn is_current(&self) -> bool {
        let mut dirs = OpenDirs::default();
        let libraries = self.libraries.iter().map(|(path, stat)| (path, Some(*stat)));
        let shadows = self.shadows.iter().map(|(path, stat)| (path, *stat));
        libraries
            .chain(shadows)
            .all(|(path, then)| dirs.stat(path.as_path()).ok().as_ref().map(FileStat::from) == then)
    }

    pub fn library(&self) -> &Path {
        self.compiler.library.as_path()
    }

    pub fn check(&self, target: &Target) -> Result<(), UnknownTarget> {
        if *target == Target::none() {
            return Ok(());
        }
        let Some(known) = self.targets.iter().find(|known| known.processor == target.processor)
        else {
            let names: Vec<&str> = self.targets.iter().map(|known| &*known.processor).collect();
            let comgr = self.compiler.comgr.to_string();
            let known = names.join(" ");
            return Err(UnknownTarget::Processor { target: target.clone(), comgr, known });
        };
        let features =
            [("sramecc", target.sramecc, known.sramecc), ("xnack", target.xnack, known.xnack)];
        match features
            .into_iter()
            .find(|(_, wanted, offered)| wanted.is_some() && offered.is_none())
        {
            Some((feature, ..)) => Err(UnknownTarget::Feature { target: target.clone(), feature }),
            None => Ok(()),
        }
    }

    /// The directories that belong to this toolchain and to the system's C and C++ libraries.
    pub fn dirs(&self) -> Vec<Text> {
        let own = ["include", "hip", "llvm", "lib/llvm", "lib/clang", "amdgcn", "share/hip"];
        let system = [
            "/usr/include",
            "/usr/local/include",
            "/usr/lib/gcc",
            "/usr/lib64/gcc",
            "/usr/lib/linux",
            "/opt/rh",
        ];
        let own = own.map(|dir| prefix_of(self.library()).join(dir).into());
        let clang =
            distributed_llvms(self.compiler.clang.major).map(|llvm| llvm.join("lib/clang").into());
        own.into_iter().chain(system.map(Text::from)).chain(clang).collect()
    }
}

/// The environment for jobs that we plan, as opposed to intercepted ones.
pub fn compiler_environment(toolchain: &Toolchain) -> Environment {
    let mut environment = toolchain.variables.among(&own_variables());
    // For a root of /usr, comgr adds `-isystem /usr/include`. That puts the C headers before the
    // C++ ones, whose `#include_next` then fails; they are on the search path anyway.
    for (name, default) in [("ROCM_PATH", Some(prefix_of(toolchain.library()))), ("HIP_PATH", None)]
    {
        if environment.get(name).map(Text::as_path).or(default) == Some(Path::new("/usr")) {
            environment.insert(name.into(), NOWHERE.into());
        }
    }
    environment
}
