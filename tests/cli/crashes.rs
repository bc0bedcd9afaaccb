//! Crashes are survived, explained, grouped and remembered.

use std::collections::{HashMap, HashSet};
use std::process::Command;

use crate::support::{Case, Comgr, Project, Ran, installed_program, stale_header};

/// The cases that are one bug, small and large.
const SAME_BUG: [[&str; 2]; 3] = [
    ["be-i128-libcall", "big-ntt-i128"],
    ["be-asm-sgpr-divergent", "big-spmv-sgpr-asm"],
    ["fe-vla-generic-lambda", "big-stencil-vla-lambda"],
];

fn every_case_ends_as_observed(comgr: Comgr) {
    let Some(project) = Project::with(comgr) else { return };
    let mut bugs = HashMap::new();
    for case in Case::all() {
        let Some(expected) = case.expect.get(comgr.version()) else { continue };
        let ran =
            case.build(&project, if expected.outcome == "timeout" { "--timeout 2" } else { "" });
        let (row, name) = (ran.row(), &*case.name);
        let field = |name: &str| row[name].as_str().map(String::from);
        assert_eq!(
            (field("outcome").unwrap(), field("stage")),
            (expected.outcome.clone(), expected.stage.clone()),
            "{name}"
        );
        let codes = HashMap::from([
            ("ok", 0),
            ("error", 1),
            ("crash", 3),
            ("timeout", 4),
            ("out-of-memory", 4),
        ]);
        assert_eq!(ran.code, codes[&*expected.outcome], "{name}");
        if expected.outcome == "crash" {
            assert_eq!(field("how"), expected.how, "{name}");
            // Pointers and file names differ from those that were observed.
            let words = expected.message.iter().flat_map(|message| message.split(' '));
            for word in words.filter(|word| !word.starts_with("0x") && !word.contains(".o:")) {
                assert!(field("message").unwrap().contains(word), "{name}: {row}");
            }
            let bug =
                SAME_BUG.iter().find(|pair| pair.contains(&name)).map_or(name, |pair| pair[0]);
            let signature = field("signature").unwrap();
            assert_eq!(
                *bugs.entry(bug.to_owned()).or_insert(signature.clone()),
                signature,
                "{name}"
            );
        }
    }
    let groups = project.run("crashes --json").exits(0).rows();
    assert!(bugs.len() >= 5);
    assert_eq!(groups.iter().filter(|group| group["outcome"] == "crash").count(), bugs.len());
    assert_eq!(project.litter(), 0);
}

#[test]
fn every_case_on_2_4() {
    every_case_ends_as_observed(Comgr::V2_4);
}

#[test]
#[ignore = "slow; CI runs it"]
fn every_case_on_2_8() {
    every_case_ends_as_observed(Comgr::V2_8);
}

#[test]
#[ignore = "slow; CI runs it"]
fn every_case_on_3_0() {
    every_case_ends_as_observed(Comgr::V3_0);
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_large_cases_build_with_their_control_options() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    for case in Case::all() {
        if let Some(options) = case.control_options.clone() {
            Case { options, ..case }.build(&project, "").exits(0);
        }
    }
}

#[test]
fn a_crash_is_told_in_a_few_lines_and_shown_with_its_backtrace() {
    for project in Project::each() {
        let ran = Case::named("be-asm-memory-operand").build(&project, "").exits(3);
        let id = ran.id();
        assert_eq!(ran.stderr.lines().count(), 3, "{}", ran.stderr);
        ran.says("Could not match memory address")
            .says(&format!("next: comgr-sandbox minimize {id:.12} --out"));
        let shown =
            project.run(&format!("show {id}")).exits(0).prints("libLLVM").prints("clang \"-cc1\"");
        shown
            .prints(" llvm::report_fatal_error(llvm::Twine const&, bool)")
            .prints(" amd_comgr_do_action");
    }
}

#[test]
fn a_crash_does_not_stop_the_other_files() {
    let Some(project) = Project::any() else { return };
    project.kernel("good.hip", "#define VALUE 1");
    project.kernel("bad.hip", "");
    let rows =
        Case::named("be-asm-memory-operand").build(&project, "bad.hip good.hip").exits(3).rows();
    assert_eq!(rows.len(), 3);
    assert!(project.path("good.hsaco").exists());
}

#[test]
fn a_crash_answers_at_once_when_it_has_repeated() {
    let Some(project) = Project::any() else { return };
    let case = Case::named("be-asm-memory-operand");
    let cached = |more| case.build(&project, more).exits(3).row()["cached"].clone();
    assert_eq!(
        [cached(""), cached(""), cached(""), cached("--retry")],
        [false, false, true, false]
    );
    let group = project.run("crashes --json").row();
    assert_eq!((&group["count"], &group["jobs"]), (&3.into(), &1.into()));
    project.run("crashes").prints("    3  ").prints("Inline asm failure");
}

