//! Keeps and shares Find's results. Each writer adds a file of its own to `find-db`, so hosts need no lock.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::exchange::within;
use super::find_results::FindResults;
use super::remote::origin;
use super::tiers::Tiers;
use crate::util::write::{AtomicFile, DEFAULT_MODE};
use crate::util::{Digest, random};

const DIR: &str = "find-db";
/// A writer that finds more merges them into its own.
const MAX_FILES: usize = 32;
const MAX_LISTINGS: usize = 4;
/// On a remote, writers spread over several objects, so that fewer of them overwrite each other.
const OBJECTS: u8 = 8;

/// The results that were measured under one `scope`, which stands for MIOpen's settings.
pub struct FindDb<'a> {
    pub(super) home: &'a Path,
    pub(super) tiers: &'a Tiers,
    pub(super) scope: String,
}

impl FindDb<'_> {
    /// From every tier.
    pub fn read(&self) -> FindResults {
        let client = self.tiers.remote().map(|remote| &remote.client);
        let keys = || {
            client.into_iter().flat_map(|it| (0..OBJECTS).map(move |index| (it, self.key(index))))
        };
        keys().for_each(|(client, key)| client.ask_ahead(key, true));
        let mut all = FindResults::default();
        let others =
            self.tiers.others.iter().map(|other| &*other.dir).filter(|dir| *dir != self.home);
        others.chain([self.home]).for_each(|store| all.merge(read_dir(&self.dir_in(store)).0));
        let entries = keys().flat_map(|(client, key)| client.get(key));
        for entry in entries.filter(|entry| self.tiers.trusts_origin(origin(entry))) {
            all.merge(FindResults::from_bytes(&entry.payload).unwrap_or_default());
        }
        all
    }

    /// Only for what was measured here: it is sent with this user's signature.
    pub fn add(&self, new: FindResults) -> io::Result<()> {
        let [index] = random();
        self.send(index % OBJECTS, new.clone());
        let dir = self.dir_in(self.home);
        fs::create_dir_all(&dir)?;
        let (mut all, merged) =
            if files_in(&dir).len() >= MAX_FILES { read_dir(&dir) } else { Default::default() };
        all.merge(new);
        AtomicFile::write(&dir.join(hex::encode(random::<12>())), DEFAULT_MODE, &all.to_bytes())?;
        merged.iter().for_each(|file| _ = fs::remove_file(file));
        Ok(())
    }

    /// Sends all that this store has measured, and returns the count.
    pub(super) fn push(&self) -> usize {
        let (all, _) = read_dir(&self.dir_in(self.home));
        let count = all.count();
        self.send(0, all);
        count
    }

    fn send(&self, index: u8, new: FindResults) {
        if let Some(remote) = self.tiers.remote().filter(|it| !it.is_read_only) {
            remote.client.merge(self.key(index), move |old| {
                let old = old.and_then(FindResults::from_bytes).unwrap_or_default();
                let mut all = old.clone();
                all.merge(new.clone());
                (all != old).then(|| all.to_bytes())
            });
        }
    }

    fn dir_in(&self, store: &Path) -> PathBuf {
        store.join(DIR).join(&self.scope)
    }

    fn key(&self, index: u8) -> Digest {
        Digest::of_value(&(DIR, &self.scope, index))
    }
}

pub fn scopes_in(store: &Path) -> Vec<String> {
    files_in(&store.join(DIR))
        .iter()
        .filter_map(|dir| Some(dir.file_name()?.to_str()?.into()))
        .collect()
}

/// Without those that are still being written.
fn files_in(dir: &Path) -> Vec<PathBuf> {
    let is_hidden =
        |file: &PathBuf| file.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
    within(dir.into()).filter(|file| !is_hidden(file)).collect()
}

/// Also returns the files that were read.
fn read_dir(dir: &Path) -> (FindResults, Vec<PathBuf>) {
    let (mut all, mut read) = (FindResults::default(), Vec::new());
    for _ in 0..MAX_LISTINGS {
        let mut is_complete = true;
        for file in files_in(dir) {
            match fs::read(&file).map(|bytes| FindResults::from_bytes(&bytes)) {
                Ok(Some(results)) => {
                    all.merge(results);
                    read.push(file);
                }
                // Another writer has merged it into a file that the listing may lack.
                Err(error) if error.kind() == io::ErrorKind::NotFound => is_complete = false,
                _ => {}
            }
        }
        if is_complete {
            break;
        }
    }
    (all, read)
}
