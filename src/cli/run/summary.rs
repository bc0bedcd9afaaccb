//! Prints the events and the final summary of `run`, all on stderr.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use serde_json::json;

use crate::cli::common::Common;
use crate::cli::{describe, print};
use crate::intercept::{Bypass, Event};
use crate::job::{Outcome, signal_name};
use crate::util::{Digest, Text, counted};

const MAX_CRASHES_NAMED: usize = 5;

pub struct Summary<'a> {
    common: &'a Common,
    has_exited: bool,
    compiled: u32,
    hits: u32,
    errors: u32,
    rescued: u32,
    unrecorded: u32,
    saved: Duration,
    /// The first job and the count, by signature.
    crashes: BTreeMap<String, (Digest, u32)>,
    bypassed: BTreeMap<Bypass, u32>,
}

fn say(text: impl std::fmt::Display) {
    print::stderr_line(format!("comgr-sandbox: {text}"));
}

impl<'a> Summary<'a> {
    pub fn new(common: &'a Common) -> Self {
        let (crashes, bypassed, saved) = Default::default();
        Self {
            common,
            has_exited: false,
            compiled: 0,
            hits: 0,
            errors: 0,
            rescued: 0,
            unrecorded: 0,
            saved,
            crashes,
            bypassed,
        }
    }

    pub fn add(&mut self, event: Event) {
        match event {
            // Children of the program may still be compiling.
            _ if self.has_exited => {}
            Event::Exited { status, under_way } => {
                self.has_exited = true;
                self.print(status, under_way);
            }
            Event::Finished { finished, started } => match finished.record.outcome {
                Outcome::Ok if finished.cached => {
                    self.hits += 1;
                    self.saved += finished.record.duration.saturating_sub(started.elapsed());
                }
                Outcome::Ok => self.compiled += 1,
                Outcome::Error(_) => self.errors += 1,
                Outcome::Crashed(_) => {}
            },
            Event::Crashed { record, subject } => {
                let Some(crash) = record.outcome.crash() else { return };
                self.crashes.entry(crash.signature.clone()).or_insert((record.id(), 0)).1 += 1;
                let message = describe::message(crash)
                    .map(|message| format!("\n  {message}"))
                    .unwrap_or_default();
                let target = &record.job.target;
                let ending = describe::ending(record);
                let id = record.id().short();
                say(format!("{subject} [{target}]: {ending}{message}\n  recorded as job {id}"));
            }
            Event::Rescued { record, how } => {
                self.rescued += 1;
                say(format!(
                    "RESCUED job {}: the program gets code that was compiled {how}",
                    record.id().short()
                ));
            }
            Event::NotRescued(record) => say(format!(
                "job {} cannot be rescued: no other way to compile it works",
                record.id().short()
            )),
            Event::Unrecorded(error) => {
                self.unrecorded += 1;
                say(error);
            }
            Event::HitLimit(error) => {
                self.errors += 1;
                say(error);
            }
            Event::Bypassed(why) => *self.bypassed.entry(why).or_default() += 1,
        }
    }

    fn print(&self, status: ExitStatus, under_way: &[Text]) {
        let crashed = self.unrecorded + self.crashes.values().map(|(_, count)| count).sum::<u32>();
        let bypassed: u32 = self.bypassed.values().sum();
        if self.common.json {
            let ids: Vec<Digest> = self.crashes.values().map(|(id, _)| *id).collect();
            return print::stderr_line(print::json_line([json!({
                "compiled": self.compiled, "hits": self.hits, "errors": self.errors, "crashes": crashed,
                "crash_ids": ids, "rescued": self.rescued, "bypassed": bypassed, "seconds_saved": self.saved.as_secs_f64(),
                "signal": status.signal(), "under_way": under_way.iter().map(Text::lossy).collect::<Vec<_>>(),
            })]));
        }
        let hits = counted(self.hits, "hit");
        let saved = self.saved.as_secs_f64();
        let mut counts =
            vec![format!("{} compiled", self.compiled), format!("{hits} ({saved:.1} s saved)")];
        counts.extend((self.errors > 0).then(|| format!("{} rejected", self.errors)));
        counts.push(counted(crashed, "crash"));
        counts.extend((self.rescued > 0).then(|| format!("{} RESCUED", self.rescued)));
        let has_called = self.compiled + self.hits + self.errors + crashed + bypassed > 0;
        say(if has_called {
            counts.join(", ")
        } else {
            "the program finished no call to comgr".into()
        });
        for (why, count) in &self.bypassed {
            say(format!(
                "{} went to comgr directly, unprotected and uncached: {why}",
                counted(*count, "call")
            ));
        }
        for (id, _) in self.crashes.values().take(MAX_CRASHES_NAMED) {
            say(format!(
                "next: {}",
                self.common.suggest(&format!("minimize {0} --out crash-{0:.6}", id.short()))
            ));
        }
        if let Some(signal) = status.signal().map(signal_name) {
            say(match under_way {
                [first, ..] => format!(
                    "the program died of {signal} while {first} was compiling; the compiler was in another process"
                ),
                [] if bypassed > 0 => {
                    format!("the program died of {signal}; no sandboxed compile was under way")
                }
                [] => format!(
                    "the program died of {signal}; no compile was under way, so the compiler is not the cause"
                ),
            });
        }
    }
}
