//! Asks the executable for the per-user server's socket, which starts the server if need be.

use core::ffi::c_char;
use core::ptr::null;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::buffer::Buffer;
use crate::channel::Channel;
use crate::stderr::Line;
use crate::sys::{self, address, place};
use crate::{startup, wire};

const STACK_SIZE: usize = 64 << 10;
const MAX_VARIABLES: usize = 64;
const WAIT_FOR_ANY_KIND: usize = 0x4000_0000;
const F_SETFD: usize = 2;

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
    match ask(program, &mut Buffer::new()) {
        None => Some(Line::of(&[b"cannot run ", program])),
        Some([b'!', reason @ ..]) => Some(Line::of(&[reason])),
        Some(path) => {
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
    second_stack: usize,
}

fn ask<'a>(program: &'static [u8], buffer: &'a mut Buffer) -> Option<&'a [u8]> {
    let stacks = place(buffer.reset(2 * STACK_SIZE)?);
    let [mut channel, far_end] = Channel::pair()?;
    let [command, subcommand] = [c"server", c"connect"].map(|word| word.as_ptr());
    let mut launch = Launch {
        arguments: [program.as_ptr().cast(), command, subcommand, null()],
        variables: [null(); MAX_VARIABLES + 1],
        socket: far_end.socket,
        second_stack: stacks + STACK_SIZE,
    };
    for (place, entry) in launch.variables.iter_mut().zip(startup::variables()).take(MAX_VARIABLES)
    {
        *place = entry.as_ptr().cast();
    }
    // SAFETY: each child has its own stack, and this thread is suspended while they use its memory.
    sys::with_signals_blocked(u64::MAX, || unsafe {
        let child = sys::vfork(detach, stacks + 2 * STACK_SIZE, address(&launch));
        if child > 0 {
            let _ = sys::call(sys::WAIT4, [child as usize, 0, WAIT_FOR_ANY_KIND]);
        }
    });
    drop(far_end);
    channel.text(buffer)
}

/// This child sends no SIGCHLD and is invisible to the program's `wait`. One that executes a program
/// cannot be, so that is left to its own child.
extern "C" fn detach(launch: usize) {
    // SAFETY: see `ask`.
    unsafe { sys::vfork(execute, (*(launch as *const Launch)).second_stack, launch) };
}

extern "C" fn execute(launch: usize) {
    // SAFETY: see `ask`. This process has its own descriptors, and both lists end in a null pointer.
    unsafe {
        let Launch { arguments, variables, socket, .. } = &*(launch as *const Launch);
        let program = arguments[0] as usize;
        let _ = sys::call(sys::DUP2, [*socket, 0])
            .and_then(|_| sys::call(sys::FCNTL, [0, F_SETFD, 0]))
            .and_then(|_| {
                sys::call(sys::EXECVE, [program, address(arguments), address(variables)])
            });
    }
}
