//! Fetches objects on background threads, and reads ahead.
//!
//! A program asks for one result at a time, and would wait a round trip for each. But it usually asks
//! for what an earlier program sent, in about the same order. So a writer also sends the list of its
//! objects, and a reader that uses some of them fetches those that follow.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};

use super::connection::{Connection, MAX_PAUSE};
use super::object::{Entry, Object, name_of};
use super::patience::Patience;
use super::workers::Workers;
use crate::util::Digest;

const THREADS: usize = 16;
/// A colleague may send a result meanwhile.
const MAX_AGE: Duration = Duration::from_secs(60);
const MAX_KEPT_BYTES: usize = 256 << 20;
/// Each use of a batch after the first widens its window, so that a single hit fetches little else.
const WINDOW_STEP: usize = 16;
const MAX_WINDOW: usize = 192;

pub struct Downloads {
    connection: Arc<Connection>,
    workers: Arc<Workers>,
    state: Mutex<State>,
    has_answer: Condvar,
}

struct State {
    by_name: HashMap<Digest, Download>,
    /// The oldest first.
    answered: VecDeque<(Instant, Digest)>,
    kept_bytes: usize,
    batches: HashMap<Digest, Batch>,
    patience: Patience,
    gave_up_at: Option<Instant>,
}

#[derive(Clone)]
enum Download {
    Queued,
    Running,
    Answered(Option<Arc<[u8]>>),
}

#[derive(Default)]
struct Batch {
    /// Empty until the list has come.
    names: Vec<Digest>,
    uses: usize,
    last_used: Option<Digest>,
}

impl State {
    fn forget_old(&mut self) {
        while let Some((time, name)) = self.answered.front().copied()
            && (time.elapsed() > MAX_AGE || self.kept_bytes > MAX_KEPT_BYTES)
        {
            self.answered.pop_front();
            if let Some(Download::Answered(Some(bytes))) = self.by_name.remove(&name) {
                self.kept_bytes -= bytes.len();
            }
        }
    }

    fn has_given_up(&self) -> bool {
        self.gave_up_at.is_some_and(|time| time.elapsed() < MAX_PAUSE)
    }
}

impl Downloads {
    pub fn new(connection: Arc<Connection>, patience: Patience) -> Arc<Self> {
        let (by_name, answered, kept_bytes, batches, gave_up_at) = Default::default();
        let state = State { by_name, answered, kept_bytes, batches, patience, gave_up_at }.into();
        Arc::new(Self {
            connection,
            workers: Workers::new(THREADS),
            state,
            has_answer: Condvar::new(),
        })
    }

    pub fn patience(&self) -> MappedMutexGuard<'_, Patience> {
        MutexGuard::map(self.state.lock(), |state| &mut state.patience)
    }

    /// Whether the object has come or been asked for, so that [`Self::get`] would make no request.
    pub fn has_asked_for(&self, key: Digest) -> bool {
        let mut state = self.state.lock();
        state.forget_old();
        state.by_name.contains_key(&name_of(key))
    }

    pub fn ask_ahead(self: &Arc<Self>, key: Digest, is_urgent: bool) {
        self.ask(&mut self.state.lock(), name_of(key), is_urgent);
    }

    /// Nothing, if the remote fails or is too slow.
    pub fn get(self: &Arc<Self>, key: Digest) -> Vec<Entry> {
        let name = name_of(key);
        let Some(bytes) = self.wait_for(name) else { return Vec::new() };
        let Some(Object { batch, entries }) = Object::open(key, &bytes) else {
            let mut state = self.state.lock();
            if let Some(Download::Answered(kept)) = state.by_name.get_mut(&name) {
                let size = kept.take().map_or(0, |bytes| bytes.len());
                state.kept_bytes -= size;
            }
            self.connection
                .fault(format!("has a damaged or altered object, which is not used: {name}"));
            return Vec::new();
        };
        batch.into_iter().for_each(|batch| self.note_use(batch, name));
        entries
    }

    fn wait_for(self: &Arc<Self>, name: Digest) -> Option<Arc<[u8]>> {
        let started = Instant::now();
        let mut state = self.state.lock();
        self.ask(&mut state, name, true);
        let answer = loop {
            let deadline = state.patience.deadline(started);
            match state.by_name.get(&name) {
                Some(Download::Answered(bytes)) => break bytes.clone(),
                None => break None,
                Some(_) if state.has_given_up() => return None,
                Some(_) if Instant::now() >= deadline => {
                    state.gave_up_at = Some(Instant::now());
                    self.connection
                        .fault("is too slow, so jobs are compiled without waiting for it");
                    break None;
                }
                Some(_) => _ = self.has_answer.wait_until(&mut state, deadline),
            }
        };
        state.patience.charge(started, Instant::now());
        answer
    }

    fn ask(self: &Arc<Self>, state: &mut State, name: Digest, is_urgent: bool) {
        state.forget_old();
        let is_wanted = match state.by_name.get(&name) {
            None => true,
            // Whichever of the two tasks starts first does the work.
            Some(Download::Queued) => is_urgent,
            Some(_) => false,
        };
        if is_wanted && !state.has_given_up() && !self.connection.is_paused() {
            let downloads = self.clone();
            match self.workers.add(is_urgent, move || downloads.fetch(name)) {
                Ok(()) => _ = state.by_name.insert(name, Download::Queued),
                Err(error) => self.connection.fault(format!("cannot be asked: {error}")),
            }
        }
    }

    fn fetch(&self, name: Digest) {
        match self.state.lock().by_name.get_mut(&name) {
            Some(download @ Download::Queued) => *download = Download::Running,
            _ => return,
        }
        let answer = self.connection.get(name).map(|bytes| bytes.map(Arc::<[u8]>::from));
        let mut state = self.state.lock();
        state.by_name.remove(&name);
        if let Ok(bytes) = answer {
            state.kept_bytes += bytes.as_ref().map_or(0, |bytes| bytes.len());
            state.answered.push_back((Instant::now(), name));
            state.by_name.insert(name, Download::Answered(bytes));
            state.forget_old();
        }
        self.has_answer.notify_all();
    }

    fn note_use(self: &Arc<Self>, key: Digest, name: Digest) {
        let mut state = self.state.lock();
        let batch = state.batches.entry(key).or_default();
        batch.uses += 1;
        batch.last_used = Some(name);
        if batch.uses > 1 {
            return self.read_ahead(&mut state, key);
        }
        let downloads = self.clone();
        // A list is only a hint, and so needs no signature.
        let _ = self.workers.add(true, move || {
            let bytes = downloads.connection.get(name_of(key)).ok().flatten();
            let entries = bytes.and_then(|it| Object::open(key, &it)).unwrap_or_default().entries;
            let names = entries.iter().flat_map(|it| it.payload.as_chunks().0).copied().map(Digest);
            let mut state = downloads.state.lock();
            state.batches.entry(key).or_default().names = names.collect();
            downloads.read_ahead(&mut state, key);
        });
    }

    fn read_ahead(self: &Arc<Self>, state: &mut State, key: Digest) {
        let Batch { names, uses, last_used } = &state.batches[&key];
        let following = names.iter().copied().skip_while(|it| Some(*it) != *last_used).skip(1);
        for name in Vec::from_iter(following.take(MAX_WINDOW.min((uses - 1) * WINDOW_STEP))) {
            self.ask(state, name, false);
        }
    }
}
