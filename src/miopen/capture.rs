//! The file that `capture` writes: a header line, a JSON line that describes the GPU and MIOpen's keys,
//! a recording, and a last line with the SHA-256 of all before it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::num::NonZeroU32;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Error, Gpu, Key, Version};
use crate::engine::Port;
use crate::job::{Compiler, HipVersion, Job, Target};
use crate::recording::{Chain, Recording, chains, is_placeholder};
use crate::util::container::{BadHeader, Format, json_line, read_line};
use crate::util::{Contents, Digest, Text, counted};

pub const FORMAT: Format = Format { magic: "comgr-sandbox capture ", version: 1 };
const MAX_SIZE: u64 = 4 << 30;
const MAX_DESCRIPTION: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub arch: Target,
    pub cus: NonZeroU32,
    pub miopen: Option<CapturedMiopen>,
    /// The path that MIOpen gave its cache, below `MIOPEN_CUSTOM_CACHE_DIR`.
    pub cache: Option<PathBuf>,
    /// The `MIOPEN_*` variables that the keys were chosen under.
    pub variables: BTreeMap<String, Text>,
    /// The hashes of comgr and of the libraries that it loaded, to name one that differs.
    #[serde(default)]
    pub libraries: BTreeMap<String, Digest>,
    pub keys: Vec<CapturedKey>,
}

#[derive(Serialize, Deserialize)]
pub struct CapturedMiopen {
    pub library: Text,
    pub version: Option<Version>,
    pub hip: Option<HipVersion>,
}

#[derive(Serialize, Deserialize)]
pub struct CapturedKey {
    pub key: Key,
    /// The position in the recording of the call whose result MIOpen stored.
    pub step: usize,
    /// Whether it changes from run to run.
    pub is_unstable: bool,
}

pub struct Capture {
    pub path: Text,
    pub description: Description,
    pub recording: Recording,
    steps: HashMap<Key, usize>,
    /// Our copy, without its last line.
    file: File,
    /// MIOpen passes the same headers to every kernel.
    unpacked: Mutex<Contents>,
}

fn last_line(digest: Digest) -> Vec<u8> {
    json_line(&serde_json::json!({ "end": digest }))
}

pub fn write_capture(
    mut file: impl Write,
    description: &Description,
    mut recording: impl Read + Seek,
) -> io::Result<()> {
    let start = [FORMAT.header(), json_line(description)].concat();
    recording.rewind()?;
    let digest = Digest::of_reader(start.chain(&mut recording))?;
    recording.rewind()?;
    io::copy(&mut start.chain(recording).chain(&last_line(digest)[..]), &mut file).map(drop)
}

impl Capture {
    /// Works on a copy, since the input may be a stream, or be replaced during a long build.
    pub fn read(input: impl Read, path: Text) -> Result<Self, Error> {
        let unreadable = |source| Error::Unreadable { path: path.clone(), source };
        let bad = |defect| Error::bad_input(path.clone(), defect);
        let damaged =
            || bad("is a capture that is truncated or damaged; copy it again, or capture again");
        let mut input = BufReader::new(input);
        let header = read_line(&mut input, 64).map_err(unreadable)?;
        FORMAT.check_header(&header).map_err(|defect| match defect {
            BadHeader::Newer => bad("was written by a newer comgr-sandbox"),
            BadHeader::Foreign if header.ends_with(b"\n") => {
                bad("is not a capture; a recording is for `build --replay`, and a bundle for `cache import`")
            }
            BadHeader::Foreign => damaged(),
        })?;
        let mut file =
            tempfile::tempfile().map_err(|error| Error::unwritable(std::env::temp_dir(), error))?;
        let size =
            io::copy(&mut header.chain(input).take(MAX_SIZE), &mut file).map_err(unreadable)?;
        if size == MAX_SIZE {
            return Err(bad("is larger than 4 GiB, the limit of a capture"));
        }
        let mut last = last_line(Digest([0; 32]));
        let end = size.checked_sub(last.len() as u64).ok_or_else(damaged)?;
        file.read_exact_at(&mut last, end).and_then(|()| file.set_len(end)).map_err(unreadable)?;
        if last
            != last_line(file.rewind().and_then(|()| Digest::of_reader(&file)).map_err(unreadable)?)
        {
            return Err(damaged());
        }

        file.seek(SeekFrom::Start(header.len() as u64)).map_err(unreadable)?;
        let line = read_line(BufReader::new(&file), MAX_DESCRIPTION).map_err(unreadable)?;
        let description: Description = serde_json::from_slice(&line).map_err(|_| damaged())?;
        file.seek(SeekFrom::Start((header.len() + line.len()) as u64)).map_err(unreadable)?;
        let recording = Recording::read(file.try_clone().map_err(unreadable)?, path.clone());
        let recording = recording.ok().filter(|it| description.fits(it)).ok_or_else(damaged)?;
        let steps = description.keys.iter().map(|it| (it.key.clone(), it.step)).collect();
        Ok(Self { path, description, recording, steps, file, unpacked: Mutex::default() })
    }

    pub fn copy_to(&self, path: &Path) -> io::Result<()> {
        let mut own = &self.file;
        own.rewind()?;
        let last = last_line(Digest::of_reader(own)?);
        own.rewind()?;
        io::copy(&mut own.chain(&last[..]), &mut File::create(path)?).map(drop)
    }

    /// Those that the program used.
    pub fn compilers(&self) -> impl Iterator<Item = &Compiler> {
        self.recording.steps.iter().filter_map(|step| step.compiler.as_ref())
    }

