//! What the supervisor, the fork server and the workers say to each other.
//!
//! The server's stdin is a packet socket. It sends one [`Handshake`], then receives one packet per
//! worker: its directory and four descriptors (control socket, log, events, order socket). A byte on
//! the control socket asks the worker to send a backtrace and stop, and end of input kills it. The
//! server replies there with the worker's wait status.
//!
//! A byte on the order socket tells the worker that a job is in its directory. The worker replies
//! with a byte if it has succeeded and waits for another.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::deps::{FileOp, FileStat, FileState, Uncacheable};
use crate::job::{ComgrVersion, DataKind, Job, SidePlace, Size, Target};
use crate::util::{Digest, Text};

/// The first argument that turns our own executable into a fork server.
pub const SERVER_ARGUMENT: &str = "--fork-server";
/// The first argument that has it print a library's version, after the label.
pub const VERSION_ARGUMENT: &str = "--library-version";
pub const HIPRTC_ARGUMENT: &str = "--try-hiprtc";
pub const VERSION_LABEL: &str = "version=";
/// The store cannot hold a larger blob.
pub const MAX_FILE: Size = Size(900 << 20);
pub const MAX_PACKET: usize = 128 << 10;
pub const STACK_SIZE: u64 = 8 << 20;
/// Of the device libraries, in the order in which they are linked.
pub const LARGE_LIBRARIES: [&str; 3] = ["opencl.bc", "ocml.bc", "ockl.bc"];
/// Where comgr is told to write its log. The spelling sets it apart from what an option may name.
pub const LOG_FILE: &str = "/dev/./stderr";
/// A worker's stdout, its stderr and comgr's log share one pipe, which keeps their order. Each write
/// that is not to stderr follows this mark, a [`Stream`] and its length in four bytes.
pub const FRAME_MARK: &[u8; 7] = b"\0\xffcomgr";

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Log,
    Stdout,
    Stderr,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Handshake {
    pub version: ComgrVersion,
    /// Each processor, with each supported feature turned on.
    pub targets: Vec<Target>,
    pub modules: Vec<Module>,
    /// Those that comgr has already read, so that it is too late for a worker to set them.
    pub variables: BTreeSet<String>,
}

impl Handshake {
    /// comgr and the libraries that came with it.
    pub fn libraries(&self) -> Vec<(Text, FileStat)> {
        self.modules.iter().filter_map(|module| Some((module.path.clone(), module.stat?))).collect()
    }
}

/// A file mapped into the server, and so at the same address into each worker.
#[derive(Clone, Serialize, Deserialize)]
pub struct Module {
    /// Empty for our own executable.
    pub path: Text,
    pub base: u64,
    pub end: u64,
    /// Set for those that came with comgr, as of when they were loaded.
    pub stat: Option<FileStat>,
}

#[derive(Serialize, Deserialize)]
pub struct JobSpec {
    pub job: Job,
    pub working_dir: Text,
    /// Not part of the key: it only affects `__TIME__` and its kin, which are uncacheable.
    pub time_zone: Option<Text>,
    pub memory: Size,
    pub readable: Option<Vec<Text>>,
    pub writes_working_dir: bool,
    /// Pairs of a path and the file that the compiler gets instead.
    pub overlay: Vec<(Text, Text)>,
    /// Whether to report the compiler's file accesses.
    pub is_watched: bool,
    /// Whether to skip writing the device libraries that the job cannot read.
    pub skips_unused_libraries: bool,
    pub library_use: Option<LibraryUse>,
    /// Whether to wait for the kernel's next stage after a success.
    pub awaits_next_stage: bool,
}

/// What becomes of the [`LARGE_LIBRARIES`] that comgr writes out.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum LibraryUse {
    /// They go to the job's directory, and the compile fails without them.
    Return,
    /// The compiler gets those in the job's directory instead.
    Replace,
}

/// Each is written immediately as one line, so that a crash loses none.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// Shows that the fork server is responding.
    Forked,
    Unavailable(Confinement),
    SetUpFailed(String),
    /// With the `errno`.
    DiskFull(i32),
    Began(usize),
    /// The outputs are numbered in the order of these.
    Wrote {
        action: usize,
        kind: DataKind,
        name: Text,
    },
    Accessed {
        path: Text,
        op: FileOp,
        state: FileState,
        stat: Option<FileStat>,
        by_driver: bool,
    },
    /// The compiler accessed this path of the overlay.
    Overlaid(FileOp, Text),
    /// Numbered in the order of these. A later one for the same place replaces an earlier one.
    WroteBesides(SidePlace),
    /// comgr was kept from writing a device library.
    SkippedLibrary,
    TrimmedLibrary,
    /// A command looked for this path, which may lead to comgr's copy of the source. It is relative to the
    /// worker's directory.
    BesideSource(Text),
    /// The compiler asked for this variable.
    Variable(String),
    /// Sent the first time that a hook sees this kind of access.
    Hooked(FileOp),
    Uncacheable(Uncacheable),
    Signal(Fault),
    Frame(u64),
    /// The only proof that the compiler returned: it may call `exit(0)` instead.
    Done(Reply),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub signal: i32,
    pub from_outside: bool,
    pub stack_is_full: bool,
    pub memory_is_full: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Reply {
    Success,
    Rejected,
    OutOfMemory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
pub enum Confinement {
    #[display("Landlock, so the compiler's reads and writes are not confined")]
    Landlock,
    #[display("seccomp, so the compiler's network and system calls are not confined")]
    Seccomp,
}

/// The one directory that a worker may write.
pub struct JobDir<'a>(pub &'a Path);

impl JobDir<'_> {
    pub fn spec(&self) -> PathBuf {
        self.0.join("order.json")
    }

    pub fn input(&self, content: Digest) -> PathBuf {
        self.0.join(format!("input-{content}"))
    }

    pub fn output(&self, number: usize) -> PathBuf {
        self.0.join(format!("output-{number}"))
    }

    pub fn side_output(&self, number: usize) -> PathBuf {
        self.0.join(format!("side-output-{number}"))
    }

    pub fn library(&self, name: &str) -> PathBuf {
        self.0.join(format!("library-{name}"))
    }

    pub fn replayed(&self, dependency: usize) -> PathBuf {
        self.0.join(format!("replayed-{dependency}"))
    }
}
