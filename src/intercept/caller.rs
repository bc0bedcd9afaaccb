//! What `/proc` tells about a process that makes calls.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::Serialize;

use crate::util::Text;
use crate::util::program_name::{has_script_extension, program_name};

/// A worker cannot exceed these hard limits of its server.
const INHERITED_LIMITS: [&str; 5] =
    ["Max cpu time", "Max file size", "Max data size", "Max stack size", "Max address space"];

/// Processes with the same scope see the same files and share the same limits.
#[derive(PartialEq, Serialize)]
pub struct Scope {
    mount_namespace: PathBuf,
    root: (u64, u64),
    other_namespaces: [Option<PathBuf>; 2],
    cgroups: Text,
    /// The user, the groups and the hard limits.
    credentials: Vec<Text>,
}

impl Scope {
    pub fn own() -> io::Result<Self> {
        Self::at("/proc/self".as_ref())
    }

    pub fn of(pid: i32) -> io::Result<Self> {
        Self::at(format!("/proc/{pid}").as_ref())
    }

    fn at(process: &Path) -> io::Result<Self> {
        let root = fs::metadata(process.join("root"))?;
        let status = read_proc(process.join("status"))?;
        let limits = read_proc(process.join("limits"))?;
        let is_id =
            |line: &&[u8]| ["Uid:", "Gid:", "Groups:"].iter().any(|it| line.starts_with_str(it));
        let hard_limits = INHERITED_LIMITS.iter().filter_map(|name| {
            limits
                .lines()
                .find_map(|line| line.strip_prefix(name.as_bytes()))?
                .fields_with(char::is_whitespace)
                .nth(1)
        });
        Ok(Self {
            mount_namespace: fs::read_link(process.join("ns/mnt"))?,
            root: (root.dev(), root.ino()),
            other_namespaces: ["ns/pid", "ns/user"]
                .map(|name| fs::read_link(process.join(name)).ok()),
            cgroups: read_proc(process.join("cgroup")).unwrap_or_default()[..].into(),
            credentials: status.lines().filter(is_id).chain(hard_limits).map(Text::from).collect(),
        })
    }

    pub fn sees_same_files(&self, other: &Self) -> bool {
        self.mount_namespace == other.mount_namespace && self.root == other.root
    }

    /// Whether Slurm confines it with a cgroup, and not only with an affinity mask.
    pub fn is_in_slurm_cgroup(&self) -> bool {
        self.cgroups.contains_str("slurm")
    }
}

/// These files report no size, so `fs::read` would begin with many small reads.
pub fn read_proc(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8 << 10);
    File::open(path)?.read_to_end(&mut bytes).map(|_| bytes)
}

/// The executable and its script, without the other arguments.
pub fn program(pid: i32) -> Option<Text> {
    let words = read_proc(format!("/proc/{pid}/cmdline")).ok()?;
    let is_script = |word: &Text, _| {
        let path = Path::new(&format!("/proc/{pid}/cwd")).join(word.as_path());
        let mut start = [0; 2];
        let mut read = || File::open(&path).and_then(|mut file| file.read_exact(&mut start));
        path.is_file() && (has_script_extension(word) || (read().is_ok() && start == *b"#!"))
    };
    Some(program_name(&Vec::from_iter(words.split_str("\0")), is_script))
}

/// As its launcher has numbered it. torchrun may run under srun, so its variable comes first.
pub fn rank(pid: i32) -> Option<u32> {
    const VARIABLES: [&str; 5] =
        ["RANK=", "OMPI_COMM_WORLD_RANK=", "PMIX_RANK=", "PMI_RANK=", "SLURM_PROCID="];
    const MAX_RANK: u32 = 1 << 22;
    let variables = read_proc(format!("/proc/{pid}/environ")).ok()?;
    let value =
        |name: &str| variables.split_str("\0").find_map(|it| it.strip_prefix(name.as_bytes()));
    VARIABLES
        .into_iter()
        .find_map(|name| value(name)?.to_str().ok()?.parse().ok().filter(|it| *it < MAX_RANK))
}

/// The name that the kernel has for it. It is still there after the process has exited.
pub fn name(pid: u32) -> Option<Text> {
    Some(fs::read(format!("/proc/{pid}/comm")).ok()?.strip_suffix(b"\n")?.into())
}

pub fn is_running(pid: i32) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_ok()
}
