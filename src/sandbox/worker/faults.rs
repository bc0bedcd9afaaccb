//! Reports a worker's crash: the signal, the state of its stack and memory, and a backtrace.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::null_mut;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::{Resource, Signal, getrlimit};

use super::{events, leave, streams};
use crate::sandbox::protocol::{Event, Fault, STACK_SIZE};
use crate::sandbox::verdict::FAULT_SIGNALS;

/// The fork server sends this to get a backtrace from a worker that has timed out.
pub const STOP_SIGNAL: Signal = Signal::XCPU;

/// Enough to go round the longest recursion several times.
const MAX_FRAMES: usize = 1_024;
const HANDLER_STACK_SIZE: usize = 256 << 10;
const STACK_MARGIN: usize = 1 << 20;
/// With less than this to spare, a fault is more likely a failed allocation than a bug.
const SPARE_MEMORY: usize = 4 << 20;

thread_local! {
    static STACK_TOP: Cell<usize> = const { Cell::new(0) };
}

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut usize) -> c_int,
        state: *mut usize,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

/// Lets the unwinder set itself up now, which it could not do safely in a signal handler.
pub fn prepare() {
    send_backtrace();
}

pub fn is_ours(signal: c_int) -> bool {
    FAULT_SIGNALS.contains(&signal) || signal == STOP_SIGNAL.as_raw()
}

pub fn install() -> io::Result<()> {
    guard_thread()?;
    // SAFETY: a zeroed `sigaction` is valid, and the handlers only make system calls and unwind.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        // A second fault while unwinding a smashed stack then simply kills the process.
        libc::sigfillset(&mut action.sa_mask);
        for signal in FAULT_SIGNALS.into_iter().chain([STOP_SIGNAL.as_raw()]) {
            libc::sigaction(signal, &action, null_mut());
        }
        libc::atexit(send_backtrace);
    }
    Ok(())
}

/// Gives the calling thread an alternate signal stack, for reporting a stack overflow.
pub fn guard_thread() -> io::Result<()> {
    let marker = 0_u8;
    STACK_TOP.set(&raw const marker as usize);
    // SAFETY: the mapping is new and never unmapped, so it outlives the thread.
    unsafe {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let ss_sp = mmap_anonymous(null_mut(), HANDLER_STACK_SIZE, access, MapFlags::PRIVATE)?;
        libc::sigaltstack(
            &libc::stack_t { ss_sp, ss_flags: 0, ss_size: HANDLER_STACK_SIZE },
            null_mut(),
        );
    }
    Ok(())
}

/// Runs `body` with nothing above it that the unwinder can see. Otherwise a C++ exception, such as
/// `bad_alloc`, would take Rust's `main` for a handler and crash on its way there, where in a C
/// program it ends in `std::terminate`, which names it.
pub fn without_handlers<F: FnOnce()>(body: F) {
    extern "C-unwind" fn call<F: FnOnce()>(body: *mut c_void) {
        // SAFETY: this is the pointer made below, and its target outlives the call.
        unsafe { &mut *body.cast::<Option<F>>() }.take().into_iter().for_each(|body| body());
    }
    // SAFETY: this aligns the stack, calls its second argument with its first, and returns.
    #[unsafe(naked)]
    extern "C" fn last_frame(body: *mut c_void, call: extern "C-unwind" fn(*mut c_void)) {
        std::arch::naked_asm!(
            ".cfi_startproc",
            ".cfi_undefined rip",
            "push rax",
            "call rsi",
            "pop rax",
            "ret",
            ".cfi_endproc"
        )
    }
    last_frame((&mut Some(body) as *mut Option<F>).cast(), call::<F>);
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes valid pointers to a handler installed with SA_SIGINFO.
    let (info, registers) = unsafe { (&*info, &mut (*context).uc_mcontext.gregs) };
    // SAFETY: both fields are plain numbers; `si_code` says which of them means anything.
    let (sender, address) = unsafe { (info.si_pid() as u32, info.si_addr() as usize) };
    let was_sent = info.si_code <= libc::SI_USER;
    let is_access = signal == libc::SIGSEGV && !was_sent;
    let stack_pointer = registers[libc::REG_RSP as usize] as usize;
    let depth = STACK_TOP.get().saturating_sub(stack_pointer);
    let stack_size = getrlimit(Resource::Stack).current.unwrap_or(STACK_SIZE);

    events::send(&Event::Signal(Fault {
        signal,
        from_outside: signal == STOP_SIGNAL.as_raw() || (was_sent && sender != std::process::id()),
        stack_is_full: is_access
            && address.abs_diff(stack_pointer) < STACK_MARGIN
            && depth + STACK_MARGIN > stack_size as usize,
        memory_is_full: !has_spare_memory(),
    }));
    if is_access && address == registers[libc::REG_RIP as usize] as usize {
        // A call through a bad pointer leaves nothing to unwind from, so go back to the caller.
        // SAFETY: the call has just pushed its return address. If not, this fault ends the process.
        registers[libc::REG_RIP as usize] = unsafe { *(stack_pointer as *const i64) };
        registers[libc::REG_RSP as usize] += 8;
    }
    send_backtrace();
    leave(128 + signal);
}

fn has_spare_memory() -> bool {
    // SAFETY: the mapping is new, and is removed unused.
    unsafe {
        mmap_anonymous(null_mut(), SPARE_MEMORY, ProtFlags::empty(), MapFlags::PRIVATE)
            .and_then(|spare| munmap(spare, SPARE_MEMORY))
            .is_ok()
    }
}

/// Sends each frame as it is found, since the next step may fault.
extern "C" fn send_backtrace() {
    extern "C" fn visit(frame: *mut c_void, count: *mut usize) -> c_int {
        // SAFETY: the unwinder passes its own frame, and the pointer that we gave it.
        let (address, count) = unsafe { (_Unwind_GetIP(frame), &mut *count) };
        events::send(&Event::Frame(address as u64));
        *count += 1;
        (*count == MAX_FRAMES).into()
    }
    streams::flush();
    // SAFETY: the counter outlives the walk.
    unsafe { _Unwind_Backtrace(visit, &mut 0) };
}
