//! Selects the HIP headers for a source, and the options and inputs that provide them.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::scan::SourceScan;
use crate::recipe::{SYSTEM_WRAPPER, hiprtc_options};
use crate::toolchain::{BuiltinHeader, SystemHeaders};
use crate::util::Text;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Headers {
    /// The system's for a file written for hipcc, else the built-in one
    #[default]
    Auto,
    /// The one header that hiprtc compiles against
    Builtin,
    /// HIP's and clang's installed headers, as under hipcc
    System,
    /// No HIP header, as with -nogpuinc
    None,
}

/// The built-in header already contains these, so they are replaced by empty files.
const BUILT_IN: [&str; 8] = [
    "hip/device_functions.h",
    "hip/hip_bfloat16.h",
    "hip/hip_common.h",
    "hip/hip_fp16.h",
    "hip/hip_runtime.h",
    "hip/hip_runtime_api.h",
    "hip/hip_vector_types.h",
    "hip/math_functions.h",
];

/// The standard headers conflict with the built-in one. These stubs provide what kernels use. Their
/// text is part of the cache key.
const STUBS: [(&[&str], &str); 5] = [
    (&["stdint.h", "cstdint"], include_str!("stubs/stdint.h")),
    (&["math.h", "cmath"], include_str!("stubs/math.h")),
    (&["limits.h", "climits", "float.h", "cfloat"], include_str!("stubs/limits.h")),
    (&["assert.h", "cassert"], include_str!("stubs/assert.h")),
    (
        &["stddef.h", "cstddef", "stdio.h", "cstdio", "stdlib.h", "cstdlib", "string.h", "cstring"],
        include_str!("stubs/stddef.h"),
    ),
];

#[derive(Default)]
pub struct HeaderSet {
    pub options: Vec<Text>,
    /// They go after the user's options, since the driver's own directories are searched last.
    pub last_options: Vec<Text>,
    pub has_builtin: bool,
    /// Passed to comgr by name, after the built-in header.
    pub includes: Vec<(Text, Arc<[u8]>)>,
    /// Directories that a hermetic compile must be able to read.
    pub dirs: Vec<Text>,
}

impl HeaderSet {
    pub fn none() -> Self {
        Self { options: Text::words("-nogpuinc"), ..Self::default() }
    }

    pub fn search_also(&mut self, dirs: &BTreeSet<Text>) {
        self.last_options.extend(dirs.iter().flat_map(|dir| ["-I".into(), dir.clone()]));
        self.dirs.extend(dirs.iter().cloned());
    }

    pub fn builtin(header: &BuiltinHeader, scan: &SourceScan) -> Self {
        let stub = |name: &Text| {
            let standard = STUBS.iter().find(|(names, _)| names.iter().any(|known| name == *known));
            // MIOpen's kernels have their own replacements for the standard headers.
            let standard = standard.filter(|_| !scan.is_miopen).map(|(_, text)| *text);
            let text = standard.or(BUILT_IN.iter().any(|known| name == *known).then_some("\n"))?;
            Some((name.clone(), text.as_bytes().into()))
        };
        let includes = scan.system_headers.iter().filter_map(stub).collect();
        Self {
            options: hiprtc_options(header.version),
            includes,
            has_builtin: true,
            ..Self::default()
        }
    }

    /// Inside comgr, clang's driver finds neither its own headers nor HIP's, so pass the options
    /// that it would add under hipcc.
    pub fn system(headers: &SystemHeaders, includes_runtime: bool) -> Self {
        let resource = Text::from(&headers.resource);
        let include = Text::from(&headers.include);
        let wrappers = headers.resource.join("include/cuda_wrappers").into();
        let mut options = Text::words("-nogpuinc -resource-dir");
        options.extend([resource.clone(), "-include".into(), SYSTEM_WRAPPER.into()]);
        let mut last_options = vec!["-isystem".into(), wrappers];
        // /usr/include is searched anyway, and must stay behind the C++ library's directories.
        if headers.include != Path::new("/usr/include") {
            last_options.extend(["-isystem".into(), include.clone()]);
        }
        if includes_runtime {
            options.extend(Text::words("-include hip/hip_runtime.h"));
        }
        Self { options, last_options, dirs: vec![resource, include], ..Self::default() }
    }
}
