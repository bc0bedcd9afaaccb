//! Where the time went: `run`'s slowest kernels, the names in `jobs`, and `--trace`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::support::{Comgr, PROGRAM, Project, Ran};

fn write_kernels(project: &Project) {
    project.write("a.hip", "namespace blas { __global__ void scale(float *x) { *x *= 2; } }\n");
    project.write("b.hip", "extern \"C\" __global__ void fill(int *x) { *x = 3; }\n");
}

#[test]
fn a_nameless_programs_kernels_are_named_in_the_summary_and_in_jobs() {
    for project in Project::each() {
        write_kernels(&project);
        let client = format!("{} 1", project.hiprtc_client());
        let first =
            project.run(&format!("run -- {client} a.hip as= --offload-arch=gfx90a")).exits(0);
        first.says("s compiling; the slowest:").says(" s  blas::scale\n");
        let line = format!("{client} a.hip b.hip as=/tmp/tmpx1y2/kernel.cu --offload-arch=gfx90a");
        let summary = project.under_run("", &line).exits(0).summary();
        let fill = summary["slowest"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["kernel_names"][0] == "fill");
        let seconds = fill.unwrap()["seconds"].as_f64();
        assert!(
            seconds > Some(0.0) && seconds <= summary["seconds_compiling"].as_f64(),
            "{summary}"
        );
        assert_eq!(project.under_run("", &line).summary()["seconds_compiling"], 0.0);

        let jobs = project.run("jobs").exits(0).stdout;
        let is_named = |line: &str| line.contains("  blas::scale ") || line.contains("  fill ");
        assert!(jobs.lines().skip(1).all(is_named) && !jobs.contains("tmpx1y2"), "{jobs}");
        assert_eq!(project.run("jobs --json --last 1").row()["kernel_names"][0], "fill");
    }
}

#[test]
fn a_trace_has_a_row_for_each_rank_under_one_run_or_many() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    write_kernels(&project);
    let client = format!("{} 2 a.hip b.hip --offload-arch=gfx90a", project.hiprtc_client());
    let one_run = format!(
        "{PROGRAM} run --trace t.json -- sh -c 'RANK=0 {client} & RANK=1 SLURM_PROCID=0 {client}; wait'"
    );
    // The second rank ends last, and has begun before the first ends.
    let first_rank = format!("SLURM_PROCID=2 {PROGRAM} run --trace t.json -- {client}");
    let two_runs =
        format!("SLURM_PROCID=3 {PROGRAM} run --trace t.json -- sh -c '{first_rank}; {client}'");
    for (script, ranks) in [(one_run, ["rank 0", "rank 1"]), (two_runs, ["rank 2", "rank 3"])] {
        Ran::of(&mut project.program(&["sh", "-c", &script])).exits(0);
        let trace: Value = serde_json::from_slice(&project.read("t.json")).unwrap();
        let (rows, calls): (Vec<_>, Vec<_>) =
            trace["traceEvents"].as_array().unwrap().iter().partition(|it| it["ph"] == "M");
        assert_eq!(
            BTreeSet::from_iter(rows.iter().map(|it| it["args"]["name"].as_str().unwrap())),
            ranks.into()
        );
        let mut free_from = BTreeMap::new();
        for call in &calls {
            let [start, length] = ["ts", "dur"].map(|it| call[it].as_u64().unwrap());
            let lane = (call["pid"].as_u64(), call["tid"].as_u64());
            assert!(free_from.insert(lane, start + length).is_none_or(|free| free <= start));
            assert!(
                ["blas::scale (a.hip)", "fill (b.hip)"].contains(&call["name"].as_str().unwrap()),
                "{call}"
            );
        }
        assert!(
            rows.iter().all(|row| calls.iter().filter(|it| it["pid"] == row["pid"]).count() == 4)
        );
    }
    project.run("run --trace a.hip -- touch ran").refuses(2, "not a trace");
    project.run("run --trace missing/t.json -- touch ran").refuses(2, "cannot write");
    assert!(!project.path("ran").exists());
}
