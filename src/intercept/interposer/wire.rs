//! What the interposer and the supervisor say. Both compile this file.
//!
//! Each call has a connection of its own. A number is 8 bytes, little-endian; a text is its length
//! and its bytes; a list has a 1 before each item and a 0 after the last. A datum is its kind, name
//! and bytes. Kinds, languages and actions are comgr's own numbers.
//!
//! The call: the address of `amd_comgr_do_action`, the action, the flags, the language, the ISA,
//! comgr's working directory, the process's, then lists of options, block sizes, variables and data.
//! The answer: [`CALL_COMGR`], or a status and a list of data.

pub const SOCKET_VARIABLE: &str = "COMGR_SANDBOX_SOCKET";

/// The program wants a log among the results.
pub const LOGS: u64 = 1;
pub const LINKS_DEVICE_LIBRARIES: u64 = 2;
/// A setter was called whose meaning is not known.
pub const HAS_UNKNOWN_SETTING: u64 = 4;
/// The caller may have used setters that were not audited.
pub const IS_LINKED: u64 = 8;
/// The list of options has one item, which holds them all.
pub const HAS_FLAT_OPTIONS: u64 = 16;

pub const CALL_COMGR: u64 = u64::MAX;
