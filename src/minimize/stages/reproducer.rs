//! The commands that show the bug: one for clang, and one for comgr.

use std::path::Path;

use super::{ir, standalone};
use crate::job::{CrashKind, Stage};
use crate::minimize::Error;
use crate::minimize::command::{ToolCommand, shell_line};
use crate::minimize::findings::Reproducer;
use crate::minimize::oracle::Oracle;
use crate::minimize::setup::{Depth, NO_OPTIMIZER, Setup};
use crate::minimize::state::State;
use crate::minimize::tools::{Program, Tools};
use crate::minimize::users_files::PRECOMPILED_HEADER;
use crate::util::CancelToken;

pub const LINKED_IR: &str = "linked.ll";

/// The `clang -cc1` command, with as few flags as still crash if there is a clang to try.
pub fn reproducer(
    oracle: &Oracle,
    tools: &Tools,
    clang: Option<&Program>,
    state: &State,
) -> Result<Reproducer, Error> {
    let linked = linked_ir(oracle, state);
    let one_step = linked
        .as_ref()
        .map_or(state.setup.at(state.setup.depth.min(Depth::Object)), |(setup, _)| setup.clone());
    // The command does not depend on the source, and an empty one is quick enough never to cancel.
    let logged = oracle.until(&CancelToken::default()).run(&one_step, "\n");
    oracle.check()?;
    let mut full = logged
        .and_then(|run| ToolCommand::from_log(&run.log, &one_step))
        .ok_or(Error::NoCommand)?;
    let linked_ir = linked.map(|(_, ir)| ir);
    if let Some(ir) = &linked_ir {
        full.input = LINKED_IR;
        tools.scratch.write(LINKED_IR, ir.as_bytes())?;
    }
    let clang_name =
        clang.map_or("clang".into(), |it| usual_name(&it.path, tools.compiler.clang.major));
    if let Some(clang) = clang {
        // clang's heap differs from comgr's, so the bug may show only with poisoning.
        for bug in [Some(tools.bug.clone()), tools.bug.poisoned()].into_iter().flatten() {
            let tools = Tools { bug: &bug, ..*tools };
            if let Some(command) = standalone::fewest_flags(
                &tools,
                clang,
                &full,
                &one_step,
                oracle.attempts,
                oracle.threads,
            ) {
                return Ok(Reproducer { clang_name, command, bug, linked_ir });
            }
        }
    }
    let is_exit = matches!(tools.bug.kind(), Some(CrashKind::Exit(_)));
    let command = if is_exit { full.likely(&one_step) } else { full };
    Ok(Reproducer { clang_name, command, bug: tools.bug.clone(), linked_ir })
}

/// For a bug that needs comgr's device libraries or its second optimization. Whoever runs the script
/// may not have those libraries, so it gets IR that holds what it needs of them.
fn linked_ir(
    oracle: &Oracle,
    State { setup, text, bug, is_isolated, .. }: &State,
) -> Option<(Setup, String)> {
    if setup.depth < Depth::Whole
        || bug.stage == Stage::Link
        || !setup.has_front_end()
        || !is_isolated
    {
        return None;
    }
    let mut forms = [setup.with_option(NO_OPTIMIZER), setup.clone()]
        .into_iter()
        .filter_map(|it| ir::written_by(oracle, &it, text));
    let setup = setup.for_ir();
    forms.find(|ir| oracle.crashes(&setup, ir)).map(|ir| (setup, ir))
}

/// What to call this clang so that it is likely to be found on another machine.
fn usual_name(path: &Path, major: u32) -> String {
    let is_versioned = path.to_string_lossy().contains(&format!("-{major}"));
    if is_versioned { format!("clang-{major}") } else { "clang".into() }
}

pub fn comgr_command(oracle: &Oracle, State { setup, text, bug, .. }: &State) -> String {
    let mut words =
        ["comgr-sandbox", "build", setup.file_name(), "--arch", &setup.target.to_string()]
            .map(String::from)
            .to_vec();
    match bug.kind() {
        Some(CrashKind::Timeout) => {
            words.extend(["--timeout".into(), bug.limits.time.as_secs_f64().to_string()])
        }
        Some(CrashKind::OutOfMemory) => {
            words.extend(["--memory".into(), bug.limits.memory.to_string().replace(' ', "")])
        }
        _ => {}
    }
    words.extend(
        setup
            .precompiled_header
            .iter()
            .flat_map(|_| ["--pch".into(), format!("original/{PRECOMPILED_HEADER}")]),
    );
    if setup.depth == Depth::Whole && setup.has_front_end() && !setup.optimizes_once {
        words.extend(["--like".into(), "runtime".into()]);
    }
    // `build` links the device libraries and may optimize twice, either of which may hide the crash.
    let as_built = Setup { optimizes_once: true, ..setup.at(Depth::Whole) };
    let is_hidden = setup.depth == Depth::Object && !oracle.crashes(&as_built, text);
    let flags = [setup.flags(), if is_hidden { setup.depth_flags() } else { Vec::new() }].concat();
    bug.shell_prefix()
        + &shell_line(
            words
                .into_iter()
                .chain(["--".into()])
                .chain(flags.iter().map(|flag| flag.lossy().into_owned())),
        )
}
