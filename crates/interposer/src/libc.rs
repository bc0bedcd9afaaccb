//! The parts of glibc on x86-64 that the interposer uses.
//!
//! An audit library gets its own copy of libc, which does not see the program's `setenv` or `fork`.
//! So the heap and the environment come from the program's libc.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const RTLD_NEXT: *mut c_void = -1_isize as _;
const RTLD_LAZY_NOLOAD: c_int = 1 | 4;
const RTLD_DL_LINKMAP: c_int = 2;
const RTLD_DI_LMID: c_int = 1;
const PROGRAMS_NAMESPACE: isize = 0;
pub const AF_UNIX: u16 = 1;
pub const SOCK_STREAM: c_int = 1;
pub const O_NONBLOCK: c_int = 0o4000;
pub const O_CLOEXEC: c_int = 0o2000000;
pub const SOL_SOCKET: c_int = 1;
pub const SO_PEERCRED: c_int = 17;
pub const MSG_NOSIGNAL: c_int = 0x4000;
pub const EINTR: c_int = 4;
pub const EAGAIN: c_int = 11;
pub const POLLIN: i16 = 1;
pub const POLLOUT: i16 = 4;
const CLOCK_MONOTONIC: c_int = 1;
const SIG_BLOCK: usize = 0;
const SIG_SETMASK: usize = 2;
const SYS_PRCTL: usize = 157;
const PR_SET_NAME: usize = 15;
const PR_GET_NAME: usize = 16;
const SYS_RT_SIGPROCMASK: usize = 14;

#[repr(C)]
pub struct PollFd {
    pub descriptor: c_int,
    pub events: i16,
    pub ready: i16,
}

#[repr(C)]
struct DlInfo {
    file: *const c_char,
    rest: [usize; 3],
}

#[repr(C)]
pub struct SocketAddress {
    pub family: u16,
    pub path: [u8; 108],
}

#[link(name = "c")]
#[link(name = "dl")]
unsafe extern "C" {
    #[cfg(not(test))]
    pub safe fn abort() -> !;
    pub safe fn geteuid() -> u32;
    pub safe fn getppid() -> c_int;
    pub safe fn getauxval(kind: usize) -> usize;
    pub safe fn usleep(microseconds: u32) -> c_int;
    pub safe fn poll(watched: &mut PollFd, count: usize, milliseconds: c_int) -> c_int;
    pub safe fn socketpair(
        family: c_int,
        kind: c_int,
        protocol: c_int,
        ends: &mut [c_int; 2],
    ) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int;
    safe fn __errno_location() -> *mut c_int;
    pub fn syscall(number: usize, ...) -> isize;
    /// A sanitizer would take `clone` for a fork.
    pub fn __clone(
        body: extern "C" fn(usize) -> c_int,
        stack: *mut u8,
        flags: c_int,
        argument: usize,
        ...
    ) -> c_int;
    pub fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    pub fn read(descriptor: c_int, bytes: *mut c_void, length: usize) -> isize;
    pub fn write(descriptor: c_int, bytes: *const c_void, length: usize) -> isize;
    /// From this library's own libc, for the time before the program's is ready.
    pub safe fn calloc(count: usize, size: usize) -> *mut c_void;
    pub safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    pub fn getcwd(buffer: *mut u8, size: usize) -> *const c_char;
    pub fn connect(socket: c_int, address: &SocketAddress, length: u32) -> c_int;
    pub fn getsockopt(
        socket: c_int,
        level: c_int,
        name: c_int,
        value: *mut u32,
        size: &mut u32,
    ) -> c_int;
    pub fn send(socket: c_int, bytes: *const u8, length: usize, flags: c_int) -> isize;
    pub fn recv(socket: c_int, bytes: *mut u8, length: usize, flags: c_int) -> isize;
    pub fn close(descriptor: c_int) -> c_int;
    fn dlmopen(namespace: isize, file: *const c_char, flags: c_int) -> *mut c_void;
    fn dlclose(library: *mut c_void) -> c_int;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> usize;
    fn dladdr1(address: usize, info: &mut DlInfo, extra: &mut *mut c_void, what: c_int) -> c_int;
    fn dlinfo(library: *mut c_void, what: c_int, value: &mut isize) -> c_int;
}

pub fn errno() -> c_int {
    // SAFETY: each thread has its own.
    unsafe { *__errno_location() }
}

pub fn milliseconds() -> u64 {
    let mut time = [0; 2];
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    time[0] * 1000 + time[1] / 1_000_000
}

/// Blocks a set of signals on this thread meanwhile.
pub fn with_signals_blocked<T>(signals: u64, body: impl FnOnce() -> T) -> T {
    let change_mask = |how: usize, mask: u64| {
        let mut old = 0_u64;
        // SAFETY: the kernel's signal sets have 8 bytes.
        unsafe { syscall(SYS_RT_SIGPROCMASK, how, &raw const mask, &raw mut old, 8_usize) };
        old
    };
    let old = change_mask(SIG_BLOCK, signals);
    let result = body();
    change_mask(SIG_SETMASK, old);
    result
}

