//! Collects a worker's output until its job ends, and kills it at its time limit.

use std::io::{self, PipeReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use super::Error;
use super::protocol::{Event, Reply};
use super::streams::{Splitter, Streams};

/// Far more than any real compile asks of the file system.
const MAX_EVENT_BYTES: usize = 256 << 20;
/// The time that a worker has to write its backtrace once asked to stop.
const GRACE: Duration = Duration::from_secs(1);
/// A fork server that does not fork, stop or reap a worker in this time is hung.
const MAX_SILENCE: Duration = Duration::from_secs(10);
/// A hit may wait this long for the end of a compile that was started beside the search.
const TICK: Duration = Duration::from_millis(20);
const RESUME_DELAY: Duration = Duration::from_millis(100);
/// A longer gap between two ticks means that we were suspended.
const MAX_STEP: Duration = Duration::from_millis(500);
const READ_DELAY: Duration = Duration::from_millis(5);

pub struct Worker {
    pub job_control: UnixStream,
    pub log: PipeReader,
    pub events: PipeReader,
    pub orders: UnixStream,
}

pub struct Transcript {
    /// All that the worker wrote, in order.
    pub log: Vec<u8>,
    pub streams: Option<Streams>,
    pub events: Vec<Event>,
    /// `None` after a success, or if the fork server died before reporting it.
    pub status: Option<ExitStatus>,
    pub timed_out: bool,
    /// Whether the worker waits for another job.
    pub is_waiting: bool,
    pub duration: Duration,
}

impl Worker {
    /// Tells the worker that a job is in its directory.
    pub fn order(&self) -> io::Result<()> {
        (&self.orders).write_all(&[0])
    }

    /// For a worker that has no job.
    pub fn is_alive(&self) -> bool {
        self.ready(&[Stream::Orders], Duration::ZERO).is_ok_and(|ended| ended.is_empty())
    }

    /// A cancelled worker is killed at once. A fork server that does not respond is resumed, and then
    /// killed with its workers.
    pub fn follow(
        &self,
        limit: Duration,
        log_end_size: usize,
        is_cancelled: impl Fn() -> bool,
        signal_server: impl Fn(Signal),
    ) -> Result<Transcript, Error> {
        let mut log = Splitter::new(log_end_size);
        let mut events = Vec::new();
        let mut status = Vec::new();
        let mut open = vec![Stream::Log, Stream::Events, Stream::Control, Stream::Orders];
        let mut clock = Clock::start();
        let mut timed_out = false;
        let mut is_quiet = false;
        let mut is_waiting = false;
        let mut ending_since = None;
        let mut buffer = vec![0; 64 << 10];
        // There is no need to wait for a worker that has closed its pipes after a success.
        while !(open.is_empty() || (open == [Stream::Control] && has_succeeded(&events))) {
            let wait = if timed_out { TICK } else { limit.saturating_sub(clock.elapsed).min(TICK) };
            // Waking for each line and each event would use a tenth of a core.
            if is_quiet && !is_waiting && open.contains(&Stream::Orders) {
                self.ready(&[Stream::Orders], wait.min(READ_DELAY))?;
            }
            is_quiet = true;
            let ready = self.ready(&open, if is_waiting { Duration::ZERO } else { wait })?;
            if is_waiting && ready.is_empty() {
                break;
            }
            for stream in ready {
                // Treat a reset control socket as closed.
                let length = self.read(stream, &mut buffer).unwrap_or(0);
                is_quiet &= (1..buffer.len() / 4).contains(&length);
                match (stream, &buffer[..length]) {
                    (_, []) => open.retain(|other| *other != stream),
                    (Stream::Log, bytes) => log.extend(bytes),
                    (Stream::Events, bytes) => events.extend_from_slice(bytes),
                    (Stream::Control, bytes) => status.extend_from_slice(bytes),
                    (Stream::Orders, _) => is_waiting = true,
                }
            }
            if events.len() > MAX_EVENT_BYTES {
                return Err(Error::TooManyAccesses);
            }
            clock.tick();
            // Either request fails only if the worker has just ended by itself.
            if is_cancelled() || (timed_out && clock.elapsed >= limit + GRACE) {
                let _ = self.job_control.shutdown(Shutdown::Write);
                ending_since.get_or_insert(clock.elapsed);
            } else if clock.elapsed >= limit && status.is_empty() && !timed_out {
                timed_out = true;
                let _ = (&self.job_control).write_all(&[0]);
            }
            if open == [Stream::Control] {
                ending_since.get_or_insert(clock.elapsed);
            }
            let waiting_since = if events.is_empty() { Some(Duration::ZERO) } else { ending_since };
            let silence = waiting_since.map_or(Duration::ZERO, |since| clock.elapsed - since);
            if silence > RESUME_DELAY {
                signal_server(Signal::CONT);
            }
            if silence > MAX_SILENCE {
                signal_server(Signal::KILL);
                if events.is_empty() {
                    return Err(io::Error::other("the fork server does not respond").into());
                }
                break;
            }
        }
        let (log, streams) = log.finish();
        Ok(Transcript {
            log,
            streams,
            // A worker killed while it writes leaves its last line torn.
            events: events.lines().map_while(|line| serde_json::from_slice(line).ok()).collect(),
            status: status.try_into().ok().map(|raw| ExitStatus::from_raw(i32::from_ne_bytes(raw))),
            timed_out,
            is_waiting: is_waiting && !timed_out,
            duration: clock.elapsed,
        })
    }

    fn ready(&self, streams: &[Stream], wait: Duration) -> io::Result<Vec<Stream>> {
        let descriptor = |stream: &Stream| match stream {
            Stream::Log => self.log.as_fd(),
            Stream::Events => self.events.as_fd(),
            Stream::Control => self.job_control.as_fd(),
            Stream::Orders => self.orders.as_fd(),
        };
        let watch = |stream| PollFd::from_borrowed_fd(descriptor(stream), PollFlags::IN);
        let mut watched: Vec<_> = streams.iter().map(watch).collect();
        let wait = Timespec::try_from(wait).map_err(io::Error::other)?;
        rustix::io::retry_on_intr(|| poll(&mut watched, Some(&wait)))?;
        let ready = streams.iter().zip(&watched).filter(|(_, watch)| !watch.revents().is_empty());
        Ok(ready.map(|(stream, _)| *stream).collect())
    }

    fn read(&self, stream: Stream, buffer: &mut [u8]) -> io::Result<usize> {
        match stream {
            Stream::Log => (&self.log).read(buffer),
            Stream::Events => (&self.events).read(buffer),
            Stream::Control => (&self.job_control).read(buffer),
            Stream::Orders => (&self.orders).read(buffer),
        }
    }
}

fn has_succeeded(events: &[u8]) -> bool {
    let last = events.lines().next_back().and_then(|line| serde_json::from_slice(line).ok());
    matches!(last, Some(Event::Done(Reply::Success)))
}

#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Log,
    Events,
    Control,
    Orders,
}

/// Excludes the time that we were suspended, during which a worker may block on a full pipe.
struct Clock {
    last_tick: Instant,
    elapsed: Duration,
}

impl Clock {
    fn start() -> Self {
        Self { last_tick: Instant::now(), elapsed: Duration::ZERO }
    }

    fn tick(&mut self) {
        let now = Instant::now();
        self.elapsed += (now - self.last_tick).min(MAX_STEP);
        self.last_tick = now;
    }
}
