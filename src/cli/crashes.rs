//! `crashes`: the recorded crashes, one row for each bug.

use serde_json::json;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::{describe, print};
use crate::store::CrashGroup;
use crate::util::{Text, counted};

/// List the recorded crashes, timeouts and memory failures, one row for each bug
#[derive(clap::Args)]
#[command(after_help = "Example:\n  comgr-sandbox crashes --json")]
pub struct Crashes {}

impl Crashes {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let store = common.open_store()?;
        let bugs = store.bugs()?;
        if !common.json {
            print::line(if bugs.is_empty() {
                "no crashes recorded"
            } else {
                "COUNT  JOB           SIGNATURE"
            });
        }
        for bug in bugs {
            let [CrashGroup { signature, id, record, .. }, others @ ..] = &bug[..] else {
                continue;
            };
            let sum = |field: fn(&CrashGroup) -> u32| bug.iter().map(field).sum::<u32>();
            let (count, jobs) = (sum(|group| group.count), sum(|group| group.jobs));
            let is_superseded = bug.iter().all(|group| group.is_superseded);
            let others = Vec::from_iter(others.iter().map(|group| &group.signature));
            // One damaged record must not hide the other crashes.
            let record = store.record(*record).ok();
            let reduction =
                |group: &CrashGroup| store.reductions().best(&group.signature).transpose();
            let reduction = bug.iter().find_map(reduction).transpose()?;
            if common.json {
                let minimized = reduction.map(|(id, size)| json!({ "id": id, "tokens": size.tokens, "finished": size.is_finished }));
                let fields = json!({
                    "id": id, "signature": signature, "count": count, "jobs": jobs, "superseded": is_superseded,
                    "minimized": minimized, "other_signatures": others,
                });
                let more = record.iter().flat_map(|it| {
                    [describe::job_fields(&it.job), describe::outcome_fields(&it.outcome)]
                });
                print::json([fields].into_iter().chain(more));
            } else {
                let subject =
                    record.map_or("damaged record".into(), |record| describe::subject(&record.job));
                let flaky = if is_superseded { "; has since succeeded" } else { "" };
                let minimized = reduction.map(|(id, size)| {
                    let how = if size.is_finished { "minimized" } else { "partly minimized" };
                    format!("; {how} to {} in job {id:.12}", counted(size.tokens, "token"))
                });
                let minimized = minimized.unwrap_or_default();
                let elsewhere = match others.len() {
                    0 => String::new(),
                    more => format!("; dies at {} too", counted(more, "other place")),
                };
                print::line(format!(
                    "{count:>5}  {id:.12}  {}  ({subject}{elsewhere}{flaky}{minimized})",
                    Text::from(&**signature)
                ));
            }
        }
        Ok(Exit::Done)
    }
}
