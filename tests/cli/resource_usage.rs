//! Each kernel's figures are those that its clang prints for `-Rpass-analysis=kernel-resource-usage`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Comgr, Project, Random, corpus};

const FIELDS: [(&str, &str); 9] = [
    ("SGPRs", "sgprs"),
    ("TotalSGPRs", "sgprs"),
    ("VGPRs", "vgprs"),
    ("AGPRs", "agprs"),
    ("ScratchSize [bytes/lane]", "scratch_bytes"),
    ("Occupancy [waves/SIMD]", "occupancy"),
    ("SGPRs Spill", "sgpr_spills"),
    ("VGPRs Spill", "vgpr_spills"),
    ("LDS Size [bytes/block]", "lds_bytes"),
];

/// By function and field.
fn remarks(stderr: &str) -> BTreeMap<(&str, &str), u64> {
    let (mut figures, mut function) = (BTreeMap::new(), "");
    for line in stderr.lines().filter(|line| line.contains("remark: ")) {
        let mut parts = line.split(" [-Rpass").next().unwrap().rsplit(": ").map(str::trim);
        let [value, label] = [(); 2].map(|()| parts.next().unwrap());
        if label.ends_with("Function Name") {
            function = value;
        } else if let Some((_, field)) = FIELDS.iter().find(|it| it.0 == label) {
            figures.insert((function, *field), value.parse().unwrap());
        }
    }
    figures
}

/// Returns the kernels, and adds what differs.
fn check(project: &Project, line: &str, wrong: &mut Vec<String>) -> Vec<Value> {
    let ran = project.run(&format!("build {line} --json -Rpass-analysis=kernel-resource-usage"));
    if ran.stderr.contains("unknown target") {
        return Vec::new();
    }
    let ran = ran.exits(0);
    let (kernels, clangs) =
        (ran.row()["kernels"].as_array().unwrap().clone(), remarks(&ran.stderr));
    for kernel in &kernels {
        let name = kernel["name"].as_str().unwrap();
        assert!(clangs.contains_key(&(name, "occupancy")), "{}", ran.stderr);
        let has_no_symbol = matches!(project.comgr, Comgr::V2_4 | Comgr::V2_8);
        for (_, field) in FIELDS {
            let mut expected = clangs.get(&(name, field)).copied().unwrap_or(0);
            // Before clang 20, a code object does not tell the VGPRs beside AGPRs exactly.
            if field == "vgprs" && has_no_symbol && kernel["agprs"] != 0 {
                expected = match line.contains("gfx908") {
                    true => expected.max(clangs[&(name, "agprs")]),
                    false => expected.next_multiple_of(4),
                };
            }
            if kernel[field] != expected {
                wrong.push(format!(
                    "{:?} {line}: {field} is {expected}, not as in {kernel}",
                    project.comgr
                ));
            }
        }
    }
    kernels
}

/// The name says what it asks for.
fn generated_kernel(random: &mut Random, number: usize) -> String {
    let size = random.pick(&[32, 64, 96, 128, 192, 256, 320, 512, 640, 1024]);
    // A code object does not tell the least size, which matters only if groups leave slots over.
    let least = random.pick(&[1, 1, if usize::is_power_of_two(size) { size } else { 1 }]);
    let lds_limit = random.pick(&[1, 1, 3_000, 12_000, 65_000]);
    let (lds, sgpr) = (1 + random.below(lds_limit), random.below(100));
    let vgpr_limit = random.pick(&[8, if size > 256 { 60 } else { 250 }]);
    let (vgpr, agpr) = (random.below(vgpr_limit), random.below(vgpr_limit));
    let waves = random.pick(&["", "", "", "", ", amdgpu_waves_per_eu(1, 3)"]);
    let kind = if number.is_multiple_of(3) { "AGPR" } else { "NONE" };
    format!(
        r#"extern "C" __attribute__((global, amdgpu_flat_work_group_size({least}, {size}){waves}))
void k{number}_{least}_{size}(char *p, int i) {{
  __attribute__((shared)) volatile char lds[{lds}];
  lds[i] = *p;
  asm volatile("" ::: "v{vgpr}", "s{sgpr}" {kind}("a{agpr}"));
}}
"#
    )
}

