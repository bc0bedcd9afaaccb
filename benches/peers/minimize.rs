//! `minimize` against C-Vise and llvm-reduce, with as many workers.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Instant;

use crate::support::{Case, Comgr, Project, Ran, corpus, installed_program};
use crate::{compare, seconds};

/// C-Vise needs a quarter of an hour for each case. It gets this many times as long as we took,
/// unless `CVISE_SECONDS` says how long.
const PATIENCE: f64 = 5.0;

pub fn against_cvise() -> Option<()> {
    let (cvise, _) = installed_program("cvise").zip(installed_program("clang-15"))?;
    let workers = std::thread::available_parallelism().unwrap().to_string();
    for case in Case::all().into_iter().filter(|case| case.name.starts_with("big-")) {
        let project = Project::without_store(Comgr::V2_4)?;
        let id = case.build(&project, "").id();
        let ours = project.run(&format!("minimize {id} --out out --json")).exits(0).row();
        let taken = ours["seconds"].as_f64().unwrap();

        case.build(&project, "--emit preprocessed -P -o preprocessed").exits(0);
        project.write("peer/case.cpp", project.read("preprocessed"));
        let clang = format!(
            "clang-15 -x hip --cuda-device-only -nogpuinc -nogpulib --offload-arch={} -O3 -std=c++17 \
             -Wno-everything -fno-crash-diagnostics -c -o /dev/null case.cpp",
            case.arch
        );
        let message =
            case.expect["2.4"].message.as_deref().and_then(|message| message.split(": ").nth(1));
        let death = message.unwrap_or("Segmentation fault");
        // The one error that is allowed comes from the back end, as part of a crash.
        let test = format!(
            "#!/bin/sh\nulimit -c 0; ulimit -v 4000000\nLLVM_DISABLE_SYMBOLIZATION=1 {clang} >log 2>&1\n\
             grep -q '{death}' log && ! grep '^case.cpp.*: error: ' log | grep -qv 'illegal SGPR'\n"
        );
        project.write("peer/test.sh", test);
        fs::set_permissions(project.path("peer/test.sh"), fs::Permissions::from_mode(0o755))
            .unwrap();

        let limit = std::env::var("CVISE_SECONDS").unwrap_or(format!("{:.0}", PATIENCE * taken));
        let mut command = Command::new("timeout");
        command.arg(&limit).arg(&cvise).args(["--n", &workers, "--tidy", "./test.sh", "case.cpp"]);
        let ran = Ran::of(
            command.current_dir(project.path("peer")).env("TMPDIR", project.temporary_dir()),
        );
        assert!(ran.stderr.contains("INITIAL PASSES"), "{}{}", ran.stdout, ran.stderr);
        let [before, peers, own] = ["preprocessed", "peer/case.cpp", "out/reduced.hip"]
            .map(|file| project.read(file).len());
        println!(
            "{}, {before} bytes: {own} bytes ({} tokens, {} tests) in {taken:.1} s; C-Vise: {peers} bytes after {limit} s",
            case.name, ours["tokens"], ours["tests"]
        );
    }
    Some(())
}

/// Our time includes the first compile, the report and the search for workarounds.
pub fn against_llvm_reduce() -> Option<()> {
    let project = Project::with(Comgr::V3_0).filter(|it| it.comgr.has_headers("rocprim"))?;
    let workers = std::thread::available_parallelism().unwrap();
    let asm = "Could not match memory address";
    for (file, options, message) in [
        ("reports/ir-chain-ballot.ll", "-mcpu=gfx908", "Cannot select"),
        ("reports/label-dropped.ll", "-mcpu=gfx90a -O0 -global-isel", "cannot select"),
        ("real-code/prim_reduce_asm.hip", "-mcpu=gfx906", asm),
        ("real-code/prim_sort_asm.hip", "-mcpu=gfx906", asm),
    ] {
        match file.ends_with(".ll") {
            true => project.write("k.ll", fs::read(corpus(file)).unwrap()),
            false => {
                _ = project
                    .run(&format!("build {} {options} --emit ir -o k.ll", corpus(file)))
                    .exits(0)
            }
        }
        let options = format!("-mtriple=amdgcn-amd-amdhsa {options}");
        let llc = format!("LLVM_DISABLE_SYMBOLIZATION=1 llc-21 {options} -o /dev/null \"$1\"");
        project.write(
            "test.sh",
            format!("#!/bin/sh\nulimit -c 0\n{llc} 2>&1 | grep -q '{message}'\n"),
        );
        fs::set_permissions(project.path("test.sh"), fs::Permissions::from_mode(0o755)).unwrap();
        let ours = format!("minimize k.ll {options} --retry --out out");
        let peer = format!("llvm-reduce-21 -j {workers} --test=./test.sh -o peer.ll k.ll");
        compare(file, "llvm-reduce", 3, |_| {
            let mut ours = project.command(&Vec::from_iter(ours.split(' ')));
            (seconds(&mut ours), seconds(&mut project.plain(&peer)))
        });
        let [before, own, peers] = ["k.ll", "out/reduced.ll", "peer.ll"].map(|name| {
            let text = project.text(name);
            let code =
                Vec::from_iter(text.lines().filter(|it| !it.is_empty() && !it.starts_with(';')));
            let instructions = code.iter().filter(|line| line.starts_with("  ")).count();
            format!(
                "{} lines ({instructions} instructions, {} bytes)",
                code.len(),
                code.concat().len()
            )
        });
        println!("  from {before} to {own}; llvm-reduce: {peers}");
    }
    Some(())
}

pub fn behind_a_slow_front_end() -> Option<()> {
    let project = Project::with(Comgr::V3_0).filter(|it| it.comgr.has_headers("rocprim"))?;
    let source = format!("{} --arch gfx906 -DMANY_TYPES", corpus("real-code/prim_sort_asm.hip"));
    let line = format!("build {source} --emit ir -o k.ll -Xclang -disable-llvm-passes");
    let front_end = seconds(&mut project.command(&Vec::from_iter(line.split(' '))));
    let started = Instant::now();
    let id = project.run(&format!("build {source} --json")).exits(3).id();
    let whole = started.elapsed().as_secs_f64();
    let ran = project.run(&format!("minimize {id} --time-limit 90 --json --out out")).exits(0);
    let note = ran.stderr.lines().find(|line| line.contains("reduced.ll")).unwrap();
    let lines = project.text("out/reduced.ll").lines().count();
    println!(
        "front end: {front_end:.1} s; to the crash: {whole:.0} s; {lines} lines of IR; {note}"
    );
    Some(())
}
