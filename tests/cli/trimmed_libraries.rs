//! Trimmed device libraries give the code that the whole ones give.

use crate::support::{Comgr, Project, Ran, Random, elf};

/// In each build.
const FILES: usize = 5;
const PREAMBLE: &str = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n#define CAT(a, b) a##b\n\
    #include \"more.h\"\nfloat own(float x) { return x * x; }\n";
/// Some functions are named only by a macro, a header or the optimizer, or are called from dead code.
const TERMS: [&str; 24] = [
    "get_global_id(0)",
    "get_local_size(1)",
    "(barrier(CLK_LOCAL_MEM_FENCE), 1)",
    "sin(x[1]) + cos(x[1])",
    "pow(x[2], 0.5f)",
    "pow(x[2], (float)n)",
    "rootn(x[2], 3)",
    "tgamma((double)x[3])",
    "exp((half)x[3])",
    "dot(vload4(0, x), vload4(1, x))",
    "length(normalize(vload3(0, x)))",
    "convert_uchar4_sat_rte(vload4(0, x)).y",
    "vload_half(n, (global half *)x)",
    "mad24(n, n, 3) + clz(n)",
    "atomic_add((global int *)x, n)",
    "work_group_reduce_add(n)",
    "shuffle(vload4(0, x), (uint4)(n)).z",
    "printf(\"%d\", n)",
    "CAT(er, fc)(x[4])",
    "CAT(native_, log2)(x[4])",
    "FROM_HEADER(x[5])",
    "(0 * (int)CAT(lg, amma)(x[6]))",
    "own(x[7])",
    "undeclared",
];
const OPTIONS: [&str; 7] = [
    "",
    "",
    "-O0",
    "-cl-fast-relaxed-math",
    "-mllvm -amdgpu-prelink -mllvm -amdgpu-early-inline-all",
    "-mllvm -amdgpu-prelink -cl-unsafe-math-optimizations",
    "-cl-denorms-are-zero -mcode-object-version=4",
];

fn write(project: &Project, name: &str, sum: &str) {
    project.write(
        name,
        format!("{PREAMBLE}kernel void k(global float *x, int n) {{ *x = {sum}; }}\n"),
    );
}

/// Builds both ways, and returns how many of the files had trimmed libraries.
fn trimmed_among(project: &Project, line: &str) -> usize {
    let build = |more: &str| {
        let mut rows = project.run(&format!("build {line} --like runtime --json {more}")).rows();
        rows.sort_by_key(|row| row["source"].to_string());
        rows
    };
    let (on, off) = (build("-o on/"), build("-o off/ --no-shortcuts --store plain"));
    assert!(!on.is_empty() && on.len() == off.len());
    for (on, off) in on.iter().zip(&off) {
        let [ours, whole] = [on, off].map(|row| row["output"].as_str().map(|it| project.read(it)));
        assert!(on["outcome"] == off["outcome"] && ours == whole, "{line}: {on}");
    }
    let shortcuts = on.iter().flat_map(|row| project.all_shortcuts(row["id"].as_str().unwrap()));
    shortcuts.filter(|it| it == "trimmed-libraries").count()
}

fn project(comgr: Comgr) -> Option<Project> {
    Project::with(comgr).inspect(|it| it.write("more.h", "#define FROM_HEADER atanh\n"))
}

#[test]
fn a_function_that_the_source_does_not_name_costs_one_compile_with_the_whole_libraries() {
    let Some(project) = project(Comgr::V2_8) else { return };
    let sums = [("sin(*x)", 0), ("tan(*x)", 1), ("CAT(er, f)(*x)", 0), ("2 * CAT(er, f)(*x)", 1)];
    for (sum, expected) in sums {
        write(&project, "k.cl", sum);
        assert_eq!(trimmed_among(&project, "k.cl --arch gfx90a"), expected, "{sum}");
    }
}

#[test]
fn a_function_of_the_users_with_a_librarys_name_changes_nothing() {
    let Some(project) = project(Comgr::V2_8) else { return };
    for value in 1..=3 {
        let own = format!("float __ocml_exp_f32(float x) {{ return x + {value}; }}");
        project.write(
            "k.cl",
            format!("{own}\nkernel void k(global float *x) {{ *x = exp(*x) + sinh(*x); }}"),
        );
        assert_eq!(trimmed_among(&project, "k.cl --arch gfx90a"), usize::from(value > 1));
    }
}

#[test]
fn small_hip_kernels_of_a_program_get_them_too() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    let client = project.comgr_client(&[]);
    for (name, expected) in [("sin", false), ("exp", true), ("tgamma", true)] {
        let declared =
            format!("extern \"C\" __attribute__((device)) float __ocml_{name}_f32(float);");
        project.kernel("k.hip", &format!("{declared}\n#define VALUE __ocml_{name}_f32(*out)"));
        let line = format!("{client} k.hip with-libs -nogpuinc -O3 -cuid=1");
        Ran::of(&mut project.plain(&line)).exits(0);
        let alone = project.read("out");
        let ran = project.under_run("--debug-log -", &line).exits(0);
        assert!(project.read("out") == alone && elf::kernels(&alone) == ["k"]);
        assert_eq!(ran.stderr.contains("TrimmedLibraries"), expected, "{}", ran.stderr);
    }
}

fn compare(comgr: Comgr, jobs: usize) {
    let Some(project) = project(comgr) else { return };
    let mut random = Random::new(comgr as u8);
    let mut trimmed = 0;
    for _ in 0..jobs / FILES {
        let names = Vec::from_iter((0..FILES).map(|number| format!("k{number}.cl")));
        for name in &names {
            write(&project, name, &[(); 3].map(|()| random.pick(&TERMS)).join(" + "));
        }
        let (arch, options) =
            (random.pick(&["gfx90a", "gfx1100", "gfx906"]), random.pick(&OPTIONS));
        trimmed += trimmed_among(&project, &format!("{} --arch {arch} {options}", names.join(" ")));
    }
    println!("comgr {}: {trimmed} of {jobs} jobs had trimmed libraries", comgr.version());
    assert!(trimmed >= jobs / 4);
}

const COMGRS: [Comgr; 3] = [Comgr::V2_8, Comgr::V3_0, Comgr::Rocm7_2];

#[test]
#[ignore = "slow; CI runs it"]
fn some_generated_kernels_with_each_comgr() {
    COMGRS.into_iter().for_each(|comgr| compare(comgr, 25));
}

#[test]
#[ignore = "a soak"]
fn soak_of_opencl_kernels() {
    COMGRS.into_iter().for_each(|comgr| compare(comgr, 200));
}
