//! `build` and `run` against compiling without them. All use comgr 2.8, unless they name another.

use std::fs;

use crate::support::{Comgr, PROGRAM, Project, Ran, corpus, installed_program};
use crate::{compare, seconds};

const TARGET: &str = "--offload-arch=gfx90a";

/// Writes a small kernel that no other has been, and returns its name.
fn small_kernel(project: &Project, number: usize) -> String {
    let text = format!(
        "extern \"C\" __global__ void saxpy(float *y, const float *x, float a, int n) {{\n  \
         int i = blockIdx.x * blockDim.x + threadIdx.x;\n  if (i < n) y[i] = a * x[i] + y[i] + {number};\n}}\n"
    );
    project.write(format!("k{number}.hip"), text);
    format!("k{number}.hip")
}

fn small_kernels(project: &Project, count: usize) -> String {
    (0..count).map(|number| small_kernel(project, number)).collect::<Vec<_>>().join(" ")
}

fn time(project: &Project, line: &str) -> f64 {
    seconds(&mut project.plain(line))
}

/// What the hiprtc client says that it spent in compiling.
fn time_inside(project: &Project, line: &str) -> f64 {
    let said = Ran::of(&mut project.plain(line)).exits(0).stderr;
    said.lines().find_map(|line| line.strip_prefix("compiling took ")).unwrap().parse().unwrap()
}

pub fn hit() -> Option<()> {
    let (_, project) = installed_program("ccache").zip(Project::without_store(Comgr::V2_4))?;
    fs::copy(corpus("naive_conv.cpp"), project.path("k.hip")).unwrap();
    let flags = "--rocm-path=/usr --rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode --cuda-device-only -x hip -O3 -c";
    let peer = format!("ccache clang-15 {flags} -include hip/hip_runtime.h {TARGET} k.hip -o k.o");
    let with_cache = |line: &str| {
        let mut command = project.plain(line);
        command.env("CCACHE_DIR", "ccache");
        command
    };
    for (what, more) in [("a hit", ""), ("a hit with the system's headers", "--headers system")] {
        let ours = format!("{PROGRAM} build k.hip {TARGET} {more}");
        // ccache does not trust a file that has just been written.
        std::thread::sleep(std::time::Duration::from_secs(2));
        compare(what, "ccache's direct hit", 101, |_| {
            (time(&project, &ours), seconds(&mut with_cache(&peer)))
        });
    }
    Ran::of(&mut with_cache("ccache --print-stats")).prints("direct_cache_hit\t201");
    Some(())
}

pub fn new_kernel() -> Option<()> {
    let project = Project::without_store(Comgr::V2_8)?;
    let client = project.hiprtc_client();
    time(&project, &format!("{PROGRAM} build {} {TARGET}", small_kernels(&project, 2)));
    let mut numbers = 100..;
    let mut measure = |what| {
        compare(what, "a program calling hiprtc", 21, |_| {
            let kernel = small_kernel(&project, numbers.next().unwrap());
            (
                time(&project, &format!("{PROGRAM} build {kernel} {TARGET}")),
                time(&project, &format!("{client} 1 {kernel} {TARGET}")),
            )
        })
    };
    measure("a new small kernel, header precompiled");
    project.run("server start").exits(0);
    measure("the same, with the server running");
    project.run("server stop").exits(0);
    Some(())
}

pub fn many_kernels() -> Option<()> {
    let project = Project::without_store(Comgr::V2_8)?;
    let (client, kernels) = (project.hiprtc_client(), small_kernels(&project, 40));
    compare("40 small kernels, empty store", "hiprtc in a loop", 7, |round| {
        let ours =
            time(&project, &format!("{PROGRAM} build {kernels} {TARGET} --store store-{round}"));
        (ours, time(&project, &format!("{client} 1 {kernels} {TARGET}")))
    });
    Some(())
}

pub fn large_kernel() -> Option<()> {
    let project = Project::without_store(Comgr::V2_8)?;
    let body: String = (0..160)
        .map(|size| format!("template __global__ void convolve<{}>(float *, const float *, const float *, int);\n", size + 1))
        .collect();
    let template = "template <int N> __global__ void convolve(float *out, const float *in, const float *w, int n) {\n\
        float sum = 0;\nfor (int y = 0; y < n; y++)\n#pragma unroll\n\
        for (int x = 0; x < N % 16 + 8; x++) sum += w[x + N] * __expf(in[y * n + x + threadIdx.x]) / (y % N + x + 1);\n\
        out[threadIdx.x] = sum;\n}\n";
    project.write("large.hip", template.to_owned() + &body);
    let peer = format!("{} 1 large.hip {TARGET}", project.hiprtc_client());
    compare("a large kernel, empty store", "the same actions in-process", 7, |round| {
        (
            time(&project, &format!("{PROGRAM} run --store store-{round} -- {peer}")),
            time(&project, &peer),
        )
    });
    Some(())
}

