//! Helpers that know nothing about compilers.

pub mod container;
mod digest;
pub mod file_system;
pub mod lines;
pub mod mapped;
pub mod parallel;
mod shard;
pub mod sqlite;
mod text;
pub mod write;

pub use digest::{Contents, Digest};
pub use shard::Shard;
pub use text::Text;

/// The numbers in a name, by which versions sort.
pub fn version_numbers(name: &str) -> Vec<u64> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}
