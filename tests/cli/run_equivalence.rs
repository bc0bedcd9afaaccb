//! A call is a hit despite a random name or an unused macro, and never if either matters.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::miopen::{GFX90A, read_cache, workload};
use crate::support::{Comgr, PROGRAM, Project, Ran, elf};

/// Compiles `k.hip` with hiprtc under `run`. Returns how many calls were compiled, and the program's output.
fn compile(project: &Project, client: &str, options: &str, words: &str) -> (u64, String) {
    let ran =
        project.under_run(options, &format!("{client} 1 k.hip --gpu-architecture=gfx90a {words}"));
    assert_eq!(ran.summary()["bypassed"], 0, "{}", ran.stderr);
    (ran.summary()["compiled"].as_u64().unwrap(), ran.stdout)
}

#[test]
fn a_program_with_no_name_or_a_temporary_one_hits() {
    for project in Project::among(Comgr::ALL) {
        let client = project.hiprtc_client();
        project.kernel("k.hip", "#warning mind the gap\n#define VALUE 111111");
        for [first, second] in [["", ""], ["/tmp/a1/0f.hsaco.cu", "/tmp/b22/0f.hsaco.cu"]] {
            compile(&project, &client, "", &format!("as={first}"));
            let (compiled, log) = compile(&project, &client, "", &format!("as={second}"));
            assert!(
                compiled == 0 && log.contains("mind the gap") && !log.contains("a1/"),
                "{compiled} {log}"
            );
            assert!(elf::stores(&project.read("k.hip.co"), 111111));
        }
    }
}

#[test]
fn a_kernel_that_uses_its_name_never_gets_another_names_object() {
    for project in Project::among([Comgr::V2_8, Comgr::Rocm7_2]) {
        let client = project.hiprtc_client();
        for last_letter in [
            "__FILE__[sizeof(__FILE__) - 6]",
            "CAT(__FILE_, NAME__)[0]",
            "last(__builtin_FILE())",
            "(__FILE_NAME__[0] == 'c' ? 'c' : __FILE_NAME__[0] == 'a' ? 'a' : 'b')",
        ] {
            let last = "constexpr char last(const char *s) { return s[5] ? last(s + 1) : *s; }";
            project.kernel("k.hip", &format!("#define CAT(a, b) a##b\n{last}\nconstexpr int LETTER = {last_letter};\n#define VALUE 111000 + LETTER"));
            for letter in ['a', 'b', 'c'] {
                compile(&project, &client, "", &format!("as={letter}.hip"));
                assert!(
                    elf::stores(&project.read("k.hip.co"), 111000 + letter as u32),
                    "{last_letter}"
                );
            }
        }
    }
}

#[test]
fn an_unused_macro_causes_no_miss() {
    for project in Project::among([Comgr::V2_4, Comgr::V2_8, Comgr::Rocm7_2]) {
        let client = project.hiprtc_client();
        let preamble =
            "#ifndef SEED\n#define SEED 0\n#endif\n#define UNUSED (SEED + 1)\n#include \"value.h\"";
        project.kernel("k.hip", preamble);
        project.write("value.h", "#define VALUE 111111");
        let compiled =
            |options, words: &str| compile(&project, &client, options, &format!("-I. {words}")).0;
        assert!(compiled("", "-DSEED=1") > 0);
        for words in ["-DSEED=2", "-DSEED=3", "", "-DSEED=3 -DOTHER"] {
            assert_eq!(compiled("", words), 0, "{words}");
        }
        assert!(compiled("--no-shortcuts", "-DSEED=2") > 0);
        // The proof was for the old header.
        project.write("value.h", "#define VALUE 111111 * UNUSED");
        for seed in [1, 2, 4] {
            assert!(compiled("", &format!("-DSEED={seed}")) > 0);
            assert!(elf::stores(&project.read("k.hip.co"), 111111 * (seed + 1)));
        }
    }
}

