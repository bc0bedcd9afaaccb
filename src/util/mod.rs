//! Helpers that know nothing about compilers.

mod cancel;
pub mod container;
mod digest;
pub mod file_system;
pub mod lines;
pub mod mapped;
mod open_dirs;
pub mod parallel;
pub mod process;
pub mod program_name;
mod recent;
mod shard;
pub mod sqlite;
mod text;
pub mod write;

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

/// `1 job`, `2 jobs`.
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count if noun.ends_with("sh") => format!("{count} {noun}es"),
        count => format!("{count} {noun}s"),
    }
}

/// A message for the user that does not stop the command.
pub enum Notice {
    Note(String),
    Warning(String),
}
