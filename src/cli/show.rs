//! `show`: one recorded job.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::{describe, print};
use crate::clang::code_object::{self, Kernel};
use crate::clang::log;
use crate::engine::Temps;
use crate::job::Record;
use crate::store::{Entry, Store};
use crate::util::{Text, counted};

/// Describe a recorded job, or get its log and its temporary files
#[derive(clap::Args)]
#[command(after_help = "Example:\n  comgr-sandbox show 3fa91c --temps temps/")]
pub struct Show {
    /// The job's ID, or the start of it
    id: String,
    /// Print comgr's verbose log
    #[arg(long)]
    log: bool,
    /// Write the source, preprocessed source, bitcode, assembly and object, as far as the job got
    #[arg(long, value_name = "DIR")]
    temps: Option<PathBuf>,
}

/// Values derived from a record's blobs.
struct Details {
    kernels: Option<Vec<Kernel>>,
    commands: Vec<String>,
    cause: Option<String>,
}

impl Show {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let store = common.open_store()?;
        let entry = store.find(&self.id)?;
        let record = &entry.record;
        let log = store.whole_log(record)?;
        let temps = self
            .temps
            .as_deref()
            .map(|dir| write_temps(common, &store, record, dir))
            .transpose()?;
        let details = Details {
            kernels: record
                .result()
                .map(|result| store.blob(result))
                .transpose()?
                .and_then(|it| code_object::kernels(&it)),
            commands: log::commands(&log),
            cause: record.foreign_header(|header| store.blob(header).ok()),
        };
        if common.json {
            let log = self.log.then(|| json!({ "log": String::from_utf8_lossy(&log) }));
            let temps = temps
                .map(|files| json!({ "temps": files.iter().map(Text::lossy).collect::<Vec<_>>() }));
            let parts = describe::json(fields(&entry, &details), &record.job, &record.outcome);
            print::json(parts.into_iter().chain(log).chain(temps));
        } else if self.log {
            print::bytes(&print::harmless(&log));
        } else if let Some(files) = temps {
            files.iter().for_each(print::line);
        } else {
            summarize(common, &entry, &details);
        }
        Ok(Exit::Done)
    }
}

fn fields(Entry { record, runs, is_superseded }: &Entry, details: &Details) -> serde_json::Value {
    let files: Vec<_> = record.manifest.files().map(|(path, _)| path.lossy()).collect();
    json!({
        "id": record.id(),
        "comgr": record.compiler.comgr.to_string(),
        "clang": record.compiler.clang.to_string(),
        "library": record.compiler.library.lossy(),
        "folder": record.working_dir.lossy(),
        "seconds": record.duration.as_secs_f64(),
        "runs": runs,
        "superseded": is_superseded,
        "uncacheable": record.manifest.uncacheable.as_ref().map(ToString::to_string),
        "shortcuts": record.shortcuts,
        "origin": record.origin.map(|it| it.to_string()),
        "kernels": details.kernels,
        "cause": details.cause,
        "backtrace": record.outcome.crash().map(|crash| &crash.backtrace),
        "commands": details.commands,
        "files_read": files,
    })
}

fn summarize(common: &Common, Entry { record, runs, is_superseded }: &Entry, details: &Details) {
    let row = |label: &str, value: String| print::line(format!("{label:<10} {value}"));
    let compiler = &record.compiler;
    let crash = record.outcome.crash();
    row("job", record.id().to_string());
    row("source", format!("{} in {}", describe::subject(&record.job), record.working_dir));
    row("comgr", format!("{} (clang {}), {}", compiler.comgr, compiler.clang, compiler.library));
    let times = counted(*runs, "time");
    row(
        "outcome",
        format!(
            "{}, after {:.2} s; {times}",
            describe::ending(record),
            record.duration.as_secs_f64()
        ),
    );
    let remarks = [
        ("remote", record.origin.map(|it| it.to_string())),
        ("flaky", is_superseded.then(|| "the same job has since succeeded".to_owned())),
        ("message", crash.and_then(describe::message)),
        ("signature", crash.map(|crash| Text::from(crash.current_signature()).to_string())),
        ("cause", details.cause.clone()),
        ("no hit", record.manifest.uncacheable.as_ref().map(ToString::to_string)),
    ];
    for (label, remark) in remarks {
        if let Some(remark) = remark {
            row(label, remark);
        }
    }
    details.kernels.iter().flatten().for_each(|kernel| row("kernel", describe::kernel(kernel)));
    for (depth, frame) in crash.iter().flat_map(|crash| &crash.backtrace).enumerate() {
        row(if depth == 0 { "backtrace" } else { "" }, format!("#{depth:<3} {frame}"));
    }
    details.commands.iter().for_each(|command| row("command", Text::from(&**command).to_string()));
    row("more", common.suggest(&format!("show {} --log --temps DIR", record.id().short())));
}

fn write_temps(
    common: &Common,
    store: &Arc<Store>,
    record: &Record,
    dir: &Path,
) -> Result<Vec<Text>, Failure> {
    let mut temps = Temps::write_stored(store, record, dir)?;
    if temps.needs_replay() {
        let engine = common.announced_engine(store, Some(record.compiler.library.as_path()))?;
        temps.write_replayed(&engine, common.limits(), print::notice)?;
    }
    Ok(temps.files)
}
