//! Prints what `minimize` found.

use std::time::Duration;

use serde_json::{Value, json};

use super::Minimize;
use crate::clang::code_object::demangle;
use crate::cli::common::Common;
use crate::cli::print;
use crate::minimize::{Done, Subject};
use crate::util::{Text, counted};
use crate::workaround::Change;

fn workaround_fields(change: &Change) -> Value {
    match change {
        Change::Options(options) => {
            let options = Vec::from_iter(options.iter().map(Text::lossy));
            json!({ "options": options, "unsafe": change.is_unsafe() })
        }
        Change::Comgr(it) => {
            json!({ "comgr": it.library.lossy(), "version": it.comgr.to_string(), "clang": it.clang.to_string() })
        }
    }
}

fn workaround_text(change: &Change) -> String {
    match change {
        Change::Options(_) if change.is_unsafe() => format!("{change} (unsafe: may miscompile)"),
        Change::Options(_) => Text::from(change.to_string()).to_string(),
        Change::Comgr(compiler) => format!("{change} at {}", compiler.library),
    }
}

impl Minimize {
    pub(super) fn print_result(
        &self,
        common: &Common,
        Done { state, result, is_cached, is_resumed, tests }: &Done,
        subject: &Subject,
        time: Duration,
    ) {
        let tokens = state.tokens();
        let rate = state.rate;
        let pass = result.pass.as_ref().map(|pass| &pass.name);
        let function = result.pass.as_ref().and_then(|pass| pass.function.as_deref()).map(demangle);
        if common.json {
            let fields = json!({
                "id": subject.job().map(|job| job.id), "source": subject.source().lossy(), "arch": subject.target(),
                "place": result.place.as_ref().map(ToString::to_string),
                "signature": state.bug.signature, "component": result.component,
                "crashes": rate.crashes, "runs": rate.runs, "tokens": tokens, "original_tokens": state.original_tokens,
                "reduced": state.is_isolated, "finished": state.is_finished, "cached": is_cached, "resumed": is_resumed,
                "reproduces": result.reproduces, "comgr_command": result.comgr_command, "tests": tests,
                "seconds": time.as_secs_f64(), "out": Text::from(&self.out).lossy(), "files": result.files.keys().collect::<Vec<_>>(),
                "pass": pass, "function": function, "workarounds": Vec::from_iter(result.workarounds.iter().map(workaround_fields)),
            });
            return print::json([fields]);
        }
        let effort = if *is_cached {
            "from the store".into()
        } else {
            format!("{}, {:.1} s", counted(*tests, "test"), time.as_secs_f64())
        };
        let size = match tokens {
            _ if !state.is_isolated && state.ir.is_some() => "only its IR was reduced".into(),
            _ if !state.is_isolated && !state.is_finished => "not reduced".into(),
            _ if !state.is_isolated => {
                "not reduced, since it crashes only with its own files".into()
            }
            0 if state.bug.kind().is_none() => "an empty source shows it too".into(),
            0 => "an empty source crashes too".into(),
            _ => format!("{} tokens reduced to {tokens}", state.original_tokens),
        };
        print::line(format!("{}: {}; {size} ({effort})", subject.name(), result.component));
        let place = function
            .map(|name| format!(", on {:.200}", Text::from(name).to_string()))
            .unwrap_or_default();
        let workarounds = Vec::from_iter(result.workarounds.iter().map(workaround_text)).join("; ");
        let next = if self.pattern.is_some() || subject.job().is_none() {
            "minimize the reduced file"
        } else {
            "run the same command again"
        };
        let remarks = [
            result.invalid_input.as_ref().map(|said| {
                format!(
                    "this is no bug of LLVM's; its verifier rejects the IR: {}",
                    Text::from(said.lines().next().unwrap_or_default())
                )
            }),
            pass.map(|pass| format!("pass: {}{place}", Text::from(&**pass))),
            result.place.as_ref().map(|place| format!("near {}", Text::from(place.to_string()))),
            (!result.remarks.is_empty()).then(|| {
                Vec::from_iter(result.remarks.iter().map(|it| Text::from(&**it).to_string()))
                    .join("\n  ")
            }),
            (!workarounds.is_empty()).then(|| format!("it compiles with: {workarounds}")),
            rate.is_flaky().then(|| {
                format!("it is flaky: it crashed in {} of {} runs", rate.crashes, rate.runs)
            }),
            (!state.is_finished).then(|| format!("stopped early; {next} to go on")),
            Some(format!("repro.sh: {}", result.verdict)),
            (result.comgr_command.as_deref().filter(|_| result.reproduces != Some(true)))
                .map(|command| format!("with comgr alone: {}", Text::from(command))),
            Some(format!("report: {}", Text::from(self.out.join("report.md")))),
        ];
        remarks.iter().flatten().for_each(|remark| print::line(format!("  {remark}")));
    }
}
