//! How the user wants sources to be built.

use std::path::PathBuf;

use super::{Flags, Headers};
use crate::engine::CompileOptions;
use crate::job::Product;
use crate::util::Text;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Like {
    /// As clang and hipcc do
    #[default]
    Clang,
    /// As hiprtc and the OpenCL runtime do
    Runtime,
}

/// Where the flags come from.
#[derive(Clone, Default, PartialEq)]
pub enum Origin {
    #[default]
    CommandLine,
    /// An entry of a compilation database, which has its own compiler's defaults.
    Entry,
}

#[derive(Default)]
pub struct Settings {
    pub flags: Flags,
    pub headers: Headers,
    pub origin: Origin,
    /// What `-o` names.
    pub output: Option<Text>,
    pub like: Like,
    pub emit: Product,
    /// Whether sources stop at bitcode, for `Planner::link`.
    pub links: bool,
    pub precompiled_header: Option<PathBuf>,
    pub working_dir: PathBuf,
    pub hermetic: bool,
    pub options: CompileOptions,
}

impl Settings {
    /// With `-fgpu-rdc`, a source's symbols may be defined in others.
    pub fn unlinked_if_rdc(self) -> Self {
        Self { emit: if self.flags.has_rdc() { Product::Object } else { self.emit }, ..self }
    }
}
