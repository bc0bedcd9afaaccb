//! Generated hiprtc programs get the same under `run`, cold and warm, as they do alone.

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::support::{Comgr, PROGRAM, Project, Ran, Random, elf, in_checkout};

/// From the second on, a program of one process may get the precompiled header.
const PROGRAMS: usize = 3;
const PREAMBLE: &str = r#"
#if __has_include("hiprtc_runtime.h")
#define HAS_BUILTIN 1000
#else
#define HAS_BUILTIN 2000
#endif
#if __has_include("passed.h")
#include "passed.h"
#else
#define PASSED 0
#endif
#if __has_include(<found.h>)
#include <found.h>
#else
#define FOUND 0
#endif
#ifndef GIVEN
#define GIVEN 0
#endif
template <int N> __global__ void named(int *out) { *out = N; }
static __device__ int hidden;
"#;
const TERMS: [&str; 8] = [
    "threadIdx.x",
    "sqrtf(out[2])",
    "__shfl(out[3], 1)",
    "atomicAdd(&hidden, 1)",
    "__COUNTER__",
    "__LINE__",
    "out[1]",
    "__cplusplus",
];
const STATEMENTS: [&str; 8] = [
    "",
    "",
    "",
    "\n#warning a warning\n",
    "\n#pragma message \"a message\"\n",
    "undeclared();",
    "int unused; 1 == 2;",
    "\n#pragma unroll\nfor (int i = 0; out[i]; i++) __syncthreads();",
];
const OPTIONS: [&str; 23] = [
    "",
    "",
    "-O1",
    "-O0",
    "-DGIVEN=30000",
    "-DUNUSED=1",
    "-DGIVEN=1 -DGIVEN=50000",
    "-DHAS_BUILTIN=0",
    "-Werror",
    "-std=c++20",
    "-ffast-math",
    "-Wall",
    "-Wall -Werror",
    "-Idir",
    "-g",
    "-H",
    "-fno-such-option",
    "-Rpass=inline",
    "-mllvm -print-after=constmerge",
    "-mllvm -debug-pass=Arguments",
    "-mllvm -amdgpu-dump-hsa-metadata",
    "-Xclang -fdump-record-layouts",
    "-Xclang -target-feature -Xclang +no-such-feature",
];
const VARIABLES: [(&str, &str); 8] = [
    ("UNRELATED", "1"),
    ("CPATH", "dir"),
    ("CPLUS_INCLUDE_PATH", "other"),
    ("CONDA_BUILD_SYSROOT", "sysroot"),
    ("LLVM_PATH", "llvm"),
    ("CLANG_NO_DEFAULT_CONFIG", "1"),
    ("LLD_VERSION", "some linker"),
    ("ELF_PACKAGE_METADATA", "{}"),
];
const FILES: [(&str, &str); 4] = [
    ("dir/found.h", "#define FOUND 100"),
    ("other/found.h", "#define FOUND 200"),
    ("sysroot/usr/include/found.h", "#define FOUND 300"),
    ("llvm/bin/x86_64-pc-linux-gnu.cfg", "-DGIVEN=40000"),
];

fn draw_programs(random: &mut Random) -> Value {
    let options =
        format!("--offload-arch=gfx90a {} {}", random.pick(&OPTIONS), random.pick(&OPTIONS));
    let headers =
        random.pick(&[json!({}), json!({ "passed.h": "#define PASSED 10", "a.h": "//" })]);
    let mut programs: Vec<Value> = Vec::new();
    while programs.len() < PROGRAMS {
        let terms = [(); 3].map(|()| random.pick(&TERMS)).join(" + ");
        let body = format!(
            "{} *out = 100000 + HAS_BUILTIN + PASSED + FOUND + GIVEN + {terms};",
            random.pick(&STATEMENTS)
        );
        let source =
            json!(format!("{PREAMBLE}extern \"C\" __global__ void k(int *out) {{ {body} }}\n"));
        // The same source under another name may be an IR hit.
        let repeated =
            programs.last().filter(|_| random.below(4) == 0).map(|it| it["source"].clone());
        programs.push(json!({
            "name": format!("k{}.hip", programs.len()),
            "source": repeated.unwrap_or(source),
            "headers": headers,
            "expression": random.pick(&["", "", "named<3>"]),
            "options": Vec::from_iter(options.split_whitespace()),
        }));
    }
    programs.into()
}

