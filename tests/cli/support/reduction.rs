//! Running `minimize`, and what it writes.

use std::process::Command;

use serde_json::Value;

use super::{Comgr, Project, Ran, corpus, installed_program};

pub fn minimize(project: &Project, line: &str) -> Value {
    project.run(&format!("minimize --json --out out --memory 4G {line}")).exits(0).row()
}

pub fn reported(name: &str) -> String {
    corpus(&format!("reports/{name}"))
}

pub fn with_clang_15() -> Option<Project> {
    installed_program("clang-15").and(Project::with(Comgr::V2_4))
}

/// Runs `repro.sh` from an empty directory.
pub fn reproduce(project: &Project) -> Ran {
    let empty = project.temporary_dir();
    let capped = r#"ulimit -c 0 -v 4000000; exec timeout 60 "$0""#;
    Ran::of(
        Command::new("sh")
            .args(["-c", capped])
            .arg(project.path("out/repro.sh"))
            .current_dir(empty),
    )
}

/// Runs the report's command that needs only comgr.
pub fn reproduce_with_comgr(project: &Project, row: &Value) -> Ran {
    let words = shlex::split(row["comgr_command"].as_str().unwrap()).unwrap();
    Ran::of(project.command(&["--json"]).args(&words[1..]).current_dir(project.path("out")))
}

/// How many `out/reduced.ll` has.
pub fn instructions(project: &Project) -> usize {
    project.text("out/reduced.ll").lines().filter(|line| line.starts_with("  ")).count()
}
