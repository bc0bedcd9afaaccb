//! Restarts a program that could not start with the interposer, before any of its code has run.
//!
//! With an audit library, glibc lays out static TLS before it loads the program's libraries, and
//! jemalloc and TSan no longer fit. A tunable cures that, but would harm other programs: spare TLS is
//! taken from every thread's stack. So it is added for this one `execve`, after a marker, and hidden
//! again afterwards.

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use crate::elf::LinkMap;
use crate::sys::{self, address, number, place};
use crate::valgrind;

/// Its value is the TLS that was asked for.
const MARKER: &[u8] = b"COMGR_SANDBOX_STATIC_TLS=";
/// Carries the process's name, which `execve` would change for a script.
const NAME: &[u8] = b"COMGR_SANDBOX_NAME=";
const HIDDEN: &CStr = c"COMGR_SANDBOX_RESTARTED=1";
const TUNABLE: &[u8] = b"glibc.rtld.optional_static_tls=";
/// glibc's default for the tunable.
const SPARE_TLS: usize = 512;
/// Room for the libraries that are still to be loaded, which saves restarting again.
const MARGIN: usize = 2048;
const PT_TLS: u64 = 7;
const AT_EXECFN: usize = 31;
const MAX_COMMAND_LINE: usize = 8 << 20;
const EXECUTABLE: &CStr = c"/proc/self/exe";

static ENVIRONMENT: AtomicPtr<*const c_char> = AtomicPtr::new(core::ptr::null_mut());
static ADDED_TLS: AtomicUsize = AtomicUsize::new(0);
static NEEDED_TLS: AtomicUsize = AtomicUsize::new(0);

/// Hides what a restart added. The loader has read it by now.
///
/// # Safety
/// `list` is the process's environment, and no other thread exists.
pub unsafe fn note_environment(list: *mut *const c_char) {
    ENVIRONMENT.store(list, Relaxed);
    // SAFETY: as above.
    let entries = unsafe { sys::strings(list) }.enumerate();
    for (index, entry) in entries.skip_while(|(_, entry)| !entry.starts_with(MARKER)) {
        if let Some(size) = entry.strip_prefix(MARKER) {
            ADDED_TLS.store(number(size), Relaxed);
        } else if let Some(name) = entry.strip_prefix(NAME) {
            sys::set_thread_name(name);
        }
        // SAFETY: the index is within the list. Shortening the list would hide the auxiliary vector.
        unsafe { *list.add(index) = HIDDEN.as_ptr() };
    }
}

/// Called for each library that the program starts with. Returns if no restart is needed or possible.
pub fn check_library(library: &LinkMap) {
    let path = library.path();
    let size = if path.to_bytes().contains(&b'/') { tls_size(path).unwrap_or(0) } else { 0 };
    let needed = NEEDED_TLS.fetch_add(size, Relaxed) + size;
    let added = ADDED_TLS.load(Relaxed);
    // What a library takes from the spare TLS would be missing when the program opens another.
    let takes_spare =
        library.needs_static_tls() && size > 0 && !library.file_name().starts_with(b"libc.so");
    if needed > added.max(if takes_spare { 0 } else { SPARE_TLS }) && !valgrind::is_running() {
        restart(added.max(needed + MARGIN));
    }
}

/// The path that the process was executed with. The auxiliary vector follows the environment, and the
/// null pointers that the loader leaves for variables that it removes.
pub fn executed_path() -> Option<&'static CStr> {
    let mut word = ENVIRONMENT.load(Relaxed).cast::<usize>();
    // SAFETY: the kernel lays the stack out so, and ends the vector with a zero tag.
    unsafe {
        word = word.add(sys::strings(word.as_ref().map(|_| word.cast())?).count());
        while *word == 0 {
            word = word.add(1);
        }
        let pairs = (0..).map(|index| word.cast::<[usize; 2]>().add(index).read());
        let [_, path] =
            pairs.take_while(|[tag, _]| *tag != 0).find(|[tag, _]| *tag == AT_EXECFN)?;
        Some(CStr::from_ptr(path as *const c_char))
    }
}

/// Reads as much of the file as fits.
fn read_file<'a>(path: &CStr, room: &'a mut [u8]) -> Option<&'a [u8]> {
    // SAFETY: the path is a C string, each read stays within the slice, and the descriptor is ours.
    unsafe {
        let file = sys::call(sys::OPEN, [address(path), sys::O_CLOEXEC]).ok()?;
        let mut length = 0;
        while let Some(rest @ [_, ..]) = room.get_mut(length..)
            && let Ok(count @ 1..) = sys::call(sys::READ, [file, place(rest), rest.len()])
        {
            length += count;
        }
        let _ = sys::call(sys::CLOSE, [file]);
        room.get(..length)
    }
}

