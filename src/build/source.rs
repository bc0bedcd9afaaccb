//! Reads a source file, converts its encoding, and rejects files that cannot be compiled.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};

use super::{Defect, Error};
use crate::clang::magic::is_bitcode;
use crate::clang::pch;
use crate::job::Size;
use crate::util::Text;
use crate::util::write::dir_of;

const MAX_SOURCE: Size = Size(64 << 20);
const MAX_PRECOMPILED_HEADER: Size = Size(1 << 30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceKind {
    Hip,
    OpenCl,
    Assembly,
    Ir,
}

pub struct Source {
    pub path: Text,
    pub kind: SourceKind,
    pub bytes: Arc<[u8]>,
}

impl SourceKind {
    pub fn of_extension(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "hip" | "cpp" | "cu" | "cc" | "cxx" => Some(Self::Hip),
            "cl" => Some(Self::OpenCl),
            "s" => Some(Self::Assembly),
            "ll" | "bc" => Some(Self::Ir),
            _ => None,
        }
    }

    /// From clang's name for the language, as `-x` takes it.
    pub fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"hip" => Some(Self::Hip),
            b"cl" => Some(Self::OpenCl),
            b"assembler" => Some(Self::Assembly),
            b"ir" => Some(Self::Ir),
            _ => None,
        }
    }
}

impl Source {
    pub fn read(path: &Path, kind: Option<SourceKind>) -> Result<Self, Error> {
        Self::read_in(Path::new(""), path, kind)
    }

    /// For a compile whose working directory is `dir`.
    pub fn read_in(dir: &Path, path: &Path, kind: Option<SourceKind>) -> Result<Self, Error> {
        let bad = |defect| Error::BadFile { path: path.into(), defect };
        let bytes = read_file(&dir.join(path), MAX_SOURCE)?;
        let kind = kind.or(SourceKind::of_extension(path)).ok_or(bad(Defect::UnknownLanguage))?;
        let is_bitcode = is_bitcode(&bytes);
        let bytes = match kind {
            SourceKind::Ir if is_bitcode => bytes,
            SourceKind::Ir if path.extension() == Some("bc".as_ref()) => {
                return Err(bad(Defect::NotBitcode));
            }
            _ => decode(bytes).map_err(bad)?,
        };
        // clang would parse these names as an option or a response file.
        let is_mistakable = matches!(path.as_os_str().as_encoded_bytes(), [b'-' | b'@', ..]);
        let path = if is_mistakable { Path::new(".").join(path).into() } else { path.into() };
        Ok(Self { path, kind, bytes: bytes.into() })
    }

    /// The source's directory, spelled as clang spells it.
    pub fn dir(&self) -> &Path {
        dir_of(self.path.as_path())
    }
}

pub fn read_precompiled_header(path: &Path) -> Result<Vec<u8>, Error> {
    let bytes = read_file(path, MAX_PRECOMPILED_HEADER)?;
    match pch::is_precompiled_header(&bytes) {
        true => Ok(bytes),
        false => Err(Error::BadFile { path: path.into(), defect: Defect::NotPrecompiledHeader }),
    }
}

pub fn read_file(path: &Path, limit: Size) -> Result<Vec<u8>, Error> {
    let unreadable = |source| Error::Unreadable { path: path.into(), source };
    let metadata = fs::metadata(path).map_err(unreadable)?;
    let defect = match metadata.len() {
        _ if metadata.is_dir() => Defect::Dir,
        _ if !metadata.is_file() => Defect::Special,
        0 => Defect::Empty,
        length if length > limit.0 => Defect::TooLarge(limit),
        length => {
            let mut bytes = Vec::with_capacity(length as usize);
            File::open(path)
                .and_then(|file| file.take(limit.0).read_to_end(&mut bytes))
                .map_err(unreadable)?;
            return Ok(bytes);
        }
    };
    Err(Error::BadFile { path: path.into(), defect })
}

/// clang cannot read UTF-16, and its assembler and IR parser reject a byte order mark. Other
/// encodings pass through, since they can only affect comments and strings.
pub fn decode(bytes: Vec<u8>) -> Result<Vec<u8>, Defect> {
    let mut text = match Encoding::for_bom(&bytes) {
        Some((encoding, length)) if encoding == UTF_8 => bytes[length..].to_vec(),
        Some((encoding, length)) => {
            let text =
                encoding.decode_without_bom_handling_and_without_replacement(&bytes[length..]);
            text.ok_or(Defect::Binary)?.into_owned().into_bytes()
        }
        None => bytes,
    };
    // The end-of-file mark of old Windows editors.
    text.pop_if(|last| *last == 0x1a);
    match text {
        text if text.contains(&0) => Err(Defect::Binary),
        text if text.trim_ascii().is_empty() => Err(Defect::Empty),
        text => Ok(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_unicode_encoding_gives_the_same_text(text in "x\\PC*") {
            let marked = format!("\u{feff}{text}");
            let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for saved in [text.clone().into_bytes(), marked.into_bytes(), little, big] {
                prop_assert_eq!(decode(saved).unwrap(), text.as_bytes());
            }
        }
    }
}
