//! Keeps out of valgrind's programs. With any audit library, glibc frees a block at exit that it did not
//! allocate, which valgrind reports. And a program that restarts for static TLS would leave valgrind.

use core::ffi::{CStr, c_char};

use crate::sys;

const VARIABLE: &[u8] = b"LD_AUDIT=";
const OWN_NAME: &[u8] = b"/sandbox-interposer-";

/// In valgrind's launcher, takes this library off the end of `LD_AUDIT`.
///
/// # Safety
/// `list` is the process's environment, and no other thread exists.
pub unsafe fn leave_launcher(program: Option<&CStr>, list: *const *const c_char) -> Option<()> {
    program.filter(|path| path.to_bytes().ends_with(b"/valgrind"))?;
    // SAFETY: as above.
    let paths = unsafe { sys::strings(list) }.find_map(|entry| entry.strip_prefix(VARIABLE))?;
    let end = paths.iter().rposition(|byte| *byte == b':').unwrap_or(0);
    paths.get(end..)?.windows(OWN_NAME.len()).find(|part| *part == OWN_NAME)?;
    // SAFETY: the string is on the stack, and the loader has read this last path.
    unsafe { (sys::address(paths) as *mut u8).add(end).write(0) };
    Some(())
}

/// Valgrind's `RUNNING_ON_VALGRIND` request. On a processor, the instructions change nothing.
pub fn is_running() -> bool {
    let depth: usize;
    // SAFETY: the rotations add up to two whole turns.
    unsafe {
        core::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &[0x1001_usize, 0, 0, 0, 0, 0], inout("rdx") 0_usize => depth,
        );
    }
    depth != 0
}
