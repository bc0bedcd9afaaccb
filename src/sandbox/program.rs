//! Runs a plain program, such as clang, under a worker's limits, in a private directory.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use wait_timeout::ChildExt;

use super::Error;
use super::protocol::{HIPRTC_ARGUMENT, MAX_FILE, STACK_SIZE, VERSION_ARGUMENT, VERSION_LABEL};
use super::workspace::Workspace;
use crate::job::Limits;

const KEPT_OUTPUT: u64 = 1 << 20;
const TICK: Duration = Duration::from_millis(100);
/// Long enough to load a large library from a cold network file system.
const TIME_TO_ASK: Duration = Duration::from_secs(60);

/// A temporary directory, which is swept up like a worker's if we are killed.
pub struct Scratch(Workspace);

pub struct Ended {
    /// None if we ended it.
    pub status: Option<ExitStatus>,
    /// stdout and stderr, without the middle if they are long.
    pub output: String,
}

impl Scratch {
    pub fn create() -> Result<Self, Error> {
        Workspace::create().map(Self).map_err(Error::temporary_dir)
    }

    pub fn create_in(root: &Path) -> io::Result<Self> {
        Workspace::create_in(root).map(Self)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Result<PathBuf, Error> {
        let path = self.path().join(name);
        let dir = path.parent().unwrap_or(self.path());
        fs::create_dir_all(dir)
            .and_then(|()| fs::write(&path, bytes))
            .map_err(Error::temporary_dir)?;
        Ok(path)
    }

    /// A command that starts in this directory, with a scrubbed environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path())
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("TMPDIR", self.path());
        command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        command
    }

    /// Ends the program and its children at the time limit, or once `must_stop` says so.
    pub fn run(
        &self,
        command: &mut Command,
        limits: Limits,
        must_stop: &dyn Fn() -> bool,
    ) -> io::Result<Ended> {
        let mut output = tempfile::tempfile_in(self.path())?;
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .process_group(0);
        let wanted = [
            (Resource::As, limits.memory.0),
            (Resource::Stack, STACK_SIZE),
            (Resource::Core, 0),
            (Resource::Fsize, MAX_FILE.0),
            // For a child of the program, which outlives us if we are killed.
            (Resource::Cpu, 2 * limits.time.as_secs() + 2),
        ];
        #[allow(unsafe_code)]
        // SAFETY: the closure makes system calls only, and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                for (resource, limit) in wanted {
                    let maximum = process::getrlimit(resource).maximum;
                    process::setrlimit(
                        resource,
                        Rlimit { current: Some(limit.min(maximum.unwrap_or(limit))), maximum },
                    )?;
                }
                Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
            });
        }
        crate::util::process::keep_exit_statuses();
        let mut child = command.spawn()?;
        let deadline = Instant::now() + limits.time;
        let status = loop {
            if let Some(status) = child.wait_timeout(TICK)? {
                break Some(status);
            }
            if Instant::now() >= deadline || must_stop() {
                process::kill_process_group(Pid::from_child(&child), Signal::KILL)?;
                child.wait()?;
                break None;
            }
        };
        let mut bytes = Vec::new();
        output.rewind()?;
        File::take(output.try_clone()?, KEPT_OUTPUT).read_to_end(&mut bytes)?;
        let tail = output.metadata()?.len().saturating_sub(KEPT_OUTPUT).max(bytes.len() as u64);
        output.seek(io::SeekFrom::Start(tail))?;
        File::take(output, KEPT_OUTPUT).read_to_end(&mut bytes)?;
        Ok(Ended { status, output: String::from_utf8_lossy(&bytes).into_owned() })
    }
}

/// Queries a library's version in a separate process, in case it crashes. `comgr` is loaded first,
/// since a copied library may not find it.
pub fn ask_version(library: &Path, comgr: Option<&Path>) -> Option<String> {
    ask(VERSION_ARGUMENT, library, comgr)?.ok()
}

/// Why this hiprtc cannot compile a small kernel. `None` also if it cannot be loaded here.
pub fn hiprtc_failure(library: &Path, comgr: Option<&Path>) -> Option<String> {
    let answer = ask(HIPRTC_ARGUMENT, library, comgr)?;
    Some(answer.unwrap_or_else(|status| format!("it dies ({status})"))).filter(|it| !it.is_empty())
}

/// `Err` if a signal killed the process.
fn ask(question: &str, library: &Path, comgr: Option<&Path>) -> Option<Result<String, ExitStatus>> {
    let scratch = Scratch::create().ok()?;
    let mut command = scratch.command("/proc/self/exe");
    // Touch neither a GPU nor comgr's own cache.
    command.env("ROCR_VISIBLE_DEVICES", "-1").env("AMD_COMGR_CACHE", "0");
    command.arg(question).arg(library).args(comgr);
    let limits = Limits { time: TIME_TO_ASK, ..Limits::default() };
    let ended = scratch.run(&mut command, limits, &|| false).ok()?;
    let status = ended.status?;
    if status.code().is_none() {
        return Some(Err(status));
    }
    Some(Ok(ended.output.lines().last()?.strip_prefix(VERSION_LABEL)?.into()))
}