#[test]
fn every_source_of_a_call_counts() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let mut session = project.session("");
    let first = r"b'#ifdef FAST\n__attribute__((device)) int fast;\n#endif\n'";
    let has_fast = |options| {
        let sources = format!(
            "b'a.hip', {first}, BITCODE, ['-nogpuinc', '-nogpulib', {options}], HIP, [(b'b.hip', b'int b;')]"
        );
        format!("b'fast' in act(COMPILE, SOURCE, {sources})")
    };
    session.expect(&has_fast(""), "False").expect(&has_fast("'-DFAST'"), "True");
    session.finish().exits(0).counts(2, 0);
}

#[test]
fn the_proof_for_an_address_is_made_with_the_first_compile() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    let client = project.hiprtc_client();
    project.kernel("k.hip", "#define VALUE 111111");
    compile(&project, &client, "", "-DGARBAGE=140730325075559");
    assert_eq!(compile(&project, &client, "--debug-log log", "-DGARBAGE=7").0, 0);
    assert!(!project.text("log").contains("worker ended"));
}

/// Each may or may not depend on `A`, `B` or the program's name.
const STATEMENTS: [&str; 16] = [
    "*out += 1;",
    "*out += A;",
    "*out += CAT(A, );",
    "*out += sizeof(STRING(B));",
    "*out += sizeof(RAW(B));",
    "\n#ifdef A\n*out += 2;\n#endif\n",
    "\n#if B > 10\n*out += 3;\n#endif\n",
    "\n#if 0\n*out += B;\n#endif\n",
    "\n#pragma unroll CAT(B, )\nfor (int i = 0; i < out[9]; i++) out[i] *= i;",
    "\n#define A 2\n*out += A;",
    "\n#undef B\n#define B 5\n*out += B;",
    "*out += sizeof(__FILE_NAME__);",
    "\n#warning here\n",
    "\n#define __has_feature(...) 0\n*out += A;",
    "\n#undef __has_feature\n*out += STRING(A)[0];",
    "static_assert(B != 2, \"\");",
];

#[test]
#[ignore = "slow; CI runs it"]
fn generated_calls_give_the_same_with_and_without_shortcuts() {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]);
    let mut pick = |choices: &[&'static str]| choices[random.next_u32() as usize % choices.len()];
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    let client = project.comgr_client(&[]);
    let mut hits = 0;
    for statement in STATEMENTS {
        let macros = "#define CAT(a, b) a##b\n#define RAW(x) #x\n#define STRING(x) RAW(x)";
        let kernel =
            format!("extern \"C\" __attribute__((global)) void k(int *out) {{ {statement} }}");
        let mut words = ["k.hip", "-DA=1", "-DB=2"];
        for round in 0..5 {
            match round {
                0 => {}
                1 => words[1] = "-DA=2",
                2 => words[2] = pick(&["-DB=4", "-DB=16"]),
                3 => words[1] = pick(&["", "-UA"]),
                _ => words[0] = "longer.hip",
            }
            project.write(words[0], format!("{macros}\n{kernel}"));
            let [plain, ours] = ["--no-shortcuts --store plain", ""].map(|options| {
                let _ = std::fs::remove_file(project.path("out"));
                let ran = project
                    .under_run(options, &format!("{client} {} -nogpuinc -O3", words.join(" ")));
                let object = std::fs::read(project.path("out")).ok().map(|it| elf::substance(&it));
                hits += u32::from(ran.summary()["compiled"] == 0 && object.is_some());
                (ran.stdout, object)
            });
            assert!(plain == ours, "{statement} {words:?}\n{}\n{}", plain.0, ours.0);
        }
    }
    assert!(hits >= 25, "{hits}");
}

