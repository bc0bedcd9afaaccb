//! Gives one program's MIOpen user databases on this host's disk, and takes back what it learns.
//!
//! The directory is locked while it is in use, and afterwards stays for the next run. That run first
//! collects what is left in it, so nothing is lost if we are killed along with the program.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::text::Kind;
use super::{scope_of, solver_settings, user_db_dir};
use crate::deps::FileStat;
use crate::store::{FindResults, Store};
use crate::util::file_system::{lock_dir, private_dir_in};
use crate::util::write::{AtomicFile, DEFAULT_MODE, PRIVATE_MODE, write_output};
use crate::util::{Digest, Text};

const STATE_FILE: &str = "state.json";
/// The end of the name of an older MIOpen's tuning database, which is SQLite and is not shared.
const SQLITE_TUNING: &str = ".udb";
/// A node may vanish at any time. The interval doubles, so that many ranks do not flood a remote.
const FIRST_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(32);
const MAX_LOCK_WAIT: Duration = Duration::from_secs(1);

pub struct FindSession<'a> {
    store: &'a Store,
    dir: PathBuf,
    _lock: File,
    state: State,
    /// The databases as they were when last read.
    seen: Vec<Option<FileStat>>,
    counts: FindCounts,
}

/// Of results, for every GPU and MIOpen.
#[derive(Clone, Copy, Default)]
pub struct FindCounts {
    pub given: usize,
    pub learned: usize,
}

#[derive(Serialize, Deserialize)]
struct State {
    scope: Digest,
    /// Where MIOpen would have kept its databases.
    own_dir: Option<Text>,
    /// What the program was given, and what has been collected since.
    known: FindResults,
}

