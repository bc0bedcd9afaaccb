//! Decides from a worker's transcript how its job ended.

use std::io;
use std::os::unix::process::ExitStatusExt;

use super::monitor::Transcript;
use super::protocol::{Event, Fault, Module, Reply};
use super::{Error, Ulimit, backtrace};
use crate::clang::log;
use crate::job::{Crash, Death, Job, Outcome, Stage, signal_name, signature};

/// Signals that a program brings on itself.
pub const FAULT_SIGNALS: [i32; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGABRT,
    libc::SIGTRAP,
    libc::SIGSYS,
];

const FATAL_ERROR: &str = "LLVM ERROR: ";
const ABORT_MARKS: [&str; 6] =
    [FATAL_ERROR, "Assertion `", "UNREACHABLE", "terminate called", "*** ", "(): "];
const MEMORY_MARKS: [&str; 4] = [
    "std::bad_alloc",
    "LLVM ERROR: out of memory",
    "Cannot allocate memory",
    "memory allocation of",
];
const DISK_ERRORS: [(&str, i32); 2] =
    [("No space left on device", libc::ENOSPC), ("Disk quota exceeded", libc::EDQUOT)];
/// What `ulimit -n` and `ulimit -u` cause.
const RESOURCE_ERRORS: [(&str, i32); 2] =
    [("Too many open files", libc::EMFILE), ("Resource temporarily unavailable", libc::EAGAIN)];
const KEPT_FRAMES: usize = 128;
const LONGEST_MESSAGE: usize = 1_000;

/// What the events say of the job's end.
#[derive(Default)]
struct Ending {
    action: Option<usize>,
    reply: Option<Reply>,
    fault: Option<Fault>,
    addresses: Vec<u64>,
}

pub fn judge(job: &Job, transcript: &Transcript, modules: &[Module]) -> Result<Outcome, Error> {
    let ending = Ending::of(&transcript.events)?;
    let stage = ending.action.map_or(Stage::Compile, |action| job.actions[action].kind.stage());
    if let Some(Reply::Success) = ending.reply {
        return Ok(Outcome::Ok);
    }
    let said = log::last_diagnostics(&transcript.log);
    if let Some(source) = named_error(&said, &DISK_ERRORS) {
        return Err(Error::temporary_folder(source));
    }
    if let Some(source) = named_error(&said, &RESOURCE_ERRORS) {
        return Err(Error::Worker(source));
    }
    let out_of_memory =
        ending_lines(&said).any(|line| MEMORY_MARKS.iter().any(|mark| line.contains(mark)));
    let death = match ending.reply {
        Some(Reply::Rejected) if !out_of_memory => return Ok(Outcome::Error(stage)),
        Some(_) => Death::OutOfMemory,
        None => ending.death(transcript, &said, out_of_memory)?,
    };
    if ending.action.is_none() && !death.is_limit() {
        return Err(io::Error::other(format!("it died before it began ({death})")).into());
    }

    let mut backtrace = backtrace::locate(&ending.addresses, ending.fault.is_some(), modules);
    let message =
        last_words(death, &said).map(|line| line.chars().take(LONGEST_MESSAGE).collect::<String>());
    let signature = signature(death, stage, message.as_deref(), &backtrace);
    backtrace.truncate(KEPT_FRAMES);
    Ok(Outcome::Died(Crash { death, stage, message, backtrace, signature }))
}

impl Ending {
    fn of(events: &[Event]) -> io::Result<Self> {
        let mut ending = Self::default();
        for event in events {
            match event {
                Event::SetUpFailed(reason) => return Err(io::Error::other(reason.clone())),
                Event::Began(action) => ending.action = Some(*action),
                Event::Done(reply) => ending.reply = Some(*reply),
                Event::Signal(fault) if ending.fault.is_none() => {
                    ending.fault = Some(*fault);
                    ending.addresses.clear();
                }
                Event::Frame(address) => ending.addresses.push(*address),
                _ => {}
            }
        }
        Ok(ending)
    }

    fn death(
        &self,
        transcript: &Transcript,
        said: &str,
        out_of_memory: bool,
    ) -> Result<Death, Error> {
        let own_fault = self.fault.filter(|fault| !fault.from_outside);
        if transcript.timed_out && own_fault.is_none() {
            return Ok(Death::Timeout);
        }
        let status = transcript.status.ok_or_else(|| Error::Killed("with its parent".into()))?;
        let signal = self.fault.map(|fault| fault.signal).or(status.signal());
        let from_outside = |signal| match self.fault {
            Some(fault) => fault.from_outside,
            None => !FAULT_SIGNALS.contains(&signal),
        };
        Ok(match signal {
            Some(libc::SIGXFSZ) => {
                return Err(Ulimit::on_file_size().map_or(Error::LargeFile, Error::Ulimit));
            }
            Some(signal) if from_outside(signal) => return Err(Error::Killed(signal_name(signal))),
            _ if own_fault.is_some_and(|fault| fault.stack_is_full) => Death::StackOverflow,
            _ if out_of_memory || own_fault.is_some_and(|fault| fault.memory_is_full) => {
                Death::OutOfMemory
            }
            // With crash diagnostics turned off, a fatal error exits instead of aborting.
            Some(libc::SIGABRT) | None if last_words(Death::FatalError, said).is_some() => {
                Death::FatalError
            }
            Some(signal) => Death::Signal(signal),
            None => Death::Exit(status.code().unwrap_or_default()),
        })
    }
}

/// The last lines, without those that may repeat the user's words: quoted source, and diagnostics
/// about it such as `#error`'s.
fn ending_lines(said: &str) -> impl Iterator<Item = &str> {
    let is_caret = |line: &&str| line.contains('^') && line.chars().all(|c| " |~^".contains(c));
    let mut below_is_caret = false;
    let unquoted = move |line: &&str| !std::mem::replace(&mut below_is_caret, is_caret(line));
    let is_about_source = |line: &str| {
        let place = line.split(": ").next().unwrap_or_default();
        place.contains(':')
            && place.ends_with(|c: char| c.is_ascii_digit())
            && !line.contains("cannot open file")
    };
    said.lines().rev().filter(unquoted).take(4).filter(move |line| !is_about_source(line))
}

fn named_error(said: &str, errors: &[(&str, i32)]) -> Option<io::Error> {
    let is_named = |(text, _): &&(&str, i32)| ending_lines(said).any(|line| line.contains(text));
    errors.iter().find(is_named).map(|(_, code)| io::Error::from_raw_os_error(*code))
}

fn last_words(death: Death, said: &str) -> Option<&str> {
    match death {
        Death::FatalError => said.lines().rfind(|line| line.starts_with(FATAL_ERROR)),
        Death::Signal(libc::SIGABRT) => {
            let marked = |line: &&str| ABORT_MARKS.iter().any(|mark| line.contains(mark));
            ending_lines(said).find(marked)
        }
        Death::Exit(1..) => {
            said.lines().rfind(|line| line.contains("error: ")).or(said.lines().next())
        }
        _ => None,
    }
}
