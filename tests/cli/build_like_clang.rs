//! `build` gives clang's code, and takes hipcc's flags.

use std::fs;

use crate::support::{Comgr, Project, Ran, corpus, elf, installed_program};

fn real(name: &str) -> String {
    corpus(&format!("real-code/{name}"))
}

/// Ours, and clang's.
fn both_texts(project: &Project, file: &str, options: &str) -> [Vec<u8>; 2] {
    project.run(&format!("build {file} {options} -o ours")).exits(0);
    let clang = format!("clang++-21 --cuda-device-only -O3 {}", project.comgr.clang_options());
    let line =
        format!("{clang} --no-gpu-bundle-output -std=c++17 -x hip {file} {options} -o clangs");
    Ran::of(&mut project.plain(&line)).exits(0);
    ["ours", "clangs"].map(|name| elf::section(&project.read(name), ".text"))
}

#[test]
fn a_kernel_is_optimized_once_with_its_device_libraries() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    for (file, target) in
        [("twice.hip", "gfx90a"), ("gen.hip", "gfx1100"), ("gen.hip", "gfx11-generic")]
    {
        let [ours, clangs] =
            both_texts(&project, &real(file), &format!("-nogpuinc --offload-arch={target}"));
        assert!(!ours.is_empty() && ours == clangs, "{file} for {target}");
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn fast_math_is_contracted_as_under_clang() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    project.write("k.hip", "#include <hip/hip_runtime.h>\n__global__ void k(float *p) { p[0] = powf(p[1], 1.5f) + sinf(p[2]); }");
    let [ours, clangs] = both_texts(&project, "k.hip", "--offload-arch=gfx90a -ffast-math");
    assert!(ours == clangs);
}

#[test]
fn copies_of_one_source_keep_their_static_kernels() {
    for project in Project::each() {
        for (dir, value) in [("a", 111111), ("b", 222222)] {
            let kernel = "static __attribute__((global, used)) void k(int *o) { *o = VALUE; }";
            project.write(format!("{dir}/k.hip"), format!("#include \"value.h\"\n{kernel}"));
            project.write(format!("{dir}/value.h"), format!("#define VALUE {value}"));
        }
        project.build("a/k.hip b/k.hip --link").exits(0);
        assert_eq!(elf::kernels(&project.read("out")).len(), 2);
        assert!([111111, 222222].iter().all(|value| elf::stores(&project.read("out"), *value)));
    }
}

#[test]
#[ignore = "slow"]
fn rocprim_and_hipcub_give_clangs_code() {
    let has_both = |it: &Project| it.comgr.has_headers("rocprim") && it.comgr.has_headers("hipcub");
    let Some(project) = Project::with(Comgr::V3_0).filter(has_both) else { return };
    let mut different = Vec::new();
    for (header, call) in [
        ("rocprim/device/device_reduce", "rocprim::reduce(t, n, f, f, 99)"),
        ("rocprim/device/device_scan", "rocprim::inclusive_scan(t, n, i, i, 99)"),
        (
            "rocprim/device/device_transform",
            "rocprim::transform(f, f, 99, [] __device__(float x) { return expf(x) + sinf(x); })",
        ),
        ("rocprim/device/device_binary_search", "rocprim::lower_bound(t, n, i, i, i, 99, 9)"),
        ("rocprim/device/device_merge", "rocprim::merge(t, n, i, i, i, 99, 9)"),
        ("rocprim/device/device_histogram", "rocprim::histogram_even(t, n, f, 99, i, 9, 0.f, 1.f)"),
        (
            "rocprim/device/device_segmented_reduce",
            "rocprim::segmented_reduce(t, n, f, f, 9, i, i + 1)",
        ),
        (
            "rocprim/device/device_adjacent_difference",
            "rocprim::adjacent_difference(t, n, i, i + 99, 99)",
        ),
        ("hipcub/device/device_reduce", "hipcub::DeviceReduce::Max(t, n, f, f, 99)"),
        ("hipcub/device/device_scan", "hipcub::DeviceScan::ExclusiveSum(t, n, f, f, 99)"),
        ("hipcub/device/device_select", "hipcub::DeviceSelect::Unique(t, n, i, i, i, 99)"),
    ] {
        let function =
            format!("hipError_t run(void *t, size_t n, float *f, int *i) {{ return {call}; }}");
        project.write("k.hip", format!("#include <hip/hip_runtime.h>\n#include <cstring>\n#include <{header}.hpp>\n{function}"));
        let [ours, clangs] = both_texts(&project, "k.hip", "--offload-arch=gfx90a");
        println!("{header}: {} bytes, and clang {}", ours.len(), clangs.len());
        different.extend((ours.is_empty() || ours != clangs).then_some(header));
    }
    assert_eq!(different, [""; 0]);
}

