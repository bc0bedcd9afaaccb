//! The protocol between the interposer and the supervisor. Both compile this file.
//!
//! Each call uses one connection. A number is 8 bytes, little-endian. A string is its length and
//! its bytes. A list has a 1 before each item and a 0 after the last. A data object is its kind,
//! name and bytes. Kinds, languages and actions are comgr's own numbers.
//!
//! The call: [`MAGIC`], [`VERSION`], the address of `amd_comgr_do_action`, the action, the flags, the language, the ISA,
//! comgr's working directory, the process's, then lists of options, block sizes, variables and data.
//! The answer: [`CALL_COMGR`], or a status and a list of data.

pub const SOCKET_VARIABLE: &str = "COMGR_SANDBOX_SOCKET";

pub const MAGIC: u64 = u64::from_le_bytes(*b"comgrsbx");
/// Raise this with any change to the messages. The two ends may be of different releases, and a
/// call with another version gets [`CALL_COMGR`], which must keep its value.
pub const VERSION: u64 = 1;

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
