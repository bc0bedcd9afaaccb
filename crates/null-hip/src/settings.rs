//! What `capture` and the null runtime tell each other. Both compile this file.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

pub const CACHE_VARIABLE: &str = "MIOPEN_CUSTOM_CACHE_DIR";
pub const DATABASE_VARIABLE: &str = "MIOPEN_USER_DB_PATH";
/// With it, MIOpen would not write its keys.
pub const DISABLING_VARIABLE: &str = "MIOPEN_DISABLE_CACHE";
/// The tuning database that MIOpen would use without us.
pub const TUNING_VARIABLE: &str = "COMGR_SANDBOX_TUNING_DB";

/// The names of files in [`Settings::dir`].
pub const CACHE_DIR: &str = "cache";
pub const DATABASE_DIR: &str = "db";
/// Stands for `/sys/class/kfd`.
pub const KFD_DIR: &str = "kfd";
/// Has an empty file for each function that was answered with "not supported".
pub const UNSUPPORTED_DIR: &str = "unsupported";
/// Written for the first MIOpen handle: the library's path and each `MIOPEN_*=value`, with a NUL after each.
pub const MIOPEN_FILE: &str = "miopen";

/// Something that a process of the program has done. Each is an empty file.
#[derive(Clone, Copy, Debug)]
pub enum Mark {
    LoadedHip,
    /// It allocated memory, or launched a kernel.
    UsedGpu,
    /// It gave HIP a code object.
    LoadedCode,
    /// It loaded hiprtc, or a library that calls hiprtc or comgr.
    CanCompile,
}

impl Mark {
    pub fn path(self, dir: &Path) -> PathBuf {
        dir.join(format!("{self:?}"))
    }
}

pub struct Settings {
    /// A target ID.
    pub arch: String,
    pub cus: u32,
    pub memory_gib: u32,
    pub chip_id: u32,
    pub devices: u32,
    pub dir: PathBuf,
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { arch, cus, memory_gib, chip_id, devices, dir } = self;
        write!(f, "{arch} {cus} {memory_gib} {chip_id} {devices} {}", dir.display())
    }
}

impl FromStr for Settings {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let words: Vec<&str> = text.splitn(6, ' ').collect();
        let [arch, cus, memory_gib, chip_id, devices, dir] = words[..] else { return Err(()) };
        let number = |word: &str| word.parse().map_err(drop);
        Ok(Self {
            arch: arch.into(),
            cus: number(cus)?,
            memory_gib: number(memory_gib)?,
            chip_id: number(chip_id)?,
            devices: number(devices)?,
            dir: dir.into(),
        })
    }
}
