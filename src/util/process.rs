//! The signal state and limits that this process inherited, which its own work cannot rely on.

#![allow(unsafe_code)]

use std::ffi::{OsStr, c_int};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use bstr::ByteSlice;
use libc::{SIG_DFL, SIG_IGN, SIGBUS, SIGCHLD, SIGPIPE, SIGXFSZ};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Text;

/// The signals that we need to handle differently, even if they were ignored.
const CHANGED_SIGNALS: [c_int; 3] = [SIGBUS, SIGCHLD, SIGPIPE];

#[derive(Clone, Copy)]
struct Inherited {
    ignored: [bool; CHANGED_SIGNALS.len()],
    blocked: libc::sigset_t,
    open_files: Rlimit,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// Rust's runtime ignores SIGPIPE before `main`, so this must run earlier.
#[used]
// SAFETY: the loader calls each entry of this section as a C function, on the only thread.
#[unsafe(link_section = ".init_array")]
static RECORD_AT_START: extern "C" fn() = {
    extern "C" fn record() {
        // SAFETY: a zeroed set is valid, and with no new mask the call only reads.
        let blocked = unsafe {
            let mut set = std::mem::zeroed();
            libc::sigprocmask(libc::SIG_BLOCK, null(), &mut set);
            set
        };
        let ignored = CHANGED_SIGNALS.map(is_ignored);
        INHERITED.get_or_init(|| Inherited {
            ignored,
            blocked,
            open_files: getrlimit(Resource::Nofile),
        });
    }
    record
};

pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: a zeroed `sigaction` is valid, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, null(), &mut action) == 0 && action.sa_sigaction == SIG_IGN
    }
}

pub fn set_default_action(signal: c_int) {
    // SAFETY: this sets no handler.
    unsafe { libc::signal(signal, SIG_DFL) };
}

/// With SIGCHLD ignored, the kernel discards every child's exit status.
pub fn keep_exit_statuses() {
    if is_ignored(SIGCHLD) {
        set_default_action(SIGCHLD);
    }
}

/// Unblocks every signal, and turns `ulimit -f` into a write error. Call it before starting a thread.
pub fn reset_signals() {
    extern "C" fn do_nothing(_: c_int) {}
    keep_exit_statuses();
    // SAFETY: the handler does nothing, and a zeroed set is empty.
    unsafe {
        if !is_ignored(SIGXFSZ) {
            // Unlike ignoring it, this is not inherited by the programs that we start.
            libc::signal(SIGXFSZ, do_nothing as *const () as usize);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), null_mut());
    }
}

pub fn raise_to_hard_limit(resource: Resource) {
    let maximum = getrlimit(resource).maximum;
    // It fails only for an unlimited number of open files.
    let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
}

/// Makes the command start with the state that this process started with.
pub fn pass_on_inherited_state(command: &mut Command) {
    let Some(&Inherited { ignored, blocked, open_files }) = INHERITED.get() else { return };
    // SAFETY: the closure makes system calls only, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            for (signal, is_ignored) in CHANGED_SIGNALS.into_iter().zip(ignored) {
                libc::signal(signal, if is_ignored { SIG_IGN } else { SIG_DFL });
            }
            libc::sigprocmask(libc::SIG_SETMASK, &blocked, null_mut());
            Ok(setrlimit(Resource::Nofile, open_files)?)
        });
    }
}

/// Closes every descriptor above stderr.
///
/// # Safety
/// This process must not have opened any of them itself.
pub unsafe fn close_inherited_descriptors() {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<c_int> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: the caller vouches that nothing owns it. The listing's own is closed already.
        unsafe { libc::close(descriptor) };
    }
}

/// Sets each variable, or with `None` unsets it.
pub fn set_variables(command: &mut Command, variables: &[(impl AsRef<OsStr>, Option<Text>)]) {
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value.as_path()),
            None => command.env_remove(name),
        };
    }
}

/// Unlike `umask(2)`, this does not change it. It assumes the strictest if there is no `/proc`.
pub fn umask() -> u32 {
    let status = std::fs::read("/proc/self/status").unwrap_or_default();
    let digits = status.lines().find_map(|line| line.strip_prefix(b"Umask:")?.to_str().ok());
    digits.and_then(|it| u32::from_str_radix(it.trim(), 8).ok()).unwrap_or(0o077)
}
