//! `why`: the reason why a job was not a hit.

use serde_json::json;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::{describe, print};
use crate::engine::{Difference, nearest};
use crate::store::Entry;
use crate::util::{Text, counted};

/// Say why a job was compiled: the nearest job that was stored before it, and what differs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  comgr-sandbox why 3fa91c")]
pub struct Why {
    /// The job's ID, or the start of it
    id: String,
}

impl Why {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let store = common.open_store()?;
        let Entry { record, runs, .. } = store.find(&self.id)?;
        let (other, differences) =
            nearest(&record, store.usages().earlier_related(&record)?).unzip();
        let differences = differences.unwrap_or_default();
        let uncacheable = record.manifest.uncacheable.as_ref().map(ToString::to_string);
        if common.json {
            print::json([json!({
                "id": record.id(), "nearest": other.map(|other| other.id()), "differences": differences,
                "uncacheable": uncacheable, "runs": runs,
            })]);
            return Ok(Exit::Done);
        }
        print::line(format!("job {}: {}", record.id().short(), describe::subject(&record.job)));
        print::line(match other {
            Some(other) => {
                format!("the nearest earlier job is {}, which differs in:", other.id().short())
            }
            None => "no earlier job in the store has this source's name or content".into(),
        });
        for Difference { what, there, here } in differences {
            let [there, here] = [there, here].map(|it| Text::from(it.unwrap_or("(none)".into())));
            print::line(format!("  {}\n    there: {there}\n    here:  {here}", Text::from(what)));
        }
        if let Some(reason) = uncacheable {
            print::line(format!("it is never a hit: {reason}"));
        } else if runs > 1 && record.result().is_none() {
            let times = counted(runs, "time");
            print::line(format!(
                "it ran {times}: an error is never a hit, and a crash only once it has recurred"
            ));
        }
        Ok(Exit::Done)
    }
}
