//! What the user is told about a program's calls as they happen.

use super::common::Common;
use super::{describe, print};
use crate::engine::Finished;
use crate::intercept::{CallOptions, Describe, Event, Message, Verbosity};
use crate::job::{Compiler, Outcome};
use crate::util::Digest;

pub fn next_step(common: &Common, id: Digest) -> String {
    format!("next: {}", common.suggest(&format!("minimize {0} --out crash-{0:.6}", id.short())))
}

/// Where no summary follows, a crash's message also gives the next step.
pub fn describer(common: Common, has_summary: bool) -> Describe {
    Box::new(move |event, options| {
        let has_summary = has_summary && options.verbosity > Verbosity::Quiet;
        Some(match message(event, options, (!has_summary).then_some(&common))? {
            Message::Always(text) => Message::Always(line(text)),
            Message::Once(text) => Message::Once(line(text)),
        })
    })
}

/// Also warns of the `trouble` that the supervisor has had, if any, as a call ends.
pub fn with_trouble(
    describe: Describe,
    trouble: impl Fn() -> Option<String> + Send + Sync + 'static,
) -> Describe {
    Box::new(move |event, options| {
        let is_told =
            matches!(event, Event::Finished { .. }) && options.verbosity > Verbosity::Quiet;
        let warning = || Some(Message::Once(line(format!("warning: {}", trouble()?))));
        describe(event, options).or_else(|| is_told.then(warning)?)
    })
}

fn line(text: String) -> String {
    String::from_utf8_lossy(&print::harmless(format!("comgr-sandbox: {text}\n").as_bytes())).into()
}

fn message(event: &Event, options: &CallOptions, suggests: Option<&Common>) -> Option<Message> {
    let is_verbose = options.verbosity == Verbosity::Verbose;
    Some(Message::Always(match event {
        Event::Crashed { record, subject } => {
            let said = record.outcome.crash().and_then(describe::message);
            let lines = [
                Some(format!("{subject} [{}]: {}", record.job.target, describe::ending(record))),
                said,
                Some(format!("recorded as job {}", record.id().short())),
                suggests.map(|common| next_step(common, record.id())),
            ];
            Vec::from_iter(lines.into_iter().flatten()).join("\n  ")
        }
        Event::Rescued { record, how } => {
            format!(
                "RESCUED job {}: the program gets code that was compiled {how}",
                record.id().short()
            )
        }
        Event::NotRescued { record, other } => {
            let reason = match other {
                Some(Compiler { comgr, library, .. }) => {
                    format!("no safe option helps, but comgr {comgr} ({library}) compiles it")
                }
                None => "no safe way to compile it works".into(),
            };
            format!("job {} cannot be rescued: {reason}", record.id().short())
        }
        Event::Unrecorded(error) | Event::Stopped(error) => error.to_string(),
        Event::Refused(why) => {
            format!("error: a call to comgr cannot be sandboxed, and --strict was given: {why}")
        }
        _ if options.verbosity == Verbosity::Quiet => return None,
        Event::Finished { finished, elapsed } if is_verbose => {
            let Finished { id, record, cached, .. } = finished;
            let ending = match record.outcome {
                Outcome::Ok if *cached => "hit",
                Outcome::Ok => "compiled",
                Outcome::Error(_) => "rejected",
                Outcome::Crashed(_) => return None,
            };
            let subject = describe::subject(&record.job);
            let action = describe::last_action(&record.job);
            format!(
                "{subject}: {ending} in {:.2} s ({action}, job {})",
                elapsed.as_secs_f64(),
                id.short()
            )
        }
        Event::Finished { .. } => return None,
        Event::Unstored(error) => {
            return Some(Message::Once(format!("warning: results are not being stored: {error}")));
        }
        Event::Bypassed(why) => {
            let text =
                format!("warning: a call goes to comgr directly, unprotected and uncached: {why}");
            return Some(if is_verbose { Message::Always(text) } else { Message::Once(text) });
        }
    }))
}
