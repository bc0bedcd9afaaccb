//! Reads what a run has left: MIOpen's scratch cache names a recorded call under each of its keys.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::run::Run;
use super::settings::{CACHE_DIR, MIOPEN_FILE, UNSUPPORTED_DIR};
use super::stage::Stage;
use super::{Device, Error};
use crate::intercept::Bypass;
use crate::miopen::{
    CapturedKey, CapturedMiopen, Consumer, Description, Key, Miopen, cache_files, write_capture,
    written_objects,
};
use crate::recording::{Chain, Recording};
use crate::toolchain::{entries_named, library_hashes};
use crate::util::{Digest, Text, cannot, counted};

pub const RECORDING: &str = "calls";
const ASSEMBLY_VARIABLE: &str = "MIOPEN_DEBUG_GCN_ASM_KERNELS";

pub struct Harvest {
    pub description: Description,
    /// Compiles that are not MIOpen's.
    pub other_compiles: usize,
    /// Keys whose objects came from no recorded compile.
    left_out: Vec<Key>,
    pub stage: Stage,
    /// The functions of HIP that the program called, and that the null runtime lacks.
    pub unsupported: Vec<Text>,
    pub bypasses: Vec<Bypass>,
    recording: File,
}

impl Harvest {
    pub(super) fn of(run: &Run, second: Option<&Run>, device: &Device) -> Result<Self, Error> {
        let dir = run.dir.path();
        run.supervisor.handler.recorder.iter().try_for_each(|it| it.finish().map(drop))?;
        let recording = Recording::open(&dir.join(RECORDING))?;
        let mut makers = HashMap::new();
        for (position, step) in recording.steps.iter().enumerate() {
            makers.extend(step.results.iter().map(|output| (output.content, position)));
        }
        let (cache, objects) = cached_objects(dir)?;
        let again = second
            .map(|run| cached_objects(run.dir.path()))
            .transpose()?
            .map(|(_, objects)| objects);
        let mut keys = Vec::new();
        let mut left_out = Vec::new();
        for (key, object) in &objects {
            let is_whole = |step: &usize| Chain::ending_in(&recording, *step).starts_from_source();
            match makers.get(object).copied().filter(is_whole) {
                Some(step) => {
                    let is_unstable = again
                        .as_ref()
                        .map_or(key.is_unstable(), |again| differs(key, &objects, again));
                    keys.push(CapturedKey { key: key.clone(), step, is_unstable });
                }
                None => left_out.push(key.clone()),
            }
        }
        let mark = fs::read(dir.join(MIOPEN_FILE)).unwrap_or_default();
        let mut entries = mark.split_str("\0").filter(|entry| !entry.is_empty());
        let miopen = entries.next().map(|library| {
            let (version, hip) = Consumer::of_library(Text::from(library).as_path())
                .map(|it| (it.version, it.hip))
                .unzip();
            CapturedMiopen { library: library.into(), version, hip: hip.flatten() }
        });
        let variables = entries.filter_map(|entry| entry.split_once_str("="));
        let variables =
            variables.map(|(name, value)| (name.to_str_lossy().into(), value.into())).collect();
        let description = Description {
            arch: device.target.clone(),
            cus: device.cus,
            miopen,
            cache,
            variables,
            libraries: library_hashes(&run.supervisor.handler.captured_libraries()),
            keys,
        };
        let unsupported = entries_named(&dir.join(UNSUPPORTED_DIR), "");
        Ok(Self {
            stage: Stage::reached(dir, description.miopen.is_some()),
            other_compiles: description.other_chains(&recording).len(),
            description,
            left_out,
            unsupported: unsupported
                .iter()
                .filter_map(|it| Some(it.file_name()?.to_owned().into()))
                .collect(),
            bypasses: run.supervisor.tally().bypasses.keys().cloned().collect(),
            recording: File::open(dir.join(RECORDING))
                .map_err(cannot("read the recorded calls"))?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.description.keys.is_empty() && self.other_compiles == 0
    }

    /// What the capture lacks.
    pub fn warnings(&self) -> Vec<String> {
        let left_out = self.left_out.first().map(|key| {
            format!(
                "leaving out {} that MIOpen did not compile through comgr, such as {}",
                counted(self.left_out.len(), "kernel"),
                Text::from(key.source_name())
            )
        });
        let bypassed =
            self.bypasses.iter().map(|why| format!("a call to comgr was not captured: {why}"));
        left_out.into_iter().chain(bypassed).collect()
    }

    /// A likely cause of MIOpen's errors, and its remedy.
    pub fn missing_assembly(&self) -> Option<String> {
        let library = &self.description.miopen.as_ref()?.library;
        let is_off = self.description.variables.get(ASSEMBLY_VARIABLE).is_some_and(|it| it == "0");
        (!is_off && Miopen::lacks_assembly(library.as_path())).then(|| {
            format!(
                "{library} was packaged without its assembly kernels, and fails where it would use one; set \
                 {ASSEMBLY_VARIABLE}=0, here and for the real run"
            )
        })
    }

    pub fn write(&self, file: impl Write) -> io::Result<()> {
        write_capture(file, &self.description, &self.recording)
    }
}

/// The cache's path as MIOpen chose it, and the digest of each key's object.
fn cached_objects(dir: &Path) -> Result<(Option<PathBuf>, BTreeMap<Key, Digest>), Error> {
    let dir = dir.join(CACHE_DIR);
    let mut used = Vec::new();
    for file in cache_files(&dir).unwrap_or_default() {
        let objects = written_objects(&file)?;
        used.extend(
            (!objects.is_empty())
                .then(|| (file.strip_prefix(&dir).ok().map(PathBuf::from), objects)),
        );
    }
    match &used[..] {
        [(Some(one), _), (Some(other), _), ..] => {
            Err(Error::Miopen(crate::miopen::Error::Usage(format!(
                "the command uses two MIOpens or two GPUs ({} and {}); capture each by itself",
                Text::from(&**one),
                Text::from(&**other)
            ))))
        }
        _ => Ok(used.pop().unwrap_or_default()),
    }
}

/// A run that was stopped earlier only lacks keys. If each has one of this kernel that the other
/// lacks, they asked for different things.
fn differs(key: &Key, first: &BTreeMap<Key, Digest>, second: &BTreeMap<Key, Digest>) -> bool {
    !second.contains_key(key)
        && second.keys().any(|other| other.name == key.name && !first.contains_key(other))
}
