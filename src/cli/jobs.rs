//! `jobs`: the recent jobs, and who asked for them.

use serde_json::json;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::{describe, print};
use crate::store::Usage;
use crate::util::Text;

/// List the jobs that were compiled or reused last, newest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  comgr-sandbox jobs --failed")]
pub struct Jobs {
    /// How many to list
    #[arg(long, value_name = "N", default_value_t = 50)]
    last: usize,
    /// List only errors, crashes and jobs that hit a limit
    #[arg(long)]
    failed: bool,
}

impl Jobs {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let store = common.open_store()?;
        let usages = store.all_usages()?;
        // Nobody asked for a precompiled header.
        let jobs = usages.recent(self.failed)?.filter(|it| !it.record.job.is_precompiling());
        let jobs = Vec::from_iter(jobs.take(self.last));
        if !common.json {
            print::line(if jobs.is_empty() {
                "no jobs"
            } else {
                "JOB            AGO  OUTCOME        SECONDS  HITS  KERNELS OR SOURCE, ACTION AND PROGRAM"
            });
        }
        for Usage { record, program, hits, age } in jobs {
            let seconds = record.duration.as_secs_f64();
            let action = describe::last_action(&record.job);
            let kernels = store.kernel_names(&record);
            if common.json {
                let fields = json!({
                    "id": record.id(), "seconds": seconds, "hits": hits, "action": action, "kernel_names": kernels,
                    "program": program.as_ref().map(Text::lossy), "seconds_ago": age.as_secs(),
                });
                print::json(describe::json(fields, &record.job, &record.outcome));
            } else {
                let (source, target) = (record.job.source_name(), &record.job.target);
                // The user has named the file that `build` compiles.
                let subject = match record.job.source().is_some_and(|it| it.path.is_some()) {
                    true if kernels.is_empty() => describe::subject(&record.job),
                    true => format!(
                        "{source} [{target}]: {}",
                        describe::kernels_or_source(&kernels, &Text::default())
                    ),
                    false => {
                        format!("{} [{target}]", describe::kernels_or_source(&kernels, &source))
                    }
                };
                let program = program.map(|program| format!("  {program}")).unwrap_or_default();
                print::line(format!(
                    "{}  {:>4}  {:<13}  {seconds:>7.2}  {hits:>4}  {subject}  {action}{program}",
                    record.id().short(),
                    rounded(age.as_secs()),
                    record.outcome.name(),
                ));
            }
        }
        Ok(Exit::Done)
    }
}

fn rounded(seconds: u64) -> String {
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}
