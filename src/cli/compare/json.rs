//! A finding as a row of `compare --json`.

use serde_json::{Value, json};

use crate::clang::code_object::Usage;
use crate::cli::common::Common;
use crate::cli::describe::outcome_fields;
use crate::cli::print::merged;
use crate::compare::report::minimize_arguments;
use crate::compare::{Compile, Finding, Pair};

pub fn row(finding: &Finding, common: &Common) -> Value {
    let Finding { verdict, subject, kernel, kernel_names, reason, restored_by, .. } = finding;
    let sides = finding.usage.zip(subject.compiles.as_ref());
    let Pair { old, new } = sides.map(|(usage, compile)| match (usage, compile) {
        (None, Some(_)) if kernel.is_some() => Value::Null,
        (None, None) => Value::Null,
        _ => side(usage, compile.as_ref()),
    });
    json!({
        "kernel": kernel,
        "source": subject.source.lossy(),
        "args": subject.args,
        "arch": subject.arch,
        "verdict": verdict,
        "old": old,
        "new": new,
        "kernel_names": kernel.is_none().then_some(kernel_names),
        "reason": reason,
        "next": minimize_arguments(finding).map(|it| common.suggest(&it)),
        "restored_by": restored_by,
    })
}

fn side(usage: Option<Usage>, compile: Option<&Compile>) -> Value {
    let mut figures = json!(usage.unwrap_or_default());
    if usage.is_none() {
        figures.as_object_mut().into_iter().flatten().for_each(|(_, it)| *it = Value::Null);
    }
    let Some(Compile { id, outcome, duration, message, .. }) = compile else {
        return merged([figures, json!({ "outcome": "ok" })]);
    };
    let own = json!({ "id": id, "seconds": duration.as_secs_f64(), "message": message });
    merged([figures, outcome_fields(outcome), own])
}