#[test]
fn a_crash_is_forgotten_as_an_answer_when_its_header_changes() {
    let Some(project) = Project::any() else { return };
    project.write("a.h", "#pragma clang __debug crash\n");
    project.kernel("k.hip", "#include \"a.h\"\n#define VALUE 1");
    let cached = || project.build("k.hip").exits(3).row()["cached"].clone();
    assert_eq!([cached(), cached(), cached()], [false, false, true]);
    project.write("a.h", "\n");
    project.built("k.hip", false);
}

#[test]
fn a_compile_error_is_compiled_again() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "");
    for _ in 0..3 {
        assert_eq!(project.build("k.hip").exits(1).row()["cached"], false);
    }
}

#[test]
fn a_timeout_counts_only_up_to_its_limit() {
    let Some(project) = Project::any() else { return };
    let case = Case::named("me-inline-blowup");
    let cached = |limit| {
        case.build(&project, &format!("--timeout {limit}")).exits(4).row()["cached"].clone()
    };
    assert_eq!(
        [cached(0.3), cached(0.3), cached(0.3), cached(0.2), cached(0.4)],
        [false, false, true, true, false]
    );
}

#[test]
fn a_success_supersedes_a_failure_which_stays_on_record() {
    let Some(project) = Project::any() else { return };
    // Four million tokens, all of which are then thrown away.
    let macros =
        "#define X(a) a a a a\n#define DROP(a)\n#define EXPAND(a) DROP(a)\n#define VALUE 1";
    project.kernel("k.hip", &format!("{macros}\nEXPAND({}1{})", "X(".repeat(11), ")".repeat(11)));
    let cached = || project.build("k.hip --memory 400M").exits(4).row()["cached"].clone();
    assert_eq!([cached(), cached(), cached()], [false, false, true]);
    project.built("k.hip", false);
    project.built("k.hip --memory 400M", true);
    let group = project.run("crashes --json").row();
    assert_eq!((&group["outcome"], &group["superseded"]), (&"out-of-memory".into(), &true.into()));
}

#[test]
fn a_really_flaky_crash_is_superseded() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let case = Case::named("be-computed-goto");
    // It dies in about two runs of five.
    let retry_until = |code| {
        (0..200).map(|_| case.build(&project, "--retry")).find(|ran| ran.code == code).unwrap()
    };
    let crash = retry_until(3).id();
    retry_until(0);
    assert_eq!(case.build(&project, "").exits(0).row()["cached"], true);
    project.run(&format!("show {crash}")).prints("has since succeeded");
}

#[test]
fn a_bug_that_strikes_at_several_places_is_one_row() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    let (case, mut signatures) = (Case::named("be-computed-goto"), HashSet::new());
    for _ in 0..200 {
        signatures
            .extend(case.build(&project, "--retry").row()["signature"].as_str().map(String::from));
        if signatures.len() > 1 {
            break;
        }
    }
    assert_eq!(
        project.run("crashes --json").row()["other_signatures"].as_array().unwrap().len(),
        1
    );

    // Another bug in the same file stays apart, also if only a header has changed.
    project.write("k.hip", "#include \"bug.h\"");
    for name in ["be-computed-goto", "be-wbinvl1-gfx1100"] {
        project.write("bug.h", std::fs::read(Case::named(name).file("kernel.hip")).unwrap());
        let line = "build k.hip -nogpuinc --arch gfx1100 --retry";
        assert!((0..200).any(|_| project.run(line).code == 3));
    }
    assert!(project.run("crashes --json").rows().len() > 1);
}

#[test]
fn a_source_that_quotes_llvms_last_words_is_only_rejected() {
    let Some(project) = Project::any() else { return };
    for source in [
        "int x = y; // LLVM ERROR: out of memory",
        "#error Cannot allocate memory",
        "#error No space left on device",
    ] {
        project.write("k.hip", source);
        project.build("k.hip").exits(1);
    }
}

#[test]
fn a_precompiled_header_from_another_clang_is_named() {
    for project in Project::each() {
        let Some(kernel) = stale_header(&project, "old.pch") else { return };
        let arguments = ["build", &kernel, "--pch", "old.pch", "--memory", "4G", "--json"];
        let ran = Ran::of(&mut project.command(&arguments));
        // A misread size may ask for too much memory.
        assert!(
            [3, 4].contains(&ran.code) || (ran.code != 0 && project.comgr != Comgr::V2_4),
            "{}",
            ran.stderr
        );
        project.run(&format!("show {}", ran.id())).prints("made by clang 14");
        ran.says("old.pch was made by clang 14, but this comgr has clang ");
    }
}

#[test]
fn a_precompiled_header_from_the_same_clang_is_used() {
    let (Some(clang), Some(project)) = (installed_program("clang-15"), Project::with(Comgr::V2_4))
    else {
        return;
    };
    project.kernel("k.hip", "");
    for value in [111111, 222222] {
        project.write("a.h", format!("#define VALUE {value}"));
        let options = "-cc1 -emit-pch -triple amdgcn-amd-amdhsa -fcuda-is-device -std=c++17 -x hip a.h -o a.pch";
        assert!(
            Command::new(&clang)
                .args(options.split(' '))
                .current_dir(project.path(""))
                .status()
                .unwrap()
                .success()
        );
        assert!(crate::support::elf::stores(&project.built("k.hip --pch a.pch", false), value));
    }
}
