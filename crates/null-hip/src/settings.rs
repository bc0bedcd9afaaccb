//! What `capture` and the null runtime tell each other. Both compile this file.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

pub const VARIABLE: &str = "COMGR_SANDBOX_CAPTURE";
pub const CACHE_VARIABLE: &str = "MIOPEN_CUSTOM_CACHE_DIR";
pub const DATABASE_VARIABLE: &str = "MIOPEN_USER_DB_PATH";
/// With it, MIOpen would not write its keys.
pub const DISABLING_VARIABLE: &str = "MIOPEN_DISABLE_CACHE";
/// The tuning database that MIOpen would use without us.
pub const TUNING_VARIABLE: &str = "COMGR_SANDBOX_TUNING_DB";

/// The names of files in [`Settings::dir`].
pub const CACHE_DIR: &str = "cache";
pub const DATABASE_DIR: &str = "db";
/// It exists once a process has loaded HIP.
pub const HIP_MARK: &str = "hip";
/// Written for the first MIOpen handle: the library's path and each `MIOPEN_*=value`, with a NUL after each.
pub const MIOPEN_MARK: &str = "miopen";

pub struct Settings {
    /// A target ID.
    pub arch: String,
    pub cus: u32,
    pub memory_gib: u32,
    pub devices: u32,
    pub dir: PathBuf,
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { arch, cus, memory_gib, devices, dir } = self;
        write!(f, "{arch} {cus} {memory_gib} {devices} {}", dir.display())
    }
}

impl FromStr for Settings {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let words: Vec<&str> = text.splitn(5, ' ').collect();
        let [arch, cus, memory_gib, devices, dir] = words[..] else { return Err(()) };
        let number = |word: &str| word.parse().map_err(drop);
        Ok(Self {
            arch: arch.into(),
            cus: number(cus)?,
            memory_gib: number(memory_gib)?,
            devices: number(devices)?,
            dir: dir.into(),
        })
    }
}
