//! The library that `run` and `env` load into the user's program.
//!
//! It is loaded twice. As an audit library (`audit`) it sees each binding to comgr, `dlsym`'s
//! included, and points it at a hook. As a preload (`exports`) it catches the callers that
//! the loader does not audit. It has no thread, no lock and no open file between calls, so a fork
//! cannot harm it. `build.rs` compiles it with no dependency but the C library.
//!
//! To find the per-user server, it runs `comgr-sandbox server connect`, which works out the address and
//! becomes the server if there is none. So this library, which a shell keeps across upgrades, knows
//! nothing of how servers are keyed. That process is a grandchild, so the program gets no `SIGCHLD`.

#![cfg_attr(not(test), no_std)]

mod audit;
mod call;
mod channel;
mod comgr;
mod exports;
mod hooks;
mod libc;
mod marks;
mod order;
mod restart;
mod route;
mod server;
mod startup;
mod stderr;
mod wire;

#[cfg(not(test))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    libc::abort()
}
