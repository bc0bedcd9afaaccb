//! Reducing IR, with and without llvm-reduce, and before the source.

use std::fs;

use reduce::ir::{lex, render};
use regex_lite::Regex;
use rustix::process::Signal;

use crate::support::processes::{send, spawn, wait_for};
use crate::support::reduction::{instructions, minimize, reported, reproduce, with_clang_15};
use crate::support::{Comgr, Project, Ran, Random, corpus};

/// No llvm-reduce is installed for this comgr.
#[test]
fn our_own_passes_leave_a_few_instructions() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    minimize(&project, &format!("{} --arch gfx908", reported("ir-chain-ballot.ll")));
    assert!(instructions(&project) <= 3, "{}", project.text("out/reduced.ll"));
}

#[test]
#[ignore = "slow; CI runs it"]
fn each_block_keeps_its_label() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let row = minimize(
        &project,
        &format!("{} --arch gfx90a -O0 -mllvm -global-isel", reported("label-dropped.ll")),
    );
    assert!(row["signature"].as_str().unwrap().contains("G_PHI"), "{row}");
    assert!(!Regex::new(r"br label %\w+\n +\S").unwrap().is_match(&project.text("out/reduced.ll")));
    Ran::of(&mut project.plain("opt-21 -passes=verify -disable-output out/reduced.ll")).exits(0);
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_function_that_no_kernel_calls_is_no_workaround() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let file = reported("ir-function-dropped.ll");
    project.run(&format!("build {file} --arch gfx90a")).exits(3);
    for level in ["-O0", "-O3"] {
        let row = minimize(&project, &format!("{file} --arch gfx90a {level}"));
        assert!(row["signature"].as_str().unwrap().contains("unsupported library call operation"));
        assert!(row["reduced"] == true && !row["workarounds"].to_string().contains("-O"), "{row}");
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_stored_bitcode_is_reduced_before_the_source() {
    let Some(project) = with_clang_15() else { return };
    project.write(
        "k.hip",
        r#"template <int N> constexpr unsigned mix() { unsigned h = N; for (int i = 0; i < 60000; i++) h = h * 31 + i; return h; }
        template <int N> constexpr unsigned one = mix<N>();
        template <int N> constexpr unsigned sum = one<N> + sum<N - 1>;
        template <> constexpr unsigned sum<0> = 0;
        __attribute__((global)) void k(unsigned *o) { unsigned t = *o + sum<60>; asm volatile("" : "+m"(t)); *o = t; }"#,
    );
    let id = project.build("k.hip").exits(3).id();
    let child = spawn(&mut project.command(&["minimize", &id, "--out", "out", "--json"]));
    wait_for("the IR", || project.path("out/reduced.ll").exists().then_some(()));
    send(child.id(), Signal::INT);
    let row = Ran::from(child.wait_with_output().unwrap()).exits(0).row();
    assert_eq!((&row["reduced"], &row["component"]), (&false.into(), &"back-end".into()));
    assert!(
        row["pass"].as_str().unwrap().contains("Instruction Selection")
            && instructions(&project) <= 3
    );
    reproduce(&project).says("Could not match memory address");

    let again = minimize(&project, &format!("{id} --time-limit 0.001"));
    assert_eq!((&again["resumed"], &again["pass"]), (&true.into(), &row["pass"]));
}

#[test]
#[ignore = "slow; CI runs it"]
fn whatever_lines_are_deleted_llvm_accepts_the_rest() {
    let Some(project) = with_clang_15() else { return };
    let mut random = Random::new(1);
    for source in ["hip/softmax.hip", "hip/histogram.cu", "opencl/activations.cl"] {
        project.run(&format!("build {} --arch gfx90a --emit ir -o k.ll", corpus(source))).exits(0);
        let whole = lex(&fs::read_to_string(project.path("k.ll")).unwrap());
        for _ in 0..40 {
            let (mut tokens, mut is_inside, share) = (whole.clone(), false, 2 + random.below(12));
            tokens.retain(|line| {
                let may_go = is_inside && &*line.text != "}";
                is_inside = may_go || line.text.starts_with("define ");
                !may_go || random.below(share) > 0
            });
            project.write("fewer.ll", render(&tokens));
            Ran::of(&mut project.plain("opt-15 -passes=verify -disable-output fewer.ll")).exits(0);
        }
    }
}
