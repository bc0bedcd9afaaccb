//! The paths that a compile accessed, and their state at the time.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, Metadata, OpenOptions};
use std::hash::Hash;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::util::file_system::is_on_local_disk;
use crate::util::{Digest, Text};

/// Far longer than the kernel leaves a page dirty, which is half a minute by default.
const WRITTEN_BACK: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    #[serde(rename = "observations")]
    pub dependencies: Vec<Dependency>,
    /// Why the dependencies do not determine the outcome. Such a job is never a hit.
    #[serde(rename = "gap")]
    pub uncacheable: Option<Uncacheable>,
    /// The variables that the compiler asked for. Those that were set are in the job.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub variables: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dependency {
    /// As the compiler spelled it.
    pub path: Text,
    #[serde(rename = "question")]
    pub op: FileOp,
    #[serde(rename = "answer")]
    pub state: FileState,
    /// The index of an earlier dependency that is the same file or directory. `#pragma once` and
    /// the header search distinguish a link from a copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_as: Option<usize>,
    /// Set for a file that need not be hashed again while its stat is unchanged.
    #[serde(rename = "stamp", default, skip_serializing_if = "Option::is_none")]
    pub stat: Option<FileStat>,
    /// Whether clang's driver asked, or chose this device library. All that comes of such a
    /// dependency shows in the commands that the driver gives.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_driver: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileOp {
    Stat,
    Read,
    List,
    Resolve,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
pub enum FileState {
    #[display("absent")]
    Absent,
    #[display("unreadable")]
    Denied,
    #[serde(rename = "folder")]
    #[display("a directory")]
    Dir,
    /// A regular file that was not read.
    #[display("a file")]
    File,
    #[display("a file with hash {}", _0.short())]
    Content(Digest),
    #[display("a listing with hash {}", _0.short())]
    Listing(Digest),
    #[display("a path to {_0}")]
    RealPath(Text),
    /// A device, a pipe, or a transient error.
    #[display("a special file")]
    Unstable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum Uncacheable {
    #[error("it uses the date or the time")]
    Clock,
    #[error("{0} changed during the compile, or is not a regular file")]
    Unstable(Text),
    #[error("the compiler used {0}, whose effects are not tracked")]
    Untracked(String),
    #[error("it writes other files besides its result")]
    SideOutputs,
}

/// The `stat` fields that reveal nearly any change to a file without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileStat {
    identity: (u64, u64),
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl FileStat {
    pub fn of(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::from)
    }

    /// None unless [`Self::can_replace_hash`].
    pub fn trusted(path: &Path) -> Option<Self> {
        Self::of(path).filter(|stat| stat.can_replace_hash(path))
    }

    /// Whether any later change of this file's content must change its stat.
    ///
    /// A write through a mapping updates the times only if its page is clean, which it is again once
    /// it has been written to disk. In memory that never happens, and a network file system may show
    /// another host's edit late.
    pub fn can_replace_hash(&self, path: &Path) -> bool {
        self.is_older_than(WRITTEN_BACK) && is_on_local_disk(path)
    }

    /// Whether any further `write` must change this stat. Two edits within one tick of the file
    /// system's clock leave the same times, and whole seconds indicate a coarse clock.
    pub fn is_stable(&self) -> bool {
        self.is_older_than(Duration::from_millis(if self.changed.1 == 0 { 2_000 } else { 20 }))
    }

    fn is_older_than(&self, age: Duration) -> bool {
        let (seconds, nanoseconds) = self.changed;
        let changed = UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        SystemTime::now() > changed + age
    }
}

