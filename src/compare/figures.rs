//! A kernel's figures before and after, and which changes are regressions.

use std::fmt;

use derive_more::Display;

use super::Pair;
use crate::clang::code_object::Usage;

#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub enum Figure {
    #[display("VGPR spills")]
    VgprSpills,
    #[display("scratch")]
    Scratch,
    #[display("occupancy")]
    Occupancy,
    #[display("SGPR spills")]
    SgprSpills,
    #[display("VGPRs")]
    Vgprs,
    #[display("AGPRs")]
    Agprs,
    #[display("SGPRs")]
    Sgprs,
    #[display("LDS")]
    Lds,
    #[display("code")]
    Code,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub figure: Figure,
    pub old: u64,
    pub new: u64,
}

impl Figure {
    /// The gravest first. An SGPR is spilled to a lane of a VGPR, which costs little.
    pub const ALL: [Self; 9] = [
        Self::VgprSpills,
        Self::Scratch,
        Self::Occupancy,
        Self::SgprSpills,
        Self::Vgprs,
        Self::Agprs,
        Self::Sgprs,
        Self::Lds,
        Self::Code,
    ];

    pub fn is_in_bytes(self) -> bool {
        matches!(self, Self::Scratch | Self::Lds | Self::Code)
    }

    /// `None` for an occupancy that is not known.
    pub fn of(self, usage: Pair<Usage>) -> Option<Change> {
        let Pair { old, new } = match self {
            Self::VgprSpills => usage.map(|it| it.vgpr_spills),
            Self::Scratch => usage.map(|it| it.scratch_bytes),
            Self::Occupancy => {
                let [old, new] = usage.old.occupancy?.beside(usage.new.occupancy?);
                Pair { old, new }
            }
            Self::SgprSpills => usage.map(|it| it.sgpr_spills),
            Self::Vgprs => usage.map(|it| it.vgprs),
            Self::Agprs => usage.map(|it| it.agprs),
            Self::Sgprs => usage.map(|it| it.sgprs),
            Self::Lds => usage.map(|it| it.lds_bytes),
            Self::Code => usage.map(|it| it.code_bytes),
        };
        Some(Change { figure: self, old, new })
    }
}

/// The figures that differ, the gravest first.
pub fn changes(usage: Pair<Usage>) -> impl Iterator<Item = Change> {
    Figure::ALL.into_iter().filter_map(move |it| it.of(usage)).filter(|it| it.old != it.new)
}

impl Change {
    /// Positive for a regression, and negative for a gain. Registers, LDS and code matter only
    /// through the other figures.
    pub fn loss(self) -> i128 {
        let growth = i128::from(self.new) - i128::from(self.old);
        match self.figure {
            Figure::VgprSpills | Figure::Scratch | Figure::SgprSpills => growth,
            // In thousandths, since 2 to 1 is graver than 16 to 12.
            Figure::Occupancy => -growth * 1000 / i128::from(self.old.max(self.new).max(1)),
            _ => 0,
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let unit = if self.figure.is_in_bytes() { " B" } else { "" };
        write!(f, "{} {} -> {}{unit}", self.figure, self.old, self.new)
    }
}
