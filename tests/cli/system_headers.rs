//! Precompiling the system's HIP headers changes neither code nor diagnostics.

use crate::support::{Comgr, Project, Random};

const COMGRS: [Comgr; 3] = [Comgr::Rocm7_2, Comgr::V2_4, Comgr::V3_0];
const INCLUDES: &str =
    "// A kernel.\n#include <hip/hip_runtime.h>\n#include <hip/hip_fp16.h>\n#include <string>\n";
/// The standard library's constexpr function calls one for the host, an error that clang defers.
const FOR_HOST: &str = "std::string_view(\"hello\",5).substr(1).size()";

/// Builds both ways. Returns the exit code, and whether the headers were precompiled.
fn build(project: &Project, options: &str) -> (i32, bool) {
    let build = |more: &str| {
        let _ = std::fs::remove_file(project.path("out"));
        let ran = project.run(&format!("build k.hip --arch gfx90a --json -o out {options} {more}"));
        let is_diagnostic =
            |line: &&str| ["error: ", "warning: "].iter().any(|it| line.contains(it));
        let said = Vec::from_iter(ran.stderr.lines().filter(is_diagnostic).map(String::from));
        ((ran.code, said), std::fs::read(project.path("out")).ok(), ran.id())
    };
    let (on, off) = (build(""), build("--no-shortcuts --retry --store plain"));
    assert_eq!(on.0, off.0, "{options}");
    assert!(on.1 == off.1, "{options}\n{}", project.text("k.hip"));
    (on.0.0, project.shortcuts(&on.2).contains(&"precompiled-header".into()))
}

fn write(project: &Project, declarations: &str, body: &str) {
    project.write(
        "k.hip",
        format!("{INCLUDES}{declarations}\n__global__ void k(float *out) {{ {body} }}\n"),
    );
}

#[test]
#[ignore = "slow; CI runs it"]
fn later_variants_get_the_headers_precompiled_whatever_their_macros_values() {
    for project in Project::among(COMGRS) {
        write(&project, "", "out[threadIdx.x] = FACTOR * __half2float(out[__LINE__]);");
        let taken = [2, 3, 4].map(|it| build(&project, &format!("-DFACTOR={it}")));
        assert_eq!((taken[0], taken[2]), ((0, false), (0, true)));
        assert_eq!(build(&project, "-DFACTOR=5 --no-pch"), (0, false));
        assert_eq!(std::fs::read_dir(project.store().join("unpacked")).unwrap().count(), 2);
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn generated_files_are_variants_with_numbered_kernels_and_a_byte_order_mark() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let taken = [1, 2, 3].map(|it| {
        let kernel =
            format!("extern \"C\" __global__ void k_{it}(float *y) {{ y[threadIdx.x] = {it}; }}");
        project.write("k.hip", format!("\u{feff}{INCLUDES}{kernel}").replace('\n', "\r\n"));
        build(&project, "")
    });
    assert_eq!(taken[2], (0, true));
}

#[test]
#[ignore = "slow; CI runs it"]
fn an_error_that_clang_defers_in_a_header_is_never_lost() {
    for project in Project::among(COMGRS) {
        let declarations = format!(
            "__host__ __device__ inline int both() {{ return {FOR_HOST}; }}\nint host() {{ return both(); }}"
        );
        write(&project, &declarations, "*out = TERM;");
        let harmless = ["1", "2", "sizeof(both())", &format!("sizeof({FOR_HOST})"), "4"];
        let taken = harmless.map(|term| build(&project, &format!("-DTERM={term}")));
        assert_eq!(taken[4], (0, true));
        for term in ["both()", FOR_HOST, "(false?both():1)", &format!("(false?{FOR_HOST}:1)")] {
            assert_eq!(build(&project, &format!("-DTERM={term}")), (1, false), "{term}");
        }
    }
}

const TERMS: [&str; 12] = [
    "threadIdx.x",
    "blockDim.y",
    "sqrtf(out[2])",
    "__shfl(out[3], 1)",
    "atomicAdd(out, 1)",
    "(__syncthreads(), 1)",
    "__half2float(__hadd(out[4], out[5]))",
    "(make_float2(out[5], 2) * 3.f).x",
    "std::max(out[6], 1.f)",
    "__COUNTER__",
    "__LINE__",
    "Tile<GIVEN>::size()",
];
const RARE_TERMS: [&str; 6] = [
    FOR_HOST,
    "(false ? std::string_view(\"a\").at(1) : 0)",
    "(1 << 40)",
    "undeclared",
    "(assert(out[7]), 1)",
    "printf(\"%f\", *out)",
];
const OPTIONS: [&str; 4] = ["", "", "-O1 -DNDEBUG -Wall", "-ffast-math -std=c++20"];

fn compare(comgr: Comgr, sources: usize) {
    let Some(project) = Project::with(comgr) else { return };
    let mut random = Random::new(comgr as u8);
    let (mut precompiled, mut rejected) = (0, 0);
    let tile = "template <int N> struct Tile { __device__ static int size() { return min(N, warpSize); } };";
    for _ in 0..sources {
        let mut terms = Vec::from([(); 3].map(|()| random.pick(&TERMS)));
        terms.extend((random.below(3) == 0).then(|| random.pick(&RARE_TERMS)));
        write(&project, tile, &format!("*out = GIVEN + {};", terms.join(" + ")));
        let options = random.pick(&OPTIONS);
        for _ in 0..2 {
            let (code, is_precompiled) =
                build(&project, &format!("{options} -DGIVEN={}", random.below(1000)));
            precompiled += usize::from(is_precompiled);
            rejected += usize::from(code != 0);
        }
    }
    let jobs = 2 * sources;
    println!(
        "comgr {}: {precompiled} of {jobs} jobs precompiled, {rejected} rejected",
        comgr.version()
    );
    assert!(precompiled > 0);
}

#[test]
#[ignore = "slow; CI runs it"]
fn some_generated_variants() {
    compare(Comgr::Rocm7_2, 5);
}

#[test]
#[ignore = "a soak"]
fn soak_of_variants() {
    COMGRS.into_iter().for_each(|comgr| compare(comgr, 25));
}
