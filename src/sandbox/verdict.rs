//! Decides from a worker's transcript how its job ended.

use std::io;
use std::os::unix::process::ExitStatusExt;

use super::monitor::Transcript;
use super::protocol::{Event, Fault, Module, Reply};
use super::{Error, Ulimit, backtrace};
use crate::clang::log;
use crate::job::{Crash, CrashKind, Job, Outcome, Stage, signal_name, signature};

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
const MAX_MESSAGE: usize = 1_000;

/// The worker's final state, according to its events.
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
        return Err(Error::temporary_dir(source));
    }
    if let Some(source) = named_error(&said, &RESOURCE_ERRORS) {
        return Err(Error::Worker(source));
    }
    let out_of_memory =
        ending_lines(&said).any(|line| MEMORY_MARKS.iter().any(|mark| line.contains(mark)));
    let kind = match ending.reply {
        Some(Reply::Rejected) if !out_of_memory => return Ok(Outcome::Error(stage)),
        Some(_) => CrashKind::OutOfMemory,
        None => ending.kind(transcript, &said, out_of_memory)?,
    };
    if ending.action.is_none() && !kind.is_limit() {
        return Err(io::Error::other(format!("it died before it began ({kind})")).into());
    }

    let mut backtrace = backtrace::locate(&ending.addresses, ending.fault.is_some(), modules);
    let message =
        last_message(kind, &said).map(|line| line.chars().take(MAX_MESSAGE).collect::<String>());
    let signature = signature(kind, stage, message.as_deref(), &backtrace);
    backtrace.truncate(KEPT_FRAMES);
    Ok(Outcome::Crashed(Crash { kind, stage, message, backtrace, signature }))
}

impl Ending {
    fn of(events: &[Event]) -> Result<Self, Error> {
        let mut ending = Self::default();
        for event in events {
            match event {
                Event::SetUpFailed(reason) => return Err(io::Error::other(reason.clone()).into()),
                Event::DiskFull(code) => {
                    return Err(Error::temporary_dir(io::Error::from_raw_os_error(*code)));
                }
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

    fn kind(
        &self,
        transcript: &Transcript,
        said: &str,
        out_of_memory: bool,
    ) -> Result<CrashKind, Error> {
        let own_fault = self.fault.filter(|fault| !fault.from_outside);
        if transcript.timed_out && own_fault.is_none() {
            return Ok(CrashKind::Timeout);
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
            _ if own_fault.is_some_and(|fault| fault.stack_is_full) => CrashKind::StackOverflow,
            _ if out_of_memory || own_fault.is_some_and(|fault| fault.memory_is_full) => {
                CrashKind::OutOfMemory
            }
            // With crash diagnostics turned off, a fatal error exits instead of aborting.
            Some(libc::SIGABRT) | None if last_message(CrashKind::FatalError, said).is_some() => {
                CrashKind::FatalError
            }
            Some(signal) => CrashKind::Signal(signal),
            None => CrashKind::Exit(status.code().unwrap_or_default()),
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

fn last_message(kind: CrashKind, said: &str) -> Option<&str> {
    match kind {
        CrashKind::FatalError => said.lines().rfind(|line| line.starts_with(FATAL_ERROR)),
        CrashKind::Signal(libc::SIGABRT) => {
            let marked = |line: &&str| ABORT_MARKS.iter().any(|mark| line.contains(mark));
            ending_lines(said).find(marked)
        }
        CrashKind::Exit(1..) => {
            said.lines().rfind(|line| line.contains("error: ")).or(said.lines().next())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::process::ExitStatus;

    use super::*;
    use crate::job::{Action, ActionKind};

    /// For a job whose second action has begun. `status` is as `wait` gives it.
    fn verdict(last: Option<Event>, status: i32, timed_out: bool, log: &str) -> String {
        let kinds = [ActionKind::CompileToBitcode, ActionKind::CodegenToRelocatable];
        let job = Job::of(kinds.map(|kind| Action::new(kind, &[])));
        let transcript = Transcript {
            log: log.into(),
            streams: None,
            events: [Event::Began(1)].into_iter().chain(last).collect(),
            status: Some(ExitStatus::from_raw(status)),
            timed_out,
            is_waiting: false,
            duration: Default::default(),
        };
        judge(&job, &transcript, &[]).map_or_else(|error| error.to_string(), |it| it.to_string())
    }

    fn fault(signal: i32, from_outside: bool) -> Option<Event> {
        Some(Event::Signal(Fault {
            signal,
            from_outside,
            stack_is_full: false,
            memory_is_full: false,
        }))
    }

    #[test]
    fn only_the_workers_own_reply_is_a_success() {
        assert_eq!(verdict(Some(Event::Done(Reply::Success)), 0, false, ""), "ok");
        assert_eq!(verdict(None, 0, false, ""), "exit(0) in codegen");
    }

    #[test]
    fn the_log_refines_a_crash_unless_it_quotes_the_source() {
        let abort = |log| verdict(fault(libc::SIGABRT, false), libc::SIGABRT, false, log);
        assert_eq!(abort("LLVM ERROR: cannot select\n"), "fatal-error in codegen");
        assert_eq!(abort("LLVM ERROR: out of memory\n"), "out-of-memory in codegen");
        let quoted = "k.hip:1:2: error: std::bad_alloc\n#error std::bad_alloc\n ^\n";
        assert_eq!(
            verdict(Some(Event::Done(Reply::Rejected)), 0, false, quoted),
            "error in codegen"
        );
    }

    #[test]
    fn the_environments_faults_are_not_crashes() {
        assert!(verdict(None, libc::SIGKILL, false, "").contains("killed from outside"));
        assert!(
            verdict(fault(libc::SIGSEGV, true), libc::SIGSEGV, false, "").contains("from outside")
        );
        let full = "LLVM ERROR: IO failure: No space left on device\n";
        assert!(verdict(None, 1 << 8, false, full).contains("temporary directory"));
    }

    #[test]
    fn a_crash_during_the_grace_period_is_not_a_timeout() {
        assert_eq!(verdict(None, libc::SIGKILL, true, ""), "timeout in codegen");
        assert_eq!(
            verdict(fault(libc::SIGSEGV, false), libc::SIGSEGV, true, ""),
            "SIGSEGV in codegen"
        );
    }
}
