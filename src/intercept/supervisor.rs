//! Accepts the interposer's connections, and serves each on its own thread.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::socket_peercred;
use rustix::net::{SendFlags, send};

use super::call::{Bypass, Call, Control, Incoming, Reply, send_reply};
use super::handler::{Abandoned, Context, Handler};
use super::whole_job::send_answer;
use super::{CallOptions, Describe, Event, Message, Scope, Tally, wire};
use crate::util::CancelToken;

const TICK: Duration = Duration::from_secs(1);
/// Most programs compile only at the start, and a fork server holds a few hundred megabytes.
const MAX_IDLE: Duration = Duration::from_secs(300);
/// A call may queue behind others, and be compiled several times. One that takes this many time
/// limits, and the margin, is stuck in our own code or in a file system.
const MAX_TIME_LIMITS: u32 = 10;
const TIME_MARGIN: Duration = Duration::from_secs(600);

/// What differs between `run` and the per-user server.
pub enum Role {
    /// Serves one command with these options, and prints the messages itself.
    Run { options: CallOptions, print: fn(&str) },
    /// Serves whoever shares its scope. The programs print the messages.
    Server { is_current: Box<dyn Fn() -> bool + Send + Sync> },
}

pub struct Supervisor {
    pub handler: Handler,
    role: Role,
    describe: Describe,
    scope: io::Result<Scope>,
    tally: Mutex<Tally>,
    warned: Mutex<HashSet<String>>,
    connections: Mutex<Vec<Connection>>,
    last_call: Mutex<Instant>,
    is_closed: AtomicBool,
}

struct Connection {
    stream: Arc<UnixStream>,
    /// Until then, the caller is told that we are working.
    deadline: Option<Instant>,
}

impl Supervisor {
    pub fn new(handler: Handler, role: Role, describe: Describe) -> Arc<Self> {
        Arc::new(Self {
            handler,
            role,
            describe,
            scope: Scope::own(),
            tally: Mutex::default(),
            warned: Mutex::default(),
            connections: Mutex::default(),
            last_call: Instant::now().into(),
            is_closed: false.into(),
        })
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock()
    }

    /// `None` while a connection is open.
    pub fn idle_time(&self) -> Option<Duration> {
        self.connections.lock().is_empty().then(|| self.last_call.lock().elapsed())
    }

    /// Serves until a listener is shut down, [`Control::Stop`] arrives, or `goes_on` returns false.
    pub fn serve(self: &Arc<Self>, listeners: &[UnixListener], goes_on: impl Fn() -> bool) {
        let mut last_tick = Instant::now();
        listeners.iter().for_each(|listener| _ = listener.set_nonblocking(true));
        loop {
            let mut watched =
                Vec::from_iter(listeners.iter().map(|it| PollFd::new(it, PollFlags::IN)));
            let _ = poll(&mut watched, Timespec::try_from(TICK / 10).ok().as_ref());
            listeners.iter().for_each(|listener| self.accept_all(listener));
            if self.is_closed.load(Ordering::Relaxed)
                || watched.iter().any(|it| it.revents().contains(PollFlags::HUP))
            {
                return;
            }
            if last_tick.elapsed() >= TICK {
                last_tick = Instant::now();
                self.reassure_callers();
                self.handler.pool().retire_idle(MAX_IDLE);
                if !goes_on() {
                    return;
                }
            }
        }
    }