#[test]
fn generated_kernels_have_clangs_figures_on_every_kind_of_target() {
    let mut random = Random::new(27);
    let start = "#define NONE(r)\n#if __has_builtin(__builtin_amdgcn_mfma_f32_4x4x1f32)\n#define AGPR(r) , r\n\
                 #else\n#define AGPR(r)\n#endif\n";
    let kernels = String::from_iter((0..60).map(|number| generated_kernel(&mut random, number)));
    let targets = "gfx803,gfx900,gfx906,gfx908,gfx90a,gfx942,gfx950,gfx1010,gfx1010 -mwavefrontsize64,gfx1030,\
        gfx1030 -mcumode,gfx1030 -mwavefrontsize64,gfx1100,gfx1100 -mwavefrontsize64 -mcumode,gfx1101,gfx1102,\
        gfx1103,gfx1150,gfx1151,gfx1152,gfx1153,gfx1200,gfx1201,gfx1201 -mwavefrontsize64,gfx9-generic,\
        gfx9-4-generic,gfx10-3-generic,gfx11-generic,gfx12-generic";
    let mut wrong = Vec::new();
    for project in Project::among([Comgr::V2_4, Comgr::V2_8, Comgr::V3_0, Comgr::Rocm7_2]) {
        project.write("k.hip", [start, &kernels].concat());
        let line = |target| format!("k.hip -nogpuinc -w --arch {target}");
        let all = targets.split(',').flat_map(|it| check(&project, &line(it), &mut wrong));
        let all = Vec::from_iter(all);
        assert!(all.len() >= 600 && all.iter().any(|it| it["agprs"] != 0));
    }
    assert!(
        wrong.is_empty(),
        "{} differ:\n{}",
        wrong.len(),
        wrong[..wrong.len().min(40)].join("\n")
    );
}

#[test]
#[ignore = "slow; CI runs it"]
fn real_kernels_have_clangs_figures() {
    let with_rocprim = Project::with(Comgr::V3_0).filter(|it| it.comgr.has_headers("rocprim"));
    let (Some(rocprim), Some(miopen)) = (with_rocprim, Project::with(Comgr::Rocm7_2)) else {
        return;
    };
    rocprim.write(
        "prim.hip",
        "#include <hip/hip_runtime.h>
#include <cstring>
#include <rocprim/device/device_histogram.hpp>
#include <rocprim/device/device_merge_sort.hpp>
#include <rocprim/device/device_scan.hpp>
template <class T> void use(void *t, size_t n, T *p, int *counts) {
  (void)rocprim::inclusive_scan(t, n, p, p, 99);
  (void)rocprim::merge_sort(t, n, p, p, 99);
  (void)rocprim::histogram_even(t, n, p, 99, counts, 9, T(0), T(9));
}
template void use(void *, size_t, short *, int *);
template void use(void *, size_t, double *, int *);",
    );
    let (mut wrong, mut kernels) = (Vec::new(), Vec::new());
    for target in ["gfx908", "gfx942", "gfx1100"] {
        kernels.extend(check(&rocprim, &format!("prim.hip --arch {target}"), &mut wrong));
    }
    let library = Comgr::Rocm7_2.library().with_file_name("libMIOpen.so.1");
    let convolutions = format!("--miopen {} naive_conv.cpp", library.display());
    let own = ["hip/softmax.hip", "hip/histogram.cu", "opencl/transpose.cl"].map(corpus);
    for source in own.iter().chain([&convolutions]) {
        for target in ["gfx90a", "gfx1030 -mwavefrontsize64"] {
            kernels.extend(check(&miopen, &format!("{source} --arch {target}"), &mut wrong));
        }
    }
    assert_eq!(wrong, [""; 0]);
    let count = |test: &dyn Fn(&Value) -> bool| kernels.iter().filter(|it| test(it)).count();
    let number = |kernel: &Value, field: &str| kernel[field].as_u64().unwrap();
    let limited_by_lds = count(&|it| number(it, "lds_bytes") > 8192 && number(it, "occupancy") < 8);
    let spilling = count(&|it| number(it, "sgpr_spills") + number(it, "vgpr_spills") > 0);
    println!("{} kernels, {limited_by_lds} limited by LDS, {spilling} spilling", kernels.len());
    assert!(kernels.len() >= 200 && limited_by_lds > 0 && spilling > 0);
}
