//! The parts of glibc on x86-64 that the interposer uses.
//!
//! An audit library gets its own copy of libc, which does not see the program's `setenv` or `fork`.
//! So the heap and the environment come from the program's libc.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const RTLD_NEXT: *mut c_void = -1_isize as _;
const RTLD_LAZY_NOLOAD: c_int = 1 | 4;
const PROGRAMS_NAMESPACE: isize = 0;
pub const AF_UNIX: u16 = 1;
pub const SOCK_STREAM_CLOEXEC: c_int = 1 | 0o2000000;
pub const SOL_SOCKET: c_int = 1;
pub const SO_PEERCRED: c_int = 17;
pub const MSG_NOSIGNAL: c_int = 0x4000;
pub const EINTR: c_int = 4;

#[repr(C)]
pub struct DlInfo {
    pub file: *const c_char,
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

    pub safe fn abort() -> !;
    pub safe fn geteuid() -> u32;
    pub safe fn __errno_location() -> *mut c_int;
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
    fn dladdr(address: usize, info: &mut DlInfo) -> c_int;
}

/// The loaded file that holds this address.
pub fn file_at(address: usize) -> Option<DlInfo> {
    let mut info = DlInfo { file: core::ptr::null(), rest: [0; 3] };
    // SAFETY: any address may be asked about.
    (unsafe { dladdr(address, &mut info) } != 0 && !info.file.is_null()).then_some(info)
}

/// A reference to a library that is loaded already.
pub struct Loaded(*mut c_void);

impl Loaded {
    pub fn at(address: usize) -> Option<Self> {
        // SAFETY: the loader's names are C strings.
        Self::named(unsafe { CStr::from_ptr(file_at(address)?.file) })
    }

    pub fn named(name: &CStr) -> Option<Self> {
        Self::open(name.as_ptr())
    }

    /// With a null name, opens the program's global scope.
    fn open(name: *const c_char) -> Option<Self> {
        // SAFETY: the name is null or a C string. Nothing new is loaded, so no code runs.
        let handle = unsafe { dlmopen(PROGRAMS_NAMESPACE, name, RTLD_LAZY_NOLOAD) };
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
        known.store(Loaded::open(core::ptr::null())?.symbol(name)?, Relaxed);
    }
    Some(known.load(Relaxed))
}

/// Each `NAME=value`, with its terminating NUL.
pub fn variables() -> Option<impl Iterator<Item = &'static [u8]>> {
    static ENVIRON: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: `environ` is a list of C strings that ends in a null pointer, or is null itself.
    unsafe {
        let list = core::ptr::NonNull::new(
            *(programs(c"environ", &ENVIRON)? as *const *mut *const c_char),
        )?;
        Some((0..).map_while(move |index| {
            Some(CStr::from_ptr(list.add(index).read().as_ref()?).to_bytes_with_nul())
        }))
    }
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
