//! The ways to a result that are faster than compiling the job as it is given.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shortcut {
    /// hiprtc's built-in header was precompiled.
    PrecompiledHeader,
    /// The result was made from the same files in another place.
    Relocation,
    /// The result was made with other macros, which gave the same IR.
    EquivalentJob,
}

/// Which of them may be taken, now or by the job whose result is reused.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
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