/// Each part by its name, without what differs between two runs of the program alone.
fn observe(
    project: &Project,
    launcher: &str,
    variables: &[(&str, &str)],
    has_paths: bool,
) -> Vec<(String, String)> {
    let client = in_checkout("tests/cli/fixtures/hiprtc_programs.py");
    let line = format!(
        "{launcher} python3 {} {} programs.json results.json",
        client.display(),
        project.hiprtc().display()
    );
    // comgr's own cache would leave out the compile, and so what the compiler prints.
    let ran =
        Ran::of(project.plain(&line).envs(variables.iter().copied()).env("AMD_COMGR_CACHE", "0"))
            .exits(0);
    let varying = Regex::new(
        r"/tmp/[^ \x22']*/comgr-[-\w]+/(input|include|output)/|__hip_cuid_\w+|0x[0-9a-f]{7,}",
    )
    .unwrap();
    let steady = |text: &str| varying.replace_all(text, "").into_owned();
    let mut parts =
        vec![("stdout".into(), steady(&ran.stdout)), ("stderr".into(), steady(&ran.stderr))];
    let results: Vec<Value> = serde_json::from_slice(&project.read("results.json")).unwrap();
    for (index, result) in results.iter().enumerate() {
        let code = hex::decode(result["code"].as_str().unwrap()).unwrap();
        // 2.8 derives the ID of the compilation unit from a temporary path.
        let is_reproducible = project.comgr == Comgr::Rocm7_2 && !has_paths;
        let code = match is_reproducible || code.is_empty() {
            true => code,
            false => {
                [elf::substance(&code).concat(), elf::section(&code, ".note.package")].concat()
            }
        };
        let own = [
            ("status", format!("{} {}", result["status"], result["lowered"])),
            ("log", steady(result["log"].as_str().unwrap())),
            ("code", blake3::hash(&code).to_string()),
        ];
        parts.extend(own.map(|(name, value)| (format!("{name} of program {index}"), value)));
    }
    parts
}

fn compare(comgr: Comgr, count: usize) {
    let Some(project) = Project::with(comgr) else { return };
    let mut random = Random::new(comgr as u8);
    FILES.iter().for_each(|(name, text)| project.write(name, text));
    let (mut compiled, mut printed) = (0, 0);
    for _ in 0..count {
        let programs = draw_programs(&mut random);
        let variables = [(); 2].map(|()| random.pick(&VARIABLES));
        project.write("programs.json", programs.to_string());
        let options = &programs[0]["options"];
        let has_paths = options.as_array().unwrap().contains(&"-g".into());
        let alone = observe(&project, "", &variables, has_paths);
        for store in ["cold", "warm"] {
            let ours =
                observe(&project, &format!("{PROGRAM} run -q --strict --"), &variables, has_paths);
            for ((part, ours), (_, alone)) in ours.iter().zip(&alone) {
                let difference =
                    ours.lines().zip(alone.lines()).find(|(ours, alone)| ours != alone);
                assert!(
                    ours == alone,
                    "{part} differs, {store}, with {options} and {variables:?}: {difference:?}"
                );
            }
        }
        compiled += alone
            .iter()
            .filter(|(part, value)| part.starts_with("status") && value.starts_with("0 "))
            .count();
        printed += usize::from(!alone[1].1.is_empty());
    }
    println!(
        "comgr {}: {compiled} of {} programs compiled; {printed} processes printed",
        comgr.version(),
        count * PROGRAMS
    );
    assert!(compiled > count);
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_few_programs_on_comgr_2_8() {
    compare(Comgr::V2_8, 6);
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_few_programs_on_rocm_7_2() {
    compare(Comgr::Rocm7_2, 6);
}

#[test]
#[ignore = "a soak"]
fn soak_of_hiprtc_programs() {
    [Comgr::V2_8, Comgr::Rocm7_2].into_iter().for_each(|comgr| compare(comgr, 100));
}
