//! `capture` with the real HIP runtimes and hiprtc, and what `prewarm` makes of its file.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::processes::spawn;
use crate::support::slurm::Slurm;
use crate::support::{Comgr, PROGRAM, Project, Ran, elf};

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
fn a_miopen_that_we_do_not_know_gets_its_own_keys_and_names() {
    let Some(project) = project() else { return };
    let row = capture(&project, "", "111111 222222").exits(0).row();
    let fields = ["output", "keys", "unstable_keys", "arch", "cus", "ended"]
        .map(|name| row[name].to_string());
    assert_eq!(fields.join(" "), r#""a.capture" 2 0 "gfx906:sramecc+:xnack-" 60 "finished""#);
    assert_eq!(project.litter(), 0);

    project.run("prewarm a.capture").refuses(2, "give --out");
    project.run("prewarm a.capture --out out --store new").exits(0).prints("2 compiled");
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
        project.run("prewarm a.capture --list").exits(0).says("not the capture's 2 other compiles");
        project.run("prewarm a.capture --dry-run --store new").exits(1).prints("lacks 2 of 2");
        let ran = project.run("prewarm a.capture --store new").exits(0).prints("stored, for `run`");
        assert!(!ran.stderr.contains("MIOpen"), "{}", ran.stderr);
        project.run("prewarm a.capture --dry-run --store new").exits(0).prints("lacks 0 of 2");

        // With writes allowed, the program saves its code, which comes from the store.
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
fn a_link_is_rebuilt_from_the_sources_of_its_inputs() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.write(
        "a.hip",
        "__device__ int f(); extern \"C\" __global__ void k(int *out) { *out = f(); }",
    );
    project.write("b.hip", "__device__ int f() { return 111111; }");
    let client = format!("{} 1 a.hip b.hip link=linked -fgpu-rdc", project.hiprtc_client());
    project.run(&format!("capture --gpu MI210 --out a.capture -- {client}")).exits(0);
    project.run("prewarm a.capture --store new").exits(0);
    // hiprtc cannot link without a device.
    let jobs = || project.run("jobs --store new --json").rows().len();
    let before = jobs();
    project
        .run(&format!("capture --gpu MI210 -o b.capture --allow-writes --store new -- {client}"))
        .exits(0);
    assert_eq!(jobs(), before);
    assert!(elf::stores(&project.read("linked"), 111111));
}

#[test]
fn only_miopen_itself_gets_a_placeholder() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.write("k.hip", "extern \"C\" __global__ void k(int *out) { *out = 111111; }");
    // A pipe is a way out that no confinement closes.
    let compile = format!("{} 1 k.hip -DMIOPEN_USE_FP32=1", project.hiprtc_client());
    project.write("train", format!("{compile} >/dev/null && base64 k.hip.co >&2"));
    for option in ["--once", "--allow-writes"] {
        let script = format!(
            "\"$0\" capture {option} --gpu MI210 -o a.capture -- sh train 2>&1 >/dev/null | grep -v ' ' | base64 -d >kept"
        );
        Ran::of(&mut project.launched_by(&["sh", "-c", &script])).exits(0);
        assert!(elf::stores(&project.read("kept"), 111111), "{option}");
    }
}

