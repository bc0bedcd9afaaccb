//! From a reduced source to the files that a compiler engineer wants.

use std::collections::BTreeMap;
use std::path::Path;

use super::ir::{self, Ir};
use super::locate::{Component, Location, locate};
use super::standalone::{self, Attempt};
use super::variants::{Variant, other_compilers};
use crate::job::{CrashKind, Stage};
use crate::minimize::bug::Rate;
use crate::minimize::cc1::{Cc1, shell_line};
use crate::minimize::oracle::Oracle;
use crate::minimize::report::Report;
use crate::minimize::report::original::PRECOMPILED_HEADER;
use crate::minimize::scrub::Scrubber;
use crate::minimize::setup::Depth;
use crate::minimize::state::{Minimized, State};
use crate::minimize::tools::Tools;
use crate::minimize::{Error, Session};
use crate::sandbox::Scratch;

const FLAKY_RUNS: u32 = 20;

pub struct Findings {
    pub location: Location,
    pub foreign_header: Option<String>,
    /// Of the reduced source, if the crash is flaky.
    pub rate: Option<Rate>,
    pub needs_poison: bool,
    pub clang_command: String,
    pub comgr_command: String,
    /// With the clang that matches comgr.
    pub attempt: Option<Attempt>,
    /// With the clang that the user named.
    pub retest: Option<Attempt>,
    pub ir: Option<Ir>,
    pub other_compilers: Vec<Variant>,
}

pub fn finish(
    session: &Session,
    oracle: &Oracle,
    state: &mut State,
    retest_with: Option<&Path>,
) -> Result<Minimized, Error> {
    let (record, store) = (session.record, oracle.engine.store());
    let scrubber = Scrubber::new(record);
    let scrubbed = scrubber.scrub(&state.text);
    if scrubbed != state.text && oracle.crashes(&state.setup, &scrubbed) {
        state.text = scrubbed;
    }
    let State { setup, text, bug, .. } = &*state;
    let compiler = &oracle.engine.toolchain().compiler;
    let poisoned = bug.poisoned();
    let mut tools = Tools { scratch: Scratch::create()?, compiler, bug };
    let location = match (text.trim().is_empty(), &setup.precompiled_header) {
        (true, Some(_)) => Location { component: Component::PrecompiledHeader, invalid_ir: None },
        (true, None) => Location { component: Component::Option, invalid_ir: None },
        (false, _) => locate(oracle, setup, text),
    };
    let must_stop = || session.must_stop();
    let ir = ir::input_of(oracle, setup, text, location.component).filter(|_| state.is_isolated);
    let ir = ir
        .map(|ir| {
            ir::reduce(&tools, setup, location.component, ir, oracle.threads.get(), &must_stop)
        })
        .transpose()?;

    tools.scratch.write(setup.file_name(), text.as_bytes())?;
    if let Some(header) = &setup.precompiled_header {
        tools
            .scratch
            .write(&format!("original/{PRECOMPILED_HEADER}"), &store.blob(header.content)?)?;
    }
    let clang = tools.find("clang").filter(|_| bug.stage != Stage::Link);
    let one_step = setup.at(setup.depth.min(Depth::Object));
    // The line does not depend on the source, and an empty one is quick.
    let logged = oracle.run(&one_step, "\n").and_then(|run| Cc1::from_log(&run.log, &one_step));
    oracle.check()?;
    let full = logged.ok_or(Error::NoCommand)?;
    let fewest_flags = |tools: &Tools| {
        standalone::fewest_flags(
            tools,
            clang.as_ref()?,
            &full,
            setup,
            oracle.attempts,
            oracle.threads,
        )
    };
    let mut fewest = fewest_flags(&tools);
    // Another program has another heap.
    if let (None, Some(poisoned)) = (&fewest, &poisoned) {
        tools.bug = poisoned;
        fewest = fewest_flags(&tools);
        tools.bug = if fewest.is_some() { poisoned } else { bug };
    }
    let is_plain = matches!(bug.kind, CrashKind::Exit(_));
    let command = fewest.unwrap_or_else(|| if is_plain { full.likely(setup) } else { full });

    let clang_name = clang
        .as_ref()
        .map_or("clang".into(), |clang| usual_name(&clang.path, compiler.clang.major));
    let script = tools
        .scratch
        .write("repro.sh", command.script(setup, tools.bug, &clang_name, "").as_bytes())?;
    let other_clang = retest_with
        .map(|path| tools.identify(path).ok_or(Error::NotClang(path.into())))
        .transpose()?;
    let attempt_with = |clang: &Option<_>| {
        clang
            .as_ref()
            .map(|clang| standalone::attempt(&tools, clang, &script, oracle.attempts))
            .transpose()
    };
    let findings = Findings {
        foreign_header: record.foreign_header(|header| store.blob(header).ok()),
        rate: (oracle.attempts > 1 && !must_stop()).then(|| oracle.rate(setup, text, FLAKY_RUNS)),
        needs_poison: tools.bug.needs_poison,
        clang_command: tools.bug.shell_prefix()
            + &shell_line([clang_name.clone()].into_iter().chain(command.arguments(setup))),
        comgr_command: comgr_command(oracle, state),
        attempt: attempt_with(&clang)?,
        retest: attempt_with(&other_clang)?,
        other_compilers: if must_stop() || !state.is_isolated {
            Vec::new()
        } else {
            other_compilers(oracle, setup, text)?
        },
        location,
        ir,
    };
    oracle.check()?;

    let verdict = findings.verdict(state, compiler).replace("**", "");
    let reproduces = findings
        .attempt
        .as_ref()
        .map(|attempt| attempt.is_same)
        .or((bug.stage == Stage::Link).then_some(false));
    let remark = match reproduces {
        Some(true) => "Set CLANG to try another compiler.".into(),
        _ => format!("{verdict}\nSee report.md for the command that needs only comgr."),
    };
    let report = Report { crash: session.crash, compiler, state, findings: &findings }.markdown();
    let mut files =
        BTreeMap::from_iter(findings.ir.iter().map(|ir| ("reduced.ll".into(), ir.text.clone())));
    files.insert(setup.file_name().into(), text.clone());
    files.insert(
        "repro.sh".into(),
        scrubber.scrub(&command.script(setup, tools.bug, &clang_name, &remark)),
    );
    files.insert("report.md".into(), scrubber.scrub(&report));
    let retested = findings
        .retest
        .as_ref()
        .map(|it| format!(" Retested with clang {}: it {}.", it.version, it.ending));
    Ok(Minimized {
        component: findings.location.component,
        reproduces,
        verdict: verdict + &retested.unwrap_or_default(),
        comgr_command: findings.comgr_command,
        files,
    })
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
