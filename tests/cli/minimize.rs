//! From a crash to a reproducer and a report.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::processes::{send, spawn, wait_for};
use crate::support::reduction::{minimize, reproduce, reproduce_with_comgr, with_clang_15};
use crate::support::{Case, Comgr, Project, Ran, stale_header};

const BAD_ASM: &str = r#"__asm volatile("global_load_dword %0, %1, off" : "=v"(r) : "m"(*p));"#;

fn minimize_case(project: &Project, name: &str, more: &str) -> Value {
    minimize(project, &format!("{} {more}", Case::named(name).build(project, more).id()))
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_large_back_end_crash_is_reduced_from_the_store_alone() {
    let Some(project) = with_clang_15() else { return };
    let case = Case::named("big-ntt-i128");
    for name in ["ntt.hip", "modarith.h"] {
        project.write(name, fs::read(case.file(name)).unwrap());
    }
    let id = project.run(&format!("build ntt.hip --json {}", case.options.join(" "))).exits(3).id();
    fs::remove_file(project.path("ntt.hip")).unwrap();
    project.write("modarith.h", "#error changed since");

    let row = minimize(&project, &id);
    assert_eq!((&row["component"], &row["reproduces"]), (&"back-end".into(), &true.into()));
    assert!(row["tokens"].as_u64().unwrap() <= 100, "{row}");
    assert_eq!(project.read("out/original/modarith.h"), fs::read(case.file("modarith.h")).unwrap());
    assert!(project.text("out/reduced.ll").contains("i128"));
    reproduce(&project).says("unsupported libcall legalization");
    assert_eq!(reproduce_with_comgr(&project, &row).exits(3).row()["signature"], row["signature"]);
    let report = project.text("out/report.md");
    assert!(report.contains("llc ") && report.contains("llvm::report_fatal_error"), "{report}");
    assert!(!(report + &project.text("out/repro.sh")).contains("/tmp/"));

    let again = minimize(&project, &id);
    assert_eq!((&again["cached"], &again["tests"]), (&true.into(), &0.into()));
    project.run("crashes").prints("minimized to");
    assert_eq!(project.litter(), 0);
}

#[test]
#[ignore = "slow; CI runs it"]
fn every_comgr_gives_a_reproducer_or_says_why_not() {
    for project in Project::each() {
        let row = minimize_case(&project, "be-asm-memory-operand", "");
        assert_eq!(
            reproduce_with_comgr(&project, &row).exits(3).row()["signature"],
            row["signature"]
        );
        match row["reproduces"].as_bool() {
            Some(reproduces) => assert!(reproduces),
            None => assert!(project.text("out/report.md").contains("No clang 19 is installed")),
        }
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_ladder_names_the_component() {
    let Some(project) = with_clang_15() else { return };
    for (case, component, reproduces, words) in [
        ("fe-alias-lambda", "front-end", true, "SIGSEGV"),
        ("fe-requires-recursion", "front-end", true, "SIGSEGV"),
        ("me-alloca-bad-ir", "front-end", true, "writes invalid IR"),
        ("lld-merge-entsize", "linker", false, "that is in the linker"),
        ("opt-mllvm-exit1", "option", false, "The cause is the option"),
    ] {
        let row = minimize_case(&project, case, "");
        assert_eq!(
            (&row["component"], &row["reproduces"]),
            (&component.into(), &reproduces.into()),
            "{case}"
        );
        assert!(project.text("out/report.md").contains(words), "{case}");
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_stale_precompiled_header_is_blamed() {
    let Some(project) = with_clang_15() else { return };
    let Some(kernel) = stale_header(&project, "old.pch") else { return };
    let row = minimize(&project, &format!("{kernel} --pch old.pch"));
    assert_eq!((&row["component"], &row["tokens"]), (&"precompiled-header".into(), &0.into()));
    assert!(
        project.text("out/report.md").contains("made by clang 14, but this comgr has clang 15")
    );
}

#[test]
#[ignore = "slow; CI runs it"]
fn opencl_and_assembly_are_reduced() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let fetch = format!("float fetch(global float *p) {{ float r; {BAD_ASM} return r; }}");
    project.write(
        "k.cl",
        fetch + "kernel void k(global float *x) { *x = exp(fetch(x + get_global_id(0))); }",
    );
    minimize(&project, "k.cl");
    assert!(!project.text("out/reduced.cl").contains("get_global_id"));

    let section = ".section .rodata.m,\"aM\",@progbits,8\n.long 1\n";
    project.write("k.s", format!(".rept 2\ns_nop 0\n.endr\ns_endpgm\n{section}"));
    minimize(&project, "k.s");
    assert_eq!(project.text("out/reduced.s"), section);
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_hang_is_reduced_under_its_limit() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("k.hip", "#define VALUE 1\n#pragma clang __debug overflow_stack");
    minimize(&project, "k.hip -nogpuinc --timeout 0.5");
    assert_eq!(project.text("out/reduced.hip"), "#pragma clang __debug overflow_stack\n");
    assert!(project.text("out/report.md").contains("still running after 0.5 s"));
}

#[test]
#[ignore = "slow; CI runs it"]
fn an_interrupted_run_writes_its_best_and_is_resumed() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let id = Case::named("big-spmv-sgpr-asm").build(&project, "").id();
    let child = spawn(&mut project.command(&["minimize", &id, "--out", "out", "--json"]));
    wait_for("a checkpoint", || {
        project.run("crashes --json").row()["minimized"].as_object().map(drop)
    });
    send(child.id(), Signal::INT);
    let stopped = Ran::from(child.wait_with_output().unwrap()).exits(0).row();
    assert_eq!(stopped["finished"], false);
    reproduce_with_comgr(&project, &stopped).exits(3);

    let hurried = minimize(&project, &format!("{id} --time-limit 0.001"));
    assert_eq!((&hurried["finished"], &hurried["resumed"]), (&false.into(), &true.into()));
    let finished = minimize(&project, &id);
    assert_eq!((&finished["finished"], &finished["resumed"]), (&true.into(), &true.into()));
    assert!(finished["tokens"].as_u64() < stopped["tokens"].as_u64());
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_flaky_crash_is_reported_with_its_rate() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let case = Case::named("be-computed-goto");
    let crash =
        (0..200).map(|_| case.build(&project, "--retry")).find(|ran| ran.code == 3).unwrap();
    // Eight crashes in a row, or none in twenty runs, come about once in a thousand tries.
    let line = format!("minimize {} --json --out out --retry --time-limit 1", crash.id());
    let is_flaky = |ran: Ran| ran.code == 0 && ran.row()["runs"] == 20;
    assert!((0..4).any(|_| is_flaky(project.run(&line))));
    assert!(project.text("out/report.md").contains("it is flaky"));
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_report_tries_other_compilers_and_names_nobody() {
    let (Some(project), Some(newer)) = (with_clang_15(), Comgr::V2_8.installed()) else { return };
    project.kernel("k.hip", "#define VALUE 1");
    project.run(&format!("build k.hip -nogpuinc --comgr {}", newer.library().display())).exits(0);
    let source = "__attribute__((global)) void k(__int128 *p) { *p /= p[1]; } // ```";
    project.write("home/login7/k.hip", source);
    let mut command =
        project.command(&["minimize", "home/login7/k.hip", "-nogpuinc", "--out", "out"]);
    Ran::of(command.args(["--clang", "clang-15"]).env("USER", "login7")).exits(0);
    let report = project.text("out/report.md");
    assert!(
        report.contains("Retested with clang `15.") && report.contains("comgr 2.8"),
        "{report}"
    );
    assert!(report.contains("**compiles**") && !report.contains("login7"), "{report}");
    for file in ["repro.sh", "reduced.hip"] {
        assert!(!project.text(&format!("out/{file}")).contains("login7"), "{file}");
    }
}

#[test]
fn what_does_not_crash_is_refused() {
    let Some(project) = Project::any() else { return };
    project.kernel("good.hip", "#define VALUE 1");
    project.kernel("bad.hip", "");
    let id = project.build("good.hip").id();
    project.run(&format!("minimize {id} --out o")).refuses(2, "no crash to minimize");
    project.run(&format!("minimize {id} -O1 --out o")).refuses(2, "only with a FILE");
    project.run("minimize abcdef --out o").refuses(2, "no job has the ID");
    project.run("minimize bad.hip -nogpuinc --out o").exits(1).says("undeclared identifier");
    project.run("minimize good.hip --clang ./none --out o").refuses(2, "no such program");
    assert!(!project.path("o").exists());
}

#[test]
fn a_crash_that_an_upgrade_has_cured_is_said_to_be_gone() {
    let (Some(project), Some(newer)) = (Project::with(Comgr::V2_4), Comgr::V2_8.installed()) else {
        return;
    };
    let id = Case::named("be-i128-libcall").build(&project, "").exits(3).id();
    let line = format!("minimize {id} --out out --comgr {}", newer.library().display());
    project.run(&line).exits(2).says("no longer crashes");
}