    /// Hangs up on every caller, which then turns to a server, and waits briefly for the workers to end.
    pub fn close(&self, max_wait: Duration) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.connections.lock().iter().for_each(|it| _ = it.stream.shutdown(Shutdown::Both));
        let deadline = Instant::now() + max_wait;
        while self.idle_time().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(500));
        }
        self.handler.pool().retire_idle(Duration::ZERO);
    }

    fn accept_all(self: &Arc<Self>, listener: &UnixListener) {
        loop {
            let stream = match listener.accept() {
                Ok((stream, _)) => Arc::new(stream),
                Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    // Until another call ends.
                    return std::thread::sleep(Duration::from_millis(10));
                }
                Err(_) => return,
            };
            self.connections.lock().push(Connection { stream: stream.clone(), deadline: None });
            let supervisor = self.clone();
            let serve = move || {
                // A caller that gets no reply tries again, and then the server.
                let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    supervisor.receive(&stream)
                }));
                supervisor.connections.lock().retain(|other| !Arc::ptr_eq(&other.stream, &stream));
            };
            if std::thread::Builder::new().spawn(serve.clone()).is_err() {
                serve();
            }
        }
    }

    fn reassure_callers(&self) {
        let connections = self.connections.lock();
        for connection in connections.iter().filter(|it| it.deadline > Some(Instant::now())) {
            say_working(&connection.stream);
        }
    }

    fn set_deadline(&self, stream: &Arc<UnixStream>, deadline: Option<Instant>) {
        let mut connections = self.connections.lock();
        if let Some(own) = connections.iter_mut().find(|it| Arc::ptr_eq(&it.stream, stream)) {
            own.deadline = deadline;
        }
    }

    /// Reassures the caller during the work, which is cancelled if the caller hangs up.
    fn working<T>(
        &self,
        stream: &Arc<UnixStream>,
        time_limit: Duration,
        work: impl FnOnce(CancelToken) -> T,
    ) -> T {
        say_working(stream);
        let max_time = time_limit.min(crate::job::Limits::MAX_TIME) * MAX_TIME_LIMITS + TIME_MARGIN;
        self.set_deadline(stream, Some(Instant::now() + max_time));
        let watched = stream.clone();
        let done = work(CancelToken::when(move || has_hung_up(&watched)));
        self.set_deadline(stream, None);
        *self.last_call.lock() = Instant::now();
        done
    }

    fn receive(&self, stream: &Arc<UnixStream>) -> io::Result<()> {
        let started = Instant::now();
        let peer = socket_peercred(stream)?;
        if peer.uid != rustix::process::geteuid() {
            return Ok(());
        }
        match Incoming::read(stream)? {
            Incoming::Call(call) => {
                return self.serve_call(stream, peer.pid.as_raw_pid(), *call, started);
            }
            Incoming::Bypassed => self.tally().add_bypasses(Bypass::Unreachable, 1),
            Incoming::ServedElsewhere => self.tally().served_elsewhere += 1,
            Incoming::Loaded(name) => _ = self.tally().loaded_as.insert(name),
            Incoming::OtherVersion => {
                self.tally().add_bypasses(Bypass::Protocol, 1);
                return send_reply(stream, Reply::default(), wire::VERSION);
            }
            Incoming::WholeJob(job) if self.serves(peer.pid.as_raw_pid()) && job.fits_here() => {
                self.tally().builds += u64::from(job.is_first);
                let limit = job.request.options.limits.time;
                let answer =
                    self.working(stream, limit, |cancel| job.answer(self.handler.pool(), cancel));
                if let Some(answer @ (finished, _)) = &answer {
                    self.tally().add(&Event::Finished { finished, elapsed: started.elapsed() });
                    return send_answer(stream, answer);
                }
            }
            Incoming::WholeJob(_) => {}
            Incoming::Control(control) => {
                if let Role::Server { is_current } = &self.role {
                    self.is_closed.fetch_or(matches!(control, Control::Stop), Ordering::Relaxed);
                    if is_current() {
                        (&**stream)
                            .write_all(&serde_json::to_vec(&self.tally().server_counts())?)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// A process whose scope cannot be read is taken, and then bypassed with the reason.
    fn serves(&self, pid: i32) -> bool {
        let scopes = self.scope.as_ref().ok().zip(Scope::of(pid).ok());
        match &self.role {
            // A captured program has mounts of its own, over the same files.
            Role::Run { .. } if self.handler.captured.is_some() => true,
            Role::Run { .. } => scopes.is_none_or(|(own, theirs)| own.sees_same_files(&theirs)),
            Role::Server { is_current } => {
                is_current() && scopes.is_none_or(|(own, theirs)| *own == theirs)
            }
        }
    }

    fn serve_call(
        &self,
        stream: &Arc<UnixStream>,
        pid: i32,
        call: Call,
        started: Instant,
    ) -> io::Result<()> {
        // It has turned to another supervisor, which counts the call.
        if has_hung_up(stream) {
            return Ok(());
        }
        if self.is_closed.load(Ordering::Relaxed) || !self.serves(pid) {
            return (&**stream).write_all(&wire::WRONG_SERVER.to_le_bytes());
        }
        let options = match &self.role {
            Role::Run { options, .. } => options.clone(),
            Role::Server { .. } => call.options(),
        };
        self.tally().add_bypasses(Bypass::Unreachable, call.unreported);
        let version = call.version;
        let messages = RefCell::new(Reply::default());
        let report = |event: Event| self.report(pid, &event, &options, &mut messages.borrow_mut());
        let answer = self.working(stream, options.limits.time, |cancel| {
            self.handler
                .answer(call, &Context { pid, started, options: &options, cancel, report: &report })
        });
        match answer {
            Ok(mut reply) => {
                let ours = messages.take();
                reply.for_stderr.extend(ours.for_stderr);
                send_reply(stream, Reply { warning: ours.warning, ..reply }, version)
            }
            Err(Abandoned(source)) => {
                self.tally().abandoned = Some((source, Instant::now()));
                Ok(())
            }
        }
    }

    fn report(&self, pid: i32, event: &Event, options: &CallOptions, reply: &mut Reply) {
        self.tally().add(event);
        if let (Role::Run { .. }, Event::Finished { finished, elapsed }) = (&self.role, event) {
            let is_hit = finished.cached && finished.result.is_some();
            self.tally().savings.add(pid, &finished.record, is_hit, *elapsed);
            self.tally().timeline.add(pid, finished, *elapsed);
        }
        match ((self.describe)(event, options), &self.role) {
            (None, _) => {}
            (Some(Message::Once(text)), Role::Run { .. })
                if !self.warned.lock().insert(text.clone()) => {}
            (Some(Message::Once(text) | Message::Always(text)), Role::Run { print, .. }) => {
                print(&text)
            }
            (Some(Message::Once(text)), Role::Server { .. }) => reply.warning = text,
            (Some(Message::Always(text)), Role::Server { .. }) => {
                reply.for_stderr.extend(text.bytes())
            }
        }
    }
}

/// A caller that is suspended misses nothing if its socket is full.
fn say_working(stream: &UnixStream) {
    let _ = send(stream, &wire::WORKING.to_le_bytes(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
}

fn has_hung_up(stream: &UnixStream) -> bool {
    poll(&mut [PollFd::new(stream, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
}
