//! Describes a job's outcome in text and in JSON, for every command.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::print;
use crate::clang::code_object::{Kernel, Usage, demangle};
use crate::engine::Engine;
use crate::job::{Crash, CrashKind, Job, Outcome, Record, signal_name};
use crate::sandbox::Confinement;
use crate::util::{Text, counted};

pub fn warn_if_unconfined(engine: &Engine) {
    warn_of_missing(&engine.lacks());
}

pub fn warn_of_missing(lacks: &BTreeSet<Confinement>) {
    for lack in lacks {
        print::warning(format!("this kernel has no {lack}"));
    }
}

/// `k.hip [gfx90a]`.
pub fn subject(job: &Job) -> String {
    format!("{} [{}]", job.source_name(), job.target)
}

/// `gemm, scale and 3 more (blas.hip)`. A source that the program left nameless, or put in a directory
/// that is often temporary, is named only if there is no kernel.
pub fn kernels_or_source(kernels: &[String], source: &Text) -> String {
    const SHOWN: usize = 2;
    const MAX_LENGTH: usize = 60;
    let short = |name: &String| {
        // Parameters make a name long, and tell little.
        let name = name.strip_prefix("void ").unwrap_or(name);
        let name = name.find('(').filter(|at| *at > 0).map_or(name, |at| &name[..at]);
        let cut = if name.chars().count() > MAX_LENGTH { "..." } else { "" };
        Text::from(String::from_iter(name.chars().take(MAX_LENGTH)) + cut).to_string()
    };
    let mut text = Vec::from_iter(kernels.iter().take(SHOWN).map(short)).join(", ");
    if kernels.len() > SHOWN {
        text += &format!(" and {} more", kernels.len() - SHOWN);
    }
    let is_telling = source.contains(&b'.') && !source.contains(&b'/') && !source.starts_with(b"<");
    match kernels {
        [] => source.to_string(),
        _ if is_telling => format!("{text} ({source})"),
        _ => text,
    }
}

/// Such as `compile-to-bitcode`.
pub fn last_action(job: &Job) -> String {
    json!(job.actions.last().map(|action| action.kind)).as_str().unwrap_or_default().into()
}

pub fn ending(record: &Record) -> String {
    let crash = match &record.outcome {
        Outcome::Ok => return "compiled".into(),
        Outcome::Error(stage) => return format!("rejected in the {stage} stage"),
        Outcome::Crashed(crash) => crash,
    };
    let what = match crash.kind {
        CrashKind::Timeout => {
            format!("hit the time limit of {} s", record.limits.time.as_secs_f64())
        }
        CrashKind::OutOfMemory => {
            format!("ran out of memory at the limit of {}", record.limits.memory)
        }
        CrashKind::FatalError => "crashed (fatal error)".into(),
        CrashKind::StackOverflow => "crashed (stack overflow)".into(),
        CrashKind::Signal(signal) => format!("crashed ({})", signal_name(signal)),
        CrashKind::Exit(status) => format!("crashed (it called exit({status}))"),
    };
    format!("the compiler {what} in the {} stage", crash.stage)
}

/// The compiler's last message, escaped for a terminal.
pub fn message(crash: &Crash) -> Option<String> {
    crash.message.as_deref().map(|message| Text::from(message).to_string())
}

pub fn kernel(kernel: &Kernel) -> String {
    let Usage { sgprs, vgprs, agprs, lds_bytes, scratch_bytes, .. } = kernel.usage;
    let Usage { sgpr_spills, vgpr_spills, occupancy, .. } = kernel.usage;
    let agprs = if agprs > 0 { format!(", {agprs} AGPRs") } else { String::new() };
    let occupancy = occupancy.map(|it| format!(", occupancy {}", it.waves)).unwrap_or_default();
    format!(
        "{}: {sgprs} SGPRs, {vgprs} VGPRs{agprs}, {lds_bytes} B LDS, {scratch_bytes} B scratch, {}, {}{occupancy}",
        Text::from(demangle(&kernel.name)),
        counted(sgpr_spills, "SGPR spill"),
        counted(vgpr_spills, "VGPR spill"),
    )
}

/// The JSON fields that say how a job ended.
pub fn outcome_fields(outcome: &Outcome) -> Value {
    let mut fields = json!({ "outcome": outcome.name() });
    if let Some(stage) = outcome.stage() {
        fields["stage"] = json!(stage);
    }
    if let Some(crash) = outcome.crash() {
        fields["how"] = json!(crash.kind.to_string());
        fields["message"] = json!(crash.message);
        fields["signature"] = json!(crash.current_signature());
    }
    fields
}

/// `fields`, and those that name the job and say how it ended.
pub fn json(fields: Value, job: &Job, outcome: &Outcome) -> [Value; 3] {
    [fields, job_fields(job), outcome_fields(outcome)]
}

pub fn job_fields(job: &Job) -> Value {
    json!({ "source": job.source_name().lossy(), "arch": job.target })
}
