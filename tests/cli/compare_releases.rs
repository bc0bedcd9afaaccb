//! What one release of ROCm compiled is taken to another, which is never blamed falsely.

use std::fs::{self, File};

use crate::support::miopen::{GFX90A, workload};
use crate::support::spills::PRESSURE;
use crate::support::{Comgr, Project, Ran, corpus, elf};

/// It checks that the version macros, the header and the language standard are of one release.
const VERSIONED: &str = "
#if (HIP_VERSION_MAJOR >= 7) != (__cplusplus >= 201703L) || (HIP_VERSION_MAJOR >= 7) != (__clang_major__ >= 22)
#error the options are of another release
#endif
extern \"C\" __global__ void versioned(float *x) { x[threadIdx.x] = sinf(x[0]) + __shfl(x[1], 3) + HIP_VERSION_PATCH; }";

/// Returns the recording.
fn record(project: &Project) -> String {
    project.write("k.hip", VERSIONED);
    let client = format!("{} 1 k.hip --gpu-architecture=gfx90a", project.hiprtc_client());
    project.under_run("--record k.recording", &client).exits(0);
    project.absolute("k.recording")
}

#[test]
fn a_replay_on_another_release_is_what_its_own_hiprtc_would_compile() {
    let pairs =
        [(Comgr::V2_8, Comgr::Rocm7_2), (Comgr::Rocm7_2, Comgr::V2_8), (Comgr::V2_4, Comgr::V2_8)];
    for (then, now) in pairs {
        let (Some(then), Some(now)) = (Project::with(then), Project::with(now)) else { return };
        let row = now.run(&format!("build --replay {} --json", record(&then))).exits(0);
        now.run(&format!("show {} --temps temps", row.id())).exits(0);
        record(&now);
        let objects = fs::read_dir(now.path("temps")).unwrap().map(|it| it.unwrap().path());
        let replayed = objects.filter(|it| it.extension().is_some_and(|it| it == "hsaco")).last();
        let [ours, its] = [replayed.unwrap(), now.path("k.hip.co")].map(|it| fs::read(it).unwrap());
        assert!(elf::section(&ours, ".text") == elf::section(&its, ".text"));
    }
}

#[test]
fn a_recording_of_hiprtc_6_3_has_no_false_failure_on_7_2() {
    let (Some(then), Some(now)) = (Project::with(Comgr::V2_8), Project::with(Comgr::Rocm7_2))
    else {
        return;
    };
    // hiprtc cannot link without a device.
    let runtime = then.cc("one_gpu.c", "one_gpu.so", &["-shared", "-Wl,-soname,libamdhip64.so"]);
    let client = format!("LD_PRELOAD={runtime} {}", then.hiprtc_client());
    then.write("k.hip", VERSIONED);
    then.write(
        "gone.hip",
        "#if __clang_major__ > 20\n#error gone\n#endif\n__global__ void gone() {}",
    );
    let compile = |files| format!("{client} 1 {files} --gpu-architecture=gfx90a");
    let program = ["k.hip gone.hip", "a.hip b.hip -fgpu-rdc link=linked.co"].map(compile);
    then.write("program", program.join(" && "));
    then.write(
        "a.hip",
        "__device__ int twice(int);\n__global__ void linked(int *p) { *p = twice(*p); }",
    );
    then.write("b.hip", "__device__ int twice(int x) { return 2 * x; }");
    then.under_run("--record all.recording", "sh program").exits(0);
    let old = then.comgr.library();
    let line =
        format!("compare {} --old-comgr {} --json", then.absolute("all.recording"), old.display());
    let verdicts = now.run(&line).exits(0).verdicts();
    assert_eq!(verdicts[0], "broken gone.hip");
    assert!(
        verdicts[1..].iter().all(|it| !it.starts_with("broken") && !it.ends_with(".hip")),
        "{verdicts:?}"
    );
    assert!(
        ["versioned", "linked(int*)"]
            .iter()
            .all(|name| verdicts.iter().any(|it| it.ends_with(name)))
    );
}

