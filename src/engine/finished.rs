//! A job's outcome, with what it wrote.

use serde::{Deserialize, Serialize};

use crate::clang::log;
use crate::job::{Record, SideOutput};
use crate::store;
use crate::util::{Contents, Digest};

#[derive(Serialize, Deserialize)]
pub struct Finished {
    pub id: Digest,
    pub record: Record,
    /// Whether this was a hit of either kind.
    pub cached: bool,
    pub is_ir_hit: bool,
    pub is_remote_hit: bool,
    /// The last action's output, if the job succeeded.
    pub result: Option<Vec<u8>>,
    /// From comgr's log.
    pub diagnostics: Vec<u8>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// A job that has any is never a hit.
    pub side_outputs: Vec<SideOutput>,
    /// Holds each of the record's results.
    pub results: Contents,
    /// Why an optional store could not keep the job.
    #[serde(skip)]
    pub unstored: Option<store::Error>,
}

impl Finished {
    /// `contents` must hold the record's results and its logs.
    pub(super) fn new(id: Digest, record: Record, contents: &Contents) -> Self {
        let bytes = |digest| contents.get(&digest).unwrap_or_default();
        let printed = record.printed.map(|it| [it.stdout, it.stderr]);
        let [stdout, stderr] = printed
            .map(|both| both.map(|it| log::without_temporary_paths(bytes(it))))
            .unwrap_or_default();
        Self {
            stdout,
            stderr,
            side_outputs: Vec::new(),
            id,
            cached: false,
            is_ir_hit: false,
            is_remote_hit: false,
            result: record.result().map(|digest| bytes(digest).into()),
            diagnostics: log::diagnostics(bytes(record.log)),
            results: contents.only(record.results().map(|output| output.content)),
            unstored: None,
            record,
        }
    }

    /// All that the compiler had to say, on any stream.
    pub fn messages(&self) -> Vec<u8> {
        [&self.stdout[..], &self.stderr, &self.diagnostics].concat()
    }
}
