//! What a compile asked of the file system, and what it was told.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::util::{Digest, Text};

/// A smaller file is always read, since that is surer and costs little.
const LARGE_FILE: u64 = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub observations: Vec<Observation>,
    /// Why the observations do not decide the outcome. Such a job is never a hit.
    pub gap: Option<Gap>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    /// As the compiler spelled it.
    pub path: Text,
    pub question: Question,
    pub answer: Answer,
    /// The first observation of this very file or folder, if this is not it. `#pragma once` and
    /// the header search tell a link from a copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_as: Option<usize>,
    /// Of a large file, which need not be read again while it has this stamp.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Question {
    Stat,
    Read,
    List,
    Resolve,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    Absent,
    Denied,
    Folder,
    /// A regular file that was not read.
    File,
    Content(Digest),
    Listing(Digest),
    RealPath(Text),
    /// A device or a pipe, or an error that may not come again.
    Unstable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum Gap {
    #[error("it uses the date or the time")]
    Clock,
    #[error("{0} changed during the compile, or is not a regular file")]
    Unstable(Text),
    #[error("the compiler used {0}, whose effects are not tracked")]
    Untracked(String),
}

/// What `stat` says of a file, enough to notice nearly any change without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    identity: (u64, u64),
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::from)
    }

    /// None unless [`Self::may_stand_for_content`].
    pub fn lasting(path: &Path) -> Option<Self> {
        Self::of(path).filter(Self::may_stand_for_content)
    }

    /// Whether the file is large enough to be known by this stamp, and old enough.
    pub fn may_stand_for_content(&self) -> bool {
        self.size >= LARGE_FILE && self.is_settled()
    }

    /// Whether any further edit must change this stamp. Two edits in one tick of the file
    /// system's clock leave the same times, and whole seconds betray a coarse clock.
    pub fn is_settled(&self) -> bool {
        let (seconds, nanoseconds) = self.changed;
        let tick = Duration::from_millis(if nanoseconds == 0 { 2_000 } else { 20 });
        let changed = UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        SystemTime::now() > changed + tick
    }
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        Self {
            identity: (metadata.dev(), metadata.ino()),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl Question {
    /// Asks the file system now. Workers record with this and lookups check with it.
    pub fn ask(self, path: &Path) -> (Answer, Option<Stamp>) {
        match fs::metadata(path) {
            Ok(metadata) => {
                let answer = self.ask_existing(path, &metadata).unwrap_or_else(Answer::from);
                (answer, Some(Stamp::from(&metadata)))
            }
            Err(error) => (error.into(), None),
        }
    }

    fn ask_existing(self, path: &Path, metadata: &Metadata) -> io::Result<Answer> {
        Ok(match self {
            Self::Resolve => Answer::RealPath(fs::canonicalize(path)?.into()),
            Self::List if metadata.is_dir() => {
                let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().into()));
                let mut names = names.collect::<io::Result<Vec<Text>>>()?;
                names.sort();
                Answer::Listing(Digest::of_value(&names))
            }
            _ if metadata.is_dir() => Answer::Folder,
            Self::Read if metadata.is_file() => {
                // Should the file have just become a pipe, opening it must not wait.
                let file =
                    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
                Answer::Content(Digest::of_reader(file)?)
            }
            _ if metadata.is_file() => Answer::File,
            _ => Answer::Unstable,
        })
    }
}

impl From<io::Error> for Answer {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Self::Absent,
            ErrorKind::PermissionDenied => Self::Denied,
            _ => Self::Unstable,
        }
    }
}

/// Works out [`Observation::same_as`] for observations taken in order.
#[derive(Default)]
pub struct Aliases(HashMap<(u64, u64), usize>);

impl Aliases {
    pub fn note(&mut self, index: usize, stamp: Option<Stamp>) -> Option<usize> {
        let first = *self.0.entry(stamp?.identity).or_insert(index);
        (first != index).then_some(first)
    }
}

impl Manifest {
    /// What the compiler learned, without how to check it quickly.
    pub fn without_stamps(&self) -> Self {
        let observations =
            self.observations.iter().map(|it| Observation { stamp: None, ..it.clone() });
        Self { observations: observations.collect(), gap: self.gap.clone() }
    }

    /// Adds what another compile asked, whose result this one has used.
    pub fn include(&mut self, other: &Self, working_folder: &Path) {
        let mut seen: HashSet<_> = self
            .observations
            .iter()
            .map(|it| (it.question, it.path.clone(), it.answer.clone()))
            .collect();
        let new = other
            .observations
            .iter()
            .filter(|it| seen.insert((it.question, it.path.clone(), it.answer.clone())));
        self.observations.extend(new.cloned());
        let mut aliases = Aliases::default();
        for (index, observation) in self.observations.iter_mut().enumerate() {
            let stamp = (observation.answer != Answer::Absent)
                .then(|| Stamp::of(&working_folder.join(observation.path.as_path())));
            observation.same_as = aliases.note(index, stamp.flatten());
        }
    }

    /// Whether the two got the same answer to each question that both asked.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let answers: HashMap<_, _> =
            self.observations.iter().map(|it| ((it.question, &it.path), &it.answer)).collect();
        let agrees = |it: &Observation| {
            answers.get(&(it.question, &it.path)).is_none_or(|own| **own == it.answer)
        };
        other.observations.iter().all(agrees)
    }

    /// Every file that was read, with its content's digest.
    pub fn files(&self) -> impl Iterator<Item = (&Text, Digest)> {
        self.observations.iter().filter_map(|observation| match observation.answer {
            Answer::Content(digest) => Some((&observation.path, digest)),
            _ => None,
        })
    }
}
