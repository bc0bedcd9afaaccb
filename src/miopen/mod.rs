//! MIOpen's side of prewarming: its keys, how it compiles each, and its cache files.

mod audit;
mod capture;
mod consumer;
mod driver_line;
mod find;
mod gpu;
mod inputs;
mod kern_db;
mod key;
mod keys;
mod planner;
mod publish;
mod shard_keys;
mod sources;
mod vendor;
mod version;
mod worklist;

use std::io;

pub use audit::{Audit, cache_files, is_named_as_cache};
pub use capture::{
    Capture, CapturedKey, CapturedMiopen, Description, FORMAT as CAPTURE_FORMAT, write_capture,
};
pub use consumer::Consumer;
pub use driver_line::{Convolution, DataType, DriverLines, Place, Search, Solution};
pub use find::{FindCounts, FindSession, USER_DB_VARIABLE, user_db_dir};
pub use gpu::{Gpu, SeenGpus};
pub use inputs::manifest_line;
pub use kern_db::{
    Defect, Row, SQLITE_MAGIC, check_target, each_row, open_to_read, written_objects,
};
pub use key::Key;
pub use keys::{GpuChoice, Inputs, Keys};
pub use planner::KernelPlanner;
pub use publish::Output;
pub use shard_keys::ShardKeys;
pub use sources::Miopen;
pub use version::Version;
pub use worklist::{Task, Worklist};

use crate::util::Text;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {source}")]
    Unreadable { path: Text, source: io::Error },
    #[error("{path} {defect}")]
    BadInput { path: Text, defect: String },
    #[error("cannot write {path}: {reason}")]
    Unwritable { path: Text, reason: String },
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Missing(String),
    #[error("cannot keep the list of keys in the temporary directory: {0}")]
    Worklist(#[from] rusqlite::Error),
    #[error(transparent)]
    Target(#[from] crate::toolchain::UnknownTarget),
    #[error(transparent)]
    Recording(#[from] crate::recording::Error),
    #[error(transparent)]
    Engine(#[from] crate::engine::Error),
}

impl Error {
    fn bad_input(path: impl Into<Text>, defect: impl ToString) -> Self {
        Self::BadInput { path: path.into(), defect: defect.to_string() }
    }

    pub fn unwritable(path: impl Into<Text>, reason: impl ToString) -> Self {
        Self::Unwritable { path: path.into(), reason: reason.to_string() }
    }
}
