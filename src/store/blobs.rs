//! Compressed content, found by its digest and checked against it on every read.

use std::io::Read;

use rusqlite::{Connection, OptionalExtension, params};
use serde::de::DeserializeOwned;

use super::bundle::Blob;
use crate::util::Digest;

const COMPRESSION_LEVEL: i32 = 1;
const MAX_IN_ONE_PASS: u64 = 64 << 20;

pub fn compress(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, COMPRESSION_LEVEL).expect("compressing in memory does not fail")
}

/// For content that has no digest to be checked against.
pub fn compress_with_checksum(bytes: &[u8]) -> Vec<u8> {
    let compress = || {
        let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        compressor.compress(bytes)
    };
    compress().expect("compressing in memory does not fail")
}

pub fn pack(digest: Digest, bytes: &[u8]) -> Blob {
    Blob { digest, size: bytes.len() as u64, frame: compress(bytes) }
}

pub fn decompress(data: &[u8], digest: Digest) -> Option<Vec<u8>> {
    // One pass is faster, but its buffer has the size that a frame claims, and a frame may be damaged.
    let size = zstd::zstd_safe::get_frame_content_size(data).ok().flatten();
    let bytes = match size.filter(|size| *size <= MAX_IN_ONE_PASS) {
        Some(size) => zstd::bulk::decompress(data, size as usize),
        None => zstd::decode_all(data),
    };
    bytes.ok().filter(|bytes| Digest::of(bytes) == digest)
}

/// For a frame from outside. `None` if it is damaged, or holds more than `max_size`.
pub fn unpack(frame: &[u8], max_size: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    zstd::Decoder::with_buffer(frame).ok()?.take(max_size + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 <= max_size).then_some(bytes)
}

pub fn compressed(connection: &Connection, digest: Digest) -> rusqlite::Result<Option<Vec<u8>>> {
    let mut select = connection.prepare_cached("SELECT data FROM blobs WHERE digest = ?")?;
    select.query_row([digest.0], |row| row.get(0)).optional()
}

/// `None` if the blob is missing or damaged.
pub fn json<T: DeserializeOwned>(
    connection: &Connection,
    digest: Digest,
) -> rusqlite::Result<Option<T>> {
    let json = compressed(connection, digest)?.and_then(|data| decompress(&data, digest));
    Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
}

pub fn number(connection: &Connection, digest: Digest) -> rusqlite::Result<Option<i64>> {
    let mut select = connection.prepare_cached("SELECT number FROM blobs WHERE digest = ?")?;
    select.query_row([digest.0], |row| row.get(0)).optional()
}

pub fn write(connection: &Connection, blob: &Blob) -> rusqlite::Result<i64> {
    let mut upsert = connection.prepare_cached(
        "INSERT INTO blobs (digest, size, data) VALUES (?, ?, ?)
         ON CONFLICT DO UPDATE SET size = excluded.size, data = excluded.data RETURNING number",
    )?;
    upsert.query_row(params![blob.digest.0, blob.size as i64, blob.frame], |row| row.get(0))
}

pub fn hold(connection: &Connection, job: i64, blob: i64, role: &str) -> rusqlite::Result<()> {
    let mut insert =
        connection.prepare_cached("INSERT OR IGNORE INTO job_blobs VALUES (?, ?, ?)")?;
    insert.execute(params![job, blob, role]).map(drop)
}

/// Removes a job's references to its blobs, and returns their numbers for [`delete_unheld`].
pub fn release(connection: &Connection, job: i64) -> rusqlite::Result<Vec<i64>> {
    let mut delete =
        connection.prepare_cached("DELETE FROM job_blobs WHERE job = ? RETURNING blob")?;
    delete.query_map([job], |row| row.get(0))?.collect()
}

pub fn delete_unheld(connection: &Connection, blobs: &[i64]) -> rusqlite::Result<()> {
    let mut delete = connection.prepare_cached(
        "DELETE FROM blobs WHERE number = ?1 AND NOT EXISTS (SELECT 1 FROM job_blobs WHERE blob = ?1)",
    )?;
    blobs.iter().try_for_each(|blob| delete.execute([blob]).map(drop))
}
