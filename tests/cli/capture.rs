//! `capture` with the real HIP runtimes and hiprtc, and what `prewarm` makes of its file.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::processes::spawn;
use crate::support::slurm::Slurm;
use crate::support::{Comgr, PROGRAM, Project, Ran, elf, in_checkout};

const CACHE: &str = "out/next/kernels.ukdb";

fn project() -> Option<Project> {
    Project::with(Comgr::V2_4)
}

fn capture(project: &Project, options: &str, values: &str) -> Ran {
    project.run(&format!(
        "capture --gpu MI50 --out a.capture --json {options} -- {} {values}",
        project.unknown_miopen()
    ))
}

/// Checks that the cache has real code for exactly these values.
#[track_caller]
fn assert_holds(project: &Project, file: &str, values: &[u32]) {
    let cache = project.cache(file);
    assert_eq!(cache.len(), values.len());
    for value in values {
        assert!(elf::stores(
            &cache[&("fixed.s.o".into(), format!("{value} -mcpu=gfx906"))],
            *value
        ));
    }
}

#[test]
fn every_hip_reports_the_card() {
    for (comgr, hip) in [(Comgr::V2_4, "HIP 5"), (Comgr::V2_8, "HIP 6"), (Comgr::Rocm7_2, "HIP 7")]
    {
        let Some(project) = Project::with(comgr) else { continue };
        let dir = project.comgr.library().parent().unwrap().display().to_string();
        let source = in_checkout("tests/cli/fixtures/hip_client.c").display().to_string();
        let paths = format!("-L{dir} -Wl,-rpath,{dir}");
        Ran::of(&mut project.plain(&format!("cc -w {source} -o client {paths} -lamdhip64")))
            .exits(0);
        for (gpu, seen) in [
            (
                "--gpu MI250X --devices 8",
                "8 x gfx90a:sramecc+:xnack-, 110 CUs, wave 64, 64 GiB, 9.0",
            ),
            ("--gpu 7900xtx", "1 x gfx1100, 48 CUs, wave 32, 24 GiB, 11.0"),
            (
                "--arch gfx942:xnack+ --cus 38",
                "1 x gfx942:sramecc+:xnack+, 38 CUs, wave 64, 64 GiB, 9.4",
            ),
        ] {
            let ran = project.run(&format!("capture {gpu} --out a.capture -- ./client")).exits(2);
            ran.says(seen)
                .says(hip)
                .says("all is well, and error 1 is hipErrorInvalidValue")
                .says("it loaded HIP, but");
        }
    }
}

#[test]
fn a_miopen_that_we_do_not_know_gets_its_own_keys_and_names() {
    let Some(project) = project() else { return };
    let row = capture(&project, "", "111111 222222").exits(0).row();
    let fields = ["output", "keys", "unstable_keys", "arch", "cus", "ended"]
        .map(|name| row[name].to_string());
    assert_eq!(fields.join(" "), r#""a.capture" 2 0 "gfx906:sramecc+:xnack-" 60 "finished""#);
    assert_eq!((project.run("jobs --json").rows().len(), project.litter()), (0, 0));

    project.run("prewarm a.capture --out out").exits(0).prints("2 compiled");
    assert_holds(&project, CACHE, &[111111, 222222]);
    Ran::of(&mut project.launched_by(&[
        "sh",
        "-c",
        "gzip <a.capture | \"$0\" prewarm - --system --out system",
    ]))
    .exits(0);
    assert_holds(&project, "system/gfx906.kdb", &[111111, 222222]);
    assert_eq!(project.run("prewarm a.capture --list").exits(0).rows().len(), 2);
    let shards = [1, 2]
        .map(|shard| project.run(&format!("prewarm a.capture --shard {shard}/2 --json")).exits(0));
    assert_eq!(shards.iter().map(|ran| ran.rows().len()).sum::<usize>(), 2);
    project
        .run("prewarm a.capture --arch gfx906:xnack+ --out other")
        .refuses(2, "was captured for gfx906:sramecc+:xnack-");
}

#[test]
#[ignore = "slow; CI runs it"]
fn slurm_builds_a_capture() {
    let Some(project) = project() else { return };
    let Some(slurm) = Slurm::start(&project) else { return };
    capture(&project, "", "111111 222222 333333").exits(0);
    let ran = Ran::of(
        &mut slurm.command(&format!("{PROGRAM} prewarm a.capture --slurm --shards 2 --out out")),
    );
    ran.exits(0).prints("3 from the store");
    assert_holds(&project, CACHE, &[111111, 222222, 333333]);
}

#[test]
fn keys_that_differ_between_runs_are_reported() {
    let Some(project) = project() else { return };
    let row = capture(&project, "", "111111 random").exits(0).says("1 key will miss").row();
    assert_eq!(
        (&row["unstable_keys"], &row["unstable"][0]["name"]),
        (&1.into(), &"random.s.o".into())
    );
    project.run("prewarm a.capture --out out").exits(0).says("differ from run to run: random.s");
}

#[test]
fn other_compiles_become_hits_under_run() {
    for project in Project::among([Comgr::V2_4, Comgr::V2_8, Comgr::Rocm7_2]) {
        project.write("k.hip", "extern \"C\" __global__ void k(int *out) { *out = 111111; }");
        project.write("t.hip", "template <int N> __global__ void t(int *out) { *out = N; }");
        let client = project.hiprtc_client();
        // hiprtc asks the runtime for the target.
        project.write("both", format!("{client} 1 k.hip && {client} 1 t.hip 'name=t<222222>'"));
        let ran = project
            .run("capture --gpu MI210 --out a.capture --json -- sh both")
            .exits(0)
            .says("_Z1tILi222222EEvPi");
        assert_eq!(
            (ran.row()["keys"].as_u64(), project.path("k.hip.co").exists()),
            (Some(0), false)
        );
        project.run("prewarm a.capture --out out --store new").exits(0).prints("stored, for `run`");

        // With writes allowed, a program gets real code, and here that comes from the store.
        let jobs = || project.run("cache stats --store new --json").row()["jobs"].clone();
        let before = jobs();
        project
            .run("capture --gpu MI210 --out b.capture --allow-writes --store new -- sh both")
            .exits(0);
        assert!(
            elf::stores(&project.read("k.hip.co"), 111111)
                && elf::stores(&project.read("t.hip.co"), 222222)
        );
        assert_eq!(jobs(), before);
    }
}

#[test]
fn a_link_of_placeholders_is_rebuilt_from_their_sources() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.write(
        "a.hip",
        "__device__ int f(); extern \"C\" __global__ void k(int *out) { *out = f(); }",
    );
    project.write("b.hip", "__device__ int f() { return 111111; }");
    let client = format!("{} 1 a.hip b.hip link=linked -fgpu-rdc", project.hiprtc_client());
    project.run(&format!("capture --gpu MI210 --out a.capture -- {client}")).exits(0);
    project.run("prewarm a.capture --out out").exits(0);
    project.write("b.hip", "#error no");
    project.run(&format!("capture --gpu MI210 --out a.capture -- {client}")).exits(0);
    project
        .run("prewarm a.capture --out out")
        .exits(2)
        .says("the result of a call that does not compile");
}

