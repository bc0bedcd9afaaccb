//! The variables that the process started with. A program may clear its environment, or overwrite it
//! with a title, so ours are copied.

use core::ffi::{c_char, c_int};
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::elf::LinkMap;
use crate::{restart, sys, valgrind};

/// The per-user server needs these to find its settings, the stores and its temporary directory.
const KEPT_PREFIXES: [&[u8]; 18] = [
    b"COMGR_SANDBOX_",
    b"HOME=",
    b"USER=",
    b"XDG_CACHE_HOME=",
    b"XDG_CONFIG_HOME=",
    b"AWS_",
    b"SSL_CERT_",
    b"ALL_PROXY=",
    b"all_proxy=",
    b"HTTP_PROXY=",
    b"http_proxy=",
    b"HTTPS_PROXY=",
    b"https_proxy=",
    b"NO_PROXY=",
    b"no_proxy=",
    b"TMPDIR=",
    b"SLURM_JOB_ID=",
    b"LD_LIBRARY_PATH=",
];
const SIZE: usize = 64 << 10;

/// C strings, followed by zeros. Only the constructor writes it.
static mut KEPT: [u8; SIZE] = [0; SIZE];

static EXECUTABLE: AtomicPtr<LinkMap> = AtomicPtr::new(core::ptr::null_mut());

type Constructor = unsafe extern "C" fn(c_int, *const *const c_char, *mut *const c_char);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: Constructor = keep_variables;

unsafe extern "C" fn keep_variables(_: c_int, _: *const *const c_char, list: *mut *const c_char) {
    // SAFETY: the loader passes the environment, and no other code of this library has run yet.
    let (entries, mut room) = unsafe {
        restart::note_environment(list);
        valgrind::leave_launcher(restart::executed_path(), list);
        (sys::strings(list), core::slice::from_raw_parts_mut((&raw mut KEPT).cast::<u8>(), SIZE))
    };
    for entry in entries.filter(|it| KEPT_PREFIXES.iter().any(|prefix| it.starts_with(prefix))) {
        if entry.len() < room.len() {
            let (place, rest) = room.split_at_mut(entry.len());
            place.copy_from_slice(entry);
            room = rest;
        }
    }
}

/// Each `NAME=value`. A NUL follows it in memory.
pub fn variables() -> impl Iterator<Item = &'static [u8]> {
    // SAFETY: the constructor has finished with it.
    let kept = unsafe { core::slice::from_raw_parts((&raw const KEPT).cast::<u8>(), SIZE) };
    kept.split(|byte| *byte == 0).take_while(|entry| !entry.is_empty())
}

/// An empty variable counts as unset. A NUL follows the value in memory.
pub fn variable(name: &str) -> Option<&'static [u8]> {
    let value = variables().find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    value.filter(|value| !value.is_empty())
}

pub fn note_executable(file: &'static LinkMap) {
    EXECUTABLE.store(core::ptr::from_ref(file).cast_mut(), Relaxed);
}

/// Each `NAME=value` that the program has now, with its terminating NUL.
pub fn current_variables() -> Option<impl Iterator<Item = &'static [u8]>> {
    // SAFETY: the executable and its C library are never unloaded, and `__environ` is such a list.
    unsafe {
        let executable = EXECUTABLE.load(Relaxed).as_ref()?;
        let mut files = core::iter::once(executable).chain(executable.others());
        let list = files.find_map(|file| file.lookup(c"__environ"))?;
        Some(sys::strings(*(list as *const *const *const c_char)))
    }
}
