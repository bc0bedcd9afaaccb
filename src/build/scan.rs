//! Scans a source and the user's headers to decide whether it is written for hipcc, hiprtc or
//! MIOpen.
//!
//! This is not a preprocessor: it follows every `#include`, ignoring conditionals.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::source::read_file;
use super::{Flags, Source};
use crate::clang::scan::{included_name, without_comments};
use crate::deps::FileStat;
use crate::job::Size;
use crate::toolchain::miopen_checkout::{KERNEL_DIRS, files_by_name};
use crate::util::Text;
use crate::util::write::dir_of;

const MAX_FILES: usize = 2_000;
const MAX_HEADER: Size = Size(4 << 20);

/// Macros that MIOpen's kernels test, and that other code has no reason to use.
const MIOPEN_MARKS: [&str; 6] = [
    "MIOPEN_DONT_USE_HIP_RUNTIME_HEADERS",
    "MIOPEN_HIP_RUNTIME_COMPILE",
    "MIOPEN_USE_FP16",
    "MIOPEN_USE_FP32",
    "MIOPEN_USE_RNE_BFLOAT16",
    "HIP_PACKAGE_VERSION_FLAT",
];
const HOST_CODE_MARKS: [&str; 6] =
    ["<<<", "int main(", "int main (", "hipMalloc", "hipLaunchKernel", "hipError_t"];

#[derive(Default)]
pub struct SourceScan {
    /// Included headers that belong to HIP or are not among the user's files.
    pub system_headers: BTreeSet<Text>,
    pub has_host_code: bool,
    pub is_miopen: bool,
    /// The directories of a MIOpen checkout that hold headers which are not beside their includer.
    pub miopen_dirs: BTreeSet<Text>,
}

impl SourceScan {
    pub fn of(source: &Source, flags: &Flags, working_dir: &Path) -> Self {
        let scan = Self::with(HashMap::new(), source, flags, working_dir);
        let embedded = || {
            let dir = working_dir.join(source.dir()).canonicalize().ok()?;
            let root = dir.ancestors().find(|root| root.join(KERNEL_DIRS[0]).is_dir())?;
            files_by_name(&KERNEL_DIRS.map(|kernels| root.join(kernels)))
        };
        match scan.is_miopen.then(embedded).flatten() {
            Some(embedded) => Self::with(embedded, source, flags, working_dir),
            None => scan,
        }
    }

    fn with(
        embedded: HashMap<String, PathBuf>,
        source: &Source,
        flags: &Flags,
        working_dir: &Path,
    ) -> Self {
        let dirs = flags.search_dirs().map(|dir| working_dir.join(dir.as_path())).collect();
        let mut walk = Walk { dirs, embedded, ..Walk::default() };
        for header in flags.forced_headers() {
            walk.include(&header, Some(working_dir));
        }
        walk.scan_text(&source.bytes, &working_dir.join(source.dir()));
        while let Some(header) = walk.pending.pop() {
            // The compiler will report a header that cannot be read.
            if let Ok(text) = read_file(&header, MAX_HEADER) {
                walk.scan_text(&text, dir_of(&header));
            }
        }
        walk.scan
    }

    /// Whether the source is written for hipcc rather than for hiprtc.
    pub fn is_hipcc_style(&self) -> bool {
        self.has_host_code || !self.system_headers.is_empty()
    }
}

#[derive(Default)]
struct Walk {
    dirs: Vec<PathBuf>,
    /// What MIOpen would pass to hiprtc, by name.
    embedded: HashMap<String, PathBuf>,
    seen: HashSet<FileStat>,
    pending: Vec<PathBuf>,
    scan: SourceScan,
}

impl Walk {
    fn scan_text(&mut self, text: &[u8], dir: &Path) {
        let code = without_comments(text);
        self.scan.is_miopen |= MIOPEN_MARKS.iter().any(|mark| code.contains_str(mark));
        self.scan.has_host_code |= HOST_CODE_MARKS.iter().any(|mark| code.contains_str(mark));
        for (name, is_quoted) in code.split(|byte| b"\r\n".contains(byte)).filter_map(included_name)
        {
            self.include(&name.into(), is_quoted.then_some(dir));
        }
    }

    /// `beside` is set for a quoted include.
    fn include(&mut self, name: &Text, beside: Option<&Path>) {
        let dirs = beside.into_iter().chain(self.dirs.iter().map(PathBuf::as_path));
        let found = dirs.map(|dir| dir.join(name.as_path())).find(|path| path.is_file());
        let found = found.or_else(|| {
            let path = self.embedded.get(&*name.lossy())?;
            self.scan.miopen_dirs.insert(dir_of(path).into());
            Some(path.clone())
        });
        let is_hips = name.starts_with(b"hip/");
        if let Some(path) = found.filter(|_| !is_hips) {
            let has_room = self.seen.len() < MAX_FILES;
            if has_room && FileStat::of(&path).is_some_and(|stat| self.seen.insert(stat)) {
                self.pending.push(path);
            }
        } else if is_hips || is_standard(name) || (beside.is_none() && !is_nvidias(name)) {
            // Any other header that is missing is optional, a mistake, or for another compiler.
            self.scan.system_headers.insert(name.clone());
        }
    }
}

/// C++'s own headers have no extension.
fn is_standard(name: &[u8]) -> bool {
    const C: [&str; 10] = [
        "assert", "float", "inttypes", "limits", "math", "stddef", "stdint", "stdio", "stdlib",
        "string",
    ];
    let is_c = |stem: &[u8]| C.iter().any(|known| known.as_bytes() == stem);
    name.strip_suffix(b".h").map_or(name.find_byteset(b"./").is_none(), is_c)
}

fn is_nvidias(name: &[u8]) -> bool {
    ["cuda", "cub/", "cooperative_groups", "mma.h", "nv"]
        .iter()
        .any(|start| name.starts_with(start.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::super::source::SourceKind;
    use super::*;

    fn scan(text: &str) -> SourceScan {
        let source = Source {
            path: "/nowhere/k.hip".into(),
            kind: SourceKind::Hip,
            bytes: text.as_bytes().into(),
        };
        SourceScan::of(&source, &Flags::default(), Path::new("/"))
    }

    #[test]
    fn what_marks_a_file_as_written_for_hipcc() {
        for text in [
            "#include <cstdint>",
            "#include \"math.h\"",
            " # include\"hip/hip_runtime.h\"\r\n",
            "k<<<1, 1>>>();",
            "\"/*\"\n#include <a>",
        ] {
            assert!(scan(text).is_hipcc_style(), "{text}");
        }
        for text in [
            "__global__ void k() {}",
            "#ifdef __CUDACC__\n#include <cuda_fp16.h>\n#endif",
            "#include \"optional.h\"",
            "/*\n#include <vector>\n*/ // <<<",
        ] {
            assert!(!scan(text).is_hipcc_style(), "{text}");
        }
    }

    #[test]
    fn a_program_that_calls_miopen_is_not_one_of_its_kernels() {
        assert!(!scan("#include <miopen/miopen.h>\nint s = MIOPEN_CONVOLUTION;").is_miopen);
        assert!(scan("#if MIOPEN_USE_FP16 == 1\n#endif").is_miopen);
        assert!(scan("#ifndef MIOPEN_HIP_RUNTIME_COMPILE\n#endif").is_miopen);
    }
}
