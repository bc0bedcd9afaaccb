//! Decides who answers a call: `run`, else the per-user server, else the program's own comgr.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::call::{Answer, Call};
use crate::channel::{Channel, Fault};
use crate::comgr::{Comgr, ERROR};
use crate::elf::LinkMap;
use crate::stderr::{self, Line};
use crate::{server, startup, sys, wire};

/// A suspended `run` is left alone this long, so that it does not delay every call.
const SKIP_MS: u64 = 60_000;
/// A server may be leaving just as we connect.
const SERVER_ATTEMPTS: u32 = 4;
/// A compile that has lost its supervisor this often may be the cause.
const MAX_INTERRUPTIONS: u32 = 2;

static SKIP_RUN_UNTIL: AtomicU64 = AtomicU64::new(0);
/// Bypassed calls that no supervisor has been told of.
static UNREPORTED: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
struct Attempts {
    interruptions: u32,
    fault: Option<Fault>,
}

impl Attempts {
    fn ask(&mut self, socket: &[u8], call: &Call) -> Option<Answer> {
        self.fault = None;
        let mut channel = Channel::open(socket, wire::CALL)?;
        let unreported = UNREPORTED.swap(0, Relaxed);
        let mut has_begun = false;
        let answer = call.exchange(&mut channel, unreported, &mut has_begun);
        if answer.is_none() && !has_begun {
            UNREPORTED.fetch_add(unreported, Relaxed);
        }
        self.interruptions += u32::from(answer.is_none() && has_begun);
        self.fault = channel.fault;
        answer
    }
}

/// Disassembling, unbundling and unpackaging, with which the runtime loads code objects. They compile nothing.
fn is_left_to_comgr(major: usize, action: u32) -> bool {
    matches!((major, action), (2, 11..=13 | 18) | (3, 9..=11 | 15 | 17))
}

/// Returns `None`, with the results untouched, if the real function must be called.
///
/// # Safety
/// `real` is the file's `amd_comgr_do_action`, and the rest are its arguments.
pub unsafe fn forward(
    file: &'static LinkMap,
    real: usize,
    action: u32,
    [info, inputs, results]: [usize; 3],
) -> Option<u32> {
    let comgr = Comgr::of(file);
    let Some(major) = comgr.major_version() else {
        return unsandboxed(b"its comgr does not tell its version");
    };
    if is_left_to_comgr(major, action) || [info, inputs, results].contains(&0) {
        return None;
    }
    answer(&Call { comgr, real, action, info, inputs, results })
}

/// Returns the call's status, or `None` if the real function must be called.
fn answer(call: &Call) -> Option<u32> {
    let mut attempts = Attempts::default();
    let run = startup::variable(wire::SOCKET_VARIABLE);
    if let Some(run) = run.filter(|_| sys::milliseconds() >= SKIP_RUN_UNTIL.load(Relaxed)) {
        match attempts.ask(run, call) {
            Some(Answer::Status(status)) => return Some(status),
            Some(Answer::CallComgr) => return None,
            None if attempts.fault == Some(Fault::Silent) => {
                SKIP_RUN_UNTIL.store(sys::milliseconds() + SKIP_MS, Relaxed);
            }
            None => {}
        }
    }
    run.and_then(|run| Channel::open(run, wire::SERVED_ELSEWHERE)?.flush());
    let mut reason = Line::of(&[b"the server does not take it"]);
    for attempt in 0..SERVER_ATTEMPTS {
        let needs_finding = attempt > 0 || server::known_socket().bytes().is_empty();
        if attempts.interruptions == MAX_INTERRUPTIONS {
            break;
        } else if let Some(failure) = needs_finding.then(server::find).flatten() {
            reason = failure;
            break;
        } else if let Some(answer) = attempts.ask(server::known_socket().bytes(), call) {
            match answer {
                Answer::Status(status) => return Some(status),
                Answer::CallComgr if attempts.interruptions > 0 => break,
                Answer::CallComgr => return run.and_then(report_bypass).and(None),
            }
        }
    }
    if attempts.interruptions > 0 {
        stderr::print(
            b"comgr-sandbox: error: the server died or hung during a compile, which is not repeated inside the program\n",
        );
        return Some(ERROR);
    }
    unsandboxed(reason.bytes())
}

/// For a call that no supervisor has seen.
pub fn unsandboxed(reason: &[u8]) -> Option<u32> {
    if startup::variable(wire::STRICT_VARIABLE).is_some() {
        let start =
            b"comgr-sandbox: error: a call to comgr cannot be sandboxed, and --strict was given: ";
        stderr::print(Line::of(&[start, reason, b"\n"]).bytes());
        return Some(ERROR);
    }
    let start =
        b"comgr-sandbox: warning: a call goes to comgr directly, unprotected and uncached: ";
    stderr::print_once(Line::of(&[start, reason, b"\n"]).bytes());
    // No server took the call, so the next one that does is told.
    let run = startup::variable(wire::SOCKET_VARIABLE);
    if run.and_then(report_bypass).is_none() {
        UNREPORTED.fetch_add(1, Relaxed);
    }
    None
}

fn report_bypass(run: &[u8]) -> Option<()> {
    Channel::open(run, wire::BYPASSED)?.flush()
}

/// Tells `run` that its child's calls will be seen.
pub fn report_loading() -> Option<()> {
    let run = sys::number(startup::variable(wire::RUN_VARIABLE)?);
    (run == sys::parent_id()?).then_some(())?;
    let mut channel = Channel::open(startup::variable(wire::SOCKET_VARIABLE)?, wire::LOADED)?;
    channel.put(&sys::thread_name())?;
    channel.flush()
}
