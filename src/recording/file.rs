//! The file that `run --record` writes: one JSON line per entry, with a blob's bytes after its
//! line.
//!
//! Entries are appended whole, so the recording of a killed run is still usable.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Error;
use crate::deps::Manifest;
use crate::engine::{Overlay, Request};
use crate::job::{Compiler, Environment, Job, Outcome, Output, Record, same_data};
use crate::toolchain::own_variables;
use crate::util::container::{BadHeader, Format, json_line, read_line};
use crate::util::write::PRIVATE_MODE;
use crate::util::{Digest, Text};

pub const FORMAT: Format = Format { magic: "comgr-sandbox recording ", version: 1 };
const MAX_LINE: u64 = 64 << 20;
const MAX_BLOB: u64 = 2 << 30;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Entry {
    /// The variables that `run` itself had.
    Environment(Environment),
    /// A zstd frame of this length follows.
    Blob {
        digest: Digest,
        length: u64,
    },
    Step(Box<Step>),
}

/// One intercepted call.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub job: Job,
    #[serde(rename = "working_folder")]
    pub working_dir: Text,
    /// The position of the step whose results are this one's inputs. Those then have no blobs.
    pub parent: Option<usize>,
    pub results: Vec<Output>,
    pub outcome: String,
    pub duration: Duration,
    pub compiler: Option<Compiler>,
    /// The files that only a captured program had, such as a header that it wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overlay: Option<Manifest>,
}

/// How a call ended.
pub struct Answer<'a> {
    pub results: Vec<Output>,
    pub outcome: &'a Outcome,
    pub duration: Duration,
    pub compiler: &'a Compiler,
}

impl<'a> From<&'a Record> for Answer<'a> {
    fn from(record: &'a Record) -> Self {
        let Record { outcome, duration, compiler, .. } = record;
        let results = record.results().cloned().collect();
        Self { results, outcome, duration: *duration, compiler }
    }
}

pub struct Recorder {
    path: Text,
    state: Mutex<State>,
}

struct State {
    /// The file, or the first error in writing it.
    file: io::Result<File>,
    written: HashSet<Digest>,
    results: Vec<Vec<Output>>,
    chains: usize,
}

impl Recorder {
    /// Replaces only a file that is a recording itself.
    pub fn create(path: &Path) -> Result<Self, Error> {
        if path.is_file() && !FORMAT.may_replace(path) {
            return Err(Error::BadRecording {
                path: path.into(),
                defect: "is not a recording, and would be overwritten",
            });
        }
        let unwritable = |source| Error::Unwritable { path: path.into(), source };
        // It will hold the user's sources.
        let file =
            File::options().write(true).create(true).truncate(true).mode(PRIVATE_MODE).open(path);
        let mut file = file.map_err(unwritable)?;
        file.write_all(&FORMAT.header()).map_err(unwritable)?;
        let state =
            State { file: Ok(file), written: HashSet::new(), results: Vec::new(), chains: 0 };
        Ok(Self { path: path.into(), state: state.into() })
    }

    pub fn add(&self, request: &Request, overlay: &Overlay, answer: Answer) {
        let state = &mut *self.state.lock();
        let job = request.job.clone();
        let working_dir = Text::from(&request.working_dir);
        if !state.written.insert(Digest::of_value(&(&job, &working_dir, &overlay.manifest))) {
            return;
        }
        let parent = state.results.iter().rposition(|results| same_data(results, &job.inputs));
        let mut inherited = own_variables();
        inherited.retain(|name, _| job.environment.contains_key(name));
        let mut bytes = Vec::new();
        if !inherited.is_empty() && state.written.insert(Digest::of_value(&inherited)) {
            bytes.extend(json_line(&Entry::Environment(inherited)));
        }
        let inputs = job.inputs.iter().filter(|_| parent.is_none()).map(|it| it.content);
        let files = overlay.manifest.files().map(|(_, digest)| digest);
        for digest in inputs.chain(files).filter(|it| state.written.insert(*it)) {
            let content = request.contents.get(&digest).or(overlay.contents.get(&digest));
            let content = content.expect("a request and an overlay hold their files");
            let frame =
                zstd::bulk::compress(content, 3).expect("compressing in memory does not fail");
            bytes.extend(json_line(&Entry::Blob { digest, length: frame.len() as u64 }));
            bytes.extend(frame);
        }
        let Answer { results, outcome, duration, compiler } = answer;
        state.results.push(results.clone());
        state.chains += usize::from(parent.is_none());
        let (outcome, compiler) = (outcome.name().into(), Some(compiler.clone()));
        let overlay = (!overlay.is_empty()).then(|| overlay.manifest.clone());
        let step = Step { job, working_dir, parent, results, outcome, duration, compiler, overlay };
        bytes.extend(json_line(&Entry::Step(step.into())));
        if let Ok(Err(error)) = state.file.as_mut().map(|file| file.write_all(&bytes)) {
            state.file = Err(error);
        }
    }

