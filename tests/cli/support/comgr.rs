//! The toolchains that `scripts/toolchains` installs.

use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comgr {
    V2_4,
    V2_8,
    V3_0,
    /// Whichever version the distribution has.
    Distribution,
}

const SYSTEM_LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";

fn toolchains() -> PathBuf {
    std::env::var_os("COMGR_TOOLCHAINS").map_or("/opt/comgr-toolchains".into(), PathBuf::from)
}

/// Skips the calling test where the user can see it, or fails it in CI.
pub(super) fn skip(missing: &str) {
    assert!(std::env::var_os("CI").is_none(), "{missing} is not installed; run scripts/toolchains");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    // Unlike `eprintln!`, this is not captured.
    let line = format!("SKIPPED {test}: no {missing} (see scripts/toolchains)\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

pub fn installed_program(name: &str) -> Option<PathBuf> {
    let found = std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file());
    found.or_else(|| {
        skip(name);
        None
    })
}

impl Comgr {
    pub fn version(self) -> &'static str {
        match self {
            Self::V2_4 => "2.4",
            Self::V2_8 => "2.8",
            Self::V3_0 => "3.0",
            Self::Distribution => "from the distribution",
        }
    }

    /// As the program under test sees it.
    pub fn library(self) -> PathBuf {
        match self {
            Self::V2_4 => Path::new(SYSTEM_LIBRARIES).join("libamd_comgr.so.2.4.0"),
            Self::V2_8 => toolchains().join("rocm63/lib/libamd_comgr.so.2"),
            Self::V3_0 => Path::new(SYSTEM_LIBRARIES).join("libamd_comgr.so.3"),
            Self::Distribution => Path::new(SYSTEM_LIBRARIES).join("libamd_comgr.so"),
        }
    }

    /// A path in Debian sid, as the tests see it.
    pub fn in_sid(path: &Path) -> PathBuf {
        toolchains().join("sid").join(path.strip_prefix("/").unwrap())
    }

    pub fn installed(self) -> Option<Self> {
        let library =
            if self == Self::V3_0 { Self::in_sid(&self.library()) } else { self.library() };
        library.exists().then_some(self).or_else(|| {
            skip(&format!("comgr {}", self.version()));
            None
        })
    }
}
