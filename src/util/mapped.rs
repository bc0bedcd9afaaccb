//! Reading a few parts of a large library without reading all of it.

use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::Mmap;

#[allow(unsafe_code)]
pub fn map_file(path: &Path) -> io::Result<Mmap> {
    // SAFETY: the map would change if the file were rewritten in place. These are shared libraries,
    // which installers replace by renaming, since every program that runs them maps them too.
    unsafe { Mmap::map(&File::open(path)?) }
}
