//! The commands that show the bug: one for clang, and one for comgr.

use super::standalone;
use crate::job::{CrashKind, Stage};
use crate::minimize::Error;
use crate::minimize::command::{Tool, shell_line};
use crate::minimize::findings::Reproducer;
use crate::minimize::oracle::{Backend, Oracle};
use crate::minimize::scrub::Scrubber;
use crate::minimize::setup::{Depth, NO_OPTIMIZER, Setup};
use crate::minimize::state::State;
use crate::minimize::tools::{Program, Tools};
use crate::minimize::users_files::PRECOMPILED_HEADER;

pub const LINKED_IR: &str = "linked.ll";

/// The command for `repro.sh`, with as few flags as still crash if there is a program to try.
pub fn reproducer(
    oracle: &Oracle,
    tools: &Tools,
    scrubber: &Scrubber,
    program: Option<&Program>,
    state: &State,
) -> Result<Reproducer, Error> {
    let (setup, text) = state.reproduced();
    let linked = state.is_isolated.then(|| linked_ir(oracle, setup, text)).flatten();
    // The user's own tool has no later step, and its files may be all that the bug needs.
    let deepest =
        if matches!(oracle.backend, Backend::Comgr(_)) { Depth::Object } else { Depth::Whole };
    let one_step =
        linked.as_ref().map_or(setup.at(setup.depth.min(deepest)), |(setup, _)| setup.clone());
    let full = oracle.command(&one_step);
    oracle.check()?;
    let mut full = full.ok_or(Error::NoCommand)?;
    full.flags.iter_mut().flatten().for_each(|word| *word = scrubber.scrub(word));
    let linked_ir = linked.map(|(_, ir)| scrubber.scrub(&ir));
    if let Some(ir) = &linked_ir {
        full.input = LINKED_IR;
        tools.scratch.write(LINKED_IR, ir.as_bytes())?;
    }
    let program_name = program.map_or(full.tool.to_string(), |it| usual_name(full.tool, it));
    if let Some(program) = program {
        // clang's heap differs from comgr's, so the bug may show only with poisoning.
        for bug in [Some(tools.bug.clone()), tools.bug.poisoned()].into_iter().flatten() {
            let tools = Tools { bug: &bug, ..*tools };
            let (attempts, threads) = (oracle.attempts, oracle.threads);
            if let Some(command) =
                standalone::fewest_flags(&tools, program, &full, &one_step, attempts, threads)
            {
                return Ok(Reproducer { program_name, command, bug, linked_ir });
            }
        }
    }
    let is_exit = matches!(tools.bug.kind(), Some(CrashKind::Exit(_)));
    let command = if is_exit { full.likely(&one_step) } else { full };
    Ok(Reproducer { program_name, command, bug: tools.bug.clone(), linked_ir })
}

/// For a bug that needs the device libraries or comgr's second optimization. Whoever runs the script
/// may not have those libraries, so it gets IR that holds what it needs of them.
fn linked_ir(oracle: &Oracle, setup: &Setup, text: &str) -> Option<(Setup, String)> {
    if setup.depth < Depth::Whole || oracle.bug.stage == Stage::Link || !setup.has_front_end() {
        return None;
    }
    let forms = [setup.with_option(NO_OPTIMIZER), setup.clone()];
    let setup = setup.for_ir();
    let forms = forms.iter().filter_map(|it| oracle.ir(it, text.as_bytes()));
    let mut forms = forms.map(|ir| setup.rendered(&ir));
    forms.find(|ir| oracle.crashes(&setup, ir)).map(|ir| (setup.clone(), ir))
}

/// What to call this program so that it is likely to be found on another machine.
fn usual_name(tool: Tool, program: &Program) -> String {
    let suffix = format!("-{}", program.major());
    let is_versioned = program.path.to_string_lossy().contains(&suffix);
    format!("{tool}{}", if is_versioned { &suffix } else { "" })
}

pub fn comgr_command(oracle: &Oracle, setup: &Setup, text: &str) -> String {
    let bug = &oracle.bug;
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
