//! The format for moving jobs between stores: one JSON line per entry, with a blob's bytes after
//! its line. The last line has a digest of everything before it.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::job::Size;
use crate::util::Digest;
use crate::util::container::{BadHeader, Format, json_line, read_line};
use crate::util::write::{AtomicFile, DEFAULT_MODE};

pub const FORMAT: Format = Format { magic: "comgr-sandbox bundle ", version: 1 };
const MAX_LINE: u64 = 1 << 10;
const MAX_BLOB: Size = Size(1 << 30);

#[derive(Debug, thiserror::Error)]
pub enum Defect {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("is not a bundle; make one with `cache export`")]
    NotBundle,
    #[error("was written by a newer comgr-sandbox")]
    Newer,
    #[error("is cut off")]
    CutOff,
    #[error("has been altered or damaged")]
    Altered,
    #[error("holds a file of more than {MAX_BLOB}")]
    LargeBlob,
    #[error("is too large for a store of {0}; raise --max-size")]
    TooLarge(Size),
    #[error("holds a job that is incomplete, or that no store could have recorded")]
    BadJob,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Line {
    /// A zstd frame of this length follows.
    Blob {
        digest: Digest,
        size: u64,
        length: u64,
    },
    Job(Job),
    End(Digest),
}

/// It comes after its blobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub record: Digest,
    pub runs: u32,
    pub streak: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
    pub frame: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Blob(Blob),
    Job(Job),
}

impl Blob {
    /// Verifies the size and digest. It decompresses at most the stated size.
    pub fn is_sound(&self) -> bool {
        let read = || {
            let mut content = zstd::Decoder::with_buffer(&self.frame[..])?.take(self.size + 1);
            Ok::<_, io::Error>((Digest::of_reader(&mut content)?, content.limit()))
        };
        read().is_ok_and(|found| found == (self.digest, 1))
    }
}

pub struct Writer {
    file: BufWriter<AtomicFile>,
    hasher: Sha256,
}

impl Writer {
    /// Nothing is at the path until [`Self::finish`].
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = BufWriter::new(AtomicFile::create(path, DEFAULT_MODE)?);
        let mut writer = Self { file, hasher: Sha256::new() };
        writer.bytes(&FORMAT.header())?;
        Ok(writer)
    }

    pub fn add(&mut self, entry: &Entry) -> io::Result<()> {
        match entry {
            Entry::Job(job) => self.line(&Line::Job(job.clone())),
            Entry::Blob(Blob { digest, size, frame }) => {
                self.line(&Line::Blob {
                    digest: *digest,
                    size: *size,
                    length: frame.len() as u64,
                })?;
                self.bytes(frame)
            }
        }
    }

    pub fn finish(mut self, is_durable: bool) -> io::Result<()> {
        self.line(&Line::End(Digest(self.hasher.clone().finalize().into())))?;
        let file = self.file.into_inner()?;
        if is_durable {
            file.sync()?;
        }
        file.commit()
    }

    fn line(&mut self, line: &Line) -> io::Result<()> {
        self.bytes(&json_line(line))
    }

    fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.file.write_all(bytes)
    }
}

/// Returns the bundle's digest. The visited entries are unverified until this returns.
pub fn read<E: From<Defect>>(
    source: impl Read,
    mut visit: impl FnMut(Entry) -> Result<(), E>,
) -> Result<Digest, E> {
    let mut reader = Reader { source: BufReader::new(source), hasher: Sha256::new() };
    reader.start()?;
    loop {
        let so_far = Digest(reader.hasher.clone().finalize().into());
        match reader.line()? {
            Line::Blob { digest, size, length } => {
                visit(Entry::Blob(Blob { digest, size, frame: reader.frame(size, length)? }))?
            }
            Line::Job(job) => visit(Entry::Job(job))?,
            Line::End(stated) if stated == so_far && reader.text()?.is_empty() => {
                return Ok(stated);
            }
            Line::End(_) => return Err(Defect::Altered.into()),
        }
    }
}

struct Reader<R> {
    source: BufReader<R>,
    hasher: Sha256,
}

impl<R: Read> Reader<R> {
    fn start(&mut self) -> Result<(), Defect> {
        FORMAT.check_header(&self.text()?).map_err(|bad| match bad {
            BadHeader::Newer => Defect::Newer,
            BadHeader::Foreign => Defect::NotBundle,
        })
    }

    fn text(&mut self) -> Result<Vec<u8>, Defect> {
        let text = read_line(&mut self.source, MAX_LINE)?;
        self.hasher.update(&text);
        Ok(text)
    }

    fn line(&mut self) -> Result<Line, Defect> {
        let text = self.text()?;
        if !text.ends_with(b"\n") && text.len() < MAX_LINE as usize {
            return Err(Defect::CutOff);
        }
        // No digest covers the last line, so it must match its canonical form.
        let is_exact = |line: &Line| !matches!(line, Line::End(_)) || json_line(line) == text;
        serde_json::from_slice(&text).ok().filter(is_exact).ok_or(Defect::Altered)
    }

    fn frame(&mut self, size: u64, length: u64) -> Result<Vec<u8>, Defect> {
        if size > MAX_BLOB.0 {
            return Err(Defect::LargeBlob);
        } else if length > zstd::zstd_safe::compress_bound(size as usize) as u64 {
            return Err(Defect::Altered);
        }
        let mut frame = Vec::new();
        self.source.by_ref().take(length).read_to_end(&mut frame)?;
        self.hasher.update(&frame);
        if (frame.len() as u64) < length { Err(Defect::CutOff) } else { Ok(frame) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn entries(contents: &[Vec<u8>]) -> Vec<Entry> {
        let pair = |bytes: &Vec<u8>| {
            let blob = crate::store::blobs::pack(Digest::of(bytes), bytes);
            [Entry::Blob(blob), Entry::Job(Job { record: Digest::of(bytes), runs: 2, streak: 1 })]
        };
        contents.iter().flat_map(pair).collect()
    }

    fn written(entries: &[Entry]) -> Vec<u8> {
        let dir = tempfile::tempdir().unwrap();
        let mut writer = Writer::create(&dir.path().join("b")).unwrap();
        entries.iter().for_each(|entry| writer.add(entry).unwrap());
        writer.finish(false).unwrap();
        std::fs::read(dir.path().join("b")).unwrap()
    }

    fn read_back(bytes: &[u8]) -> Result<Vec<Entry>, Defect> {
        let mut entries = Vec::new();
        let keep = |entry| {
            entries.push(entry);
            Ok(())
        };
        read(bytes, keep).map(|_| entries)
    }

    #[test]
    fn a_blob_must_have_its_digest_and_its_size() {
        let blob = crate::store::blobs::pack(Digest::of(b"abc"), b"abc");
        assert!(blob.is_sound());
        assert!([2, 4].iter().all(|size| !Blob { size: *size, ..blob.clone() }.is_sound()));
        assert!(!Blob { digest: Digest::of(b"abd"), ..blob }.is_sound());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_reads_back_and_any_change_is_refused(
            contents in prop::collection::vec(any::<Vec<u8>>(), 0..3),
            place: prop::sample::Index,
            change in 1..=255_u8,
        ) {
            let mut bytes = written(&entries(&contents));
            prop_assert_eq!(read_back(&bytes).unwrap(), entries(&contents));
            let at = place.index(bytes.len());
            prop_assert!(read_back(&bytes[..at]).is_err());
            prop_assert!(read_back(&[&bytes[..], &[change]].concat()).is_err());
            bytes[at] ^= change;
            prop_assert!(read_back(&bytes).is_err());
        }
    }
}
