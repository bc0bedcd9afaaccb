//! One process's use of a remote store. No call fails: a fault is reported, and makes a miss.

use std::sync::Arc;
use std::time::Duration;

use super::Settings;
use super::connection::{Connection, Report};
use super::downloads::Downloads;
use super::object::Entry;
use super::patience::Patience;
use super::uploads::Uploads;
use crate::util::Digest;

pub struct Client {
    connection: Arc<Connection>,
    downloads: Arc<Downloads>,
    uploads: Arc<Uploads>,
}

impl Client {
    /// Starts no thread, and opens no connection. There is little patience for a remote that `was_slow`.
    pub fn new(settings: Settings, was_slow: bool, report: Report) -> Self {
        let connection = Arc::new(Connection::new(settings, report));
        let downloads = Downloads::new(connection.clone(), Patience::new(was_slow));
        Self { downloads, uploads: Uploads::new(connection.clone()), connection }
    }

    /// The newest first.
    pub fn get(&self, key: Digest) -> Vec<Entry> {
        self.downloads.get(key)
    }

    /// For a key that will be needed soon, or if `is_urgent`, next.
    pub fn ask_ahead(&self, key: Digest, is_urgent: bool) {
        self.downloads.ask_ahead(key, is_urgent);
    }

    pub fn has_asked_for(&self, key: Digest) -> bool {
        self.downloads.has_asked_for(key)
    }

    /// Tells what a hit has saved.
    pub fn credit(&self, saved: Duration) {
        self.downloads.patience().credit(saved);
    }

    /// Replaces this signer's entry with the same ID.
    pub fn put(&self, key: Digest, id: Digest, payload: Vec<u8>) {
        self.uploads.put(key, id, payload);
    }

    /// See [`Uploads::merge`].
    pub fn merge(
        &self,
        key: Digest,
        merge: impl Fn(Option<&[u8]>) -> Option<Vec<u8>> + Send + 'static,
    ) {
        self.uploads.merge(key, merge);
    }

    /// A warning, if there has been a fault lately.
    pub fn trouble(&self) -> Option<String> {
        self.connection.trouble()
    }

    /// Each request has a time limit of its own.
    pub fn wait_for_uploads(&self) {
        while !self.uploads.wait(Duration::from_secs(60)) {}
    }

    /// Waits briefly for the uploads. Returns whether the remote has been too slow.
    pub fn finish(&self) -> bool {
        let max_wait = self.downloads.patience().at_exit();
        self.uploads.end_batch();
        let is_flushed = self.uploads.wait(max_wait);
        if !is_flushed {
            self.connection.fault("is too slow, so some results stay here");
        }
        self.connection.stop_reporting();
        !is_flushed || self.downloads.patience().is_used_up()
    }
}
