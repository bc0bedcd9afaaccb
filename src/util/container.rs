//! The framing that bundles and recordings share: a header line with a version, then JSON lines,
//! each of which may be followed by a zstd frame.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;

use serde::Serialize;

pub struct Format {
    /// The header line, up to the version.
    pub magic: &'static str,
    pub version: u32,
}

pub enum BadHeader {
    Newer,
    Foreign,
}

impl Format {
    pub fn header(&self) -> Vec<u8> {
        format!("{}{}\n", self.magic, self.version).into_bytes()
    }

    pub fn check_header(&self, line: &[u8]) -> Result<(), BadHeader> {
        let line = String::from_utf8_lossy(line);
        match line.strip_prefix(self.magic).and_then(|rest| rest.trim().parse::<u32>().ok()) {
            Some(version) if version == self.version => Ok(()),
            Some(version) if version > self.version => Err(BadHeader::Newer),
            _ => Err(BadHeader::Foreign),
        }
    }

    /// The start of a regular file, as long as the magic at most.
    fn start_of(&self, path: &Path) -> Option<Vec<u8>> {
        let (mut start, length) = (Vec::new(), self.magic.len() as u64);
        let file = path.is_file().then(|| File::open(path).ok())??;
        file.take(length).read_to_end(&mut start).ok().map(|_| start)
    }

    pub fn is_of(&self, path: &Path) -> bool {
        self.start_of(path).is_some_and(|start| start == self.magic.as_bytes())
    }

    /// Whether the file is missing, empty or in this format, so that no other data is overwritten.
    pub fn may_replace(&self, path: &Path) -> bool {
        !path.exists()
            || self.start_of(path).is_some_and(|it| self.magic.as_bytes().starts_with(&it))
    }
}

pub fn json_line(entry: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(entry).expect("an entry is plain data");
    line.push(b'\n');
    line
}

/// The result has no newline if the input ended or the line is too long.
pub fn read_line(reader: impl BufRead, max_length: u64) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    reader.take(max_length).read_until(b'\n', &mut line)?;
    Ok(line)
}
