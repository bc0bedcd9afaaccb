//! A program survives its compiler, and what it asked for can be reduced, rescued and replayed.

use crate::support::{Case, Comgr, Project, Ran, elf, stale_header};

fn with_case(project: &Project, name: &str) {
    project.write("bad.hip", std::fs::read(Case::named(name).file("kernel.hip")).unwrap());
    project.write("good.hip", "extern \"C\" __global__ void k(int *out) { *out = 111111; }");
}

#[test]
fn a_program_that_would_segfault_gets_an_error_and_carries_on() {
    for project in Project::each() {
        with_case(&project, "fe-stack-deep-expr");
        let line =
            format!("{} 1 bad.hip good.hip --gpu-architecture=gfx90a", project.hiprtc_client());
        let plain =
            Ran::of(project.program(&["sh", "-c", "ulimit -c 0; $0; echo ended $?"]).arg(&line));
        plain.prints("ended 139");
        let ran = project
            .under_run("", &line)
            .exits(1)
            .prints("bad.hip: status 6")
            .prints("good.hip: status 0");
        let id = ran.summary()["crash_ids"][0].as_str().unwrap()[..12].to_owned();
        ran.prints(&format!("recorded it as job {id}")).says(&format!("recorded as job {id}"));
        project.run(&format!("show {id}")).exits(0).prints("stack overflow");
        assert!(elf::stores(&project.read("good.hip.co"), 111111));
    }
}

#[test]
fn a_hang_and_an_exit_come_back_as_errors() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    with_case(&project, "me-inline-blowup");
    let line = format!("{} bad.hip -nogpuinc -O3", project.comgr_client(&[]));
    project.under_run("--timeout 0.5", &line).exits(1).prints("status 1").says("time limit");
    project
        .under_run("", &format!("{line} -mllvm -version"))
        .exits(1)
        .prints("status 1")
        .says("exit(0)");
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_crash_that_was_fed_only_bitcode_is_minimized_from_its_source() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    with_case(&project, "be-i128-libcall");
    let line = format!("{} 1 bad.hip --gpu-architecture=gfx90a", project.hiprtc_client());
    let summary = project.under_run("", &line).exits(1).says("CompileSource [gfx90a]").summary();
    let id = summary["crash_ids"][0].as_str().unwrap();
    assert_eq!(project.run(&format!("show {id} --json")).row()["stage"], "codegen");
    assert_eq!(project.run(&format!("minimize {id} --out small --json")).exits(0).row()["id"], id);
    assert!(project.text("small/reduced.hip").contains("__int128"));
    project.run("crashes").prints("minimized to");
    assert!(
        project.text("small/report.md").contains("| `--offload-arch=gfx906` | the same crash |")
    );
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_stale_header_is_rescued_only_when_asked() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let Some(kernel) = stale_header(&project, "old.pch") else { return };
    project.write("k.hip", std::fs::read(kernel).unwrap());
    let line = format!("{} k.hip old.pch libs -nogpuinc -O3 -std=c++17", project.comgr_client(&[]));
    project
        .under_run("--rescue", &line)
        .exits(0)
        .says("RESCUED")
        .prints("without its precompiled header");
    assert_eq!(elf::kernels(&project.read("out")).len(), 1);
    project.under_run("", &line).exits(1);
}

#[test]
fn a_crash_is_rescued_at_a_lower_level_from_its_source() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let line = format!("{} k.hip -nogpuinc -O3", project.comgr_client(&[]));
    let rescue_unless = |condition: &str| {
        let division = "*(__int128 *)out / ((__int128 *)out)[1]";
        project.kernel(
            "k.hip",
            &format!("#{condition}\n#define VALUE {division}\n#else\n#define VALUE 111111\n#endif"),
        );
        project.under_run("--rescue", &line)
    };
    rescue_unless("ifdef __OPTIMIZE__").exits(1).says("cannot be rescued");
    rescue_unless("ifndef __OPTIMIZE_SIZE__").exits(0).says("compiled at -Os");
    assert!(elf::stores(&project.read("out"), 111111));
    project.under_run("", &line).exits(1).says("unsupported libcall");
}

#[test]
fn a_recording_fills_another_store() {
    for project in Project::each() {
        with_case(&project, "be-asm-memory-operand");
        let line =
            format!("{} 1 good.hip bad.hip --gpu-architecture=gfx90a", project.hiprtc_client());
        let calls = project.under_run("--record jobs", &line).exits(1).summary()["compiled"]
            .as_u64()
            .unwrap();
        let rows =
            project.run("build --replay jobs --store other --json --memory 4G").exits(3).rows();
        let mut endings: Vec<_> = rows.iter().map(|row| row["outcome"].as_str().unwrap()).collect();
        endings.sort();
        assert_eq!(endings, ["crash", "ok"]);
        project.under_run("--store other", &line).exits(1).counts(0, calls);
    }
}

#[test]
fn a_recording_shows_what_another_comgr_would_change() {
    let (Some(old), Some(new)) = (Project::with(Comgr::V2_4), Project::with(Comgr::V3_0)) else {
        return;
    };
    with_case(&old, "be-i128-libcall");
    old.under_run(
        "--record jobs",
        &format!("{} 1 bad.hip --gpu-architecture=gfx90a", old.hiprtc_client()),
    )
    .exits(1);
    new.write("jobs", old.read("jobs"));
    new.run("build --replay jobs").exits(0).prints("[gfx90a]: compiled; when recorded: crash");
}

#[test]
fn a_bad_recording_is_refused_and_a_cut_one_is_used() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("k.hip", "#define VALUE 1");
    project
        .under_run("--record jobs", &format!("{} k.hip -nogpuinc", project.comgr_client(&[])))
        .exits(0);
    let whole = project.read("jobs");
    project.write("cut", &whole[..whole.len() - 9]);
    project.run("build --replay cut").exits(0).says("is cut off").prints("k.hip");
    let mut altered = whole.clone();
    altered[bstr::ByteSlice::find(&whole[..], b"\x28\xb5\x2f\xfd").unwrap() + 20] ^= 1;
    project.write("altered", altered);
    project.run("build --replay altered").refuses(2, "is damaged");
    project.run("build --replay k.hip").refuses(2, "is not a recording");
    project.run("run --record k.hip -- true").refuses(2, "would be overwritten");
}

#[test]
fn a_crash_that_cannot_be_stored_still_does_not_reach_the_program() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    with_case(&project, "be-i128-libcall");
    project.run("cache stats").exits(0);
    let refuse = "CREATE TRIGGER full BEFORE INSERT ON jobs WHEN NEW.outcome = 'crash' BEGIN SELECT raise(FAIL, 'no room'); END";
    project.database().execute_batch(refuse).unwrap();
    let line = format!("{} 1 bad.hip good.hip --gpu-architecture=gfx90a", project.hiprtc_client());
    let ran = project
        .under_run("", &line)
        .exits(1)
        .says("cannot record that")
        .prints("good.hip: status 0");
    assert_eq!(ran.summary()["crashes"], 1);
}
