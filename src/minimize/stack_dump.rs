//! Reads how one of LLVM's programs ended from its exit status and from what it printed.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;

use crate::job::{Crash, CrashKind, Frame, Outcome, Stage, normalize, stack_digest};
use crate::sandbox::Ended;

const FATAL_ERROR: &str = "LLVM ERROR: ";
/// clang's words for the same.
const BACK_END_ERROR: &str = "fatal error: error in backend: ";
/// LLVM prints up to 256.
const FRAMES_OF_AN_OVERFLOW: usize = 200;
const PAGE: u64 = 4096;

/// The output with each fatal error as comgr would print it.
pub fn log(ended: &Ended) -> String {
    ended.output.replace(BACK_END_ERROR, FATAL_ERROR)
}

/// The program must have run with `LLVM_DISABLE_SYMBOLIZATION`, or a signal has no frames.
pub fn outcome(ended: &Ended, stage: Stage) -> Outcome {
    let log = log(ended);
    let is_full = |line: &str| {
        line.starts_with("LLVM ERROR: out of memory") || line.ends_with("std::bad_alloc")
    };
    let fatal = log.lines().find_map(|line| Some(&line[line.find(FATAL_ERROR)?..]));
    let backtrace = frames(&log);
    let kind = match ended.status.map(|status| (status.success(), status.signal())) {
        None => CrashKind::Timeout,
        Some((true, _)) => return Outcome::Ok,
        _ if log.lines().any(is_full) => CrashKind::OutOfMemory,
        _ if fatal.is_some() => CrashKind::FatalError,
        Some((_, Some(libc::SIGSEGV))) if is_recursion(&backtrace) => CrashKind::StackOverflow,
        Some((_, Some(signal))) => CrashKind::Signal(signal),
        Some((_, None)) => return Outcome::Error(stage),
    };
    let is_check = |line: &&str| line.contains(": Assertion `") || line.starts_with("UNREACHABLE");
    let message = fatal.or(log.lines().find(is_check));
    let signature = match (kind, fatal) {
        (CrashKind::FatalError, Some(message)) => normalize(message),
        _ if kind.is_limit() => format!("{kind} in {stage}"),
        _ => format!("{kind} [{}]", stack_digest(kind, &backtrace)),
    };
    Outcome::Crashed(Crash { kind, stage, message: message.map(Into::into), backtrace, signature })
}

fn is_recursion(frames: &[Frame]) -> bool {
    let deeper = &frames[frames.len() / 2..];
    frames.len() > FRAMES_OF_AN_OVERFLOW
        && HashSet::<u64>::from_iter(deeper.iter().map(|it| it.offset)).len() < deeper.len() / 2
}

/// Those below the signal handler. Each has only its offset in a page, which ASLR does not change.
fn frames(output: &str) -> Vec<Frame> {
    let dump = output.split_once("Stack dump without symbol names").unwrap_or_default().1;
    dump.lines().filter_map(frame).skip_while(|frame| !frame.is_runtime()).collect()
}

/// `3  libc.so.6 0x7f01 abort + 40`, or glibc's `/lib/libc.so.6(abort+0x28)[0x7f01]`.
fn frame(line: &str) -> Option<Frame> {
    let (module, address, function) =
        match line.strip_suffix(']').and_then(|it| it.rsplit_once('[')) {
            Some((place, address)) => (place.split('(').next()?.rsplit('/').next()?, address, None),
            None => {
                let module = line.split_whitespace().nth(1)?;
                let rest = line.get(line.find(" 0x")? + 1..)?;
                let (address, name) = rest.split_once(' ').unwrap_or((rest, ""));
                (module, address, name.rsplit_once(" + ").map(|(function, _)| function.into()))
            }
        };
    let offset = u64::from_str_radix(address.strip_prefix("0x")?, 16).ok()? % PAGE;
    Some(Frame { module: Some(module.into()), offset, function })
}

#[cfg(test)]
mod tests {
    use std::process::ExitStatus;

    use proptest::prelude::*;

    use super::*;

    fn signature(frames: impl IntoIterator<Item = String>) -> String {
        let output =
            format!("Stack dump without symbol names:\n{}", Vec::from_iter(frames).join("\n"));
        let ended = Ended { status: Some(ExitStatus::from_raw(libc::SIGSEGV)), output };
        outcome(&ended, Stage::Compile).crash().unwrap().signature.clone()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_signature_is_the_same_at_any_address_and_in_either_format(base in 0..1_u64 << 35, top in 0..4000_u64) {
            let stack = |top| [("libLLVM.so", 1), ("libc.so.6", 2), ("libLLVM.so", top), ("clang", 7)];
            let own = |top| signature(stack(top).map(|(module, at)| format!("0  {module} {:#018x} f(int) + 8", base * PAGE + at)));
            let glibcs = signature(stack(top).map(|(module, at)| format!("/lib/{module}(+0x1)[{at:#x}]")));
            prop_assert_eq!(own(top), glibcs);
            prop_assert_ne!(own(top), own(top + 1));
        }

        #[test]
        fn an_overflow_is_the_same_wherever_it_strikes(phase in 0..9_u64) {
            let of = |phase: u64| {
                let cycle = (phase..phase + 250).map(|at| format!("0 clang {:#x}", at % 9));
                signature(["0 libc.so.6 0x1".into()].into_iter().chain(cycle))
            };
            prop_assert!(of(phase).starts_with("stack-overflow") && of(phase) == of(0));
        }
    }
}