#[test]
fn the_runtimes_code_can_be_asked_for() {
    for project in Project::among([Comgr::V2_8, Comgr::Rocm7_2]) {
        project.write("k.hip", fs::read(corpus("hip/softmax.hip")).unwrap());
        project.write("block_reduce.h", fs::read(corpus("hip/block_reduce.h")).unwrap());
        project.run("build k.hip --arch gfx90a --like runtime --headers builtin").exits(0);
        let client =
            format!("{} 1 k.hip --gpu-architecture=gfx90a -I. -std=c++17", project.hiprtc_client());
        Ran::of(&mut project.plain(&client)).exits(0);
        let [ours, its] =
            ["k.hsaco", "k.hip.co"].map(|it| elf::section(&project.read(it), ".text"));
        assert!(ours == its);
    }
}

#[test]
fn generic_targets_get_their_device_libraries() {
    const EF_AMDGPU_MACH_GFX11_GENERIC: u8 = 0x54;
    for project in Project::among([Comgr::V2_8, Comgr::V3_0, Comgr::Rocm7_2]) {
        project.write("k.cl", "kernel void k(global float *x) { *x = sin(*x); }");
        for file in [real("gen.hip") + " -nogpuinc", "k.cl".into()] {
            let ran = project.run(&format!("build {file} --arch gfx11-generic -o out")).exits(0);
            assert!(!ran.stderr.contains("error:"), "{}", ran.stderr);
            assert_eq!(elf::kernels(&project.read("out")), ["k"]);
            assert_eq!(project.read("out")[48], EF_AMDGPU_MACH_GFX11_GENERIC);
        }
    }
    let Some(old) = Project::with(Comgr::V2_4) else { return };
    old.build(&(real("gen.hip") + " --arch gfx11-generic")).refuses(2, "unknown target");
}

#[test]
fn hipccs_flags_are_accepted_or_refused_by_name() {
    let usual = "-c -fPIC -pthread -march=native -mavx2 -mf16c -fcf-protection -fstack-protector-strong \
        --hip-link -lm -L/nowhere --rocm-path=/nowhere --offload-compress -parallel-jobs=2 \
        --amdgpu-target=gfx90a --target=x86_64-linux-gnu -Xarch_host -DVALUE=2 -Xarch_device -DVALUE=111111";
    for project in Project::each() {
        project.kernel("k.hip", "");
        let ran = project.build(&format!("k.hip {usual}")).exits(0);
        assert!(!ran.stderr.contains("error:"), "{}", ran.stderr);
        assert!(elf::stores(&project.read("out"), 111111));
        project.build("k.hip --cuda-host-only").refuses(2, "--cuda-host-only");
        // comgr 3 only logs this error.
        for _ in 0..2 {
            project.build("k.hip -DVALUE=1 -mcode-object-version=99").exits(1).says("99");
        }
    }
}

#[test]
fn sources_are_linked_and_each_is_cached() {
    for project in Project::among(Comgr::ALL) {
        project.write("a.hip", fs::read(real("rdc_a.hip")).unwrap());
        let cached = |factor: u32| {
            let body = format!("return x * {factor} + __ocml_sin_f32(x);");
            project.write("b.hip", format!("extern \"C\" __attribute__((device)) float __ocml_sin_f32(float);\n__attribute__((device)) int f(int x) {{ {body} }}"));
            let rows = project.build("a.hip b.hip -fgpu-rdc --link -j1").exits(0).rows();
            assert_eq!(elf::kernels(&project.read("out")), ["k"]);
            assert!(elf::stores(&project.read("out"), factor));
            Vec::from_iter(rows.iter().map(|row| row["cached"] == true))
        };
        assert_eq!(cached(111111), [false; 3]);
        assert_eq!(cached(222222), [true, false, false]);
        assert_eq!(cached(111111), [true; 3]);

        let linked = project.read("out");
        project.build("a.hip --link").exits(1).says("undefined");
        project.write("b.hip", "syntax error");
        project.build("a.hip b.hip --link").exits(1);
        project.build("a.hip missing.hip --link").exits(2);
        assert_eq!(project.read("out"), linked);
    }
}

#[test]
fn a_bundle_is_what_clangs_bundler_reads() {
    let bundler = installed_program("clang-offload-bundler-15");
    let Some(project) = bundler.and(Project::with(Comgr::V2_8)) else { return };
    let sources = format!("{} {} -nogpuinc --link", real("rdc_a.hip"), real("rdc_b.hip"));
    project.run(&format!("build {sources} --arch gfx90a:xnack-,gfx1100 --emit bundle")).exits(0);
    let bundler = |more: &str| {
        Ran::of(
            &mut project
                .plain(&format!("clang-offload-bundler-15 --type=o --input=rdc_a.hipfb {more}")),
        )
        .exits(0)
    };
    for target in ["gfx90a:xnack-", "gfx1100"] {
        let id = format!("hipv4-amdgcn-amd-amdhsa--{target}");
        bundler("--list").prints(&id);
        bundler(&format!("--unbundle --targets={id} --output=unbundled"));
        project.run(&format!("build {sources} --arch {target} -o alone")).exits(0);
        assert!(project.read("unbundled") == project.read("alone"));
    }

    project.kernel("k.hip", "#ifdef __gfx90a__\n#define VALUE 1\n#endif");
    project.build("k.hip --arch gfx1100 --emit bundle").exits(1);
    project.build("k.hip --arch gfx90a:xnack+ --emit bundle").refuses(2, "cannot hold both");
    assert!(!project.path("out").exists());
}