impl From<&Metadata> for FileStat {
    fn from(metadata: &Metadata) -> Self {
        Self {
            identity: (metadata.dev(), metadata.ino()),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl From<&rustix::fs::Stat> for FileStat {
    fn from(stat: &rustix::fs::Stat) -> Self {
        Self {
            identity: (stat.st_dev, stat.st_ino),
            size: stat.st_size as u64,
            modified: (stat.st_mtime, stat.st_mtime_nsec as i64),
            changed: (stat.st_ctime, stat.st_ctime_nsec as i64),
        }
    }
}

impl FileOp {
    /// Queries the file system. Workers use this to record a state, and lookups use it to check
    /// one.
    pub fn query(self, path: &Path) -> (FileState, Option<FileStat>) {
        match fs::metadata(path) {
            Ok(metadata) => {
                let state = self.query_existing(path, &metadata).unwrap_or_else(FileState::from);
                (state, Some(FileStat::from(&metadata)))
            }
            Err(error) => (error.into(), None),
        }
    }

    fn query_existing(self, path: &Path, metadata: &Metadata) -> io::Result<FileState> {
        Ok(match self {
            Self::Resolve => FileState::RealPath(fs::canonicalize(path)?.into()),
            Self::List if metadata.is_dir() => {
                let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().into()));
                let mut names = names.collect::<io::Result<Vec<Text>>>()?;
                names.sort();
                FileState::Listing(Digest::of_value(&names))
            }
            _ if metadata.is_dir() => FileState::Dir,
            Self::Read if metadata.is_file() => {
                // Do not block if the file has just been replaced by a pipe.
                let file =
                    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
                FileState::Content(Digest::of_reader(file)?)
            }
            _ if metadata.is_file() => FileState::File,
            _ => FileState::Unstable,
        })
    }
}

impl From<io::Error> for FileState {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Self::Absent,
            ErrorKind::PermissionDenied => Self::Denied,
            _ => Self::Unstable,
        }
    }
}

/// Computes [`Dependency::same_as`] for dependencies given in order. `F` identifies a file.
#[derive(Default)]
pub struct Aliases<F = (u64, u64)>(HashMap<F, usize>);

impl<F: Eq + Hash> Aliases<F> {
    pub fn note_file(&mut self, index: usize, file: F) -> Option<usize> {
        let first = *self.0.entry(file).or_insert(index);
        (first != index).then_some(first)
    }
}

impl Aliases {
    pub fn note(&mut self, index: usize, stat: Option<FileStat>) -> Option<usize> {
        self.note_file(index, stat?.identity)
    }
}

impl Manifest {
    /// Validates a manifest that was read from a file.
    pub fn is_plausible(&self) -> bool {
        let mut dependencies = self.dependencies.iter().enumerate();
        dependencies.all(|(index, it)| it.same_as.is_none_or(|first| first < index))
    }

    /// The manifest without the stats, which only speed up checking it.
    pub fn without_stats(&self) -> Self {
        let dependencies =
            self.dependencies.iter().map(|it| Dependency { stat: None, ..it.clone() });
        let (uncacheable, variables) = (self.uncacheable.clone(), self.variables.clone());
        Self { dependencies: dependencies.collect(), uncacheable, variables }
    }

    /// Adds the `wanted` dependencies of another compile whose result this one used.
    pub fn include(
        &mut self,
        other: &Self,
        wanted: impl Fn(&Dependency) -> bool,
        working_dir: &Path,
    ) {
        let identity = |it: &Dependency| (it.op, it.path.clone(), it.state.clone(), it.by_driver);
        let mut seen: HashSet<_> = self.dependencies.iter().map(identity).collect();
        let new = other.dependencies.iter().filter(|it| wanted(it) && seen.insert(identity(it)));
        self.dependencies.extend(new.cloned());
        self.variables.extend(other.variables.iter().cloned());
        let mut aliases = Aliases::default();
        for (index, dependency) in self.dependencies.iter_mut().enumerate() {
            let stat = (dependency.state != FileState::Absent)
                .then(|| FileStat::of(&working_dir.join(dependency.path.as_path())));
            dependency.same_as = aliases.note(index, stat.flatten());
        }
    }

    /// The caller's variables that the compiler asked for, and that its job did not pass.
    pub fn unpassed(
        &self,
        passed: &BTreeMap<String, Text>,
        callers: &BTreeMap<String, Text>,
    ) -> BTreeMap<String, Text> {
        let lacking = self.variables.iter().filter(|name| !passed.contains_key(*name));
        lacking.filter_map(|name| Some((name.clone(), callers.get(name)?.clone()))).collect()
    }

    /// The files that the driver's commands found, each with its digest if they read it.
    pub fn found_files(&self) -> BTreeMap<&Text, Option<Digest>> {
        let mut found = BTreeMap::new();
        for dependency in self.dependencies.iter().filter(|it| !it.by_driver) {
            match dependency.state {
                FileState::Content(digest) => _ = found.insert(&dependency.path, Some(digest)),
                FileState::File => _ = found.entry(&dependency.path).or_default(),
                _ => {}
            }
        }
        found
    }

    /// Every file that was read, with its content's digest.
    pub fn files(&self) -> impl Iterator<Item = (&Text, Digest)> {
        self.dependencies.iter().filter_map(|dependency| match dependency.state {
            FileState::Content(digest) => Some((&dependency.path, digest)),
            _ => None,
        })
    }
}
