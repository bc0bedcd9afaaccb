//! The library that `run` and `env` load into the user's program, through `LD_AUDIT`.
//!
//! The variable reaches every child, whatever its C library, so this library needs none: musl ignores
//! the variable, and any glibc can load the file. When a comgr is mapped, its symbols are pointed at
//! hooks. There is no thread, no lock and no open file between calls, so a fork does no harm.
//!
//! To find the per-user server, it runs `comgr-sandbox server connect`, which works out the address and
//! becomes the server if there is none. So this library, which a shell keeps across upgrades, knows
//! nothing of how servers are keyed. That process is a grandchild, so the program gets no `SIGCHLD`.

#![cfg_attr(not(test), no_std)]

mod audit;
mod buffer;
mod call;
mod channel;
mod comgr;
mod elf;
mod hooks;
mod marks;
mod order;
mod restart;
mod route;
#[cfg(not(test))]
mod runtime;
mod server;
mod startup;
mod stderr;
mod sys;
mod valgrind;
mod wire;