    /// Whether its code runs on that GPU, and belongs in its cache.
    pub fn is_for(&self, gpu: &Gpu) -> bool {
        let arch = &self.description.arch;
        arch.runs_on(&gpu.running_target())
            && (arch.xnack == Some(true)) == (gpu.target.xnack == Some(true))
    }

    pub fn has(&self, key: &Key) -> bool {
        self.steps.contains_key(key)
    }

    /// The calls that MIOpen made for one of the keys, as one job.
    pub(super) fn job(&self, key: &Key, port: &Port) -> Result<(Job, Contents), Error> {
        let chain = Chain::ending_in(&self.recording, self.steps[key]);
        let mut contents = self.inputs(key)?;
        Ok((port.job(chain.job(), chain.compiler(), &mut contents)?, contents))
    }

    pub(super) fn inputs(&self, key: &Key) -> Result<Contents, Error> {
        let inputs = Chain::ending_in(&self.recording, self.steps[key]).job().inputs;
        let mut unpacked = self.unpacked.lock();
        for input in &inputs {
            if unpacked.get(&input.content).is_none() {
                let bytes =
                    Some(self.recording.blob(input.content)?).filter(|it| !is_placeholder(it));
                unpacked.add_hashed(
                    input.content,
                    bytes.ok_or(crate::recording::Error::Placeholder)?.into(),
                );
            }
        }
        Ok(unpacked.only(inputs.iter().map(|input| input.content)))
    }

    /// The compiles that are not MIOpen's.
    pub fn other_chains(&self) -> Vec<Chain<'_>> {
        self.description.other_chains(&self.recording)
    }
}

impl Description {
    pub fn unstable_keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().filter(|it| it.is_unstable).map(|it| &it.key)
    }

    pub fn unstable_warning(&self) -> Option<String> {
        let names = BTreeSet::from_iter(self.unstable_keys().map(Key::source_name));
        (!names.is_empty()).then(|| {
            format!(
                "{} will miss, because MIOpen's options differ from run to run: {}",
                counted(self.unstable_keys().count(), "key"),
                Text::from(Vec::from_iter(names).join(", "))
            )
        })
    }

    pub fn other_chains<'a>(&self, recording: &'a Recording) -> Vec<Chain<'a>> {
        let of_keys: HashSet<usize> = self.keys.iter().map(|key| key.step).collect();
        chains(recording).into_iter().filter(|chain| !of_keys.contains(&chain.end)).collect()
    }

    /// A checksum does not keep out a file that was made to mislead.
    fn fits(&self, recording: &Recording) -> bool {
        let stays_inside = |path: &PathBuf| {
            path.components().all(|part| matches!(part, Component::Normal(_)))
                && path.components().count() <= 2
                && path.extension().is_some_and(|extension| extension == "ukdb")
        };
        let version = self.miopen.as_ref().and_then(|miopen| miopen.version.as_ref());
        !recording.is_cut_off
            && self.keys.iter().all(|key| key.step < recording.steps.len())
            && self.cache.as_ref().map_or(self.keys.is_empty(), stays_inside)
            && version.is_none_or(|version| Version::parse(version.dir_name()).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::Index;

    const SAMPLE: &[u8] = include_bytes!("../../corpus/formats/capture-1/kernels.capture");

    fn read(bytes: &[u8]) -> Result<Capture, Error> {
        Capture::read(bytes, "sample".into())
    }

    fn body() -> &'static [u8] {
        &SAMPLE[..SAMPLE.len() - last_line(Digest([0; 32])).len()]
    }

    fn sealed(body: &[u8]) -> Vec<u8> {
        [body, &last_line(Digest::of(body))].concat()
    }

    #[test]
    fn a_copy_is_the_same_file() {
        let copy = tempfile::NamedTempFile::new().unwrap();
        read(SAMPLE).unwrap().copy_to(copy.path()).unwrap();
        assert!(std::fs::read(copy.path()).unwrap() == SAMPLE);
    }

    #[test]
    fn the_cache_cannot_be_outside_the_output() {
        for (path, is_taken) in
            [("v/a.ukdb", true), ("../a.ukdb", false), ("/a.ukdb", false), (".profile", false)]
        {
            let own = read(SAMPLE).unwrap().description.cache.unwrap();
            let edited = bstr::ByteSlice::replacen(body(), own.to_str().unwrap(), path, 1);
            assert_eq!(read(&sealed(&edited)).is_ok(), is_taken, "{path}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_cut_or_changed_byte_is_refused(at: Index, change in 1..=255_u8) {
            let at = at.index(SAMPLE.len());
            let mut changed = SAMPLE.to_vec();
            changed[at] ^= change;
            for bytes in [&SAMPLE[..at], &changed] {
                prop_assert!(matches!(read(bytes), Err(Error::BadInput { .. })), "at {}", at);
            }
        }

        #[test]
        fn a_file_with_a_right_checksum_gives_no_other_source(at: Index, byte in b' '..=b'z') {
            let mut changed = body().to_vec();
            changed[at.index(body().len().min(3000))] = byte;
            let sound = read(SAMPLE).unwrap();
            let sources = sound.inputs(&sound.description.keys[0].key).unwrap();
            if let Ok(capture) = read(&sealed(&changed))
                && let Ok(inputs) = capture.inputs(&capture.description.keys[0].key)
            {
                prop_assert!(inputs.iter().all(|(digest, text)| sources.get(&digest) == Some(text)));
            }
        }
    }
}
