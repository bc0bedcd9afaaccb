//! `minimize` on what a failed build gives: its command, its log, and a test for `llc`.

use std::fs;

use serde_json::Value;

use crate::support::reduction::{instructions, minimize, reproduce, with_clang_15};
use crate::support::{Comgr, Project, Ran, corpus, installed_program};

const NO_SUCH_INSTRUCTION: &str = "#include <hip/hip_runtime.h>\n__global__ void k(int *v) {\n  *v = 1;\n  \
    __builtin_amdgcn_buffer_wbinvl1();\n}\n";
const WIDE_DIVISION: &str = "void f(__int128 *p) {\n  p[2] = 7;\n  *p /= p[1];\n}\n";
const PRODUCT: &str = "reports/llc-options.ll";

fn files_in(project: &Project) -> Vec<String> {
    let entries = fs::read_dir(project.path("")).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

fn has_its_own_tool(row: &Value) -> bool {
    row["id"].is_null() && row["comgr_command"].is_null() && row["reproduces"] == true
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_hipcc_command_and_its_log_give_a_small_report() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    project.write("my src/k.hip", NO_SUCH_INSTRUCTION);
    project.write("k.o", "older");
    let hipcc = ["hipcc", "--offload-arch=gfx1100", "-MD", "-c", "my src/k.hip", "-o", "k.o"];
    let mut command = project.command(&["minimize", "--json", "--out", "out", "--"]);
    let of_command = Ran::of(command.args(hipcc).arg("-save-temps")).exits(0).row();
    assert_eq!(files_in(&project), ["k.o", "my src", "out"]);
    assert_eq!(
        (project.text("k.o"), project.text("out/original/k.hip")),
        ("older".into(), NO_SUCH_INSTRUCTION.into())
    );
    assert_eq!(project.run("crashes --json").id(), of_command["id"]);

    let log = Ran::of(&mut project.program(&hipcc)).says("Stack dump").stderr;
    project.write(
        "build.log",
        String::from_iter(log.lines().map(|line| format!("#9 41.5 {line}\r\n"))),
    );
    let verdict = project.run("triage build.log --json").row();
    assert_eq!((&verdict["component"], &verdict["count"]), (&"clang".into(), &1.into()));
    let advice = project.run("triage build.log").stdout;
    let next = advice.lines().last().unwrap().strip_prefix("  next: comgr-sandbox ").unwrap();
    assert_eq!(next, "minimize build.log --out crash");
    let of_log = project.run(&format!("{next} --json --retry")).exits(0).row();

    for (row, dir) in [(of_command, "out"), (of_log, "crash")] {
        assert!(row["tokens"].as_u64().unwrap() <= 100 && row["reproduces"] == true, "{row}");
        let report = project.text(&format!("{dir}/report.md"));
        let title = report.lines().next().unwrap();
        assert!(title.contains(row["pass"].as_str().unwrap()), "{title}");
        for words in ["ROCm 7.2", "`k.hip:4`", "-target-cpu gfx1100"] {
            assert!(report.contains(words), "no {words} in {report}");
        }
    }
}

/// clang prints no stack dump for one, and so no `-cc1` line.
#[test]
#[ignore = "slow; CI runs it"]
fn a_fatal_error_is_found_by_the_drivers_command_in_the_log() {
    let Some(project) = installed_program("ninja").and(with_clang_15()) else { return };
    project.write("include/pin.h", r#"#define PIN(x) asm volatile("" : CONSTRAINT(x))"#);
    project.write(
        "k.hip",
        "#include <hip/hip_runtime.h>\n#include <pin.h>\n__global__ void k(int *v) { PIN(*v); }\n",
    );
    let rule = r#"rule cc
  command = hipcc --offload-arch=gfx906 -I../include '-DCONSTRAINT="+m"' -fno-crash-diagnostics -c $in -o $out
build k.o: cc ../k.hip
"#;
    project.write("build/build.ninja", rule);
    project.write("build.log", Ran::of(&mut project.plain("ninja -C build")).exits(1).stdout);
    assert!(project.run("triage build.log").stdout.ends_with("minimize build.log --out crash\n"));
    let row = minimize(&project, "build.log");
    assert!(row["tokens"].as_u64().unwrap() <= 100 && row["arch"] == "gfx906", "{row}");
    reproduce(&project).says("Could not match memory address");
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_crash_on_the_hosts_side_is_found_behind_an_error_in_another_file() {
    let Some(project) = with_clang_15() else { return };
    project.write("bad.hip", "int x = y;");
    project.write("k.hip", "int unrelated;\n#ifndef __HIP_DEVICE_COMPILE__\n#pragma clang __debug parser_crash\n#endif\n");
    for sources in ["k.hip", "bad.hip k.hip"] {
        let row = minimize(
            &project,
            &format!("-- clang++-15 -nogpuinc -nogpulib --offload-arch=gfx906 -c {sources}"),
        );
        assert!(has_its_own_tool(&row) && row["arch"] == "x86_64-pc-linux-gnu", "{row}");
        assert_eq!((&row["component"], &row["place"]), (&"front-end".into(), &"k.hip:3".into()));
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_crash_in_link_time_optimization_gives_its_ir() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    project.write("k.hip", NO_SUCH_INSTRUCTION);
    for driver in ["--no-offload-new-driver", "--offload-new-driver"] {
        let hipcc =
            format!("hipcc {driver} --offload-arch=gfx1100 -fgpu-rdc -shared -fPIC k.hip -o k.so");
        let row = minimize(&project, &format!("-- {hipcc}"));
        assert_eq!((&row["component"], &row["place"]), (&"back-end".into(), &"k.hip:2".into()));
        assert!(instructions(&project) <= 2 && row["reproduces"] == true, "{row}");
        assert_eq!(files_in(&project), ["k.hip", "out"]);
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_clang_that_no_comgr_has_reduces_by_itself_and_newer_ones_are_tried() {
    let Some(project) = installed_program("clang-14").and(with_clang_15()) else { return };
    project.write("k.c", format!("#include <stddef.h>\n{WIDE_DIVISION}"));
    let row = minimize(
        &project,
        "-- clang-14 --target=amdgcn-amd-amdhsa -mcpu=gfx906 -nogpulib -O2 -c k.c",
    );
    assert!(has_its_own_tool(&row) && row["tokens"].as_u64().unwrap() <= 25, "{row}");
    assert_eq!(row["place"], "k.c:4");
    assert!(project.text("out/repro.sh").contains("clang-14"));
    reproduce(&project).says("unsupported libcall legalization");
    let report = project.text("out/report.md");
    assert!(
        report.contains("clang 15.") && report.contains("**still fails** the same way"),
        "{report}"
    );
    assert_eq!(project.litter(), 0);
}

#[test]
#[ignore = "slow; CI runs it"]
fn c_is_given_to_an_installed_clang() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let options = "--target=amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -O2";
    let row = minimize(&project, &format!("{} {options}", corpus("reports/plain-c.c")));
    assert!(has_its_own_tool(&row), "{row}");
    assert!(row["signature"].as_str().unwrap().contains("Cannot select: f64 = fcos"), "{row}");
    assert!(project.text("out/reduced.c").contains("__builtin_cos"));
}

#[test]
#[ignore = "slow; CI runs it"]
fn llcs_options_come_from_the_command_line_a_run_line_or_a_log() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let ir = fs::read_to_string(corpus(PRODUCT)).unwrap();
    let options = "-mtriple=amdgcn-amd-amdhsa -mcpu=gfx942 -O1 -global-isel";
    project.write("k.ll", &ir);
    project.write(
        "lit.ll",
        format!(
            "; RUN: opt -passes=verify -S %s\n; RUN: opt -S < %s | not llc {options} | FileCheck %s\n{ir}"
        ),
    );
    let subjects = [
        &format!("k.ll {options}"),
        "k.ll --arch gfx942 -global-isel",
        "lit.ll",
        &format!("-- llc-21 {options} k.ll"),
    ];
    for subject in subjects {
        let row = minimize(&project, &format!("--retry {subject}"));
        assert!(
            row["signature"].as_str().unwrap().contains("unable to legalize instruction"),
            "{row}"
        );
        assert!(row["arch"] == "gfx942" && instructions(&project) <= 3, "{row}");
        assert!(project.text("out/reduced.ll").lines().next().unwrap().contains(" -global-isel"));
    }
    assert!(!project.path("k.s").exists());

    project.write("k.ll", "define void @k(ptr %p) {\n  store i8 0, ptr %p\n  call void @llvm.amdgcn.buffer.wbinvl1()\n  ret void\n}\n");
    let llc = "llc-21 -mtriple=amdgcn-amd-amdhsa -mcpu=gfx1100 k.ll -o /dev/null";
    project.write("llc.log", Ran::of(&mut project.plain(llc)).says("Stack dump").stderr);
    assert!(minimize(&project, "llc.log")["arch"] == "gfx1100" && instructions(&project) == 2);
}

#[test]
#[ignore = "slow; CI runs it"]
fn llc_and_opt_reduce_what_comgr_cannot_compile() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let mut command = project.command(&[
        "minimize",
        "--json",
        "-o",
        "out",
        "--",
        "llc-21",
        "-mtriple=amdgcn-amd-amdpal",
    ]);
    let row = Ran::of(command.stdin(fs::File::open(corpus(PRODUCT)).unwrap())).exits(0).row();
    assert!(has_its_own_tool(&row) && project.text("out/reduced.ll").contains("amdpal"), "{row}");

    // With this option, InstCombine stops with a fatal error if its one iteration changes anything.
    project.write("k.ll", "define i32 @f(i32 %a, i32 %b) {\n  %c = mul i32 %a, %b\n  %d = add i32 %c, 0\n  %e = xor i32 %d, %a\n  ret i32 %e\n}\n");
    let row = minimize(
        &project,
        "-- opt-21 -passes=instcombine<max-iterations=0;verify-fixpoint> -S k.ll",
    );
    assert!(has_its_own_tool(&row) && instructions(&project) <= 2, "{row}");
    assert_eq!((&row["component"], &row["pass"]), (&"optimizer".into(), &"InstCombinePass".into()));
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_log_is_parsed_and_never_run() {
    let Some(project) = with_clang_15() else { return };
    project.write("k.c", WIDE_DIVISION);
    project.write("kept", "kept");
    let ran = project.absolute("ran");
    project.write("clang-15", format!("#!/bin/sh\ntouch {ran}\n"));
    Ran::of(&mut project.plain("chmod +x clang-15")).exits(0);
    let (own, kept) = (project.absolute("clang-15"), project.absolute("kept"));
    project.write(
        "build.log",
        format!(
            "0.\tProgram arguments: {own} -cc1 -triple amdgcn-amd-amdhsa -target-cpu gfx906 -emit-obj -load {own} \
             -fpass-plugin={own} -dependency-file {kept} -MT x -mllvm -info-output-file={kept} -ftime-report \
             -DA=$(touch${{IFS}}{ran}) -o {kept} -x c k.c\n"
        ),
    );
    assert!(has_its_own_tool(&minimize(&project, "build.log")));
    assert!(!project.path("ran").exists() && project.text("kept") == "kept");
}

/// No clang of this comgr's version is installed.
#[test]
fn comgr_alone_takes_a_logged_command() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.write("inc/v.h", "#define CALL __builtin_amdgcn_buffer_wbinvl1()");
    project
        .write("k.hip", "#include <v.h>\n__attribute__((global)) void k(int *v) { *v = V; CALL; }");
    project.write(
        "build.log",
        "0.\tProgram arguments: /opt/rocm/llvm/bin/clang -cc1 -triple amdgcn-amd-amdhsa -emit-obj -fcuda-is-device \
         -target-cpu gfx1100 -resource-dir /opt/rocm/llvm/lib/clang/19 -D V=1 -I inc -O3 -o k.o -x hip k.hip\n",
    );
    let row = minimize(&project, "build.log");
    assert!(row["id"].is_string() && row["tokens"].as_u64().unwrap() <= 20, "{row}");
}

#[test]
fn a_command_or_a_log_without_a_crash_is_refused() {
    let Some(project) = with_clang_15() else { return };
    project.write("good.c", "int x;");
    project.write("bad.c", "int x = y;");
    project.write("empty.log", "make: nothing to be done\n");
    project.write("gone.log", "Program arguments: clang -cc1 -x hip /nowhere/k.hip\n");
    project.write("driver.log", "0.\tProgram arguments: clang -c good.c\n");
    project.write("link.log", "Stack dump:\n0.\tRunning pass 'x' on module 'ld-temp.o'.\n");
    for (line, words) in [
        ("", "give the command that fails after `--`"),
        ("-- nowhere -c good.c", "nowhere is no program"),
        ("-- true all", "prints no `clang -cc1` command"),
        ("-- clang-15 -c good.c", "the command succeeds"),
        ("-- llc-15 missing.ll", "missing.ll cannot be read"),
        ("--arch gfx90a -- clang-15 -c good.c", "has its flags already"),
        ("empty.log", "neither a source nor a log"),
        ("gone.log", "/nowhere/k.hip, which is not here"),
        ("driver.log", "-- clang -c good.c"),
        ("link.log", "has a crash without its command"),
    ] {
        project.run(&format!("minimize --out o {line}")).refuses(2, words);
    }
    project.run("minimize --out o -- clang-15 -c bad.c").exits(1).says("undeclared identifier");
    project.run("minimize --out o -- clang-15 -c none.c").exits(1).says("no such file");
    assert!(!project.path("o").exists() && !project.path("good.o").exists());
}