pub fn large_store() -> Option<()> {
    let project = Project::without_store(Comgr::V2_8)?;
    let kernel = small_kernel(&project, 0);
    let build = |store: &str| format!("{PROGRAM} build {kernel} {TARGET} --store {store}");
    for (store, jobs) in [("small", 100), ("large", 100_000)] {
        time(&project, &build(store));
        // Compiling this many would take an hour. Made-up jobs fill the same tables and indexes.
        let fill = format!(
            "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 3 * {jobs})
             INSERT INTO blobs (digest, size, data) SELECT randomblob(32), 2000, randomblob(2000) FROM n;
             INSERT INTO jobs (id, key, record, outcome, can_answer, runs, streak, first_run, last_used)
             SELECT lower(hex(randomblob(32))), randomblob(32), digest, 'ok', 1, 1, 1, number, number FROM blobs LIMIT {jobs} - 1;
             INSERT OR IGNORE INTO job_blobs SELECT number % {jobs} + 1, number, 'output' FROM blobs"
        );
        rusqlite::Connection::open(project.path(store).join("store.sqlite"))
            .unwrap()
            .execute_batch(&fill)
            .unwrap();
    }
    compare("a hit among 100,000 jobs", "among 100", 101, |_| {
        (time(&project, &build("large")), time(&project, &build("small")))
    });
    Some(())
}

/// As tinygrad's are: each declares what it needs, and goes straight to comgr.
pub fn run_without_header() -> Option<()> {
    let project = Project::without_store(Comgr::V2_8)?;
    let names = (0..40).map(|number| {
        let body =
            format!("int i = __builtin_amdgcn_workitem_id_x(); y[i] = 2 * x[i] + y[i] + {number};");
        project.write(
            format!("k{number}.hip"),
            format!("extern \"C\" __attribute__((global)) void k(float *y, float *x) {{ {body} }}"),
        );
        format!("k{number}.hip")
    });
    let peer = format!(
        "{} {} with-libs -nogpuinc -O3",
        project.comgr_client(&[]),
        Vec::from_iter(names).join(" ")
    );
    compare("40 cold kernels with no header under run", "no sandbox", 15, |round| {
        (
            time(&project, &format!("{PROGRAM} run --store store-{round} -- {peer}")),
            time(&project, &peer),
        )
    });
    Some(())
}

fn under_run(store: &str, line: &str) -> String {
    format!("{PROGRAM} run --store {store} -- {line}")
}

fn warm_compiles(comgr: Comgr, naming: &str, what: &str, rounds: usize) -> Option<()> {
    let project = Project::without_store(comgr)?;
    let line =
        format!("{} 1 {} {naming} {TARGET}", project.hiprtc_client(), small_kernels(&project, 12));
    time(&project, &under_run("warm", &line));
    compare(what, "plain hiprtc", rounds, |_| {
        (time_inside(&project, &under_run("warm", &line)), time_inside(&project, &line))
    });
    Some(())
}

pub fn run_warm() -> Option<()> {
    warm_compiles(Comgr::V2_4, "", "12 warm compiles under run, comgr 2.4", 11)
}

/// hiprtc gives such a program another name in each run.
pub fn run_nameless() -> Option<()> {
    warm_compiles(Comgr::V2_8, "as=", "12 warm compiles of programs with no name under run", 7)
}

pub fn variant() -> Option<()> {
    let project = Project::without_store(Comgr::Rocm7_2)?;
    fs::copy(corpus("hip/gemm_variants.hip"), project.path("gemm.hip")).unwrap();
    let flags = |number: usize| format!("{TARGET} -O3 -DTILE={} -DALPHA={number}", 4 + number);
    let ours = |number| time(&project, &format!("{PROGRAM} build gemm.hip {}", flags(number)));
    let (first, second) = (ours(0), ours(1));
    println!("  the first variant took {first:.2} s, and the second {second:.2} s");
    compare("one more variant with the system's headers, ROCm 7.2", "hipcc", 15, |round| {
        let peer = format!("hipcc --cuda-device-only -c gemm.hip {}", flags(2 + round));
        (ours(2 + round), time(&project, &peer))
    });
    Some(())
}

/// ROCm 5.2's hiprtc is not safe on several threads.
pub fn run_threads() -> Option<()> {
    let project = Project::without_store(Comgr::V2_8)?;
    let threaded =
        format!("{} 4 {} {TARGET}", project.hiprtc_client(), small_kernels(&project, 12));
    compare("12 cold compiles on four threads under run", "plain hiprtc", 3, |round| {
        (time(&project, &under_run(&format!("cold-{round}"), &threaded)), time(&project, &threaded))
    });
    compare("`true` under run", "by itself", 101, |_| {
        (time(&project, &under_run("warm", "true")), time(&project, "true"))
    });
    Some(())
}
