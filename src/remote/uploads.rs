//! Adds entries to objects on background threads. An object is read, extended and written back whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::backend::MAX_OBJECT;
use super::connection::{Connection, Failed};
use super::object::{Entry, MAX_PAYLOAD, Object, name_of};
use super::workers::Workers;
use crate::util::signing::SigningKey;
use crate::util::{Digest, random};

const THREADS: usize = 12;
const MAX_QUEUED_BYTES: usize = 512 << 20;
/// A long program's list is sent again whenever it has this many more names.
const NAMES_PER_UPDATE: usize = 64;
const MAX_NAMES: usize = 64 * NAMES_PER_UPDATE;
const MAX_MERGES: usize = 4;
const MIN_TIME_TO_SETTLE: Duration = Duration::from_millis(40);

pub struct Uploads {
    connection: Arc<Connection>,
    workers: Arc<Workers>,
    queued_bytes: AtomicUsize,
    batch: Mutex<Batch>,
}

/// The objects that were sent together, for readers to fetch ahead.
struct Batch {
    key: Digest,
    names: Vec<Digest>,
}

impl Default for Batch {
    fn default() -> Self {
        Self { key: Digest(random()), names: Vec::new() }
    }
}

impl Uploads {
    pub fn new(connection: Arc<Connection>) -> Arc<Self> {
        let (queued_bytes, batch) = Default::default();
        Arc::new(Self { connection, workers: Workers::new(THREADS), queued_bytes, batch })
    }

    /// Of two writers of one key at the same moment, one entry may be lost.
    pub fn put(self: &Arc<Self>, key: Digest, id: Digest, payload: Vec<u8>) {
        let size = payload.len();
        if size > MAX_PAYLOAD {
            return self.connection.fault(format!("takes no result of more than {MAX_OBJECT}"));
        } else if self.queued_bytes.load(Ordering::Relaxed) > MAX_QUEUED_BYTES {
            return self.connection.fault("is too slow, so some results stay here");
        }
        self.queued_bytes.fetch_add(size, Ordering::Relaxed);
        let batch = self.add_to_batch(name_of(key));
        self.in_background(move |uploads| {
            let _ = uploads
                .update(key, id, Some(batch), |old| (old != Some(&payload)).then_some(payload));
            uploads.queued_bytes.fetch_sub(size, Ordering::Relaxed);
        });
    }

    /// Repeats `merge` on this signer's entry until it returns `None`, for having nothing to add. That
    /// restores what another writer has overwritten meanwhile.
    pub fn merge(
        self: &Arc<Self>,
        key: Digest,
        merge: impl Fn(Option<&[u8]>) -> Option<Vec<u8>> + Send + 'static,
    ) {
        self.in_background(move |uploads| {
            for _ in 0..MAX_MERGES {
                let started = Instant::now();
                let Ok(true) = uploads.update(key, key, None, &merge) else { return };
                // By then, any writer that read the old object has written its own.
                let [jitter] = random().map(|byte| 1.0 + f64::from(byte) / 256.0);
                std::thread::sleep(started.elapsed().max(MIN_TIME_TO_SETTLE).mul_f64(jitter));
            }
        });
    }

    /// Returns whether it wrote. A damaged object is replaced.
    fn update(
        &self,
        key: Digest,
        id: Digest,
        batch: Option<Digest>,
        new_payload: impl FnOnce(Option<&[u8]>) -> Option<Vec<u8>>,
    ) -> Result<bool, Failed> {
        let signer = self.connection.settings.sign_key.as_ref();
        let old = self.connection.get(name_of(key))?;
        let mut object = old.and_then(|bytes| Object::open(key, &bytes)).unwrap_or_default();
        let own = object.find(id, signer.map(SigningKey::public));
        let Some(payload) = new_payload(own.map(|it| &it.payload[..])) else { return Ok(false) };
        object.add(Entry::new(key, id, payload, signer));
        self.connection.put(name_of(key), &Object { batch, ..object }.seal(key)).map(|()| true)
    }

    fn add_to_batch(self: &Arc<Self>, name: Digest) -> Digest {
        let mut batch = self.batch.lock();
        if batch.names.len() == MAX_NAMES {
            *batch = Batch::default();
        }
        if !batch.names.contains(&name) {
            batch.names.push(name);
            if batch.names.len().is_multiple_of(NAMES_PER_UPDATE) {
                self.send_list(&batch);
            }
        }
        batch.key
    }

    fn send_list(self: &Arc<Self>, &Batch { key, ref names }: &Batch) {
        let entry = Entry::new(key, key, names.iter().flat_map(|name| name.0).collect(), None);
        let list = Object { batch: None, entries: vec![entry] };
        self.in_background(move |uploads| {
            _ = uploads.connection.put(name_of(key), &list.seal(key))
        });
    }

    fn in_background(self: &Arc<Self>, task: impl FnOnce(&Self) + Send + 'static) {
        let uploads = self.clone();
        if let Err(error) = self.workers.add(false, move || task(&uploads)) {
            self.connection.fault(format!("cannot be written, so results stay here: {error}"));
        }
    }

    pub fn end_batch(self: &Arc<Self>) {
        let batch = std::mem::take(&mut *self.batch.lock());
        if batch.names.len() > 1 {
            self.send_list(&batch);
        }
    }

    /// Returns whether everything was dealt with in time.
    pub fn wait(&self, max_wait: Duration) -> bool {
        self.workers.wait_until(Instant::now() + max_wait)
    }
}
