//! The `minimize` checkpoints, which are kept as long as their crashes.

use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::database::Database;
use super::{Error, blobs};
use crate::util::Digest;

#[derive(Clone, Copy, Debug)]
pub struct ReductionSize {
    pub tokens: u32,
    pub is_finished: bool,
}

pub struct Reductions<'a>(pub(super) &'a Database);

impl Reductions<'_> {
    /// None also if it is damaged or of another release, since it can be made again.
    pub fn get<T: DeserializeOwned>(&self, job: Digest) -> Result<Option<T>, Error> {
        let select = "SELECT digest, state FROM reductions JOIN jobs ON number = job WHERE id = ?";
        let row: Option<(_, Vec<u8>)> = self.0.rows(select, [job.to_string()])?.pop();
        let json = row.and_then(|(digest, data)| blobs::decompress(&data, digest));
        Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub fn set(
        &self,
        job: Digest,
        size: ReductionSize,
        state: &impl Serialize,
    ) -> Result<(), Error> {
        let json = serde_json::to_vec(state).expect("a state is plain data");
        self.0.writer()?.execute(
            "REPLACE INTO reductions SELECT number, ?, ?, ?, ? FROM jobs WHERE id = ?",
            params![
                size.tokens,
                size.is_finished,
                Digest::of(&json).0,
                blobs::compress(&json),
                job.to_string()
            ],
        )?;
        Ok(())
    }

    /// The job with this signature that has been reduced furthest.
    pub fn best(&self, signature: &str) -> Result<Option<(String, ReductionSize)>, Error> {
        let select = "SELECT id, tokens, is_finished FROM reductions JOIN jobs ON number = job
                      WHERE signature = ? ORDER BY is_finished DESC, tokens LIMIT 1";
        let row = self.0.rows(select, [signature])?.pop();
        Ok(row.map(|(id, tokens, is_finished)| (id, ReductionSize { tokens, is_finished })))
    }
}