fn names_in(dir: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

fn databases_in(dir: &Path) -> impl Iterator<Item = (String, Kind)> + use<> {
    names_in(dir).into_iter().filter_map(|name| Kind::of(&name).map(|kind| (name, kind)))
}

/// Nothing, if there is no such file.
pub fn read_if_there(file: &Path) -> io::Result<Vec<u8>> {
    fs::read(file)
        .or_else(|it| if it.kind() == io::ErrorKind::NotFound { Ok(Vec::new()) } else { Err(it) })
}

impl<'a> FindSession<'a> {
    pub fn start(store: &'a Store) -> io::Result<Self> {
        let scope = scope_of(&solver_settings());
        let user = rustix::process::geteuid().as_raw();
        let root = private_dir_in(store.dir(), &format!("miopen-{user}"))
            .ok_or(io::Error::other("the store has no directory for it"))?;
        for dir in names_in(&root).iter().map(|name| root.join(name)) {
            if let Some(mut left) = Self::resume(store, &dir) {
                let _ = (left.collect(), left.keep_sqlite_tuning());
            }
        }
        let (dir, lock) = claim(&root, scope)?;
        let own_dir = user_db_dir().and_then(|dir| std::path::absolute(dir).ok()).map(Text::from);
        let state = State { scope, own_dir, known: FindResults::default() };
        let mut session = Self::with(store, dir, lock, state);
        session.fill().map(|()| session)
    }

    fn with(store: &'a Store, dir: PathBuf, _lock: File, state: State) -> Self {
        Self { store, dir, _lock, state, seen: Vec::new(), counts: FindCounts::default() }
    }

    /// `None` if the directory is in use.
    fn resume(store: &'a Store, dir: &Path) -> Option<Self> {
        let lock = lock_dir(dir, File::try_lock, Duration::ZERO)?;
        let state = serde_json::from_slice(&fs::read(dir.join(STATE_FILE)).ok()?).ok()?;
        Some(Self::with(store, dir.into(), lock, state))
    }

    /// For `MIOPEN_USER_DB_PATH`.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The user's own results win over the store's.
    fn fill(&mut self) -> io::Result<()> {
        // Without its state, nothing in a half-filled directory is taken for a new result.
        let _ = fs::remove_file(self.dir.join(STATE_FILE));
        names_in(&self.dir).iter().for_each(|name| _ = fs::remove_file(self.dir.join(name)));
        let shared = self.store.find_db(self.state.scope).read();
        self.counts.given = shared.count();
        for (name, results) in shared.files() {
            if let Some(kind) = Kind::of(name) {
                fs::write(self.dir.join(name), kind.overlay(b"", results))?;
            }
        }
        if let Some(own_dir) = self.state.own_dir.as_ref().map(Text::as_path) {
            for (name, kind) in databases_in(own_dir) {
                // MIOpen could not read it either. It takes a last line with no line break.
                let Ok(own) = fs::read(own_dir.join(&name)) else { continue };
                let own = kind.parse(&[&own[..], b"\n"].concat());
                let file = self.dir.join(name);
                let results = own.iter().map(|(key, value)| (&**key, &**value));
                fs::write(&file, kind.overlay(&read_if_there(&file)?, results))?;
            }
            for name in names_in(own_dir).iter().filter(|name| name.ends_with(SQLITE_TUNING)) {
                symlink(own_dir.join(name), self.dir.join(name))?;
            }
        }
        self.state.known = self.new_results();
        self.save_state()
    }

    fn save_state(&self) -> io::Result<()> {
        AtomicFile::write(
            &self.dir.join(STATE_FILE),
            PRIVATE_MODE,
            &serde_json::to_vec(&self.state)?,
        )
    }

    fn new_results(&mut self) -> FindResults {
        let databases = Vec::from_iter(databases_in(&self.dir));
        let stats =
            Vec::from_iter(databases.iter().map(|(name, _)| FileStat::of(&self.dir.join(name))));
        let mut new = FindResults::default();
        if stats == self.seen {
            return new;
        }
        // A later write may leave a fresh file's stat as it is.
        self.seen = stats.into_iter().map(|stat| stat.filter(FileStat::is_stable)).collect();
        for (name, kind) in databases {
            for (key, value) in kind.parse(&fs::read(self.dir.join(&name)).unwrap_or_default()) {
                if self.state.known.get(&name, &key) != Some(&value) {
                    new.insert(&name, key, value);
                }
            }
        }
        new
    }

    /// Returns whether there was anything new.
    fn collect(&mut self) -> io::Result<bool> {
        let new = self.new_results();
        if new.count() == 0 {
            return Ok(false);
        }
        let kept = self.keep_tuning(&new);
        self.store.find_db(self.state.scope).add(new.clone()).inspect_err(|_| self.seen.clear())?;
        self.counts.learned += new.count();
        new.files().for_each(|(file, results)| {
            results.for_each(|(key, value)| self.state.known.insert(file, key.into(), value.into()))
        });
        self.save_state().and(kept).map(|()| true)
    }

    /// Tuning takes hours, so the user must have it in a run without us too.
    fn keep_tuning(&self, new: &FindResults) -> io::Result<()> {
        let Some(own_dir) = self.state.own_dir.as_ref().map(Text::as_path) else { return Ok(()) };
        for (name, results) in new.files().filter(|(name, _)| Kind::of(name) == Some(Kind::Tuning))
        {
            fs::create_dir_all(own_dir)?;
            let _lock = lock_dir(own_dir, File::try_lock, MAX_LOCK_WAIT);
            let file = own_dir.join(name);
            let text = Kind::Tuning.overlay(&read_if_there(&file)?, results);
            write_output(&file, &text).map_err(io::Error::other)?;
        }
        Ok(())
    }

    /// A new SQLite database goes to the user's directory. Later runs link to it.
    fn keep_sqlite_tuning(&self) -> io::Result<()> {
        let Some(own_dir) = self.state.own_dir.as_ref().map(Text::as_path) else { return Ok(()) };
        for name in names_in(&self.dir).iter().filter(|name| name.ends_with(SQLITE_TUNING)) {
            let (new, own) = (self.dir.join(name), own_dir.join(name));
            if !new.is_symlink() && !own.exists() {
                fs::create_dir_all(own_dir)?;
                let copy = AtomicFile::create(&own, DEFAULT_MODE)?;
                let target = Text::from(copy.temp_path());
                let source = rusqlite::Connection::open(&new).map_err(io::Error::other)?;
                source.execute("VACUUM INTO ?", [target.lossy()]).map_err(io::Error::other)?;
                copy.commit_new()
                    .or_else(|error| if own.exists() { Ok(()) } else { Err(error) })?;
            }
        }
        Ok(())
    }

    /// Collects results while the program runs, and once it has ended.
    pub fn during<T>(mut self, program: impl FnOnce() -> T) -> (T, io::Result<FindCounts>) {
        let (is_running, has_ended) = mpsc::channel::<()>();
        let mut first_error = None;
        let ended = std::thread::scope(|scope| {
            let (session, first_error) = (&mut self, &mut first_error);
            // Without the thread, results are collected only at the end.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                let mut interval = FIRST_INTERVAL;
                while has_ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                    if session.collect().map_err(|error| _ = first_error.get_or_insert(error))
                        != Ok(false)
                    {
                        interval = MAX_INTERVAL.min(2 * interval);
                    }
                }
            });
            let _is_running = is_running;
            program()
        });
        let last = self.collect().and(self.keep_sqlite_tuning());
        (ended, first_error.map_or(last, Err).map(|()| self.counts))
    }
}

/// The first directory that is free. A process that outlives its run may still write to one, so each
/// has the scope in its name.
fn claim(root: &Path, scope: Digest) -> io::Result<(PathBuf, File)> {
    let mut number = 0;
    loop {
        let dir = root.join(format!("{}-{number}", scope.short()));
        fs::create_dir_all(&dir)?;
        let lock = File::open(&dir)?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => number += 1,
            locked => return locked.map(|()| (dir, lock)).map_err(io::Error::from),
        }
    }
}
