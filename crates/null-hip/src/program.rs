//! The program's own symbols and variables. This library has a libc of its own, which shares neither.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::elf::LinkMap;
use crate::sys;

const RTLD_LAZY_NOLOAD: c_int = 1 | 4;

unsafe extern "C" {
    fn dlmopen(namespace: isize, path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(handle: *mut c_void, name: *const c_char) -> usize;
}

/// A link map is also the handle that `dlopen` returns.
static EXECUTABLE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

pub fn note_executable(file: &'static LinkMap) {
    EXECUTABLE.store(std::ptr::from_ref(file).cast_mut().cast(), Relaxed);
}

fn global_symbol(name: &CStr) -> Option<usize> {
    // SAFETY: the loader announces the executable before any of its code runs.
    Some(unsafe { dlsym(EXECUTABLE.load(Relaxed), name.as_ptr()) }).filter(|it| *it != 0)
}

/// What the loader would have bound the library's import to.
pub fn import(library: &CStr, name: &CStr) -> Option<usize> {
    // SAFETY: both are C strings, and nothing new is loaded.
    let among_dependencies = || unsafe {
        let handle = dlmopen(0, library.as_ptr(), RTLD_LAZY_NOLOAD);
        (!handle.is_null()).then(|| dlsym(handle, name.as_ptr())).filter(|it| *it != 0)
    };
    global_symbol(name).or_else(among_dependencies)
}

/// Each `NAME=value`.
pub fn variables() -> impl Iterator<Item = &'static [u8]> {
    let list = global_symbol(c"environ").map(|it| it as *const *const *const c_char);
    // SAFETY: `environ` is null, or a list of C strings that ends in a null pointer.
    let entries = list.into_iter().flat_map(|list| unsafe { sys::strings(*list) });
    entries.filter_map(|entry| entry.strip_suffix(&[0]))
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<&'static OsStr> {
    let value = variables().find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    value.filter(|value| !value.is_empty()).map(OsStr::from_bytes)
}
