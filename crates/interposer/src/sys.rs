//! Linux's system calls on x86-64.

use core::arch::{asm, naked_asm};
use core::ffi::{CStr, c_char};

pub const READ: usize = 0;
pub const WRITE: usize = 1;
pub const OPEN: usize = 2;
pub const CLOSE: usize = 3;
pub const STAT: usize = 4;
const POLL: usize = 7;
const MMAP: usize = 9;
pub const MPROTECT: usize = 10;
pub const MUNMAP: usize = 11;
const RT_SIGPROCMASK: usize = 14;
pub const DUP2: usize = 33;
pub const SOCKET: usize = 41;
pub const CONNECT: usize = 42;
pub const SENDTO: usize = 44;
pub const SOCKETPAIR: usize = 53;
pub const GETSOCKOPT: usize = 55;
pub const EXECVE: usize = 59;
pub const WAIT4: usize = 61;
pub const FCNTL: usize = 72;
pub const GETCWD: usize = 79;
const GETEUID: usize = 107;
const GETPPID: usize = 110;
pub const RT_SIGTIMEDWAIT: usize = 128;
const PRCTL: usize = 157;
const CLOCK_GETTIME: usize = 228;

pub const EINTR: Errno = Errno(4);
pub const EAGAIN: Errno = Errno(11);
pub const EPIPE: Errno = Errno(32);

pub const O_CLOEXEC: usize = 0o2000000;
pub const PROT_READ_WRITE: usize = 3;
const MAP_PRIVATE_ANONYMOUS: usize = 0x22;
const CLOCK_MONOTONIC: usize = 1;
const SIG_BLOCK: usize = 0;
const SIG_SETMASK: usize = 2;
const PR_SET_NAME: usize = 15;
const PR_GET_NAME: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub struct Errno(isize);

/// # Safety
/// The arguments are what this system call takes.
pub unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> Result<usize, Errno> {
    let [a, b, c, d, e, f] = core::array::from_fn(|index| *arguments.get(index).unwrap_or(&0));
    let result: isize;
    // SAFETY: as above.
    unsafe {
        asm!(
            "syscall", inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    if (-4095..0).contains(&result) { Err(Errno(-result)) } else { Ok(result as usize) }
}

/// The address of a value that the callee writes.
pub fn place<T: ?Sized>(value: &mut T) -> usize {
    core::ptr::from_mut(value).expose_provenance()
}

/// The address of a value that the callee reads.
pub fn address<T: ?Sized>(value: &T) -> usize {
    core::ptr::from_ref(value).expose_provenance()
}

/// Runs `body` in a child that shares this memory, and waits until the child exits or executes a
/// program. Returns the child's ID, or a negative error.
///
/// # Safety
/// `stack` is the end of memory that nothing else uses, and is aligned to 16 bytes.
#[unsafe(naked)]
pub unsafe extern "C" fn vfork(body: extern "C" fn(usize), stack: usize, argument: usize) -> isize {
    naked_asm!(
        "mov r9, rdi",
        "mov r8, rdx",
        "mov edi, 0x4100", // CLONE_VM | CLONE_VFORK, and no signal at its exit
        "mov eax, 56",     // clone
        "syscall",
        "test rax, rax",
        "jz 2f",
        "ret",
        "2: mov rdi, r8",
        "call r9",
        "xor edi, edi",
        "mov eax, 60", // exit
        "syscall",
    )
}

/// Zeroed pages.
pub fn map(length: usize) -> Option<*mut u8> {
    // SAFETY: the kernel chooses an address that is not in use.
    let start = unsafe { call(MMAP, [0, length, PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS, !0, 0]) };
    start.ok().map(core::ptr::with_exposed_provenance_mut)
}

pub fn user_id() -> Option<usize> {
    // SAFETY: it takes nothing.
    unsafe { call(GETEUID, []) }.ok()
}

pub fn parent_id() -> Option<usize> {
    // SAFETY: it takes nothing.
    unsafe { call(GETPPID, []) }.ok()
}

/// Waits for `events`. With a negative descriptor, only sleeps.
pub fn poll(descriptor: i32, events: i32, milliseconds: u64) {
    // SAFETY: this is the layout of a `struct pollfd`.
    let _ = unsafe { call(POLL, [place(&mut [descriptor, events]), 1, milliseconds as usize]) };
}

pub fn milliseconds() -> u64 {
    let mut time = [0; 2];
    // SAFETY: this is the layout of a `struct timespec`.
    let _ = unsafe { call(CLOCK_GETTIME, [CLOCK_MONOTONIC, place::<[u64; 2]>(&mut time)]) };
    time[0] * 1000 + time[1] / 1_000_000
}

/// Blocks a set of signals on this thread meanwhile.
pub fn with_signals_blocked<T>(signals: u64, body: impl FnOnce() -> T) -> T {
    let change_mask = |how: usize, mask: u64| {
        let mut old = 0_u64;
        // SAFETY: the kernel's signal sets have 8 bytes.
        let _ = unsafe { call(RT_SIGPROCMASK, [how, address(&mask), place(&mut old), 8]) };
        old
    };
    let old = change_mask(SIG_BLOCK, signals);
    let result = body();
    change_mask(SIG_SETMASK, old);
    result
}

/// Padded with zeros. The first thread's name is the process's.
pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: a name has at most 16 bytes.
    let _ = unsafe { call(PRCTL, [PR_GET_NAME, place(&mut name)]) };
    name
}

pub fn set_thread_name(name: &[u8]) {
    if let Ok(name) = CStr::from_bytes_until_nul(name) {
        // SAFETY: it is a C string.
        let _ = unsafe { call(PRCTL, [PR_SET_NAME, address(name)]) };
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

/// The digits at the start of the text.
pub fn number(text: &[u8]) -> usize {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |sum: usize, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()))
}
