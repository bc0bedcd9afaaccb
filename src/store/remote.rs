//! The remote store as a tier: what of a job is sent, and under which keys.
//!
//! A result's entry has its record, its outputs and its logs. For each of its IR keys, a small entry
//! holds its direct key.

use std::collections::HashSet;
use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use bstr::BString;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::database::Database;
use super::events::{self, Counter, Event, now};
use super::index::{self, Found};
use super::memos::{Memo, MemoKind};
use super::tier::{Results, Tier};
use super::{Error, blobs};
use crate::clang::magic::is_compiled;
use crate::clang::similar::ir_keys;
use crate::job::{Origin, Output, Product, Record};
use crate::remote::{Client, Entry, Settings};
use crate::util::{Contents, Digest};

/// By location: when it was last too slow. `make` starts many commands, and only the first should wait.
const SLOW: MemoKind<i64> = MemoKind::new("slow remote");
const SLOW_FOR: Duration = Duration::from_secs(60);
/// Of an entry when it is decompressed.
const MAX_UNPACKED: u64 = 1 << 30;
const PUSHED_AT_ONCE: usize = 64;

pub struct Remote {
    pub(super) client: Client,
    location: String,
    pub(super) is_read_only: bool,
    was_slow: bool,
    /// The IDs of the jobs that this command has sent. `None` in a server.
    pub(super) sent: Option<Mutex<HashSet<Digest>>>,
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

fn front_end_key(direct_key: Digest) -> Digest {
    Digest::of_value(&("front end", direct_key))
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
        Self {
            client,
            location,
            is_read_only,
            was_slow,
            sent: Some(Mutex::default()),
            finished: OnceLock::new(),
        }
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

    pub fn has_asked_for_ir(&self, ir_key: Digest) -> bool {
        self.client.has_asked_for(links_key(ir_key))
    }

    /// A local hit makes no request, unless this very command has compiled and sent the job that it
    /// rests on. The next machine then need not run its front end.
    pub fn offer_ir_hit(&self, compiled: &Record, hit: &Record, written: &Contents) {
        if self.sent.as_ref().is_some_and(|sent| sent.lock().contains(&compiled.id())) {
            self.send(hit, written);
        }
    }

    /// Runs of a front end that printed nothing, each with the digest of its IR.
    pub fn front_ends(&self, direct_key: Digest) -> impl Iterator<Item = (Digest, Record)> {
        self.client.get(front_end_key(direct_key)).into_iter().filter_map(|entry| {
            let bytes = blobs::unpack(&entry.payload, MAX_UNPACKED)?;
            let (ir, json) = bytes.split_first_chunk()?;
            Some((Digest(*ir), received(json, &entry)?))
        })
    }

    /// Whether [`Self::front_ends`] would make no request.
    pub fn has_asked_for_front_end(&self, direct_key: Digest) -> bool {
        self.client.has_asked_for(front_end_key(direct_key))
    }

    pub fn offer_front_end(&self, direct_key: Digest, ir: Digest, record: &Record) {
        if !self.is_read_only && record.origin.is_none() {
            let record = Record { manifest: record.manifest.without_stats(), ..record.clone() };
            let json = serde_json::to_vec(&record).expect("a record is plain data");
            let payload = blobs::compress(&[&ir.0[..], &json].concat());
            self.client.put(front_end_key(direct_key), record.id(), payload);
        }
    }

    /// Sends all of the database's results, however long that takes, until a fault. Returns their count.
    pub(super) fn push(&self, database: &Database) -> Result<usize, Error> {
        let select =
            "SELECT record FROM jobs WHERE can_answer AND signature IS NULL ORDER BY number";
        let records: Vec<(Digest,)> = database.recovering(|| database.rows(select, []))?;
        let mut count = 0;
        for some in records.chunks(PUSHED_AT_ONCE).take_while(|_| self.trouble().is_none()) {
            for found in some.iter().filter_map(|(record,)| index::load(database, *record)) {
                count +=
                    usize::from(found.written().is_some_and(|it| self.send(&found.record, &it)));
            }
            self.client.wait_for_uploads();
        }
        Ok(count)
    }

    /// Returns whether the job is one that is sent.
    fn send(&self, record: &Record, written: &Contents) -> bool {
        let Some(record) = for_sending(record, written).filter(|_| !self.is_read_only) else {
            return false;
        };
        let blobs = written.only(record.written()).iter().map(|(_, bytes)| bytes.into()).collect();
        let json = serde_json::to_vec(&record).expect("a record is plain data");
        let payload =
            rmp_serde::to_vec(&Payload { record: json.into(), blobs }).expect("so are bytes");
        self.sent.iter().for_each(|sent| _ = sent.lock().insert(record.id()));
        self.client.put(record.key, record.id(), blobs::compress(&payload));
        for key in ir_keys(&record) {
            self.client.put(links_key(key), record.key, record.key.0.into());
        }
        true
    }

    /// Waits briefly for the uploads, the first time that it is called.
    pub(super) fn finish(&self, database: &Database) {
        self.finished.get_or_init(|| {
            // A command that had little patience proves nothing, so the next minute gets a new trial.
            if self.client.finish() && !self.was_slow {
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
    if record.origin.is_some() || !record.job.is_understood() {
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

fn received(json: &[u8], entry: &Entry) -> Option<Record> {
    let record = Record::from_outside(json)?;
    // Another machine's stats say nothing about the files here.
    Some(Record {
        manifest: record.manifest.without_stats(),
        origin: Some(origin(entry)),
        ..record
    })
}

fn unpack(entry: &Entry) -> Option<Found<'static>> {
    let payload: Payload =
        rmp_serde::from_slice(&blobs::unpack(&entry.payload, MAX_UNPACKED)?).ok()?;
    let mut contents = Contents::default();
    payload.blobs.into_iter().for_each(|blob| _ = contents.add(Vec::from(blob)));
    Some(Found::in_bundle((received(&payload.record, entry)?, contents)))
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
        self.send(record, written);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::Location;

    /// Only the comgr that compiled the sample would look it up, so no command can test this.
    #[test]
    fn the_sample_of_version_1_opens_by_both_kinds_of_key() {
        let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/formats/remote-1");
        let text = |name| std::fs::read_to_string(format!("{sample}/{name}")).unwrap();
        let location = Location::parse(format!("{sample}/remote").as_ref()).unwrap();
        let settings = Settings { location, token: None, is_read_only: true, sign_key: None };
        let database = Database::new("".as_ref(), Default::default(), |_, _| 0).unwrap();
        let remote = Remote::new(&database, settings);
        let found =
            remote.by_direct_key(serde_json::from_str(&text("key.json")).unwrap()).next().unwrap();
        assert_eq!(
            found.record.origin,
            Some(Origin::SignedBy(text("signer.pub").parse().unwrap()))
        );
        assert!(
            found.written().unwrap().get(&found.record.result().unwrap()).is_some_and(is_compiled)
        );
        let linked = ir_keys(&found.record).into_iter().map(|key| remote.by_ir_key(key).count());
        assert_eq!(Vec::from_iter(linked), [1, 1]);
    }
}
