//! Reads a library's version from file names and installed files, without loading it.

use std::fs;
use std::path::Path;

use bstr::ByteSlice;
use object::LittleEndian as LE;
use object::elf::{DT_SONAME, FileHeader64};
use object::read::elf::{Dyn, FileHeader};

use super::layout::{find_library, prefix_of};
use crate::job::HipVersion;
use crate::util::mapped::map_file;
use crate::util::version_numbers;

fn after_so(name: &str) -> Option<String> {
    name.split_once(".so.").map(|(_, version)| version.into())
}

fn is_hip(library: &Path) -> bool {
    let name = library.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"libamdhip64") || name.starts_with(b"libhiprtc")
}

/// Whatever follows `.so.` in its name.
pub fn version_suffix(library: &Path) -> Option<String> {
    after_so(library.file_name()?.to_str()?)
}

/// None where wheels drop the version or keep only its major part. None too where AMD's builds of
/// HIP end in ROCm's version, as 60302 for 6.3.2, in place of HIP's own patch number.
pub fn version_in_name(library: &Path) -> Option<String> {
    version_suffix(library).filter(|version| match version_numbers(version)[..] {
        [major, minor, patch, ..] if is_hip(library) => patch / 100 != major * 100 + minor,
        [_, _, ..] => !is_hip(library),
        _ => false,
    })
}

/// The most precise version found in the library or its installation.
pub fn version_in_files(library: &Path) -> Option<String> {
    let bytes = map_file(library).ok()?;
    let of_hip = is_hip(library).then(|| installed_hip(prefix_of(library))).flatten();
    let of_hsa = || {
        library.file_name()?.as_encoded_bytes().starts_with(b"libhsa-runtime64").then_some(())?;
        let id = bytes.split_once_str("ROCR BUILD ID: \"")?.1;
        Some(id.split_once_str("-")?.0.to_str().ok()?.to_owned())
    };
    of_hip
        .map(|hip| hip.to_string())
        .or_else(of_hsa)
        .or_else(|| version_suffix(library))
        .or_else(|| after_so(soname(&bytes)?))
}

/// The release of ROCm that is installed at `dir` or around it. Only AMD's packages record it.
pub fn rocm_release(dir: &Path) -> Option<String> {
    let within = |root: &Path| {
        let recorded = fs::read_to_string(root.join(".info/version")).ok();
        recorded.and_then(|text| Some(text.lines().next()?.into())).or_else(|| {
            let library = ["libhiprtc", "libamdhip64"].iter().find_map(|it| find_library(root, it));
            let hip = installed_hip(root)
                .or_else(|| HipVersion::within(&version_in_files(&library?)?))?;
            Some(format!("{}.{}, going by its HIP {hip}", hip.major, hip.minor))
        })
    };
    // LLVM lies in `llvm`, `lib/llvm` or `lib/llvm-22` below ROCm's root.
    let is_llvm = dir.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"llvm"));
    dir.ancestors().take(if is_llvm { 3 } else { 1 }).find_map(within)
}

/// As AMD's packages, the development files or PyTorch record it.
fn installed_hip(root: &Path) -> Option<HipVersion> {
    let read = |name: &str| fs::read_to_string(root.join(name)).ok();
    let by_parts = |text: String| {
        let [major, minor, patch] = ["MAJOR", "MINOR", "PATCH"].map(|part| {
            let rest = text.split_once(&format!("HIP_VERSION_{part}"))?.1;
            version_numbers(rest.lines().next()?).first().copied()
        });
        Some(HipVersion { major: major?, minor: minor?, patch: patch? })
    };
    let of_torch = || {
        let text = read("version.py")?;
        let line = text.lines().find(|line| line.split([':', ' ', '=']).next() == Some("hip"))?;
        HipVersion::within(line)
    };
    let files = ["share/hip/version", "include/hip/hip_version.h"];
    files.into_iter().find_map(|name| by_parts(read(name)?)).or_else(of_torch)
}

fn soname(library: &[u8]) -> Option<&str> {
    let sections = FileHeader64::<LE>::parse(library).ok()?.sections(LE, library).ok()?;
    let (tags, link) = sections.dynamic(LE, library).ok()??;
    let tag = tags.iter().find(|tag| tag.d_tag.get(LE) == DT_SONAME)?;
    tag.string(LE, sections.strings(LE, library, link).ok()?).ok()?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_version_in_a_name_is_taken() {
        for (name, version) in [
            ("libhiprtc.so.6.3.42134-9a63ab0", Some("6.3.42134-9a63ab0")),
            ("libamd_comgr.so.2.8", Some("2.8")),
            ("libhiprtc.so.6.3.60302", None),
            ("libhiprtc.so.7", None),
            ("libamd_comgr.so", None),
        ] {
            assert_eq!(version_in_name(Path::new(name)).as_deref(), version);
        }
    }

    #[test]
    fn each_installations_own_record_of_hip_is_read() {
        for (name, text) in [
            (
                "version.py",
                "__version__ = '2.9.0'\nhipify = '1.2.3'\nhip: Optional[str] = '7.1.25424-4179531dcd'\n",
            ),
            ("version.py", "cuda = None\r\nhip = '7.1.25424'\r\n"),
            (
                "share/hip/version",
                "# cmake\nHIP_VERSION_MAJOR=7\nHIP_VERSION_MINOR=1\nHIP_VERSION_PATCH=25424\n",
            ),
            (
                "include/hip/hip_version.h",
                "#define HIP_VERSION_MAJOR 7\n#define HIP_VERSION_MINOR 1\n#define HIP_VERSION_PATCH 25424\n",
            ),
        ] {
            let root = tempfile::tempdir().unwrap();
            let file = root.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
            assert_eq!(installed_hip(root.path()), HipVersion::within("7.1.25424"), "{text}");
        }
    }
}
