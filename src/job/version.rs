//! The versions of comgr, clang and HIP.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::ActionKind;
use crate::util::version_numbers;

/// comgr's own version, which is not ROCm's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[display("{major}.{minor}")]
pub struct ComgrVersion {
    pub major: usize,
    pub minor: usize,
}

impl ComgrVersion {
    /// Before this, HIP's "with device libraries" action linked none, and there was no action
    /// from source to relocatable.
    pub const LINKS_HIP_LIBRARIES: Self = Self { major: 2, minor: 6 };

    /// Why we cannot plan jobs for a major version whose numbering we do not know.
    pub fn unknown(self) -> String {
        format!(
            "it is comgr {self}, and only versions 2.x and 3.x are known; upgrade comgr-sandbox"
        )
    }

    pub fn has(self, kind: ActionKind) -> bool {
        match kind {
            ActionKind::AddDeviceLibraries => self.major == 2,
            ActionKind::CompileToRelocatable | ActionKind::CompileToExecutable => {
                self >= Self::LINKS_HIP_LIBRARIES
            }
            _ => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[display("{major}.{minor}.{patch}")]
pub struct ClangVersion {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

/// HIP's version, which headers and MIOpen's kernels test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[display("{major}.{minor}.{patch}")]
pub struct HipVersion {
    pub major: u64,
    pub minor: u64,
    pub patch: u64,
}

impl HipVersion {
    pub fn is_same_release(self, other: Self) -> bool {
        (self.major, self.minor) == (other.major, other.minor)
    }

    /// From the first three numbers in the text.
    pub fn within(text: &str) -> Option<Self> {
        let [major, minor, patch] = *version_numbers(text).first_chunk()?;
        Some(Self { major, minor, patch })
    }
}

impl ClangVersion {
    /// Whether the differential tests compare this version. A shortcut that edits one of clang's file
    /// formats, or relies on a list of its features or on what it keeps between actions, is used with no other.
    pub fn is_tested(self) -> bool {
        [15, 19, 21, 22].contains(&self.major)
    }
}
