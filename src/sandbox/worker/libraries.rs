//! Trims the large device libraries that comgr has written out, just before clang reads them.

use std::collections::{BTreeSet, HashSet};
use std::{fs, io};

use bstr::ByteSlice;
use parking_lot::Mutex;

use super::events;
use crate::clang::bitcode::{self, Trimmed};
use crate::clang::scan::{names, without_comments};
use crate::job::{DataKind, Job};
use crate::sandbox::protocol::{Event, JobDir};
use crate::util::Text;

/// Within comgr's temporary directory.
pub const DIR: &str = "/rocm/amdgcn/bitcode/";
const LARGE: [&[u8]; 3] = [b"opencl.bc", b"ocml.bc", b"ockl.bc"];

struct Trimming {
    /// Names of functions, each with all its overloads.
    roots: HashSet<Vec<u8>>,
    /// One symbol in each line.
    dropped: Vec<u8>,
}

static TRIMMING: Mutex<Option<Trimming>> = Mutex::new(None);

/// The next action gets the functions that its inputs name, these symbols, and all that those call.
pub fn start(job: &Job, symbols: &BTreeSet<Text>, dir: &JobDir) -> io::Result<()> {
    let mut roots = HashSet::from_iter(symbols.iter().map(|it| unmangled(it).to_vec()));
    for input in job.inputs.iter().filter(|it| it.kind != DataKind::PrecompiledHeader) {
        let code = without_comments(&fs::read(dir.input(input.content))?);
        roots.extend(HashSet::<&[u8]>::from_iter(names(&code)).into_iter().map(Vec::from));
    }
    *TRIMMING.lock() = Some(Trimming { roots, dropped: Vec::new() });
    Ok(())
}

/// Whether the action's result names nothing that was dropped.
pub fn finish(result: &[u8]) -> bool {
    let dropped = TRIMMING.lock().take().map(|it| it.dropped).unwrap_or_default();
    let symbols = bitcode::symbols(result).map(BTreeSet::from_iter);
    symbols.is_some_and(|symbols| dropped.lines().all(|name| !symbols.contains(name)))
}

/// For a path in the worker's own directory. After any failure, the library stays whole.
pub fn before_reading(path: &Text) {
    if path.rsplit_once_str(DIR).is_some_and(|(_, name)| LARGE.contains(&name))
        && let Some(Trimming { roots, dropped: all_dropped }) = &mut *TRIMMING.lock()
        && let Ok(whole) = fs::read(path.as_path())
        && let Some(Trimmed { bytes, imports, dropped }) =
            bitcode::trim(&whole, |symbol| roots.contains(unmangled(symbol)))
    {
        roots.extend(imports.into_iter().map(|it| unmangled(it).to_vec()));
        dropped.iter().for_each(|name| all_dropped.extend(name.iter().chain(b"\n")));
        let beside = path.as_path().with_extension("trimmed");
        // ext4 writes a file to disk at once if it replaces another.
        let replaced = fs::write(&beside, bytes)
            .and_then(|()| fs::remove_file(path.as_path()))
            .and_then(|()| fs::rename(beside, path.as_path()));
        if replaced.is_ok() {
            events::send(&Event::TrimmedLibrary);
        }
    }
}

/// `sin` for `_Z3sinf`. A full demangler would take longer than trimming saves.
fn unmangled(symbol: &[u8]) -> &[u8] {
    let name = symbol.strip_prefix(b"_Z").and_then(|rest| {
        let (digits, rest) = rest.split_at(rest.iter().position(|it| !it.is_ascii_digit())?);
        rest.get(..digits.to_str().ok()?.parse().ok()?)
    });
    name.unwrap_or(symbol)
}
