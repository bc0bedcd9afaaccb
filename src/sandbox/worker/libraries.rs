//! Takes the large device libraries as comgr writes them out, or puts trimmed ones in their place.

use std::ffi::{CStr, CString};
use std::fs;
use std::path::PathBuf;

use bstr::ByteSlice;
use parking_lot::Mutex;

use super::events;
use crate::sandbox::protocol::{Event, JobDir, LARGE_LIBRARIES, LibraryUse};
use crate::util::Text;

/// Within comgr's temporary directory.
pub const DIR: &str = "/rocm/amdgcn/bitcode/";

static USE: Mutex<Option<(LibraryUse, PathBuf)>> = Mutex::new(None);

/// Holds for the next action.
pub fn start(library_use: Option<LibraryUse>, dir: &JobDir) {
    *USE.lock() = library_use.map(|it| (it, dir.0.into()));
}

/// Call this before comgr creates a file. Returns the path to create instead, if any.
pub fn redirect(path: &CStr) -> Option<CString> {
    let (_, name) = path.to_bytes().rsplit_once_str(DIR)?;
    let name = LARGE_LIBRARIES.into_iter().find(|it| it.as_bytes() == name)?;
    let (library_use, dir) = USE.lock().clone()?;
    let ours = JobDir(&dir).library(name);
    match library_use {
        LibraryUse::Return => CString::new(ours.into_os_string().into_encoded_bytes()).ok(),
        LibraryUse::Replace => {
            fs::rename(ours, Text::from(path.to_bytes()).as_path()).ok()?;
            events::send(&Event::TrimmedLibrary);
            Some(c"/dev/null".into())
        }
    }
}
