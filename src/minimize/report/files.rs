//! Renders the output files. This runs no process.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::Report;
use super::summary::MAY_BE_THE_CODE;
use super::title::Printed;
use crate::engine::Error;
use crate::job::Stage;
use crate::minimize::bug::Symptom;
use crate::minimize::findings::{Component, Effect, Findings, Reproducer};
use crate::minimize::scrub::Scrubber;
use crate::minimize::stages::{ir, reproducer::LINKED_IR};
use crate::minimize::state::{Minimized, State};
use crate::minimize::subject::Subject;
use crate::util::write::{dir_of, prepare_dir, write_output};

pub fn render(
    subject: &Subject,
    state: &State,
    findings: &Findings,
    scrubber: &Scrubber,
) -> Result<Minimized, Error> {
    let printed = &Printed::of(&state.bug, subject.outcome().crash(), &subject.log()?);
    let report = Report { subject, state, findings, printed, scrubber };
    let mut verdict = report.verdict().replace("**", "");
    let reproduces = match &findings.attempt {
        Some(attempt) => Some(attempt.is_same),
        None => (state.bug.stage == Stage::Link).then_some(false),
    };
    let Reproducer { program_name, command, bug, linked_ir } = &findings.reproducer;
    let remark = match (reproduces, &findings.comgr_command) {
        (Some(true), _) => format!("Set {} to try another compiler.", command.tool.variable()),
        (_, Some(_)) => format!("{verdict}\nSee report.md for the command that needs only comgr."),
        (_, None) => verdict.clone(),
    };

    let mut files = BTreeMap::new();
    files.insert(state.setup.file_name().into(), state.text.clone());
    files.extend(state.ir.iter().map(|it| (ir::FILE.into(), it.with_run_line())));
    files.extend(linked_ir.iter().map(|it| (LINKED_IR.into(), it.clone())));
    files.insert("repro.sh".into(), command.script(bug, program_name, &remark));
    files.insert("report.md".into(), report.markdown());
    // What was tested had been scrubbed already, and stays as it is.
    files.values_mut().for_each(|text| *text = scrubber.scrub(text));
    if let Some(retest) = &findings.retest {
        verdict += &format!(" Retested with {}: it {}.", retest.program, retest.ending);
    }
    let earlier =
        printed.errors.first().map(|error| format!("before the crash came the error: {error}"));
    let is_rejection = state.bug.symptom == Symptom::BackEndError;
    let remarks = (earlier.into_iter())
        .chain(is_rejection.then(|| MAY_BE_THE_CODE.into()))
        .chain(
            findings.as_host.iter().map(|host| format!("as C++ for the host, {}", host.verdict())),
        )
        .chain(findings.newer.iter().map(|it| it.with_newer().replace("**", "")));
    let location = &findings.location;
    let works = findings.workarounds.iter().filter(|it| it.effect == Effect::Compiles);
    Ok(Minimized {
        component: location.component,
        reproduces,
        verdict,
        comgr_command: findings.comgr_command.clone(),
        files,
        invalid_input: location
            .invalid_ir
            .clone()
            .filter(|_| location.component == Component::InvalidIr),
        pass: findings.pass.clone(),
        workarounds: works.map(|it| it.change.clone()).collect(),
        place: findings.place.clone(),
        remarks: remarks.collect(),
    })
}

/// Writes the rendered files, and the user's own under `original/`.
pub fn write_files(subject: &Subject, result: &Minimized, dir: &Path) -> Result<(), Error> {
    prepare_dir(dir)?;
    for (name, bytes) in [subject.users_files(), subject.other_files()?].concat() {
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
