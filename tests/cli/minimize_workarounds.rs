//! The pass and the function of a crash, and the ways round it.

use std::fs;

use serde_json::Value;

use crate::support::reduction::{minimize, with_clang_15};
use crate::support::{Case, Project, Ran};

/// Builds the case with each workaround that `minimize` listed.
fn check_workarounds(project: &Project, case: &Case, row: &Value) {
    for workaround in row["workarounds"].as_array().unwrap() {
        let options: Vec<String> = serde_json::from_value(workaround["options"].clone()).unwrap();
        case.build(project, &format!("-o built.hsaco -- {}", options.join(" "))).exits(0);
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_report_names_the_pass_and_options_that_compile() {
    let Some(project) = with_clang_15() else { return };
    let case = Case::named("be-asm-memory-operand");
    let row = minimize(&project, &case.build(&project, "").id());
    assert_eq!(row["pass"], "AMDGPU DAG->DAG Pattern Instruction Selection");
    assert!(
        fs::read_to_string(case.file(&case.source))
            .unwrap()
            .contains(&format!("void {}(", row["function"].as_str().unwrap()))
    );
    assert!(!row["workarounds"].as_array().unwrap().is_empty(), "{row}");
    check_workarounds(&project, &case, &row);
    let report = project.text("out/report.md");
    for words in ["; RUN: llc ", "godbolt.org/clientstate/", "llvm-project/issues?q="] {
        assert!(report.contains(words), "{report}");
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn rescue_leaves_out_the_unsafe_options_and_remembers_its_search() {
    let Some(project) = with_clang_15() else { return };
    let source = r#"extern "C" __attribute__((global)) void k(int *o) { int t = *o; asm volatile("" : "+m"(t)); *o = t; }"#;
    project.write("k.hip", source);
    let line = format!("{} k.hip -nogpuinc -O3", project.comgr_client(&[]));
    let rescued =
        || project.under_run("--rescue --debug-log log", &line).exits(1).says("cannot be rescued");
    let workers = |_: Ran| {
        let log = project.text("log");
        fs::remove_file(project.path("log")).unwrap();
        log.matches("worker").count()
    };
    let (first, second) = (workers(rescued()), workers(rescued()));
    assert!(second < first / 2, "{first} and {second}");

    let row = minimize(&project, &project.run("crashes --json").id());
    let expected = serde_json::json!({ "options": ["-mllvm", "-global-isel"], "unsafe": true });
    assert!(row["workarounds"].as_array().unwrap().contains(&expected), "{row}");
    assert!(
        project.text("out/report.md").contains("`-mllvm -global-isel` | compiles, but **unsafe**")
    );
}

#[test]
#[ignore = "minimizes the whole corpus three times"]
fn soak_most_of_the_corpus_gets_a_pass_and_a_function() {
    let (mut pairs, mut named, mut rescued) = (0, 0, 0);
    for project in Project::each() {
        for case in Case::all() {
            let fails = case
                .expect
                .get(project.comgr.version())
                .is_some_and(|it| !["ok", "error"].contains(&&*it.outcome));
            let is_elsewhere =
                ["fe-", "lld-", "opt-"].iter().any(|kind| case.name.starts_with(kind));
            if !fails || is_elsewhere {
                continue;
            }
            let id = case.build(&project, "--timeout 3").id();
            let row = minimize(&project, &format!("{id} --timeout 3 --time-limit 100"));
            println!(
                "{}: {} on {}, {} tokens, {} s; {}",
                case.name,
                row["pass"],
                row["function"],
                row["tokens"],
                row["seconds"],
                row["workarounds"]
            );
            check_workarounds(&project, &case, &row);
            // Invalid IR dies in a pass that is not at fault.
            pairs += usize::from(row["component"] != "front-end");
            named += usize::from(!row["pass"].is_null() && !row["function"].is_null());
            rescued += usize::from(row["workarounds"][0].is_object());
        }
    }
    println!("of {pairs} pairs, {named} have a pass and a function, and {rescued} a workaround");
    assert!(named >= 22);
}
