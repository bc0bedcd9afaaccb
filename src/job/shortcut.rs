//! Optimizations that avoid compiling a job exactly as it was given.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shortcut {
    /// hiprtc's built-in header, or the system's HIP headers, were precompiled.
    PrecompiledHeader,
    /// The result is another job's, whose front end wrote the same IR. Stores of version 1 have the
    /// other two names.
    #[serde(alias = "relocation", alias = "equivalent-job")]
    IrHit,
    /// comgr did not write out the device libraries that the job cannot read.
    UnusedLibraries,
    /// The worker had run an earlier stage of the same kernel.
    SameWorker,
    /// The device libraries held only the functions that the source was likely to need.
    TrimmedLibraries,
}

/// The shortcuts that are allowed, both in this compile and in a reused result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shortcuts {
    #[default]
    All,
    NoPch,
    None,
}

impl Shortcuts {
    pub fn allow(self, shortcut: Shortcut) -> bool {
        match self {
            Self::All => true,
            Self::NoPch => shortcut != Shortcut::PrecompiledHeader,
            Self::None => false,
        }
    }
}
