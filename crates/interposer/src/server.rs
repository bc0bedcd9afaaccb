//! Asks the executable for the per-user server's socket, which starts the server if need be.

use core::ffi::{c_char, c_int};
use core::ptr::null;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::channel::Channel;
use crate::libc::{self, Buffer};
use crate::stderr::Line;
use crate::{startup, wire};

const STACK_SIZE: usize = 64 << 10;
const MAX_VARIABLES: usize = 64;
const CLONE_VM_VFORK: c_int = 0x4100;
const WAIT_FOR_ANY_KIND: usize = 0x4000_0000;
const F_SETFD: usize = 2;
const SYS_DUP2: usize = 33;
const SYS_EXECVE: usize = 59;
const SYS_WAIT4: usize = 61;
const SYS_FCNTL: usize = 72;

/// Threads that race write the same path. A torn one only fails to connect.
static SOCKET: [AtomicU8; 108] = [const { AtomicU8::new(0) }; 108];

/// Empty before the first [`find`].
pub fn known_socket() -> Line {
    let path = SOCKET.each_ref().map(|byte| byte.load(Relaxed));
    Line::of(&[path.split(|byte| *byte == 0).next().unwrap_or_default()])
}

/// Updates [`known_socket`], or returns why there is no server.
pub fn find() -> Option<Line> {
    let Some(program) = startup::variable(wire::PROGRAM_VARIABLE) else {
        return Some(Line::of(&[wire::PROGRAM_VARIABLE.as_bytes(), b" is not set"]));
    };
    let Some(mut reply) = ask(program) else { return Some(Line::of(&[b"cannot run ", program])) };
    match &*reply.bytes() {
        [b'!', reason @ ..] => Some(Line::of(&[reason])),
        path => {
            let bytes = path.iter().chain(core::iter::repeat(&0));
            SOCKET.iter().zip(bytes).for_each(|(place, byte)| place.store(*byte, Relaxed));
            None
        }
    }
}

struct Launch {
    arguments: [*const c_char; 4],
    variables: [*const c_char; MAX_VARIABLES + 1],
    socket: usize,
    second_stack: *mut u8,
}

fn ask(program: &'static [u8]) -> Option<Buffer> {
    let mut stacks = Buffer::new(2 * STACK_SIZE)?;
    let mut ends = [0; 2];
    let kind = libc::SOCK_STREAM | libc::O_NONBLOCK | libc::O_CLOEXEC;
    (libc::socketpair(libc::AF_UNIX.into(), kind, 0, &mut ends) == 0).then_some(())?;
    let [mut channel, far_end] = ends.map(Channel::new);

    let [command, subcommand] = [c"server", c"connect"].map(|word| word.as_ptr());
    let stacks = stacks.bytes().as_mut_ptr();
    let mut launch = Launch {
        arguments: [program.as_ptr().cast(), command, subcommand, null()],
        variables: [null(); MAX_VARIABLES + 1],
        socket: ends[1] as usize,
        second_stack: stacks.wrapping_add(STACK_SIZE),
    };
    for (place, entry) in launch.variables.iter_mut().zip(startup::variables()).take(MAX_VARIABLES)
    {
        *place = entry.as_ptr().cast();
    }
    // SAFETY: each child has its own stack, and this thread is suspended while they use its memory.
    libc::with_signals_blocked(u64::MAX, || unsafe {
        let stack = stacks.add(2 * STACK_SIZE);
        let child = libc::__clone(detach, stack, CLONE_VM_VFORK, &raw const launch as usize);
        if child > 0 {
            libc::syscall(SYS_WAIT4, child as usize, 0_usize, WAIT_FOR_ANY_KIND, 0_usize);
        }
    });
    drop(far_end);
    channel.text()
}

/// This child sends no SIGCHLD and is invisible to the program's `wait`. One that executes a program
/// cannot be, so that is left to its own child.
extern "C" fn detach(launch: usize) -> c_int {
    // SAFETY: see `ask`.
    unsafe {
        libc::__clone(execute, (*(launch as *const Launch)).second_stack, CLONE_VM_VFORK, launch)
    }
}

extern "C" fn execute(launch: usize) -> c_int {
    // SAFETY: see `ask`. This process has its own descriptors, and both lists end in a null pointer.
    unsafe {
        let Launch { arguments, variables, socket, .. } = &*(launch as *const Launch);
        libc::syscall(SYS_DUP2, *socket, 0_usize);
        libc::syscall(SYS_FCNTL, 0_usize, F_SETFD, 0_usize);
        libc::syscall(SYS_EXECVE, arguments[0], arguments.as_ptr(), variables.as_ptr()) as c_int
    }
}
