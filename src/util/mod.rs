//! Helpers that know nothing about compilers.

mod cancel;
pub mod container;
mod digest;
pub mod file_system;
pub mod lines;
pub mod mapped;
pub mod markdown;
mod open_dirs;
pub mod parallel;
pub mod process;
pub mod program_name;
mod recent;
mod shard;
pub mod signing;
pub mod sqlite;
mod text;
pub mod write;

use std::fmt::Display;
use std::io;

use ring::rand::{SecureRandom, SystemRandom};

pub use cancel::CancelToken;
pub use digest::{Contents, Digest};
pub use open_dirs::OpenDirs;
pub use recent::RecentContents;
pub use shard::Shard;
pub use text::Text;

/// The numbers in a name, by which versions sort.
pub fn version_numbers(name: &str) -> Vec<u64> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

/// From the kernel, and so fit for keys.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the kernel has a random number generator");
    bytes
}

/// `1 job`, `2 jobs`.
pub fn counted<T: Display + PartialEq + From<u8>>(count: T, noun: &str) -> String {
    let plural = if noun.ends_with("sh") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1.into() { "" } else { plural })
}

/// A step that the machine did not allow.
#[derive(Debug, thiserror::Error)]
#[error("cannot {what}: {source}")]
pub struct Cannot {
    what: &'static str,
    source: io::Error,
}

pub fn cannot(what: &'static str) -> impl Fn(io::Error) -> Cannot {
    move |source| Cannot { what, source }
}

/// A message for the user that does not stop the command.
pub enum Notice {
    Note(String),
    Warning(String),
    /// A warning that a cache will miss.
    Miss(String),
}