#[test]
fn a_comgr_that_lacks_the_header_or_the_target_is_not_blamed() {
    let Some(project) = Project::with(Comgr::V2_8).filter(|_| Comgr::V2_4.installed().is_some())
    else {
        return;
    };
    let old = format!("--old-comgr {}", Comgr::V2_4.library().display());
    project.write("k.hip", PRESSURE);
    let row =
        project.run(&format!("compare k.hip -nogpuinc -DN=4 --arch gfx1100 {old} --json")).row();
    assert_eq!(
        [&row["verdict"], &row["reason"]],
        ["skipped", "the old comgr does not know gfx1100"]
    );

    // conda's comgr comes without clang's headers.
    let program = corpus("hip/saxpy_program.cpp");
    project
        .run(&format!("compare {program} --arch gfx90a {old} --check"))
        .exits(0)
        .prints("does not fit the new comgr: HIP's headers are not installed");
    project
        .write("k.hip", "#include <hip/hip_runtime.h>\n__global__ void k(int *p) { *p = VALUE; }");
    project
        .run("compare k.hip --arch gfx90a --old-flags=-DVALUE=1 --check")
        .exits(1)
        .prints("1 broken");
}

fn capture(project: &Project, workload: &str) {
    let line = format!("capture --out a.capture --arch {GFX90A} --cus 104 -- {}", project.drive());
    Ran::of(project.with_miopen(&line).stdin(File::open(project.path(workload)).unwrap())).exits(0);
}

#[test]
#[ignore = "slow; CI runs it"]
fn miopens_sources_that_do_not_fit_another_release_are_skipped() {
    let (Some(project), Some(other)) = (Project::with(Comgr::Rocm7_2), Project::with(Comgr::V2_4))
    else {
        return;
    };
    project
        .write("small.txt", "conv fp16 find 8 16 14 14 32 3 1 2 1 1\nsoftmax fp16 32 1000 1 1\n");
    capture(&project, "small.txt");
    let (file, old) = (project.absolute("a.capture"), Comgr::V2_8.library());
    let line = format!("compare {file} --old-comgr {}", old.display());
    let verdicts = other.run(&format!("{line} --json")).exits(0).verdicts();
    assert!(verdicts.contains(&"skipped naive_conv.cpp".into()), "{verdicts:?}");
    assert!(verdicts.iter().all(|it| !it.starts_with("broken")), "{verdicts:?}");
    other.run(&line).exits(0).prints("another release's MIOpen");
}

#[test]
#[ignore = "slow; CI runs it"]
fn resnet50_has_no_finding_against_itself_and_a_planted_spill_comes_first() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    capture(&project, &workload("resnet50.txt"));
    project.run("prewarm a.capture --out old").exits(0);
    let itself =
        format!("compare a.capture --old-comgr {} --json", project.comgr.library().display());
    let rows = project.run(&format!("{itself} --retry --check")).exits(0).rows();
    assert!(rows.len() > 100 && rows.iter().all(|row| row["verdict"] == "same"));

    let victim = "MIOpenBatchNormBwdSpatial";
    project
        .write("plant.h", format!("#define {victim} __attribute__((amdgpu_num_vgpr(8))) {victim}"));
    let planted =
        format!("compare a.capture --old-flags= -include {} --json", project.absolute("plant.h"));
    let ran = project.run(&format!("{planted} --check")).exits(1);
    assert_eq!(ran.verdicts()[0], format!("worse {victim}"));
    assert!(ran.rows()[0]["new"]["vgpr_spills"] != 0);

    // Some of MIOpen's keys are other ones in each run.
    capture(&project, &workload("resnet50.txt"));
    project.run("prewarm a.capture --out new").exits(0);
    let caches = project.run("compare old new --json").exits(0).rows();
    assert!(caches.len() == rows.len() && caches.iter().all(|it| it["verdict"] == "same"));
}
