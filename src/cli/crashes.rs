//! `crashes`: the recorded crashes, one row for each signature.

use serde_json::json;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::{describe, print};
use crate::store::CrashGroup;
use crate::util::{Text, counted};

/// List the recorded crashes, timeouts and memory failures, one row for each signature
#[derive(clap::Args)]
#[command(after_help = "Example:\n  comgr-sandbox crashes --json")]
pub struct Crashes {}

impl Crashes {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let store = common.open_store()?;
        let groups = store.crashes()?;
        if !common.json {
            print::line(if groups.is_empty() {
                "no crashes recorded"
            } else {
                "COUNT  JOB           SIGNATURE"
            });
        }
        for CrashGroup { signature, id, record, count, jobs, is_superseded } in groups {
            // One damaged record must not hide the other crashes.
            let record = store.record(record).ok();
            let reduction = store.reductions().best(&signature)?;
            if common.json {
                let minimized = reduction.map(|(id, size)| json!({ "id": id, "tokens": size.tokens, "finished": size.is_finished }));
                let fields = json!({
                    "id": id, "signature": signature, "count": count, "jobs": jobs, "superseded": is_superseded,
                    "minimized": minimized,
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
                print::line(format!(
                    "{count:>5}  {id:.12}  {}  ({subject}{flaky}{minimized})",
                    Text::from(signature)
                ));
            }
        }
        Ok(Exit::Done)
    }
}