#[test]
fn the_compiler_sees_the_headers_that_the_program_wrote() {
    let Some(project) = Project::with(Comgr::V2_8).filter(|it| it.mounting("").is_some()) else {
        return;
    };
    project.write("old.h", "#error the program replaces this");
    project.write("first/gone.h", "#error the program removes this");
    project.write("gone.h", "");
    let includes =
        ["old.h", "gone.h", "made/made.h", "temporary.h"].map(|it| format!("#include <{it}>\n"));
    project.write(
        "k.hip",
        includes.concat() + "extern \"C\" __global__ void k(int *out) { *out = A + B + C; }",
    );
    let client = project.hiprtc_client();
    let script = format!(
        "set -e; echo '#define A 100000' >old.h; rm -f first/gone.h; mkdir made; echo '#define B 11000' >made/made.h
        echo '#define C 111' >$TMPDIR/temporary.h; cp k.hip made; cd made
        {client} 1 k.hip -I../first -I$PWD/.. -I$TMPDIR --save-temps; od -An -v -tx1 k.hip.co | tr -d ' \\n' | grep -q 07b20100"
    );
    project.write("train", script);
    project.run("capture --strict --gpu MI210 --out a.capture -- sh train").exits(0);
    assert!(project.text("old.h").contains("#error") && !project.path("made").exists());
    project.run("prewarm a.capture --store other --dry-run").exits(1).prints("lacks 1 of 1");
    project.run("prewarm a.capture --store other").exits(0).prints("1 of 1 other compile stored");
    project.run("prewarm a.capture --store other --dry-run").exits(0).prints("lacks 0 of 1");

    // What was compiled for the program's files is no hit for the real ones.
    project.write("train", format!("echo >$TMPDIR/temporary.h; mkdir made; cp k.hip made; cd made; {client} 1 k.hip -I../first -I$PWD/.. -I$TMPDIR"));
    assert_ne!(project.under_run("", "sh train").code, 0);
}

#[test]
fn a_compile_that_the_program_saw_rejected_does_not_fail_prewarm() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.write("probe.hip", "#error not supported");
    project.kernel("k.hip", "#define VALUE 1");
    project.write("train", format!("{0} 1 probe.hip || {0} 1 k.hip", project.hiprtc_client()));
    project.run("capture --strict --gpu MI210 --out a.capture -- sh train").exits(0);
    project.run("prewarm a.capture --store other").exits(0).prints("1 of 1 other compile stored");
}

#[test]
fn strict_wants_a_successful_end() {
    let Some(project) = project() else { return };
    project.write("train", format!("{} 111111; exit $1", project.unknown_miopen()));
    let capture = |rest| project.run(&format!("capture --gpu MI50 --once --out a.capture {rest}"));
    capture("--strict -- sh train 3".into()).refuses(1, "exit status: 3");
    capture(format!("--strict --idle-limit 2 -- {} 111111 wait", project.unknown_miopen()))
        .exits(1)
        .says("--idle-limit");
    assert!(!project.path("a.capture").exists());
    capture("-- sh train 3".into()).exits(0).says("may be incomplete");
    capture("--strict -- sh train 0".into()).exits(0).prints("1 MIOpen kernel");
}

#[test]
fn a_dry_run_tells_whether_the_cache_is_complete() {
    let Some(project) = project() else { return };
    let dry_run =
        |options| project.run(&format!("prewarm a.capture --dry-run --store new {options}"));
    capture(&project, "", "111111 random").exits(0);
    dry_run("--out out").exits(1).prints("out lacks 1 of 2 kernels");
    assert!(
        !project.path("out").exists() && project.run("jobs --json --store new").rows().is_empty()
    );
    project.run("prewarm a.capture --out out").exits(0);
    capture(&project, "", "111111 random").exits(0);
    dry_run("--out out").exits(0);
    dry_run("--out out --system").exits(1);
    capture(&project, "", "111111 222222").exits(0);
    assert_eq!(dry_run("--out out --json").exits(1).row()["args"], "222222 -mcpu=gfx906");

    let cache = rusqlite::Connection::open(project.path(CACHE)).unwrap();
    cache.execute("UPDATE kern_db SET kernel_hash = 'damaged'", []).unwrap();
    dry_run("--out out").exits(1).prints("lacks 2 of 2");
}

#[test]
fn a_library_that_has_changed_is_named() {
    let Some(project) = project() else { return };
    let library =
        project.cc("static_tls.c", "rocm/lib/libextra.so", &["-shared", "-fPIC", "-DSIZE=1"]);
    let comgr = project.wrapped_comgr(&[&library]);
    let program =
        project.unknown_miopen().replace(project.comgr.library().to_str().unwrap(), &comgr);
    project.run(&format!("capture --once --gpu MI50 --out a.capture -- {program} 111111")).exits(0);
    project.write("rocm/lib/libextra.so", [project.read(&library), vec![0]].concat());
    let ran = project.run(&format!("prewarm a.capture --out out --comgr {comgr}")).exits(2);
    assert!(!ran.says("another build of libextra than").stderr.contains("--comgr"));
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
