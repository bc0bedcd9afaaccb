//! The two sets of HIP headers that may be installed with a comgr.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::{Object, ObjectSection, ObjectSymbol};

use super::Toolchain;
use super::layout::{
    List, entries_named, find_library, find_library_with, llvm_roots, path_variable, prefix_of,
};
use super::versions::{version_in_files, version_in_name};
use crate::deps::FileStat;
use crate::job::{Compiler, HipVersion};
use crate::util::mapped::map_file;
use crate::util::version_numbers;

pub struct Hip {
    pub builtin: Option<BuiltinHeader>,
    pub system: Option<SystemHeaders>,
    /// Whether they are in comgr's own installation.
    pub is_beside: bool,
}

/// The one header that hiprtc compiles against, which is embedded in a library.
pub struct BuiltinHeader {
    pub text: Arc<[u8]>,
    pub version: HipVersion,
    pub library: PathBuf,
    /// The library's stat from before it was read.
    pub stat: Option<FileStat>,
}

/// What hipcc compiles against.
pub struct SystemHeaders {
    /// Holds `hip/hip_runtime.h`.
    pub include: PathBuf,
    /// clang's own headers, which must be of the clang inside comgr.
    pub resource: PathBuf,
}

impl Hip {
    /// Headers from another installation may be of another release, so they are used only if this
    /// comgr has none. `ask` queries a library's version.
    pub fn find(toolchain: &Toolchain, list: List, ask: &dyn Fn(&Path) -> Option<String>) -> Self {
        let own = prefix_of(toolchain.library());
        let named = ["HIP_PATH", "ROCM_PATH"].into_iter().filter_map(path_variable);
        let roots =
            [own.into()].into_iter().chain(named).chain(["/opt/rocm".into(), "/usr".into()]);
        let within = |root: PathBuf| Self {
            builtin: BuiltinHeader::find(&root, &toolchain.compiler, list, ask),
            system: SystemHeaders::find(&root, toolchain.compiler.clang.major),
            is_beside: root == own,
        };
        let found = roots.map(within).find(|hip| hip.builtin.is_some() || hip.system.is_some());
        found.unwrap_or(Self { builtin: None, system: None, is_beside: false })
    }
}

impl BuiltinHeader {
    fn find(
        root: &Path,
        compiler: &Compiler,
        list: List,
        ask: &dyn Fn(&Path) -> Option<String>,
    ) -> Option<Self> {
        ["libhiprtc-builtins", "libhiprtc", "libamdhip64"].into_iter().find_map(|stem| {
            let library = find_library_with(root, stem, list)?;
            let stat = FileStat::trusted(&library);
            let text = embedded_header(&map_file(&library).ok()?)?.into();
            let asked = || {
                // The runtime comes last, since it looks for GPUs.
                let beside = |stem| find_library(library.parent()?, stem);
                ["libhiprtc", "libamdhip64"].into_iter().find_map(|stem| ask(&beside(stem)?))
            };
            let version =
                version_in_name(&library).or_else(asked).or_else(|| version_in_files(&library));
            let version = version.unwrap_or_default();
            let version = HipVersion::within(&version).unwrap_or_else(|| {
                first_hip_with(compiler, version_numbers(&version).first().copied())
            });
            Some(Self { text, version, library, stat })
        })
    }
}

/// A guess, for libraries that cannot be loaded and that no file describes.
fn first_hip_with(compiler: &Compiler, known_major: Option<u64>) -> HipVersion {
    let (major, minor) = match (compiler.comgr.major, compiler.comgr.minor) {
        (2, ..=4) => (5, 2),
        (2, 5) => (5, 6),
        (2, 6) => (6, 0),
        (2, 7) => (6, 1),
        (2, _) => (6, 2),
        _ if compiler.clang.major < 20 || known_major == Some(6) => (6, 4),
        _ => (known_major.unwrap_or(7), 0),
    };
    HipVersion { major, minor, patch: 0 }
}

fn embedded_header(library: &[u8]) -> Option<&[u8]> {
    let elf = object::File::parse(library).ok()?;
    let data_at = |name: &str, length: u64| {
        let symbol =
            elf.dynamic_symbols().chain(elf.symbols()).find(|symbol| symbol.name() == Ok(name))?;
        let section = elf.section_by_index(symbol.section_index()?).ok()?;
        section.data_range(symbol.address(), length).ok()?
    };
    let by_symbols = || {
        let size = u32::from_le_bytes(data_at("__hipRTC_header_size", 4)?.try_into().ok()?);
        data_at("__hipRTC_header", size.into())
    };
    // Only libhiprtc-builtins exports those, and PyTorch's wheels leave it out.
    let by_section = || {
        let (text, size) =
            elf.section_by_name(".hipRTC_header")?.data().ok()?.split_last_chunk()?;
        text.get(..u32::from_le_bytes(*size) as usize)
    };
    by_symbols().or_else(by_section)
}

impl SystemHeaders {
    /// If there are any, [`Hip::find`] gives the same, but also reads the built-in header.
    pub fn beside(toolchain: &Toolchain) -> Option<Self> {
        Self::find(prefix_of(toolchain.library()), toolchain.compiler.clang.major)
    }

    fn find(root: &Path, clang: u32) -> Option<Self> {
        let includes = [root.join("include"), root.join("hip/include")];
        let include = includes.into_iter().find(|dir| dir.join("hip/hip_runtime.h").is_file())?;
        let mut resources = llvm_roots(root, clang)
            .flat_map(|llvm| entries_named(&llvm.join("lib/clang"), &clang.to_string()));
        let resource =
            resources.find(|dir| dir.join("include/__clang_hip_runtime_wrapper.h").is_file())?;
        Some(Self { include, resource })
    }
}
