//! What `minimize` takes besides a crashing kernel, and that its result stays valid.

use std::fs;

use crate::support::reduction::{instructions, minimize, reproduce, with_clang_15};
use crate::support::{Case, Comgr, Project, Ran, corpus};

const GLOBAL_ISEL: &str = "-O0 -mllvm -global-isel";

fn real(name: &str) -> String {
    corpus(&format!("real-code/{name}"))
}

#[test]
#[ignore = "slow; CI runs it"]
fn clangs_crash_script_is_parsed_and_never_run() {
    let Some(project) = with_clang_15() else { return };
    let clang = "clang++-15 -x hip --offload-arch=gfx906 --cuda-device-only -O3 --rocm-path=/usr \
        --rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode \
        -isystem /usr/lib/llvm-15/lib/clang/15.0.6 -fcrash-diagnostics-dir=dump -c";
    Ran::of(project.plain(clang).arg(real("app.hip"))).says("Could not match memory address");
    let mut files = fs::read_dir(project.path("dump")).unwrap().map(|it| it.unwrap().path());
    let script = files.find(|path| path.extension().unwrap() == "sh").unwrap();
    let text = fs::read_to_string(&script).unwrap();
    fs::write(&script, format!("touch {}\n{text}", project.absolute("ran"))).unwrap();

    let row = minimize(&project, script.to_str().unwrap());
    assert!(row["tokens"].as_u64().unwrap() <= 100, "{row}");
    reproduce(&project).says("Could not match memory address");
    assert!(!project.path("ran").exists());

    project.write("other.sh", "#!/bin/sh\nmake\n");
    project.run("minimize other.sh --out o").refuses(2, "other.sh");
}

#[test]
#[ignore = "slow; CI runs it"]
fn saved_temporary_files_are_reduced_with_their_log() {
    for project in Project::among([Comgr::V2_4, Comgr::V2_8, Comgr::Rocm7_2]) {
        let case = Case::named("be-asm-memory-operand");
        project.write("k.hip", fs::read(case.file(&case.source)).unwrap());
        fs::create_dir(project.path("saved")).unwrap();
        let mut client = project.plain(&format!(
            "env TMPDIR=saved AMD_COMGR_SAVE_TEMPS=1 AMD_COMGR_EMIT_VERBOSE_LOGS=1 AMD_COMGR_CACHE=0 \
             AMD_COMGR_REDIRECT_LOGS=stderr {} 1 k.hip --gpu-architecture=gfx90a",
            project.hiprtc_client()
        ));
        let log = Ran::of(&mut client).says("Could not match memory address").stderr;
        project.run("minimize saved --out out").exits(2).says("log");
        project.write("saved/comgr.log", log);
        let row = minimize(&project, "saved");
        assert!(row["signature"].as_str().unwrap().contains("Could not match memory address"));
        assert!(project.text("out/reduced.hip").contains("asm"), "{row}");
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn any_diagnostic_and_any_property_are_reduced() {
    let Some(project) = Project::any() else { return };
    project.kernel(
        "k.hip",
        "#define VALUE 1 // is uninitialized\nint f(int y) { int x; y += 2; return x + y; }",
    );
    let line = "k.hip -nogpuinc -Wall --match uninitialized";
    assert!(minimize(&project, line)["tokens"].as_u64().unwrap() <= 14);
    let pasted = minimize(&project, r"k.hip -nogpuinc -Wall --match k\.hip:2:.*uninitialized");
    assert!(pasted["tokens"].as_u64().unwrap() <= 14);
    project.run("build out/reduced.hip -nogpuinc -Wall --arch gfx90a").says("is uninitialized");
    project.run("minimize k.hip -nogpuinc --match nowhere --out o").exits(2);

    let test = |command| {
        Ran::of(&mut project.command(&["minimize", "k.hip", "-o", "small", "--test", command]))
    };
    test("grep -q return k.hip").exits(0);
    assert_eq!(project.text("small/reduced.hip").trim_end_matches([';', '\n']), "return");
    test("false").exits(2);
}

#[test]
#[ignore = "slow; CI runs it"]
fn reduced_opencl_is_valid_and_reproduces_with_the_device_libraries() {
    let Some(project) = with_clang_15() else { return };
    for (file, options) in
        [("fract.cl", "gfx90a"), ("phi.cl", "gfx1030"), ("dbg_alpha.cl", "gfx1030 -g")]
    {
        let row = minimize(&project, &format!("{} --arch {options} {GLOBAL_ISEL}", real(file)));
        assert_eq!(row["reproduces"], true, "{file}");
        assert_ne!(reproduce(&project).code, 0, "{file}");
        let check = "clang-15 -cl-std=CL2.0 -fsyntax-only -Werror=implicit-int \
            -Werror=implicit-function-declaration -Werror=int-conversion out/reduced.cl";
        Ran::of(&mut project.plain(check)).exits(0);
    }
}

#[test]
fn a_variables_name_does_not_split_a_bug() {
    for project in Project::among([Comgr::V2_8, Comgr::V3_0]) {
        for file in ["dbg_alpha.cl", "dbg_beta.cl"] {
            project.build(&format!("{} -g -O3 -mllvm -global-isel", real(file))).exits(3);
        }
        assert_eq!(project.run("crashes --json").row()["jobs"], 2);
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn ir_that_only_llc_crashes_on_is_reduced() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let row = minimize(&project, &format!("{} --arch gfx90a", real("llc-only-folded-vote.ll")));
    assert!(row["signature"].as_str().unwrap().contains("Cannot select: i32 = SETCC"), "{row}");
}

#[test]
fn invalid_ir_is_not_called_a_bug_of_llvms() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let row = minimize(&project, &format!("{} --arch gfx90a", real("scratch-without-space.ll")));
    assert_eq!(row["component"], "invalid-ir");
    assert!(project.text("out/report.md").contains("must be in addrspace(5)"));
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_reduced_ir_is_the_reports() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    minimize(&project, &format!("{} --arch gfx1201", real("ir-chain-wmma.ll")));
    let (ir, report) = (project.text("out/reduced.ll"), project.text("out/report.md"));
    assert!(ir.starts_with("; RUN: llc ") && report.contains(&ir), "{report}");
    assert!(instructions(&project) <= 5, "{ir}");
    assert_eq!(report.matches("define ").count(), 1, "{report}");
}

#[test]
#[ignore = "slow; CI runs it"]
fn an_error_of_the_back_end_is_a_bug_too() {
    let (Some(project), Some(newer)) = (with_clang_15(), Comgr::V2_8.installed()) else { return };
    let file = real("bad-register-class.hip");
    project
        .run(&format!("build {file} --arch gfx1030 --comgr {}", newer.library().display()))
        .exits(0);
    let row = minimize(&project, &format!("{file} --arch gfx1030"));
    assert!(row["signature"].as_str().unwrap().contains("Operand has incorrect register class"));
    assert_eq!((&row["component"], &row["reproduces"]), (&"back-end".into(), &true.into()));
    assert!(
        row["workarounds"].as_array().unwrap().iter().any(|it| it["version"] == "2.8"),
        "{row}"
    );
}
