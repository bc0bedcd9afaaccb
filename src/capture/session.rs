//! Starts the program, twice if that is safe, and decides when it has asked for all that it will.

use std::ffi::OsString;
use std::io::{self, IsTerminal, PipeWriter, Read, Write};
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use super::confine::Confinement;
use super::harvest::{Harvest, RECORDING};
use super::run::{Run, RunDir, Start, best_confinement};
use super::{Device, Error};
use crate::engine::EnginePool;
use crate::intercept::{CallOptions, Captured, Describe, Handler, Role, Supervisor};
use crate::recording::Recorder;
use crate::util::{CancelToken, Notice, cannot};

const TICK: Duration = Duration::from_millis(10);
/// By default the program may be idle for as long as it has taken so far, within these bounds.
/// Before its first compile it gets the longer one.
const IDLE_LIMITS: [Duration; 2] = [Duration::from_secs(20), Duration::from_secs(300)];
/// For the second run to catch up, at least.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    /// Its writes are discarded or refused.
    Confined {
        runs_twice: bool,
    },
    AllowWrites,
    /// It is our own driver, which writes nothing.
    Own,
}

pub struct CaptureOptions<'a> {
    pub command: &'a [OsString],
    pub device: &'a Device,
    pub devices: u32,
    pub trust: Trust,
    pub time_limit: Option<Duration>,
    pub idle_limit: Option<Duration>,
    /// For the calls that are really compiled.
    pub calls: CallOptions,
    pub cancel: &'a CancelToken,
    pub print: fn(&str),
    pub notify: &'a dyn Fn(Notice),
    pub report: &'a dyn Fn(Progress),
}

pub struct Progress {
    pub compiles: usize,
    pub elapsed: Duration,
    /// Until it is stopped, unless it asks for something new.
    pub time_left: Duration,
}

#[derive(Clone, Copy)]
pub enum Ending {
    Exited(ExitStatus),
    Idle(Duration),
    TimeLimit,
    Interrupted,
}

pub fn capture(
    pool: EnginePool,
    options: &CaptureOptions,
    describe: Describe,
) -> Result<(Harvest, Ending), Error> {
    let is_confined = matches!(options.trust, Trust::Confined { .. });
    let confinement = is_confined.then(best_confinement).transpose()?;
    if let Some(note) = confinement.and_then(|it| it.note()) {
        (options.notify)(Notice::Note(note.into()));
    }
    let libraries = Handler::new(pool, None);
    let start = |stdin, describe, is_silent| {
        let dir = RunDir::create()?;
        let recorder = Recorder::create(&dir.path().join(RECORDING))?;
        let handler = libraries.for_capture(recorder, Captured::new(dir.path(), is_confined));
        let role = Role::Run { options: options.calls.clone(), print: options.print };
        let CaptureOptions { command, device, devices, .. } = *options;
        let start = Start { command, device, devices, confinement, stdin, is_silent };
        Run::start(dir, Supervisor::new(handler, role, describe), start)
    };
    let (mut first, mut second) = match options.trust {
        // Under Landlock, two copies would meet in `/dev/shm`.
        Trust::Confined { runs_twice: true } if confinement != Some(Confinement::Landlock) => {
            let [one, other] = split_stdin().map_err(cannot("pass on stdin"))?;
            (start(one, describe, false)?, Some(start(other, Box::new(|_, _| None), true)?))
        }
        Trust::Own => (start(Stdio::null(), describe, false)?, None),
        _ => (start(Stdio::inherit(), describe, false)?, None),
    };

    let started = Instant::now();
    let ending = watch(&mut first, options)?;
    if let (Some(second), Ending::Exited(_)) = (&mut second, ending) {
        let allowed =
            (2 * started.elapsed() + GRACE).min(options.time_limit.unwrap_or(Duration::MAX));
        while matches!(second.status(), Ok(None))
            && started.elapsed() < allowed
            && !options.cancel.is_cancelled()
        {
            std::thread::sleep(TICK);
        }
    }
    [&mut first].into_iter().chain(&mut second).for_each(Run::stop);
    Ok((Harvest::of(&first, second.as_ref(), options.device)?, ending))
}

fn watch(run: &mut Run, options: &CaptureOptions) -> Result<Ending, Error> {
    let started = Instant::now();
    let [shortest, longest] = IDLE_LIMITS;
    let mut seen = 0;
    let mut last_news = Duration::ZERO;
    loop {
        let status = run.status()?;
        let (calls, compiles) = run.calls();
        let elapsed = started.elapsed();
        if calls > seen {
            (seen, last_news) = (calls, elapsed);
        }
        let usual = if seen == 0 { longest } else { last_news.clamp(shortest, longest) };
        let idle_limit = options.idle_limit.unwrap_or(usual);
        let time_limit = options.time_limit.unwrap_or(Duration::MAX);
        let is_compiling = run.supervisor.idle_time().is_none();
        return Ok(match status {
            _ if options.cancel.is_cancelled() => Ending::Interrupted,
            Some(status) => Ending::Exited(status),
            None if elapsed >= time_limit => Ending::TimeLimit,
            None if elapsed >= last_news + idle_limit && !is_compiling => Ending::Idle(idle_limit),
            None => {
                let time_left = (last_news + idle_limit).min(time_limit).saturating_sub(elapsed);
                (options.report)(Progress { compiles, elapsed, time_left });
                std::thread::sleep(TICK);
                continue;
            }
        });
    }
}

/// Both runs get the same input, unless it is typed.
fn split_stdin() -> io::Result<[Stdio; 2]> {
    if io::stdin().is_terminal() {
        return Ok([Stdio::inherit(), Stdio::null()]);
    }
    let ((one, to_one), (other, to_other)) = (io::pipe()?, io::pipe()?);
    std::thread::Builder::new().spawn(move || {
        let mut writers = vec![to_one, to_other];
        let mut buffer = vec![0; 64 << 10];
        while !writers.is_empty()
            && let Ok(length @ 1..) = io::stdin().read(&mut buffer)
        {
            writers
                .retain_mut(|writer: &mut PipeWriter| writer.write_all(&buffer[..length]).is_ok());
        }
    })?;
    Ok([one.into(), other.into()])
}
