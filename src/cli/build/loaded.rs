//! The compiler of a `build`.

use std::cell::OnceCell;
use std::path::PathBuf;

use crate::cli::common::Common;
use crate::cli::failure::Failure;
use crate::engine::Engine;
use crate::miopen::Miopen;

/// Loads comgr when it is first needed, so that bad input is reported without it.
pub struct Loaded<'a> {
    pub common: &'a Common,
    pub miopen: Option<PathBuf>,
    pub once: OnceCell<Compiler>,
}

pub struct Compiler {
    pub engine: Engine,
    pub miopen: Option<Miopen>,
    /// Where comgr was found.
    pub note: Option<String>,
}

impl Loaded<'_> {
    pub fn get(&self) -> Result<&Compiler, Failure> {
        if let Some(compiler) = self.once.get() {
            return Ok(compiler);
        }
        let miopen = self.miopen.as_deref().map(|it| Miopen::open(Some(it))).transpose()?;
        let store = self.common.open_store()?;
        let (engine, note) = match &miopen {
            Some(miopen) => (self.common.engine_for(&store, miopen)?, None),
            None => self.common.engine(&store, None)?,
        };
        Ok(self.once.get_or_init(|| Compiler { engine, miopen, note }))
    }
}