fn tls_size(library: &CStr) -> Option<usize> {
    let mut room = [0; 2048];
    let elf = read_file(library, &mut room)?;
    let word = |at: usize| Some(u64::from_le_bytes(*elf.get(at..)?.first_chunk()?));
    let first = word(32)? as usize;
    let count = word(56)? as u16;
    let mut headers = (0..count.into()).map(|index: usize| first + 56 * index);
    let tls = headers.find(|at| word(*at).is_some_and(|kind| kind & 0xffff_ffff == PT_TLS))?;
    let [size, alignment] = [word(tls + 40)?, word(tls + 48)?];
    Some((size + alignment) as usize)
}

/// Never freed, since the process is about to be replaced.
fn allocate<T>(count: usize) -> Option<&'static mut [T]> {
    let memory = sys::map(count * size_of::<T>())?.cast::<T>();
    // SAFETY: it is used for bytes and pointers, for which zeros are valid.
    Some(unsafe { core::slice::from_raw_parts_mut(memory, count) })
}

fn joined(parts: &[&[u8]]) -> Option<*const c_char> {
    let text = allocate::<u8>(parts.iter().map(|part| part.len()).sum::<usize>() + 1)?;
    text.iter_mut().zip(parts.iter().copied().flatten()).for_each(|(place, byte)| *place = *byte);
    Some(text.as_ptr().cast())
}

fn null_terminated(
    items: impl Iterator<Item = *const c_char> + Clone,
) -> Option<*const *const c_char> {
    let list = allocate(items.clone().count() + 1)?;
    list.iter_mut().zip(items).for_each(|(place, item)| *place = item);
    Some(list.as_ptr())
}

fn decimal(mut value: usize, room: &mut [u8; 20]) -> &[u8] {
    let length = value.max(1).ilog10() as usize + 1;
    for digit in room.iter_mut().take(length).rev() {
        *digit = b'0' + (value % 10) as u8;
        value /= 10;
    }
    &room[..length]
}

fn restart(tls: usize) -> Option<()> {
    // SAFETY: this is the process's environment.
    let own = unsafe { sys::strings(ENVIRONMENT.load(Relaxed)) };
    let own = own.filter(|entry| *entry != HIDDEN.to_bytes_with_nul());
    let value_of =
        |name: &[u8]| own.clone().filter_map(|it| it.strip_prefix(name)?.strip_suffix(&[0])).last();
    let mut tunables =
        value_of(b"GLIBC_TUNABLES=").unwrap_or_default().rsplit(|byte| *byte == b':');
    let spare = tunables.find_map(|it| it.strip_prefix(TUNABLE)).map_or(SPARE_TLS, number);
    // The loader applies every entry for the tunables.
    let added = [
        Some(joined(&[MARKER, decimal(tls, &mut [0; 20])])?),
        joined(&[NAME, &sys::thread_name()]),
        joined(&[b"GLIBC_TUNABLES=", TUNABLE, decimal(spare + tls, &mut [0; 20])]),
    ];
    let variables =
        null_terminated(own.map(|it| it.as_ptr().cast()).chain(added.into_iter().flatten()))?;

    // Unlike `argv`, this still has the loader's own arguments if it was run by name.
    let line = read_file(c"/proc/self/cmdline", allocate(MAX_COMMAND_LINE)?)?;
    let arguments = line.split_inclusive(|byte| *byte == 0).map(|word| word.as_ptr().cast());
    let arguments = null_terminated(arguments)?;
    // Some programs go by the path that they were executed with. For a script, that is not this file.
    let own_file = identity(EXECUTABLE)?;
    let path =
        executed_path().filter(|path| identity(path) == Some(own_file)).unwrap_or(EXECUTABLE);
    // SAFETY: both lists end in a null pointer.
    let _ =
        unsafe { sys::call(sys::EXECVE, [address(path), arguments as usize, variables as usize]) };
    None
}

/// The device and the inode.
fn identity(path: &CStr) -> Option<[u64; 2]> {
    let mut status = [0_u64; 18];
    // SAFETY: that is the size of a `struct stat`.
    unsafe { sys::call(sys::STAT, [address(path), place(&mut status)]) }.ok()?;
    Some([status[0], status[1]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_survives_the_environment() {
        for size in [0, 9, 10, 2048, usize::MAX] {
            assert_eq!(number(decimal(size, &mut [0; 20])), size);
        }
    }
}
