//! Which variables reach the compiler. A job gets those that its comgr was seen to read, so no other
//! is stored or can cause a miss.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::job::Environment;
use crate::util::Text;

/// The loader and LLVM's initializers read these before any hook is in place.
const READ_AT_LOAD: [&str; 2] = ["GLIBC_TUNABLES", "LLVM_OVERRIDE_PRODUCER"];
/// A worker has its own directories, and can start no program.
const WITHHELD: [&str; 6] = ["PATH", "PWD", "TEMP", "TEMPDIR", "TMP", "TMPDIR"];
/// The sandbox does the loading, the logging and the caching, and keeps the temporary files.
const WITHHELD_PREFIXES: [&str; 8] = [
    "LD_",
    "AMD_COMGR_CACHE",
    "AMD_COMGR_EMIT_VERBOSE_LOGS",
    "AMD_COMGR_LOG_LEVEL",
    "AMD_COMGR_REDIRECT_LOGS",
    "AMD_COMGR_SAVE_",
    "AMD_COMGR_TIME_STATISTICS",
    "AMD_COMGR_USE_VFS",
];

/// The variables that a comgr reads whatever it compiles.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReadVariables {
    pub at_start: BTreeSet<String>,
    /// Also has the former. Empty if the library could not be watched.
    pub all: BTreeSet<String>,
}

impl ReadVariables {
    pub fn among(&self, variables: &Environment) -> Environment {
        only(&self.all, variables)
    }

    /// Those that a fork server must be started with.
    pub fn for_server(&self, variables: &Environment) -> Environment {
        only(&self.at_start, variables)
    }
}

fn only(names: &BTreeSet<String>, variables: &Environment) -> Environment {
    let names = names.iter().map(String::as_str).chain(READ_AT_LOAD).filter(|it| !is_withheld(it));
    names.filter_map(|name| Some((name.into(), variables.get(name)?.clone()))).collect()
}

pub fn is_withheld(name: &str) -> bool {
    WITHHELD.contains(&name) || WITHHELD_PREFIXES.iter().any(|start| name.starts_with(start))
}

/// Those of a process's `NAME=value` entries that a compiler may have. As with `getenv`, the first
/// of a name counts.
pub fn offered_variables<'a>(entries: impl DoubleEndedIterator<Item = &'a [u8]>) -> Environment {
    let parse = |entry: &[u8]| {
        let (name, value) = bstr::ByteSlice::split_once_str(entry, "=")?;
        let name = str::from_utf8(name).ok().filter(|it| !it.is_empty() && !is_withheld(it))?;
        Some((name.into(), value.into()))
    };
    entries.rev().filter_map(parse).collect()
}

/// This process's, of which an empty one counts as unset. An empty `TZ` means UTC.
pub fn own_variables() -> Environment {
    let set = std::env::vars_os().filter(|(name, value)| !value.is_empty() || name == "TZ");
    let named = set.filter_map(|(name, value)| Some((name.into_string().ok()?, Text::from(value))));
    named.filter(|(name, _)| !is_withheld(name) && !name.contains('=')).collect()
}
