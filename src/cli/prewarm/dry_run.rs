//! `prewarm --dry-run`: tell whether a cache already has every kernel.

use std::collections::HashSet;

use serde_json::json;

use super::Prewarm;
use crate::cli::common::Common;
use crate::cli::failure::{Exit, Failure};
use crate::cli::{describe, print};
use crate::miopen::{self, KernelPlanner, Keys, Output};
use crate::recording::Replayed;
use crate::util::{Text, counted};

const MAX_NAMED: usize = 20;

impl Prewarm {
    /// The store decides the exit code only if there is no cache of MIOpen's to check.
    pub(super) fn dry_run(
        &self,
        common: &Common,
        planner: &KernelPlanner,
        keys: &Keys,
        count: usize,
    ) -> Result<Exit, Failure> {
        let mut named = 0;
        let mut report = |subject: String, row| {
            named += 1;
            if common.json {
                print::json([row]);
            } else if named <= MAX_NAMED {
                print::line(format!("missing: {subject}"));
            }
        };
        let (mut lacking, mut lines) = (0, Vec::new());
        if let Some(out) = self.out.as_deref().filter(|_| count > 0) {
            let output = Output::prepare(out, self.system, planner, &keys.gpus)?;
            let holdings = Vec::from_iter(keys.gpus.iter().map(|gpu| output.holdings(gpu)));
            let unstable = keys.captures.iter().flat_map(|it| it.description.unstable_keys());
            let unstable: HashSet<_> = unstable.collect();
            for task in keys.worklist.tasks().map_err(miopen::Error::from)? {
                let miopen::Task { key, gpu, .. } = task.map_err(miopen::Error::from)?;
                // No cache can have these for the next run.
                if !holdings[gpu](&key) && !unstable.contains(&key) {
                    lacking += 1;
                    let (source, arch) = (key.source_name(), &keys.gpus[gpu].target);
                    let row = json!({ "name": key.name, "args": key.args, "source": source, "arch": arch, "outcome": "missing" });
                    report(format!("{} [{arch}]", Text::from(source)), row);
                }
            }
            lines.push(format!(
                "{} lacks {lacking} of {}",
                Text::from(out),
                counted(count, "kernel")
            ));
        }
        let (mut unstored, mut others) = (0, 0_u64);
        self.replay_others(planner, |Replayed { job, recorded_outcome, result }| match result {
            // The program will meet the same error.
            _ if recorded_outcome != "ok" => {}
            Ok(finished) if finished.result.is_some() => others += 1,
            _ => {
                (unstored, others) = (unstored + 1, others + 1);
                let row = json!({ "source": job.source_name().lossy(), "arch": job.target, "outcome": "missing" });
                report(describe::subject(&job), row);
            }
        });
        if others > 0 {
            lines.push(format!(
                "the store lacks {unstored} of {}",
                counted(others, "other compile")
            ));
        }
        lines.into_iter().for_each(if common.json { print::stderr_line } else { print::line });
        let is_complete = if count > 0 { lacking == 0 } else { unstored == 0 };
        Ok(if is_complete { Exit::Done } else { Exit::Rejected })
    }
}
