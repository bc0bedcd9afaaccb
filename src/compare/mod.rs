//! What another compiler or other flags do to kernels: their registers, spills and occupancy.

mod both_ways;
mod built;
mod figures;
mod finding;
mod known_flags;
mod pair;
mod pairing;
pub mod report;

use std::io;

pub use both_ways::{Builder, Input, Way};
pub use built::{compare_built, is_built};
pub use finding::{Comparison, Compile, Finding, Misfit, Verdict};
pub use known_flags::find_flags;
pub use pair::Pair;

use crate::util::Text;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {source}")]
    Unreadable { path: Text, source: io::Error },
    #[error("{path} {defect}")]
    BadInput { path: Text, defect: String },
    #[error(transparent)]
    Target(#[from] crate::toolchain::UnknownTarget),
    #[error(transparent)]
    Build(#[from] crate::build::Error),
    #[error(transparent)]
    Miopen(#[from] crate::miopen::Error),
    #[error(transparent)]
    Recording(#[from] crate::recording::Error),
    #[error(transparent)]
    Engine(#[from] crate::engine::Error),
}
