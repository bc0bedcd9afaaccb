//! The remote store as a map from keys to signed entries, in a directory, on an HTTP server or in S3.
//! This module knows nothing about jobs.
//!
//! A backend needs only GET and PUT. Every request runs on a background thread, and a caller waits
//! for one only as long as its `patience` allows.

mod backend;
mod client;
mod connection;
mod directory;
mod downloads;
mod http;
mod location;
mod object;
mod patience;
mod s3;
mod uploads;
mod workers;

pub use client::Client;
pub use location::{Location, Secret, is_url, lacks_scheme};
pub use object::Entry;

use crate::util::signing::SigningKey;

#[derive(Clone, serde::Serialize)]
pub struct Settings {
    pub location: Location,
    /// For an HTTP server's `Authorization: Bearer`.
    pub token: Option<Secret>,
    pub is_read_only: bool,
    pub sign_key: Option<SigningKey>,
}
