//! Finds the compiler libraries that a process has mapped.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use bstr::ByteSlice;
use parking_lot::Mutex;

use super::caller::read_proc;
use crate::util::Text;

pub const MAX_REMEMBERED: usize = 1_024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Loaded {
    pub comgr: PathBuf,
    pub llvm: Vec<PathBuf>,
    pub loader_path: Option<Text>,
}

#[derive(Clone, Default)]
struct Mapping {
    start: u64,
    end: u64,
    path: PathBuf,
}

#[derive(Clone, Default)]
struct Compiler {
    comgr: Mapping,
    llvm: Vec<Mapping>,
}

/// Remembers them by process and by comgr's address. A framework has thousands of mappings, which are
/// slow to list for each call.
#[derive(Default)]
pub struct Mappings(Mutex<HashMap<(i32, u64), Compiler>>);

pub fn is_llvm(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    ["libLLVM", "libclang-cpp", "liblld"].iter().any(|start| name.starts_with_str(start))
}

pub fn mapped_files(pid: i32) -> HashSet<PathBuf> {
    let maps = read_proc(format!("/proc/{pid}/maps")).unwrap_or_default();
    maps.lines().filter_map(Mapping::parse).map(|mapping| mapping.path).collect()
}

impl Mappings {
    /// `address` is within comgr.
    pub fn loaded(&self, pid: i32, address: u64) -> io::Result<Loaded> {
        let known = self.0.lock().get(&(pid, address)).cloned();
        let Compiler { comgr, llvm } = match known.filter(|it| it.is_still_in(pid)) {
            Some(known) => known,
            None => {
                let found = Compiler::find(pid, address)?;
                let mut all = self.0.lock();
                if all.len() == MAX_REMEMBERED {
                    all.clear();
                }
                all.insert((pid, address), found.clone());
                found
            }
        };
        // The loader uses the value from the start of the process.
        let variables = read_proc(format!("/proc/{pid}/environ"))?;
        let loader_path =
            variables.split_str("\0").find_map(|entry| entry.strip_prefix(b"LD_LIBRARY_PATH="));
        Ok(Loaded {
            comgr: comgr.path,
            llvm: llvm.into_iter().map(|it| it.path).collect(),
            loader_path: loader_path.map(Text::from),
        })
    }
}

impl Compiler {
    fn find(pid: i32, address: u64) -> io::Result<Self> {
        let mut found = Self::default();
        for mapping in read_proc(format!("/proc/{pid}/maps"))?.lines().filter_map(Mapping::parse) {
            if (mapping.start..mapping.end).contains(&address) {
                found.comgr = mapping;
            } else if is_llvm(&mapping.path) && found.llvm.iter().all(|it| it.path != mapping.path)
            {
                found.llvm.push(mapping);
            }
        }
        Ok(found)
    }

    /// A file that has been replaced gets " (deleted)" after its path, as in `maps`.
    fn is_still_in(&self, pid: i32) -> bool {
        [&self.comgr].into_iter().chain(&self.llvm).all(|Mapping { start, end, path }| {
            fs::read_link(format!("/proc/{pid}/map_files/{start:x}-{end:x}"))
                .is_ok_and(|now| now == *path)
        })
    }
}

impl Mapping {
    /// `None` unless it maps a file.
    fn parse(line: &[u8]) -> Option<Self> {
        let path = Text::from(&line[line.find_byte(b'/')?..]).as_path().into();
        let mut bounds = line
            .split(|byte| b"- ".contains(byte))
            .map(|hex| u64::from_str_radix(&hex.to_str_lossy(), 16).ok());
        Some(Self { start: bounds.next()??, end: bounds.next()??, path })
    }
}
