//! The single-threaded parent of the workers: loads comgr once, then forks, stops and reaps.
//!
//! It runs no warm-up compile, because LLVM reads some options only once in a process. comgr's code
//! must stay mapped from its file, because comgr finds its include directory in `/proc/self/maps`.

use std::fs::{self, File};
use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

use super::prefault::Prefault;
use super::{compile, events, faults, hooks, imports, leave, variables};
use crate::comgr::Comgr;
use crate::comgr::numbering::Numbering;
use crate::deps::FileStat;
use crate::sandbox::protocol::{Event, Handshake, JobDir};
use crate::util::Text;

/// After this long with no worker, the server unmaps what it had mapped for them.
const MAX_IDLE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

struct Child {
    pid: Pid,
    job_control: UnixStream,
    is_killed: bool,
}

struct Request {
    dir: Text,
    job_control: OwnedFd,
    log: OwnedFd,
    events: OwnedFd,
    orders: OwnedFd,
}

pub fn serve(library: &Path, workspace: &Path) -> io::Result<()> {
    let control = rustix::stdio::stdin();
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // SAFETY: this process owns no descriptor above 2 yet. A worker must not write through the user's.
    unsafe { crate::util::process::close_inherited_descriptors() };

    // The parent death signal covers a library that hangs while loading. It fires when the
    // supervisor's thread exits, so it must be cleared afterwards.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let loaded = load(library);
    process::set_parent_process_death_signal(None)?;

    let handshake = loaded.as_ref().map(|(_, handshake)| handshake);
    let served = net::send(control, &serde_json::to_vec(&handshake)?, SendFlags::NOSIGNAL)
        .map_err(io::Error::from)
        .and_then(|_| loaded.iter().try_for_each(|(comgr, it)| serve_jobs(comgr, it, control)));
    // The supervisor would remove it too, but it may have been killed.
    let _ = fs::remove_dir_all(workspace);
    served
}

fn load(library: &Path) -> Result<(Comgr, Handshake), String> {
    let ours = imports::loaded_modules();
    let comgr = Comgr::load(library).map_err(|error| error.to_string())?;
    let mut modules = imports::loaded_modules();
    // A program that uses us as a library may have comgr loaded before we begin.
    let preloaded = imports::comgr_and_dependencies(&modules, library);
    for module in &mut modules {
        if preloaded.contains(&module.path) || ours.iter().all(|known| known.path != module.path) {
            module.stat = FileStat::of(module.path.as_path());
            imports::redirect(module, hooks::replacement)
                .map_err(|error| format!("cannot watch what {} reads: {error}", module.path))?;
        }
    }
    faults::prepare();
    if Numbering::of_major(comgr.version().major) == Numbering::Unknown {
        // SAFETY: this process has one thread. We could not tell such lines from diagnostics.
        unsafe { std::env::remove_var("AMD_COMGR_EMIT_VERBOSE_LOGS") };
    }
    comgr.initialize();
    let targets = comgr.targets().map_err(|error| error.to_string())?;
    let handshake =
        Handshake { version: comgr.version(), targets, modules, variables: variables::asked() };
    Ok((comgr, handshake))
}

fn serve_jobs(comgr: &Comgr, handshake: &Handshake, control: BorrowedFd) -> io::Result<()> {
    let mut prefault = Prefault::new(&handshake.modules)?;
    let mut deaths = child_exits()?;
    let mut children: Vec<Child> = Vec::new();
    loop {
        let job_controls =
            children.iter().filter(|child| !child.is_killed).map(|child| child.job_control.as_fd());
        let descriptors = [control, deaths.as_fd()].into_iter().chain(job_controls);
        let mut watched: Vec<_> =
            descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let wait = (prefault.holds_memory() && children.is_empty()).then_some(&MAX_IDLE);
        if retry_on_intr(|| poll(&mut watched, wait))? == 0 {
            prefault.release();
        }
        let ready: Vec<bool> = watched.iter().map(|watch| !watch.revents().is_empty()).collect();

        let living = children.iter_mut().filter(|child| !child.is_killed);
        living
            .zip(&ready[2..])
            .filter(|(_, ready)| **ready)
            .for_each(|(child, _)| child.handle_job_control());
        if ready[1] {
            deaths.read_exact(&mut [0; size_of::<libc::signalfd_siginfo>()])?;
            children.retain_mut(|child| !child.reap(WaitOptions::NOHANG));
        }
        if !ready[0] {
            continue;
        }
        let Some(request) = receive(control) else { break };
        let server = process::getpid();
        // SAFETY: this process has one thread, so the child may do whatever the parent could.
        match unsafe { libc::fork() } {
            0 => {
                drop((children, deaths, request.job_control));
                events::open(request.events);
                events::send(&Event::Forked);
                let dir = JobDir(request.dir.as_path());
                let (log, orders) = (request.log, File::from(request.orders));
                faults::without_handlers(|| {
                    compile::run(comgr, server, &dir, log, orders, &prefault)
                });
                leave(0);
            }
            -1 => {
                let reason = format!("cannot fork: {}", io::Error::last_os_error());
                let _ =
                    serde_json::to_writer(File::from(request.events), &Event::SetUpFailed(reason));
            }
            pid => {
                let pid = Pid::from_raw(pid).expect("a child's ID is positive");
                children.push(Child {
                    pid,
                    job_control: request.job_control.into(),
                    is_killed: false,
                });
                // The supervisor waits for these pipes to close.
                drop((request.log, request.events, request.orders));
                prefault.after_fork();
            }
        }
    }
    for child in &mut children {
        child.signal(Signal::KILL);
        child.reap(WaitOptions::empty());
    }
    Ok(())
}

/// The next request for a worker, or `None` once the supervisor is gone.
fn receive(control: BorrowedFd) -> Option<Request> {
    let mut dir = [0; libc::PATH_MAX as usize];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut attachment = RecvAncillaryBuffer::new(&mut space);
    let mut packet = [IoSliceMut::new(&mut dir)];
    let received =
        retry_on_intr(|| net::recvmsg(control, &mut packet, &mut attachment, RecvFlags::empty()));
    let length = received.ok()?.bytes;
    let RecvAncillaryMessage::ScmRights(mut fds) = attachment.drain().next()? else { return None };
    Some(Request {
        dir: dir[..length].into(),
        job_control: fds.next()?,
        log: fds.next()?,
        events: fds.next()?,
        orders: fds.next()?,
    })
}

/// A file that can be read whenever a child has ended.
fn child_exits() -> io::Result<File> {
    // SAFETY: the set is initialised before use, and the new descriptor has no other owner.
    unsafe {
        // An inherited SIG_IGN would make the kernel reap the children for us.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        libc::sigprocmask(libc::SIG_SETMASK, &set, std::ptr::null_mut());
        match libc::signalfd(-1, &set, 0) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

impl Child {
    fn handle_job_control(&mut self) {
        self.is_killed = !matches!(self.job_control.read(&mut [0]), Ok(1));
        self.signal(if self.is_killed { Signal::KILL } else { faults::STOP_SIGNAL });
    }

    /// The ID cannot have been reused, since only `reap` frees it.
    fn signal(&self, signal: Signal) {
        let _ = process::kill_process(self.pid, signal);
    }

    fn reap(&mut self, options: WaitOptions) -> bool {
        let Ok(Some((_, status))) = process::waitpid(Some(self.pid), options) else { return false };
        // The supervisor may have stopped listening.
        let _ = self.job_control.write_all(&status.as_raw().to_ne_bytes());
        true
    }
}
