//! The remote store as a tier: what of a job is sent, and under which keys.
//!
//! A result's entry has its record, its outputs and its logs. For each of its IR keys, a small entry
//! holds its direct key.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::blobs;
use super::database::Database;
use super::events::{self, Counter, Event, now};
use super::index::Found;
use super::memos::{Memo, MemoKind};
use super::tier::{Results, Tier};
use crate::clang::magic::is_compiled;
use crate::clang::similar::ir_keys;
use crate::job::{Origin, Output, Product, Record, Shortcut};
use crate::remote::{Client, Entry, Settings};
use crate::util::{Contents, Digest};

/// By location: when it was last too slow. `make` starts many commands, and only the first should wait.
const SLOW: MemoKind<i64> = MemoKind::new("slow remote");
const SLOW_FOR: Duration = Duration::from_secs(60);
/// Of an entry when it is decompressed.
const MAX_UNPACKED: u64 = 1 << 30;

pub struct Remote {
    pub(super) client: Client,
    location: String,
    pub(super) is_read_only: bool,
    finished: OnceLock<()>,
}

#[derive(Serialize, Deserialize)]
struct Payload {
    /// As JSON.
    record: BString,
    blobs: Vec<BString>,
}

fn links_key(ir_key: Digest) -> Digest {
    Digest::of_value(&("links", ir_key))
}

impl Remote {
    pub(super) fn new(database: &Database, settings: Settings) -> Self {
        let (location, is_read_only) = (settings.location.to_string(), settings.is_read_only);
        let since = Memo::new(database, SLOW, &location).get().ok().flatten().map(|it| now() - it);
        let was_slow = since.is_some_and(|it| (0..SLOW_FOR.as_millis() as i64).contains(&it));
        let (file, warn) = (database.file(events::FILE), database.settings().warn);
        let report = move |warning: Option<String>| {
            let counts = vec![(Counter::RemoteErrors, 1.0)];
            let event = Event { id: None, time: now(), program: None, counts };
            file.iter().for_each(|file| _ = events::append(file, &event));
            warning.into_iter().for_each(warn);
        };
        let client = Client::new(settings, was_slow, Box::new(report));
        Self { client, location, is_read_only, finished: OnceLock::new() }
    }

    /// Whether a new result is likely to get there.
    pub fn takes_results(&self) -> bool {
        !self.is_read_only && self.trouble().is_none()
    }

    /// A warning, if there has been a fault lately.
    pub fn trouble(&self) -> Option<String> {
        self.client.trouble()
    }

    /// For a job that will start soon.
    pub fn ask_ahead(&self, direct_key: Digest) {
        self.client.ask_ahead(direct_key, false);
    }

    /// For the look-ups that come next, so that they share one round trip.
    pub fn ask_together(&self, ir_keys: &[Digest]) {
        ir_keys.iter().for_each(|key| self.client.ask_ahead(links_key(*key), true));
    }

    /// Whether a look-up of this key would make no request.
    pub fn has_asked_for(&self, direct_key: Digest) -> bool {
        self.client.has_asked_for(direct_key)
    }

    /// Waits briefly for the uploads, the first time that it is called.
    pub(super) fn finish(&self, database: &Database) {
        self.finished.get_or_init(|| {
            if self.client.finish() {
                let _ = Memo::new(database, SLOW, &self.location).set(&now());
            }
        });
    }
}

pub fn origin(entry: &Entry) -> Origin {
    entry.signer().map_or(Origin::Unsigned, Origin::SignedBy)
}

/// `None` for a job that stays here.
fn for_sending(record: &Record, written: &Contents) -> Option<Record> {
    // An IR hit is a local hit, and the job that it rests on has been sent.
    if record.origin.is_some()
        || record.shortcuts.contains(&Shortcut::IrHit)
        || !record.job.is_understood()
    {
        return None;
    }
    let actions = &record.job.actions;
    // What comgr only adds to comes out again, the source included. Adding it anew compiles nothing.
    let outputs = record.outputs.iter().filter(|it| actions[it.action].kind.output().is_some());
    let outputs = Vec::from_iter(outputs.cloned());
    // Options can make any action write preprocessed text or a precompiled header.
    let is_code = |output: &Output| {
        matches!(actions[output.action].product(), Some(Product::Assembly | Product::Ir))
            || written.get(&output.content).is_some_and(is_compiled)
    };
    let manifest = record.manifest.without_stats();
    outputs.iter().all(is_code).then(|| Record { outputs, manifest, ..record.clone() })
}

fn unpack(entry: &Entry) -> Option<Found<'static>> {
    let payload: Payload =
        rmp_serde::from_slice(&blobs::unpack(&entry.payload, MAX_UNPACKED)?).ok()?;
    let record = Record::from_outside(&payload.record)?;
    let mut contents = Contents::default();
    payload.blobs.into_iter().for_each(|blob| _ = contents.add(Vec::from(blob)));
    // Another machine's stats say nothing about the files here.
    let manifest = record.manifest.without_stats();
    Some(Found::in_bundle((Record { manifest, origin: Some(origin(entry)), ..record }, contents)))
}

impl Tier for Remote {
    fn by_direct_key(&self, key: Digest) -> Results<'_> {
        let found = self.client.get(key).into_iter().filter_map(|entry| unpack(&entry));
        Box::new(found.filter(move |it| it.record.key == key))
    }

    fn by_ir_key(&self, key: Digest) -> Results<'_> {
        let links = self.client.get(links_key(key));
        let mut keys = Vec::new();
        for key in links.iter().filter_map(|it| Some(Digest(it.payload[..].try_into().ok()?))) {
            keys.extend((!keys.contains(&key)).then_some(key));
        }
        Box::new(keys.into_iter().flat_map(|key| self.by_direct_key(key)))
    }

    fn offer(&self, record: &Record, written: &Contents) -> io::Result<()> {
        let Some(record) = for_sending(record, written).filter(|_| !self.is_read_only) else {
            return Ok(());
        };
        let blobs = written.only(record.written()).iter().map(|(_, bytes)| bytes.into()).collect();
        let payload = Payload { record: serde_json::to_vec(&record)?.into(), blobs };
        let payload = rmp_serde::to_vec(&payload).map_err(io::Error::other)?;
        self.client.put(record.key, record.id(), blobs::compress(&payload));
        for key in ir_keys(&record) {
            self.client.put(links_key(key), record.key, record.key.0.into());
        }
        Ok(())
    }
}
