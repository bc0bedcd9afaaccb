//! The protocol between the interposer and a supervisor. Both compile this file.
//!
//! Each message uses one connection. A number is 8 bytes, little-endian. A string is its length and
//! its bytes. A list has a 1 before each item and a 0 after the last. A data object is its kind,
//! name and bytes. Kinds, languages and actions are comgr's own numbers. A message begins with
//! [`MAGIC`], [`VERSION`] and its type.

/// `run`'s socket. The same name may also exist in the abstract namespace.
pub const SOCKET_VARIABLE: &str = "COMGR_SANDBOX_SOCKET";
/// `run`'s process ID.
pub const RUN_VARIABLE: &str = "COMGR_SANDBOX_RUN";
/// The executable. As `server connect`, it writes a string to its stdin: the per-user server's socket,
/// or else `!` and a reason.
pub const PROGRAM_VARIABLE: &str = "COMGR_SANDBOX_PROGRAM";
/// If set, a call that cannot be sandboxed fails.
pub const STRICT_VARIABLE: &str = "COMGR_SANDBOX_STRICT";
/// If it [`is_on`], the program's calls are left alone.
pub const DISABLE_VARIABLE: &str = "COMGR_SANDBOX_DISABLE";
/// The null HIP runtime's settings.
pub const CAPTURE_VARIABLE: &str = "COMGR_SANDBOX_CAPTURE";
/// The null HIP runtime gives a thread this name while MIOpen compiles on it.
#[allow(dead_code)]
pub const MIOPEN_THREAD: [u8; 16] = *b"MIOpen capture\0\0";

pub fn is_on(value: &[u8]) -> bool {
    !["", "0", "false", "no", "off"].iter().any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
}

pub const MAGIC: u64 = u64::from_le_bytes(*b"comgrsbx");
/// Raise this with any change to the messages, and keep reading version 2: a shell that `env` set up
/// keeps its interposer across an upgrade. An unknown version gets [`CALL_COMGR`].
pub const VERSION: u64 = 3;

/// Followed by the count of [`BYPASSED`] messages that could not be sent, the address of
/// `amd_comgr_do_action`, the action, the flags, the language, the ISA, comgr's working directory and
/// the process's, and then lists of options, block sizes, variables, start-up variables and data.
/// Each data object follows a number that tells when it was added to its set, or is 0.
///
/// The reply is any number of [`WORKING`], and then [`WRONG_SERVER`] or an answer: a status or
/// [`CALL_COMGR`], texts for stdout and stderr, a warning not to be repeated, and a list of data.
///
/// Version 2 has neither those numbers nor the text for stdout.
pub const CALL: u64 = 0;
/// The interposer is about to call comgr itself.
pub const BYPASSED: u64 = 1;
/// A call is going to the per-user server instead of `run`.
pub const SERVED_ELSEWHERE: u64 = 2;
/// `run`'s child has loaded the interposer. Followed by the 16 bytes of its process name.
pub const LOADED: u64 = 3;

/// The program wants a log among the results.
pub const LOGS: u64 = 1;
pub const LINKS_DEVICE_LIBRARIES: u64 = 2;
/// A setter was called whose meaning is not known.
pub const HAS_UNKNOWN_SETTING: u64 = 4;
/// The caller may have used setters that were not hooked. Only version 2 sets it.
#[allow(dead_code)]
pub const IS_LINKED: u64 = 8;
/// The list of options has one item, which holds them all.
pub const HAS_FLAT_OPTIONS: u64 = 16;
/// The call names entries of a bundle or a package, as the runtime does to load a code object.
pub const NAMES_ENTRIES: u64 = 32;
/// The result goes to the scratch cache of a captured MIOpen, and nowhere else.
pub const IS_FROM_MIOPEN: u64 = 64;

pub const CALL_COMGR: u64 = u64::MAX;
/// Sent when the compile begins, and then each second.
pub const WORKING: u64 = u64::MAX - 1;
/// The caller sees other files or has other limits, or the server is leaving.
pub const WRONG_SERVER: u64 = u64::MAX - 2;
