//! Detects incompatible libraries that would be loaded into one process.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use object::LittleEndian as LE;
use object::elf::{DT_NEEDED, FileHeader64};
use object::read::elf::{Dyn, FileHeader};

use super::Warning;
use super::libraries::Library;
use crate::clang::pch;
use crate::toolchain::{Toolchain, entries_named, path_list_variable, path_variable};
use crate::util::mapped::map_file;
use crate::util::{Text, version_numbers};

pub fn warnings(installed: &[Library], toolchain: Option<&Toolchain>) -> Vec<Warning> {
    let is_newest = |own: &&Library| {
        installed.iter().find(|it| it.name == own.name).is_some_and(|it| it.path == own.path)
    };
    let libraries: Vec<Library> = installed.iter().filter(is_newest).map(as_loaded).collect();
    let headers =
        toolchain.into_iter().flat_map(|toolchain| foreign_headers(&libraries, toolchain));
    releases(&libraries)
        .into_iter()
        .chain(two_llvms(&libraries, toolchain))
        .chain(headers)
        .collect()
}

/// The loader takes a library of the same name and major version from `LD_LIBRARY_PATH` first.
fn as_loaded(library: &Library) -> Library {
    let file_name = library.path.file_name().unwrap_or_default().to_string_lossy();
    let major = file_name
        .split_once(".so.")
        .and_then(|(_, version)| version_numbers(version).first().copied());
    let soname = format!(
        "{}.so{}",
        library.name,
        major.map(|major| format!(".{major}")).unwrap_or_default()
    );
    let rival = path_list_variable("LD_LIBRARY_PATH")
        .iter()
        .find_map(|dir| dir.join(&soname).canonicalize().ok());
    rival
        .filter(|path| *path != library.path)
        .map_or(library.clone(), |path| Library::at(library.name, path, None))
}

fn releases(libraries: &[Library]) -> Option<Warning> {
    let dated =
        || libraries.iter().filter_map(|library| Some((library, library.releases.as_ref()?)));
    let (older, until) = dated().min_by_key(|(_, releases)| releases.end())?;
    let (newer, from) = dated().max_by_key(|(_, releases)| releases.start())?;
    (until.end() < from.start()).then(|| {
        let problem = format!(
            "{} is from an older ROCm release than {}, and they would be loaded together",
            older.shown(),
            newer.shown()
        );
        Warning::new(
            "mixed-releases",
            problem,
            "install all of one release, and keep any other out of LD_LIBRARY_PATH",
        )
    })
}

fn needed_by(library: &Path) -> Option<Vec<String>> {
    let bytes = map_file(library).ok()?;
    let sections = FileHeader64::<LE>::parse(&*bytes).ok()?.sections(LE, &*bytes).ok()?;
    let (tags, link) = sections.dynamic(LE, &*bytes).ok()??;
    let strings = sections.strings(LE, &*bytes, link).ok()?;
    let needed = tags
        .iter()
        .filter(|tag| tag.d_tag.get(LE) == DT_NEEDED)
        .filter_map(|tag| tag.string(LE, strings).ok());
    Some(needed.map(|name| name.to_str_lossy().into_owned()).collect())
}

/// Other libraries that a ROCm program loads: preloads, OpenCL drivers and the installation's Mesa.
fn companions(libraries: &[Library]) -> Vec<PathBuf> {
    let preloads = std::env::var("LD_PRELOAD").unwrap_or_default();
    let vendors = entries_named(
        &path_variable("OCL_ICD_VENDORS").unwrap_or("/etc/OpenCL/vendors".into()),
        "",
    );
    let drivers = vendors.iter().filter_map(|icd| {
        Some(Path::new("/usr/lib/x86_64-linux-gnu").join(fs::read_to_string(icd).ok()?.trim()))
    });
    let dir = libraries.first().and_then(|library| library.path.parent()).unwrap_or(Path::new(""));
    let mesa =
        entries_named(dir, "libgallium").into_iter().chain([dir.join("dri/radeonsi_dri.so")]);
    preloads
        .split([':', ' '])
        .map(PathBuf::from)
        .chain(drivers)
        .chain(mesa)
        .filter(|path| path.is_file())
        .collect()
}

fn two_llvms(libraries: &[Library], toolchain: Option<&Toolchain>) -> Option<Warning> {
    let major = |name: &str| {
        version_numbers(name.strip_prefix("libLLVM").filter(|rest| rest.starts_with(['-', '.']))?)
            .first()
            .copied()
    };
    let mut users = BTreeMap::from_iter(
        toolchain.map(|it| (u64::from(it.compiler.clang.major), it.compiler.library.clone())),
    );
    // A comgr with a statically linked LLVM does not expose it to other libraries.
    let shares_llvm =
        |it: &&Toolchain| it.libraries.iter().any(|(path, _)| path.contains_str("libLLVM"));
    toolchain.filter(shares_llvm)?;
    for path in libraries.iter().map(|library| library.path.clone()).chain(companions(libraries)) {
        let own = path.file_name().map(|name| name.to_string_lossy().into_owned());
        for version in
            needed_by(&path).into_iter().flatten().chain(own).filter_map(|name| major(&name))
        {
            users.entry(version).or_insert_with(|| Text::from(&*path));
        }
    }
    let uses: Vec<String> =
        users.iter().map(|(version, user)| format!("LLVM {version} for {user}")).collect();
    (uses.len() > 1).then(|| {
        let remedy = "use builds of both with one LLVM, or keep one of them out of the program";
        Warning::new("two-llvms", format!("a program may load {}", uses.join(" and ")), remedy)
    })
}

/// ROCm 5's HIP runtime embeds a precompiled header, which comgr does not validate.
fn foreign_headers(libraries: &[Library], toolchain: &Toolchain) -> Vec<Warning> {
    let clang = toolchain.compiler.clang.major;
    let foreign = |library: &Library| {
        let bytes = map_file(&library.path).ok()?;
        let writer = bytes
            .find_iter("CPCH")
            .filter_map(|at| pch::clang_major(&bytes[at..]))
            .find(|writer| *writer != clang)?;
        let problem = format!(
            "{} holds a header that clang {writer} precompiled, but comgr has clang {clang} and may crash on it",
            library.shown()
        );
        Some(Warning::new(
            "foreign-header",
            problem,
            "install a build of it that was made with comgr's clang; until then, use `run --rescue`",
        ))
    };
    libraries
        .iter()
        .filter(|library| ["libamd_comgr", "libamdhip64", "libhiprtc"].contains(&library.name))
        .filter_map(foreign)
        .collect()
}
