//! What can go wrong with a store.

use std::io;

use rusqlite::ErrorCode;

use super::bundle;
use crate::util::{Digest, Text};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot create or use the store's directory: {0}")]
    Dir(io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("a newer comgr-sandbox wrote it (format {0}); upgrade, or give another --store")]
    Newer(u32),
    #[error("its file is another program's database")]
    Foreign,
    #[error("it is not writable; give another --store, and this one as --read-store")]
    ReadOnly,
    #[error("there is no store there")]
    NoStore,
    #[error("blob {} is missing or damaged; run `comgr-sandbox cache verify`", .0.short())]
    Damaged(Digest),
    #[error("no job has the ID {0}")]
    NoSuchJob(Text),
    #[error("several jobs have an ID that begins with {0}")]
    AmbiguousId(Text),
    #[error("{path} {defect}")]
    BadBundle { path: Text, defect: bundle::Defect },
    #[error("cannot write {path}: {source}")]
    Unwritable { path: Text, source: io::Error },
}

/// The importer fills in the path.
impl From<bundle::Defect> for Error {
    fn from(defect: bundle::Defect) -> Self {
        Self::BadBundle { path: Text::default(), defect }
    }
}

impl Error {
    pub(super) fn is_corruption(&self) -> bool {
        let codes = [ErrorCode::DatabaseCorrupt, ErrorCode::NotADatabase].map(Some);
        matches!(self, Self::Sqlite(error) if codes.contains(&error.sqlite_error_code()))
    }

    /// Whether the error says nothing about the connection's own state.
    pub(super) fn is_busy_or_full(&self) -> bool {
        let codes = [ErrorCode::DatabaseBusy, ErrorCode::DiskFull].map(Some);
        matches!(self, Self::Sqlite(error) if codes.contains(&error.sqlite_error_code()))
    }
}

/// Treats a damaged or just evicted blob as a miss.
pub fn unless_damaged<T>(read: Result<T, Error>) -> Result<Option<T>, Error> {
    match read {
        Err(Error::Damaged(blob)) => {
            tracing::debug!(blob = %blob.short(), "a blob is missing or damaged");
            Ok(None)
        }
        other => other.map(Some),
    }
}
