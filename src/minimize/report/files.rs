//! Renders the output files. This runs no process.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::Report;
use crate::engine::{Engine, Error};
use crate::job::{Compiler, Crash, Record, Stage};
use crate::minimize::findings::{Component, Effect, Findings, Reproducer};
use crate::minimize::scrub::Scrubber;
use crate::minimize::stages::{ir, reproducer::LINKED_IR};
use crate::minimize::state::{Minimized, State};
use crate::minimize::users_files;
use crate::util::write::{dir_of, prepare_dir, write_output};

pub fn render(
    crash: Option<&Crash>,
    compiler: &Compiler,
    state: &State,
    findings: &Findings,
    scrubber: &Scrubber,
) -> Minimized {
    let mut verdict = findings.verdict(state, compiler).replace("**", "");
    let reproduces = match &findings.attempt {
        Some(attempt) => Some(attempt.is_same),
        None => (state.bug.stage == Stage::Link).then_some(false),
    };
    let remark = match reproduces {
        Some(true) => "Set CLANG to try another compiler.".into(),
        _ => format!("{verdict}\nSee report.md for the command that needs only comgr."),
    };
    let Reproducer { clang_name, command, bug, linked_ir } = &findings.reproducer;
    let script = command.script(bug, clang_name, &remark);
    let report = Report { crash, compiler, state, findings, scrubber }.markdown();

    let mut files = BTreeMap::new();
    files.insert(state.setup.file_name().into(), state.text.clone());
    files.extend(findings.ir.iter().map(|it| (ir::FILE.into(), it.with_run_line())));
    files.extend(linked_ir.iter().map(|it| (LINKED_IR.into(), it.clone())));
    files.insert("repro.sh".into(), scrubber.scrub(&script));
    files.insert("report.md".into(), scrubber.scrub(&report));
    if let Some(retest) = &findings.retest {
        verdict += &format!(" Retested with clang {}: it {}.", retest.version, retest.ending);
    }
    Minimized {
        component: findings.location.component,
        reproduces,
        verdict,
        comgr_command: findings.comgr_command.clone(),
        files,
        invalid_input: findings
            .location
            .invalid_ir
            .clone()
            .filter(|_| findings.location.component == Component::InvalidIr),
        pass: findings.pass.clone(),
        workarounds: findings
            .workarounds
            .iter()
            .filter(|it| it.effect == Effect::Compiles)
            .map(|it| it.change.clone())
            .collect(),
    }
}

/// Writes the rendered files, and the user's own under `original/`.
pub fn write_files(
    engine: &Engine,
    record: &Record,
    result: &Minimized,
    dir: &Path,
) -> Result<(), Error> {
    prepare_dir(dir)?;
    for (name, bytes) in users_files::files(record, engine.toolchain(), engine.store())? {
        let path = dir.join("original").join(name);
        prepare_dir(dir_of(&path))?;
        write_output(&path, &bytes)?;
    }
    for (name, text) in &result.files {
        write_output(&dir.join(name), text.as_bytes())?;
    }
    // Where the file system has no modes, `sh repro.sh` still works.
    let _ = fs::set_permissions(dir.join("repro.sh"), fs::Permissions::from_mode(0o755));
    Ok(())
}