#[test]
#[ignore = "slow; CI runs it"]
fn it_stops_by_itself_and_keeps_what_it_has() {
    let Some(project) = project() else { return };
    for (options, ending) in [("--idle-limit 3", "idle"), ("--time-limit 4", "time-limit")] {
        let row = capture(&project, options, "111111 wait").exits(0).row();
        assert_eq!((&row["keys"], &row["ended"]), (&1.into(), &ending.into()));
    }
    let line = format!(
        "{PROGRAM} capture --gpu MI50 --out b.capture -- {} 222222 wait",
        project.unknown_miopen()
    );
    let mut capturing = spawn(project.plain(&line).process_group(0));
    let mut said = BufReader::new(capturing.stderr.take().unwrap()).lines();
    assert!(said.any(|line| line.unwrap() == "waiting"));
    kill_process_group(Pid::from_child(&capturing), Signal::INT).unwrap();
    Ran::from(capturing.wait_with_output().unwrap()).exits(0).prints("1 MIOpen kernel");
    project.run("prewarm a.capture b.capture --out out").exits(0);
    assert_holds(&project, CACHE, &[111111, 222222]);
    assert_eq!(project.litter(), 0);
}

#[test]
fn capturing_nothing_writes_no_file() {
    let Some(project) = project() else { return };
    let run = |line: &str| project.run(&format!("capture {line}"));
    run("--gpu MI50 --out a.capture -- true").refuses(2, "it never loaded libamdhip64");
    run("--gpu MI50 --out a.capture -- false").refuses(2, "the program failed (exit status: 1");
    run("--gpu MI50 --out a.capture -- missing").refuses(2, "cannot run missing");
    run("--gpu H100 --out a.capture -- true").refuses(2, "MI300A, MI250X");
    run("--arch gfx90a --out a.capture -- true").exits(2).says("--cus");
    project.write("train.py", "precious");
    run("--gpu MI50 --out train.py -- true").refuses(2, "would be overwritten");
    assert_eq!((project.path("a.capture").exists(), project.litter()), (false, 0));
}

#[test]
fn a_truncated_or_foreign_capture_is_refused() {
    let Some(project) = project() else { return };
    capture(&project, "--once", "111111").exits(0);
    let whole = project.read("a.capture");
    let newer = [b"comgr-sandbox capture 2", &whole[23..]].concat();
    for (bytes, said) in [
        (&whole[..whole.len() - 1], "truncated or damaged"),
        (&whole[..30], "truncated or damaged"),
        (&newer, "a newer comgr-sandbox"),
        (b"comgr-sandbox recording 1\n", "build --replay"),
        (b"\xd4\xc3\xb2\xa1 a packet capture", "is not a MIOpen log, a capture"),
    ] {
        project.write("b.capture", bytes);
        project.run("prewarm b.capture --out out").refuses(2, said);
    }
    assert!(!project.path("out").exists());
}

#[test]
fn another_compiler_is_refused_unless_allowed() {
    let Some((project, other)) = project().zip(Comgr::V2_8.installed()) else { return };
    capture(&project, "--once", "111111").exits(0);
    let line = format!("prewarm a.capture --out out --comgr {}", other.library().display());
    project.run(&line).exits(2).says("was captured with comgr 2.4").says("--allow-mismatch");
    assert!(!project.path("out").exists());
    project
        .run(&format!("{line} --allow-mismatch"))
        .exits(0)
        .says("warning: a.capture was captured with");
    assert_holds(&project, CACHE, &[111111]);
}
