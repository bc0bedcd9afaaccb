//! The supervisor's handle on a fork server.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use wait_timeout::ChildExt;

use super::Error;
use super::monitor::Worker;
use super::protocol::{Handshake, LOG_FILE, MAX_PACKET, SERVER_ARGUMENT, STACK_SIZE};
use super::standby::{Seat, Standby};
use super::workspace::Workspace;
use crate::job::{Environment, signal_name};
use crate::util::Text;
use crate::util::process::keep_exit_statuses;

/// Long enough for a cold network file system.
const LOAD_TIMEOUT: Duration = Duration::from_secs(120);
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

const COMGR_SETTINGS: [(&str, &str); 3] = [
    ("AMD_COMGR_EMIT_VERBOSE_LOGS", "1"),
    // A crash would lose a log that comgr keeps in memory.
    ("AMD_COMGR_REDIRECT_LOGS", LOG_FILE),
    // comgr's own cache would hide the compile.
    ("AMD_COMGR_CACHE", "0"),
];

/// Huge pages for the heap: a small compile otherwise spends a tenth of its time in page faults.
const HEAP_SETTINGS: &str = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x800000:\
    glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x4000000:";

pub struct Server {
    pub handshake: Handshake,
    control: OwnedFd,
    is_killed: AtomicBool,
    pub(super) standby: Mutex<Standby>,
    workspace: Workspace,
    child: Child,
}

impl Server {
    pub(super) fn start(
        library: &Path,
        environment: &Environment,
        root: &Path,
    ) -> Result<Self, Error> {
        let workspace = Workspace::create_in(root)
            .map_err(|source| Error::TemporaryDir { dir: root.into(), source })?;
        let (mut child, control) = spawn(library, environment, workspace.path())?;
        let handshake = handshake(&mut child, &control).map_err(Error::from).and_then(|loaded| {
            loaded.map_err(|reason| Error::Load { library: library.into(), reason })
        });
        let handshake = handshake.inspect_err(|_| stop(&mut child, &control))?;
        let (is_killed, standby) = Default::default();
        Ok(Self { handshake, control, child, is_killed, standby, workspace })
    }

    /// Whether it is running, and still has its directory.
    pub(super) fn is_usable(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        net::recv(&self.control, &mut [0; 1], flags) == Err(Errno::AGAIN)
            && !self.is_killed.load(Ordering::Relaxed)
            && self.workspace.path().exists()
    }

    pub(super) fn signal(&self, signal: Signal) {
        self.is_killed.fetch_or(signal == Signal::KILL, Ordering::Relaxed);
        let _ = kill_process(Pid::from_child(&self.child), signal);
    }

    pub(super) fn temporary_root(&self) -> &Path {
        self.workspace.path().parent().expect("a workspace is in a directory")
    }

    pub(super) fn new_job_dir(&self) -> io::Result<TempDir> {
        tempfile::Builder::new().prefix("job-").tempdir_in(self.workspace.path())
    }

    /// Forks a spare worker, unless there is one. A failure only makes the next job slower.
    pub(super) fn fork_ahead(&self) {
        let mut standby = self.standby.lock();
        if !standby.has_spare()
            && let Ok(dir) = self.new_job_dir()
            && let Ok(worker) = self.fork(dir.path(), false)
        {
            standby.add_spare(Seat { worker, dir });
        }
    }

    pub(super) fn fork(&self, dir: &Path, has_job: bool) -> io::Result<Worker> {
        let (job_control, far_job_control) = UnixStream::pair()?;
        let (orders, far_orders) = UnixStream::pair()?;
        let (log, far_log) = io::pipe()?;
        let (events, far_events) = io::pipe()?;
        let worker = Worker { job_control, log, events, orders };
        if has_job {
            worker.order()?;
        }
        let descriptors =
            [far_job_control.as_fd(), far_log.as_fd(), far_events.as_fd(), far_orders.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut attachment = net::SendAncillaryBuffer::new(&mut space);
        attachment.push(net::SendAncillaryMessage::ScmRights(&descriptors));
        let packet = [IoSlice::new(dir.as_os_str().as_encoded_bytes())];
        let control = &self.control;
        retry_on_intr(|| {
            net::sendmsg(
                control,
                &packet,
                &mut attachment,
                SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
            )
        })?;
        Ok(worker)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        stop(&mut self.child, &self.control);
    }
}

fn spawn(
    library: &Path,
    environment: &Environment,
    workspace: &Path,
) -> io::Result<(Child, OwnedFd)> {
    let (control, far_control) =
        net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    keep_exit_statuses();
    let users = environment.get("GLIBC_TUNABLES").map_or(&[][..], |tunables| tunables);
    let tunables = Text::concat(&[HEAP_SETTINGS.as_bytes(), users]);
    // This names the running program even after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("comgr-sandbox")
        .args([SERVER_ARGUMENT.as_ref(), library, workspace])
        .env_clear()
        .envs(environment.iter().map(|(name, value)| (name, Text::as_path(value))))
        .envs(COMGR_SETTINGS)
        .env("GLIBC_TUNABLES", tunables.as_path())
        .stdin(far_control)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Ctrl-C then reaches only the supervisor, and the server lives to clean up.
        .process_group(0);
    #[allow(unsafe_code)]
    // SAFETY: the closure makes two system calls and allocates nothing. The stack's limit must
    // be set before exec, which is when the kernel leaves room for it.
    unsafe {
        command.pre_exec(|| {
            use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
            let maximum = getrlimit(Resource::Stack).maximum;
            let current = Some(STACK_SIZE.min(maximum.unwrap_or(STACK_SIZE)));
            Ok(setrlimit(Resource::Stack, Rlimit { current, maximum })?)
        });
    }
    Ok((command.spawn()?, control))
}

/// The server's handshake, or why the library cannot be used.
fn handshake(child: &mut Child, control: &OwnedFd) -> io::Result<Result<Handshake, String>> {
    sockopt::set_socket_timeout(control, sockopt::Timeout::Recv, Some(LOAD_TIMEOUT))?;
    let mut packet = vec![0; MAX_PACKET];
    match retry_on_intr(|| net::recv(control, &mut packet[..], RecvFlags::empty())) {
        Err(Errno::AGAIN) => Ok(Err(format!("it was still loading after {LOAD_TIMEOUT:?}"))),
        Err(error) => Err(error.into()),
        Ok((0, _)) => {
            let status = child.wait()?;
            if status.signal() == Some(libc::SIGKILL) {
                return Err(io::Error::other("the fork server was killed as it started"));
            }
            let how = status.signal().map_or(status.to_string(), signal_name);
            Ok(Err(format!("it ended the process that loaded it ({how})")))
        }
        Ok((length, _)) => Ok(serde_json::from_slice(&packet[..length])?),
    }
}

fn stop(child: &mut Child, control: &OwnedFd) {
    let _ = net::shutdown(control, net::Shutdown::Both);
    if let Ok(None) = child.try_wait() {
        // If it is suspended, it must still end its workers.
        let _ = kill_process(Pid::from_child(child), Signal::CONT);
    }
    if let Ok(None) = child.wait_timeout(EXIT_TIMEOUT) {
        let _ = child.kill();
        let _ = child.wait_timeout(EXIT_TIMEOUT);
    }
}
