//! `minimize` against C-Vise, with as many workers, on the preprocessed file.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{Case, Comgr, Project, Ran, installed_program};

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
        let seconds = ours["seconds"].as_f64().unwrap();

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

        let limit = std::env::var("CVISE_SECONDS").unwrap_or(format!("{:.0}", PATIENCE * seconds));
        let mut command = Command::new("timeout");
        command.arg(&limit).arg(&cvise).args(["--n", &workers, "--tidy", "./test.sh", "case.cpp"]);
        let ran = Ran::of(
            command.current_dir(project.path("peer")).env("TMPDIR", project.temporary_dir()),
        );
        assert!(ran.stderr.contains("INITIAL PASSES"), "{}{}", ran.stdout, ran.stderr);
        let [before, peers, own] = ["preprocessed", "peer/case.cpp", "out/reduced.hip"]
            .map(|file| project.read(file).len());
        println!(
            "{}, {before} bytes: {own} bytes ({} tokens, {} tests) in {seconds:.1} s; C-Vise: {peers} bytes after {limit} s",
            case.name, ours["tokens"], ours["tests"]
        );
    }
    Some(())
}
