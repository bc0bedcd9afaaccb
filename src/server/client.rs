//! Starts the server, and asks it for its status, to compile a job, or to stop.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use parking_lot::Mutex;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use rustix::process::{Pid, Signal, kill_process};

use super::{Address, Error};
use crate::engine::{Engine, Finished, Request};
use crate::intercept::{Control, ServerCounts, Variables, WholeJob, ask, is_running};
use crate::sandbox::Confinement;
use crate::util::process::set_variables;
use crate::util::{Text, cannot};

const MAX_SILENCE: Duration = Duration::from_secs(3);
const MAX_TIME_TO_START: Duration = Duration::from_secs(10);
const MAX_TIME_TO_STOP: Duration = Duration::from_secs(10);

pub struct Status {
    pub pid: i32,
    pub counts: ServerCounts,
}

/// `None` if no server is running, or it is leaving.
pub fn status(address: &Address) -> Result<Option<Status>, Error> {
    send(address, Control::Status)
}

/// Returns its process ID once it has gone. One that does not answer is killed.
pub fn stop(address: &Address) -> Result<Option<i32>, Error> {
    let pid = match send(address, Control::Stop) {
        Ok(None) => return Ok(None),
        Ok(Some(status)) => status.pid,
        Err(Error::Silent(pid)) => {
            let _ = Pid::from_raw(pid).map(|pid| kill_process(pid, Signal::KILL));
            pid
        }
        Err(error) => return Err(error),
    };
    let deadline = Instant::now() + MAX_TIME_TO_STOP;
    while is_running(pid) {
        if Instant::now() > deadline {
            return Err(Error::Silent(pid));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(Some(pid))
}

/// Starts it unless it is running. `variables` must name the store that the address is for.
pub fn start(address: &Address, variables: &Variables) -> Result<(), Error> {
    let launch = || {
        let (mut near, far) = UnixStream::pair()?;
        let mut command = Command::new(&address.executable);
        set_variables(&mut command, variables);
        command.args(["server", "connect"]).stdin(OwnedFd::from(far));
        command.stdout(Stdio::null()).stderr(Stdio::null());
        // It outlives us, so it is not waited for.
        drop(command.spawn()?);
        drop(command);
        near.set_read_timeout(Some(MAX_TIME_TO_START))?;
        let mut announcement = Vec::new();
        near.read_to_end(&mut announcement)?;
        match announcement.get(size_of::<u64>()..) {
            Some([b'!', reason @ ..]) => Err(io::Error::other(Text::from(reason).to_string())),
            Some(_) => Ok(()),
            None => Err(io::Error::other("it ended at once")),
        }
    };
    Ok(launch().map_err(cannot("start the server"))?)
}

/// Hands the jobs of one `build` to the server, until that fails for the first time.
pub struct Delegate<'a> {
    /// Called for the first job, and may start the server.
    find: &'a (dyn Fn() -> Option<Address> + Sync),
    address: OnceLock<Option<Address>>,
    has_sent: AtomicBool,
    has_failed: AtomicBool,
    lacks: Mutex<BTreeSet<Confinement>>,
}

impl<'a> Delegate<'a> {
    pub fn new(find: &'a (dyn Fn() -> Option<Address> + Sync)) -> Self {
        let (address, has_sent, has_failed, lacks) = Default::default();
        Self { find, address, has_sent, has_failed, lacks }
    }

    /// `None` if the caller must compile the job itself.
    pub fn compile(&self, engine: &Engine, request: &Request) -> Option<Finished> {
        // The server has another working directory, and its own `/proc/self`.
        let needs_this_process =
            engine.toolchain().libraries.iter().any(|it| it.0.as_path().is_relative())
                || request.job.options().any(|it| it.contains_str("/proc/self/"));
        if self.has_failed.load(Ordering::Relaxed) || needs_this_process {
            return None;
        }
        let answer = open(self.address.get_or_init(self.find).as_ref()?).and_then(|(_, stream)| {
            WholeJob::new(engine, request, !self.has_sent.swap(true, Ordering::Relaxed))
                .send(&stream)
        });
        self.has_failed.fetch_or(answer.is_err(), Ordering::Relaxed);
        let (finished, lacks) = answer.ok()?;
        self.lacks.lock().extend(lacks);
        Some(finished)
    }

    /// The confinement features that the server's workers lack.
    pub fn lacks(self) -> BTreeSet<Confinement> {
        self.lacks.into_inner()
    }
}

/// The server's process ID, and a connection.
fn open(address: &Address) -> io::Result<(i32, UnixStream)> {
    // A blocking connect would wait for ever if a suspended server's queue were full.
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let stream =
        UnixStream::from(socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?);
    connect(&stream, &SocketAddrUnix::new(&address.socket)?)?;
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(MAX_SILENCE))?;
    stream.set_write_timeout(Some(MAX_SILENCE))?;
    Ok((socket_peercred(&stream)?.pid.as_raw_pid(), stream))
}

fn send(address: &Address, control: Control) -> Result<Option<Status>, Error> {
    let (pid, stream) = match open(address) {
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
        {
            return Ok(None);
        }
        other => other.map_err(cannot("reach the server"))?,
    };
    match ask(&stream, control) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(Error::Silent(pid)),
        reply => Ok(reply
            .ok()
            .and_then(|it| serde_json::from_slice(&it).ok())
            .map(|counts| Status { pid, counts })),
    }
}