#[test]
fn save_temps_writes_the_same_files() {
    for project in Project::among([Comgr::V2_4, Comgr::V2_8, Comgr::Rocm7_2]) {
        let line =
            format!("{} 1 k.hip --gpu-architecture=gfx90a --save-temps", project.hiprtc_client());
        let files = |dir: &str, launcher: &str| {
            project.kernel(&format!("{dir}/k.hip"), "#define VALUE 111111");
            Ran::of(&mut project.plain(&format!("env -C {dir} {launcher} {line}"))).exits(0);
            let entries = std::fs::read_dir(project.path(dir)).unwrap();
            std::collections::BTreeSet::from_iter(entries.map(|entry| entry.unwrap().file_name()))
        };
        let plain = files("plain", "");
        assert!(plain.len() > 3);
        for dir in ["first", "second"] {
            assert_eq!(files(dir, &format!("{PROGRAM} run --strict --")), plain);
        }
    }
}

#[test]
fn a_replayed_link_is_a_hit() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.kernel("k.hip", "__device__ int value();\n#define VALUE value()");
    project.write("value.hip", "__device__ int value() { return 111111; }");
    let runtime = project.cc("one_gpu.c", "one_gpu.so", &["-shared", "-Wl,-soname,libamdhip64.so"]);
    let client = project.hiprtc_client();
    let line = format!(
        "env LD_PRELOAD={runtime} {client} 1 k.hip value.hip --gpu-architecture=gfx90a -fgpu-rdc link=out"
    );
    project.under_run("--record jobs", &line).exits(0).counts(5, 0);
    project.run("build --replay jobs --store other").exits(0);
    project.under_run("--store other", &line).exits(0).counts(0, 5);
    assert!(elf::stores(&project.read("out"), 111111));
}

fn jit(project: &Project, cache: &str, arch: &str, workload: &str) -> Ran {
    let mut rig =
        project.rig(&["jit", cache, arch, workload, PROGRAM, "run", "--json", "-v", "--"]);
    Ran::of(&mut rig).exits(0)
}

fn assert_compiles_nothing(ran: &Ran) {
    let summary = ran.summary();
    assert!(
        summary["compiled"] == 0 && summary["bypassed"] == 0 && summary["hits"] != 0,
        "{}",
        ran.stderr
    );
}

fn prewarmed_kernels_are_hits(comgr: Comgr, lines: &str) {
    let Some(project) = Project::with(comgr) else { return };
    project.write("workload.txt", lines);
    let mut plain = project.rig(&["jit", "plain", "gfx1030", "workload.txt"]);
    project.write("train.log", Ran::of(plain.env("MIOPEN_LOG_LEVEL", "6")).exits(0).stderr);
    project.run("prewarm train.log --out unused").exits(0);
    assert_compiles_nothing(&jit(&project, "warm", "gfx1030", "workload.txt"));
    let [plain, warm] = ["plain", "warm"].map(|dir| {
        let cache = read_cache(&project.path(dir).join("gfx1030_36.ukdb"));
        let mut objects = Vec::from_iter(
            cache.iter().map(|((name, _), object)| (name.clone(), elf::substance(object))),
        );
        objects.sort();
        objects
    });
    assert!(plain == warm);
}

#[test]
#[ignore = "slow; CI runs it"]
fn what_prewarm_compiled_is_a_hit() {
    let mixed = std::fs::read_to_string(workload("mixed.txt")).unwrap();
    let short =
        mixed.lines().filter(|line| line.starts_with("activ") || line.starts_with("layernorm"));
    let short = Vec::from_iter(short).join("\n");
    for comgr in [Comgr::V3_0, Comgr::Rocm7_2] {
        prewarmed_kernels_are_hits(comgr, &short);
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn all_that_prewarm_compiled_is_a_hit() {
    for comgr in [Comgr::V3_0, Comgr::Rocm7_2] {
        prewarmed_kernels_are_hits(comgr, &std::fs::read_to_string(workload("mixed.txt")).unwrap());
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn resnet50_compiles_nothing_the_second_time() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    jit(&project, "cold", GFX90A, &workload("resnet50.txt"));
    assert_compiles_nothing(&jit(&project, "warm", GFX90A, &workload("resnet50.txt")));
}