/// Padded with zeros.
pub fn process_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: a name has at most 16 bytes.
    unsafe { syscall(SYS_PRCTL, PR_GET_NAME, name.as_mut_ptr()) };
    name
}

pub fn set_process_name(name: &[u8]) {
    if let Ok(name) = CStr::from_bytes_until_nul(name) {
        // SAFETY: it is a C string.
        unsafe { syscall(SYS_PRCTL, PR_SET_NAME, name.as_ptr()) };
    }
}

/// The strings of a list such as `argv`, each with its terminating NUL.
///
/// # Safety
/// The list is null, or ends in a null pointer.
pub unsafe fn strings(list: *const *const c_char) -> impl Iterator<Item = &'static [u8]> + Clone {
    (0..).map_while(move |index| {
        // SAFETY: this stops at the null pointer.
        unsafe {
            let string = *list.as_ref().map(|_| list.add(index))?;
            Some(CStr::from_ptr(string.as_ref().map(|_| string)?).to_bytes_with_nul())
        }
    })
}

/// The name of the loaded file that holds this address, and its namespace.
pub fn file_at(address: usize) -> Option<(&'static CStr, isize)> {
    let mut info = DlInfo { file: core::ptr::null(), rest: [0; 3] };
    let mut link_map = core::ptr::null_mut();
    let mut namespace = PROGRAMS_NAMESPACE;
    // SAFETY: any address may be asked about. glibc takes a link map as a handle, and its names are
    // C strings.
    unsafe {
        let is_found = dladdr1(address, &mut info, &mut link_map, RTLD_DL_LINKMAP) != 0
            && !info.file.is_null()
            && dlinfo(link_map, RTLD_DI_LMID, &mut namespace) == 0;
        is_found.then(|| (CStr::from_ptr(info.file), namespace))
    }
}

/// A reference to a library that is loaded already.
pub struct Loaded(*mut c_void);

impl Loaded {
    pub fn at(address: usize) -> Option<Self> {
        let (name, namespace) = file_at(address)?;
        Self::open(namespace, name.as_ptr())
    }

    pub fn named(name: &CStr) -> Option<Self> {
        Self::open(PROGRAMS_NAMESPACE, name.as_ptr())
    }

    /// With a null name, opens the program's global scope.
    fn open(namespace: isize, name: *const c_char) -> Option<Self> {
        // SAFETY: the name is null or a C string. Nothing new is loaded, so no code runs.
        let handle = unsafe { dlmopen(namespace, name, RTLD_LAZY_NOLOAD) };
        (!handle.is_null()).then(|| Self(handle))
    }

    /// Also searches what the library depends on.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open.
        Some(unsafe { dlsym(self.0, name.as_ptr()) }).filter(|address| *address != 0)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { dlclose(self.0) };
    }
}

fn programs(name: &CStr, known: &AtomicUsize) -> Option<usize> {
    if known.load(Relaxed) == 0 {
        known.store(Loaded::open(PROGRAMS_NAMESPACE, core::ptr::null())?.symbol(name)?, Relaxed);
    }
    Some(known.load(Relaxed))
}

/// Each `NAME=value`, with its terminating NUL.
pub fn variables() -> Option<impl Iterator<Item = &'static [u8]>> {
    static ENVIRON: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: `environ` is such a list.
    Some(unsafe { strings(*(programs(c"environ", &ENVIRON)? as *const *const *const c_char)) })
}

static CALLOC: AtomicUsize = AtomicUsize::new(0);
static FREE: AtomicUsize = AtomicUsize::new(0);

/// Zeroed heap memory, followed by a terminating NUL.
pub struct Buffer(*mut u8, usize);

impl Buffer {
    pub fn new(length: usize) -> Option<Self> {
        programs(c"free", &FREE)?;
        // SAFETY: this is its type.
        let calloc: extern "C" fn(usize, usize) -> *mut u8 =
            unsafe { transmute(programs(c"calloc", &CALLOC)?) };
        let memory = calloc(length.checked_add(1)?, 1);
        (!memory.is_null()).then(|| Self(memory, length))
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: this many bytes were allocated, and only this buffer has them.
        unsafe { core::slice::from_raw_parts_mut(self.0, self.1) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it came from `calloc`, and is not used again.
        unsafe { transmute::<usize, unsafe extern "C" fn(*mut u8)>(FREE.load(Relaxed))(self.0) };
    }
}

/// The digits at the start of the text.
pub fn number(text: &[u8]) -> usize {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |sum: usize, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()))
}
