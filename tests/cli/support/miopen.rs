//! The real MIOpen, driven by `tests/rig`, and a look into its caches without the program's reader.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use super::{Project, Ran, in_checkout};

pub const GFX90A: &str = "gfx90a:sramecc+:xnack-";

/// The objects by name and arguments.
pub type Cache = BTreeMap<(String, String), Vec<u8>>;

pub fn workload(name: &str) -> String {
    in_checkout("tests/rig").join(name).into_os_string().into_string().unwrap()
}

/// A workload of this many shapes, of growing size.
pub fn batch_norms(count: usize) -> String {
    let line = |at| format!("bn fp32 {} {} {2} {2}\n", 8 + at, 16 + 4 * at, 12 + 2 * at);
    (1..=count).map(line).collect()
}

impl Project {
    /// The start of a command line for `fixtures/unknown_miopen.py`. It needs comgr 2.
    pub fn unknown_miopen(&self) -> String {
        let script = in_checkout("tests/cli/fixtures/unknown_miopen.py");
        format!("python3 -B {} {}", script.display(), self.comgr.library().display())
    }

    /// The rig's driver, with none of its mocks.
    pub fn drive(&self) -> String {
        let source = workload("drive.cpp");
        Ran::of(
            &mut self.plain(&format!("g++ -std=c++20 -w {source} -o drive -lMIOpen -lamdhip64")),
        )
        .exits(0);
        self.absolute("drive")
    }

    /// With no assembly kernels, which Debian's MIOpen 7.2 lacks. The arguments are split at white space.
    pub fn with_miopen(&self, line: &str) -> Command {
        let mut command = self.command(&Vec::from_iter(line.split_whitespace()));
        command.env("MIOPEN_DEBUG_GCN_ASM_KERNELS", "0");
        command
    }

    /// The arguments are those of `tests/rig/run`.
    pub fn rig(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(&[&[&*workload("run")], arguments].concat());
        command.env("RIG_BUILD", env!("CARGO_TARGET_TMPDIR"));
        command
    }
}

pub fn read_cache(file: &Path) -> Cache {
    let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
    let cache = rusqlite::Connection::open_with_flags(file, flags).unwrap();
    let query = "SELECT kernel_name, kernel_args, kernel_blob, uncompressed_size FROM kern_db";
    let mut select = cache.prepare(query).unwrap();
    let unpack = |(name, args, blob, size): (String, String, Vec<u8>, i64)| {
        let mut object = Vec::new();
        if size > 0 {
            bzip2::read::BzDecoder::new(&blob[..]).read_to_end(&mut object).unwrap();
        }
        ((name, args), if size > 0 { object } else { blob })
    };
    select.query_map([], |row| row.try_into()).unwrap().map(|row| unpack(row.unwrap())).collect()
}
