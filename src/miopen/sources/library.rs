//! The sources that are embedded in libMIOpen, read without running any of it.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use bstr::ByteSlice;
use memmap2::Mmap;
use object::{Object, ObjectSection, ObjectSymbol};

use crate::job::HipVersion;
use crate::miopen::{Error, Version};
use crate::util::mapped::map_file;

const PREFIX: &str = "MIOPEN_KERNEL_";
const SOURCES: [&str; 3] = ["cl", "cpp", "s"];
const HEADERS: [&str; 2] = ["hpp", "h"];

pub struct Library {
    bytes: Mmap,
    /// Where each symbol's data lies, by its name after the prefix.
    symbols: HashMap<String, Range<usize>>,
    /// The read-only data between those symbols, which holds the library's strings.
    strings: Vec<Range<usize>>,
}

impl Library {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let not_miopen = || Error::bad_input(path, "is not libMIOpen, nor a directory");
        if !path.is_file() {
            return Err(not_miopen());
        }
        let bytes =
            map_file(path).map_err(|source| Error::Unreadable { path: path.into(), source })?;
        let elf = object::File::parse(&*bytes).map_err(|_| not_miopen())?;
        let inside = |start: u64, size: u64| {
            Some(start as usize..start.checked_add(size)? as usize)
                .filter(|it| it.end <= bytes.len())
        };
        let place = |symbol: object::Symbol| {
            let name = symbol.name().ok()?.strip_prefix(PREFIX)?;
            let section = elf.section_by_index(symbol.section_index()?).ok()?;
            let start = section
                .file_range()?
                .0
                .checked_add(symbol.address().checked_sub(section.address())?)?;
            Some((name.to_owned(), inside(start, symbol.size())?))
        };
        let symbols: HashMap<_, _> =
            elf.dynamic_symbols().chain(elf.symbols()).filter_map(place).collect();
        if symbols.is_empty() && !elf.dynamic_symbols().any(|it| it.name() == Ok("miopenCreate")) {
            return Err(not_miopen());
        }
        let data = elf
            .section_by_name(".rodata")
            .and_then(|it| it.file_range())
            .and_then(|(start, size)| inside(start, size));
        let strings = gaps(data.unwrap_or_default(), symbols.values().cloned().collect());
        Ok(Self { bytes, symbols, strings })
    }

    pub fn has_sources(&self) -> bool {
        !self.symbols.is_empty()
    }

    pub fn source(&self, name: &str) -> Option<&[u8]> {
        self.file(name, "", &SOURCES)
    }

    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.file(name, "_INCLUDE", &HEADERS)
    }

    /// A symbol has lost its file's extension, so the library's strings must say that `math.hpp`
    /// is meant and `math.h` is not. A name may be stored as the tail of another.
    fn file(&self, name: &str, suffix: &str, extensions: &[&str]) -> Option<&[u8]> {
        let (stem, own) = name.rsplit_once('.').filter(|(_, own)| extensions.contains(own))?;
        let symbol = stem.to_ascii_uppercase().replace('-', "_") + suffix;
        let text = &self.bytes[self.symbols.get(&symbol)?.clone()];
        let evidence = |extension: &str| {
            let string = format!("{stem}.{extension}\0");
            let found = self
                .strings()
                .flat_map(|part| part.find_iter(&string).map(|at| at == 0 || part[at - 1] == 0));
            found.max()
        };
        let own_evidence = evidence(own);
        if own_evidence != Some(true)
            && extensions.iter().any(|other| *other != own && evidence(other) > own_evidence)
        {
            return None;
        }
        let size = self
            .symbols
            .get(&(symbol + "_SIZE"))
            .and_then(|at| self.bytes[at.clone()].try_into().ok());
        text.get(..usize::from_le_bytes(size?))
    }

    fn strings(&self) -> impl Iterator<Item = &[u8]> {
        self.strings.iter().map(|part| &self.bytes[part.clone()])
    }

    /// The word after a phrase of one of the library's messages.
    fn text_after(&self, phrase: &str) -> Option<String> {
        let rest = self.strings().find_map(|part| part.split_once_str(phrase))?.1;
        let word =
            rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(byte));
        Some(word.copied().map(char::from).collect()).filter(|word: &String| !word.is_empty())
    }

    pub fn version(&self) -> Option<Version> {
        Version::parse(&self.text_after(", MIOpen version ")?)
    }

    pub fn hip_version(&self) -> Option<HipVersion> {
        HipVersion::within(&self.text_after(", HIP version ")?)
    }
}

fn gaps(whole: Range<usize>, mut parts: Vec<Range<usize>>) -> Vec<Range<usize>> {
    parts.retain(|part| whole.contains(&part.start));
    parts.sort_by_key(|part| part.start);
    let starts = [whole.start].into_iter().chain(parts.iter().map(|part| part.end));
    let ends = parts.iter().map(|part| part.start).chain([whole.end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty()).collect()
}
