//! What a report blames and says, and what it must not give away.

use std::fs;

use regex_lite::Regex;

use crate::support::reduction::{minimize, reported, reproduce, with_clang_15};
use crate::support::{Case, Comgr, Project, Ran};

/// The phrases of the report's link to the tracker.
fn searched(project: &Project) -> Vec<String> {
    let report = project.text("out/report.md");
    let query = report.split_once("/issues?").unwrap().1.split(')').next().unwrap();
    let (_, query) = form_urlencoded::parse(query.as_bytes()).next().unwrap();
    query.split('"').skip(1).step_by(2).map(String::from).collect()
}

#[test]
#[ignore = "slow; CI runs it"]
fn invalid_ir_is_the_front_ends_fault_on_the_host_too() {
    for project in Project::among([Comgr::V3_0, Comgr::V2_8]) {
        project.write(
            "k.hip",
            "__attribute__((global)) void k(float *p, int n) {\n  auto rows = (float(*)[n])p;\n  \
             p[0] = [=](int r) { return rows[r][0]; }(n);\n}\n",
        );
        let row = minimize(&project, "k.hip -nogpuinc --arch gfx90a");
        assert!(row["component"] == "front-end" && row["pass"].is_null(), "{row}");
        let report = project.text("out/report.md");
        assert!(report.starts_with("# [clang] The front end writes invalid IR"), "{report}");
        assert_eq!(
            report.contains("not specific to AMDGPU"),
            row["reproduces"] == true,
            "{report}"
        );
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_stage_that_rejects_the_code_decides_whose_error_it_is() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let row = minimize(
        &project,
        &format!("{} --arch gfx1100 -O0", reported("debug-build-block-vote.hip")),
    );
    assert!(
        row["signature"]
            .as_str()
            .unwrap()
            .contains("Illegal instruction detected: Invalid dpp_ctrl value")
    );
    assert!(
        row["workarounds"].as_array().unwrap().iter().any(|it| it["options"][0] == "-O1"),
        "{row}"
    );

    project.write("lds.hip", "__attribute__((global)) void k(int *v) { __attribute__((shared)) int a[40000]; a[*v] = 1; *v = a[v[1]]; }");
    project.run("minimize lds.hip -nogpuinc --out out").exits(0).prints("change the code");
    assert!(project.text("out/report.md").contains("`llc` 21 fails the same way"));

    for statement in [r#"asm volatile("v_none");"#, "int unsupported = constraint;"] {
        project.write("k.hip", format!("__attribute__((global)) void k() {{ {statement} }}"));
        project.run("minimize k.hip -nogpuinc --out o").exits(1).says("the source has errors");
    }
}

#[test]
fn the_error_before_a_crash_is_shown() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    let line = format!("minimize {} --arch gfx1030 --out out", reported("shader-convention.ll"));
    project.run(&line).exits(0).prints("unsupported non-compute shaders");
    assert!(project.text("out/report.md").contains("unsupported non-compute shaders"));
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_title_and_the_search_have_the_compilers_own_words() {
    let (Some(newer), Some(older)) = (Project::with(Comgr::V3_0), with_clang_15()) else { return };
    minimize(
        &newer,
        &format!("{} --arch gfx90a -mllvm -global-isel", reported("gisel-intrinsic-title.ll")),
    );
    assert!(searched(&newer).contains(&"llvm.amdgcn.loop".into()));
    minimize(&older, &Case::named("be-asm-sgpr-divergent").build(&older, "").id());
    for (project, named) in [(newer, "llvm.amdgcn.loop"), (older, "MCInst ")] {
        let (report, log) = (project.text("out/report.md"), project.text("out/original/comgr.log"));
        let quoted =
            report.lines().next().unwrap().split('`').nth(1).unwrap().trim_end_matches(" ...");
        assert!(quoted.contains(named), "{quoted}");
        assert!(
            log.contains(&format!("{quoted} ")) || log.contains(&format!("{quoted}\n")),
            "{quoted}"
        );
        assert!(searched(&project).iter().all(|phrase| log.contains(phrase)), "{report}");
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_users_name_is_hidden_in_paths_and_stays_in_commands() {
    let Some(project) = with_clang_15() else { return };
    for name in ["dev", "amd"] {
        let home = project.absolute(&format!("people/{name}"));
        // No pass shortens inline assembly in IR, so the path reaches the end.
        let source = r#"__attribute__((global)) void k(int *p) {
            asm volatile("s_nop 0 ; " __FILE__ : "+m"(*p)); }"#;
        project.write(format!("people/{name}/k.hip"), source);
        let mut command =
            project.command(&["minimize", "-nogpuinc", "--json", "--retry", "--out", "out"]);
        command
            .arg(format!("{home}/k.hip"))
            .env("HOME", &home)
            .env("USER", name)
            .env("LOGNAME", name);
        assert_eq!(Ran::of(&mut command).exits(0).row()["reproduces"], true);
        reproduce(&project).says("Could not match memory address");
        for file in fs::read_dir(project.path("out")).unwrap().map(|it| it.unwrap().path()) {
            let text = fs::read_to_string(&file).unwrap_or_default();
            assert!(!text.contains("people"), "{}: {text}", file.display());
        }
        assert!(Regex::new("(/x+)+/k.hip").unwrap().is_match(&project.text("out/reduced.ll")));
        assert!(project.text("out/repro.sh").contains("-triple amdgcn-amd-amdhsa"));
    }
}