    /// The distinct calls so far, and how many of them began a chain.
    pub fn counts(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.results.len(), state.chains)
    }

    /// Returns the count of calls.
    pub fn finish(&self) -> Result<usize, Error> {
        let State { file, results, .. } = &mut *self.state.lock();
        let file = std::mem::replace(file, Err(io::ErrorKind::BrokenPipe.into()));
        file.map(|_| results.len())
            .map_err(|source| Error::Unwritable { path: self.path.clone(), source })
    }
}

pub struct Recording {
    pub steps: Vec<Step>,
    pub environment: Environment,
    /// Whether it ends in the middle of an entry.
    pub is_cut_off: bool,
    path: Text,
    file: File,
    blobs: HashMap<Digest, (u64, u64)>,
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = File::open(path);
        Self::read(
            file.map_err(|source| Error::Unreadable { path: path.into(), source })?,
            path.into(),
        )
    }

    /// From the file's position to its end. `path` names it in messages.
    pub fn read(file: File, path: Text) -> Result<Self, Error> {
        let unreadable = |source| Error::Unreadable { path: path.clone(), source };
        let bad = |defect| Error::BadRecording { path: path.clone(), defect };
        let size = file.metadata().map_err(unreadable)?.len();
        let mut reader = BufReader::new(&file);
        let header = read_line(&mut reader, 64).map_err(unreadable)?;
        FORMAT.check_header(&header).map_err(|header| match header {
            BadHeader::Newer => bad("was written by a newer comgr-sandbox"),
            BadHeader::Foreign => bad("is not a recording; make one with `run --record`"),
        })?;
        let mut steps = Vec::new();
        let mut environment = Environment::new();
        let mut blobs = HashMap::new();
        let is_cut_off = loop {
            let line = read_line(&mut reader, MAX_LINE).map_err(unreadable)?;
            if !line.ends_with(b"\n") {
                break !line.is_empty();
            }
            match serde_json::from_slice(&line).map_err(|_| bad("is damaged"))? {
                Entry::Environment(own) => environment.extend(own),
                Entry::Blob { digest, length } => {
                    let start = reader.stream_position().map_err(unreadable)?;
                    if length > size.saturating_sub(start) {
                        break true;
                    }
                    blobs.insert(digest, (start, length));
                    reader.seek_relative(length as i64).map_err(unreadable)?;
                }
                Entry::Step(step) if step.is_plausible(steps.len()) => steps.push(*step),
                Entry::Step(_) => return Err(bad("is damaged")),
            }
        };
        Ok(Self { steps, environment, is_cut_off, path, file, blobs })
    }

    pub fn blob(&self, digest: Digest) -> Result<Vec<u8>, Error> {
        let read = |&(start, length): &(u64, u64)| {
            let mut frame = vec![0; length as usize];
            let mut bytes = Vec::new();
            self.file.read_exact_at(&mut frame, start).ok()?;
            zstd::Decoder::new(&frame[..]).ok()?.take(MAX_BLOB).read_to_end(&mut bytes).ok()?;
            (Digest::of(&bytes) == digest).then_some(bytes)
        };
        self.blobs
            .get(&digest)
            .and_then(read)
            .ok_or(Error::BadRecording { path: self.path.clone(), defect: "is damaged" })
    }
}

impl Step {
    fn is_plausible(&self, position: usize) -> bool {
        self.job.is_plausible()
            && self.job.actions.len() == 1
            && self.job.inputs.iter().all(|input| input.path.is_none())
            && self.parent.is_none_or(|parent| parent < position)
            && self.overlay.as_ref().is_none_or(Manifest::is_plausible)
    }
}
