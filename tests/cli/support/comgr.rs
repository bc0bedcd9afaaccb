//! The toolchains that `scripts/toolchains` installs.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comgr {
    V2_4,
    V2_8,
    V3_0,
    /// ROCm 7.2, whose comgr calls itself 3.0 too.
    Rocm7_2,
    /// ROCm 5.4, as AMD built it for a Python package.
    Wheel,
    /// conda-forge's ROCm 6.0.2, whose built-in header is empty.
    Broken6_0,
    /// Its 6.1.0, whose comgr exits.
    Broken6_1,
    /// Whichever version the distribution has.
    Distribution,
}

const SYSTEM_LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";

fn toolchains() -> PathBuf {
    std::env::var_os("COMGR_TOOLCHAINS").map_or("/opt/comgr-toolchains".into(), PathBuf::from)
}

/// Skips the calling test where the user can see it, or fails it in CI.
pub fn skip(missing: &str) {
    assert!(std::env::var_os("CI").is_none(), "{missing} is not installed; run scripts/toolchains");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    // Unlike `eprintln!`, this is not captured.
    let line = format!("SKIPPED {test}: no {missing} (see scripts/toolchains)\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

pub fn installed_program(name: &str) -> Option<PathBuf> {
    let found = std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|dir| dir.join(name))
        .find(|path| path.is_file());
    found.or_else(|| {
        skip(name);
        None
    })
}

/// Something that `scripts/toolchains` has put in its directory.
pub fn tool(path: &str) -> Option<PathBuf> {
    Some(toolchains().join(path)).filter(|it| it.exists()).or_else(|| {
        skip(path);
        None
    })
}

/// The root of glibc 2.17.
pub fn old_glibc() -> Option<String> {
    tool("glibc217/x86_64-conda-linux-gnu/sysroot").map(|root| root.display().to_string())
}

impl Comgr {
    pub const ALL: [Self; 5] = [Self::V2_4, Self::V2_8, Self::V3_0, Self::Rocm7_2, Self::Wheel];

    pub fn version(self) -> &'static str {
        match self {
            Self::V2_4 => "2.4",
            Self::V2_8 => "2.8",
            Self::V3_0 => "3.0",
            Self::Rocm7_2 => "of ROCm 7.2",
            Self::Wheel => "of AMD's wheel",
            Self::Broken6_0 => "of ROCm 6.0",
            Self::Broken6_1 => "of ROCm 6.1",
            Self::Distribution => "from the distribution",
        }
    }

    /// As the program under test sees it.
    pub fn library(self) -> PathBuf {
        match self {
            Self::V2_4 => Path::new(SYSTEM_LIBRARIES).join("libamd_comgr.so.2.4.0"),
            Self::V2_8 => toolchains().join("rocm63/lib/libamd_comgr.so.2"),
            Self::Broken6_0 => toolchains().join("rocm60/lib/libamd_comgr.so.2"),
            Self::Broken6_1 => toolchains().join("rocm61/lib/libamd_comgr.so.2"),
            Self::Wheel => toolchains().join("wheel54/triton/third_party/rocm/lib/libamd_comgr.so"),
            Self::V3_0 | Self::Rocm7_2 => Path::new(SYSTEM_LIBRARIES).join("libamd_comgr.so.3"),
            Self::Distribution => Path::new(SYSTEM_LIBRARIES).join("libamd_comgr.so"),
        }
    }

    /// If it needs a newer glibc: its root directory, and the way into that with `scripts/toolchains`.
    pub fn root(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::V3_0 => Some(("sid", "in-sid")),
            Self::Rocm7_2 => Some(("rocm72", "in-7.2")),
            _ => None,
        }
    }

    /// Where the tests find what the program sees as `/`.
    pub fn root_dir(self) -> PathBuf {
        self.root().map_or("/".into(), |(root, _)| toolchains().join(root))
    }

    /// With these, the clang of this release finds HIP and the device libraries.
    pub fn clang_options(self) -> &'static str {
        match self {
            Self::V2_4 => {
                "--rocm-path=/usr --hip-version=5.2.0 --rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode"
            }
            Self::V3_0 => {
                "--rocm-path=/usr --rocm-device-lib-path=/usr/lib/llvm-21/lib/clang/21/amdgcn/bitcode"
            }
            Self::Rocm7_2 => "--rocm-device-lib-path=/usr/lib/llvm-22/lib/clang/22/amdgcn/bitcode",
            _ => "",
        }
    }

    /// A file in the directory of its library, as the tests see it.
    pub fn beside(self, name: impl AsRef<OsStr>) -> PathBuf {
        let path = self.library().with_file_name(name);
        match self.root() {
            Some((root, _)) => toolchains().join(root).join(path.strip_prefix("/").unwrap()),
            None => path,
        }
    }

    /// Links the libraries that a copy of 2.8 needs into `directory`, but none of comgr's or HIP's.
    pub fn link_dependencies_into(self, dir: &Path) {
        for entry in
            std::fs::read_dir(self.library().parent().unwrap()).unwrap().map(Result::unwrap)
        {
            let name = entry.file_name().into_string().unwrap();
            let is_rocms =
                ["libamd_comgr", "libhip", "libamdhip"].iter().any(|it| name.starts_with(it));
            if name.contains(".so") && !is_rocms {
                std::os::unix::fs::symlink(entry.path(), dir.join(name)).unwrap();
            }
        }
    }

    /// Makes `root` an installation of 2.8 with a copy of comgr, and hiprtc's header.
    pub fn install_copy(self, root: &Path) {
        let lib = root.join("lib");
        std::fs::create_dir_all(&lib).unwrap();
        std::fs::copy(self.library(), lib.join("libamd_comgr.so.2")).unwrap();
        self.link_dependencies_into(&lib);
        let header = "libhiprtc-builtins.so.6";
        std::os::unix::fs::symlink(self.beside(header), lib.join(header)).unwrap();
    }

    /// Whether this directory is in `/usr/include` where this comgr lives.
    pub fn has_headers(self, name: &str) -> bool {
        let exists = self.root_dir().join("usr/include").join(name).exists();
        if !exists {
            skip(name);
        }
        exists
    }

    pub fn installed(self) -> Option<Self> {
        let library = self.beside(self.library().file_name().unwrap());
        library.exists().then_some(self).or_else(|| {
            skip(&format!("comgr {}", self.version()));
            None
        })
    }
}
