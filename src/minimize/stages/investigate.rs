//! Locates the fault of a reduced source, and reproduces it outside comgr.

use std::path::Path;

use super::locate::locate;
use super::variants::other_compilers;
use super::{ir, standalone};
use crate::job::{CrashKind, Record, Stage};
use crate::minimize::Error;
use crate::minimize::cc1::{Cc1, shell_line};
use crate::minimize::findings::{Component, Findings, Location, Reproducer};
use crate::minimize::oracle::Oracle;
use crate::minimize::original::PRECOMPILED_HEADER;
use crate::minimize::setup::{Depth, Setup};
use crate::minimize::state::State;
use crate::minimize::tools::{Program, Tools};
use crate::sandbox::Scratch;

const FLAKY_RUNS: u32 = 20;

/// Once `must_stop` is true, the optional findings are left out.
pub fn investigate(
    oracle: &Oracle,
    record: &Record,
    state: &State,
    retest_with: Option<&Path>,
    must_stop: &dyn Fn() -> bool,
) -> Result<Findings, Error> {
    let State { setup, text, bug, .. } = state;
    let store = oracle.engine.store();
    let scratch = Scratch::create()?;
    let tools = Tools { scratch: &scratch, compiler: &oracle.engine.toolchain().compiler, bug };

    let location = match (text.trim().is_empty(), &setup.precompiled_header) {
        (true, Some(_)) => Location { component: Component::PrecompiledHeader, invalid_ir: None },
        (true, None) => Location { component: Component::Option, invalid_ir: None },
        (false, _) => locate(oracle, setup, text),
    };
    let ir = ir::input_of(oracle, setup, text, location.component)
        .filter(|_| state.is_isolated)
        .map(|ir| {
            ir::reduce(&tools, setup, location.component, ir, oracle.threads.get(), must_stop)
        })
        .transpose()?;

    scratch.write(setup.file_name(), text.as_bytes())?;
    if let Some(header) = &setup.precompiled_header {
        scratch.write(&format!("original/{PRECOMPILED_HEADER}"), &store.blob(header.content)?)?;
    }
    let clang = tools.find("clang").filter(|_| bug.stage != Stage::Link);
    let reproducer = reproducer(oracle, &tools, clang.as_ref(), setup)?;
    let tools = Tools { bug: &reproducer.bug, ..tools };
    let script = reproducer.command.script(setup, tools.bug, &reproducer.clang_name, "");
    let script = scratch.write("repro.sh", script.as_bytes())?;
    let other_clang = retest_with
        .map(|path| tools.identify(path).ok_or(Error::NotClang(path.into())))
        .transpose()?;
    let attempt = |clang| standalone::attempt(&tools, &clang, &script, oracle.attempts);

    let findings = Findings {
        foreign_header: record.foreign_header(|header| store.blob(header).ok()),
        rate: (oracle.attempts > 1 && !must_stop()).then(|| oracle.rate(setup, text, FLAKY_RUNS)),
        comgr_command: comgr_command(oracle, state),
        attempt: clang.map(attempt).transpose()?,
        retest: other_clang.map(attempt).transpose()?,
        other_compilers: match state.is_isolated && !must_stop() {
            true => other_compilers(oracle, setup, text)?,
            false => Vec::new(),
        },
        location,
        reproducer,
        ir,
    };
    oracle.check()?;
    Ok(findings)
}

/// The `clang -cc1` command, with as few flags as still crash if there is a clang to try.
fn reproducer(
    oracle: &Oracle,
    tools: &Tools,
    clang: Option<&Program>,
    setup: &Setup,
) -> Result<Reproducer, Error> {
    let one_step = setup.at(setup.depth.min(Depth::Object));
    // The command does not depend on the source, and an empty one is quick.
    let logged = oracle.run(&one_step, "\n").and_then(|run| Cc1::from_log(&run.log, &one_step));
    oracle.check()?;
    let full = logged.ok_or(Error::NoCommand)?;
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
                setup,
                oracle.attempts,
                oracle.threads,
            ) {
                return Ok(Reproducer { clang_name, command, bug });
            }
        }
    }
    let is_exit = matches!(tools.bug.kind, CrashKind::Exit(_));
    let command = if is_exit { full.likely(setup) } else { full };
    Ok(Reproducer { clang_name, command, bug: tools.bug.clone() })
}

/// What to call this clang so that it is likely to be found on another machine.
fn usual_name(path: &Path, major: u32) -> String {
    let is_versioned = path.to_string_lossy().contains(&format!("-{major}"));
    if is_versioned { format!("clang-{major}") } else { "clang".into() }
}

fn comgr_command(oracle: &Oracle, State { setup, text, bug, .. }: &State) -> String {
    let mut words =
        ["comgr-sandbox", "build", setup.file_name(), "--arch", &setup.target.to_string()]
            .map(String::from)
            .to_vec();
    match bug.kind {
        CrashKind::Timeout => {
            words.extend(["--timeout".into(), bug.limits.time.as_secs_f64().to_string()])
        }
        CrashKind::OutOfMemory => {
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
    // `build` optimizes twice and links the device libraries, either of which may hide the crash.
    let is_hidden = setup.depth == Depth::Object && !oracle.crashes(&setup.at(Depth::Whole), text);
    let flags = [setup.flags(), if is_hidden { setup.depth_flags() } else { Vec::new() }].concat();
    bug.shell_prefix()
        + &shell_line(
            words
                .into_iter()
                .chain(["--".into()])
                .chain(flags.iter().map(|flag| flag.lossy().into_owned())),
        )
}
