//! Shows the program the KFD topology that `capture` has written, in place of the kernel's. JAX counts
//! GPUs there before it calls HIP. A mount would do the same only where namespaces are allowed.

use std::ffi::{CStr, c_char};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use crate::settings::KFD_DIR;
use crate::{settings, sys, thunk};

const REAL_DIRS: [&[u8]; 2] = [b"/sys/class/kfd", b"/sys/devices/virtual/kfd"];

/// `real` is a function of the program's libc.
pub fn replacement(name: &str, real: usize) -> Option<usize> {
    let path_at = match name.trim_end_matches("_2").trim_end_matches("64") {
        "open" | "__open" | "fopen" | "opendir" | "scandir" | "stat" | "lstat" | "access" => 0,
        "openat" | "__openat" | "fstatat" | "statx" | "faccessat" | "__xstat" | "__lxstat" => 1,
        "__fxstatat" => 2,
        _ => return None,
    };
    // A signal handler may call these, so nothing is allocated.
    thunk::of(move |mut arguments| {
        let mut room = [0; 256];
        // SAFETY: the argument is a C string, or null.
        let path =
            unsafe { (arguments[path_at] as *const c_char).as_ref().map(|it| CStr::from_ptr(it)) };
        if path.and_then(|path| translate(path, &mut room)).is_some() {
            arguments[path_at] = sys::address(&room);
        }
        // SAFETY: these are the caller's arguments, but for another C string.
        unsafe { thunk::call(real, arguments) }
    })
}

fn translate(path: &CStr, mut room: &mut [u8]) -> Option<()> {
    let rest = REAL_DIRS.iter().find_map(|dir| path.to_bytes_with_nul().strip_prefix(*dir))?;
    let parts = [settings().dir.as_os_str().as_bytes(), b"/", KFD_DIR.as_bytes(), rest];
    parts.iter().try_for_each(|part| room.write_all(part)).ok()
}
