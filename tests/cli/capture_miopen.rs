//! The real MIOpen 7.2 is the judge of a cache that was built from a capture or from driver lines.

use std::fs::{self, File};

use crate::support::miopen::{Cache, GFX90A, workload};
use crate::support::{Comgr, Project, Ran, elf};

const SMALL: &str = "conv fp32 find 8 16 14 14 32 3 1 2 1 2\nsoftmax fp16 32 1000 1 1\n";

fn project() -> Option<Project> {
    Project::with(Comgr::Rocm7_2)
}

fn capture(project: &Project, options: &str, program: &str, workload: &str) -> Ran {
    let mut command =
        project.with_miopen(&format!("capture --out a.capture --json {options} -- {program}"));
    Ran::of(command.stdin(File::open(project.path(workload)).unwrap())).exits(0)
}

/// One number in some batch-norm keys is an address.
fn code_by_key(cache: Cache) -> Vec<(String, Vec<Vec<u8>>)> {
    let address = regex_lite::Regex::new(r"-DMIO_BN_N_ELEMENTS=\d{12,}").unwrap();
    let entry = |((name, args), object): ((String, String), Vec<u8>)| {
        (format!("{name} {}", address.replace(&args, "")), elf::substance(&object))
    };
    let mut entries = Vec::from_iter(cache.into_iter().map(entry));
    entries.sort();
    entries
}

#[track_caller]
fn assert_same(ours: Cache, theirs: Cache) {
    let [ours, theirs] = [ours, theirs].map(code_by_key);
    assert_eq!(
        Vec::from_iter(ours.iter().map(|it| &it.0)),
        Vec::from_iter(theirs.iter().map(|it| &it.0))
    );
    assert!(ours == theirs, "the code differs");
}

/// `text` is a workload of the rig's.
fn matches_miopens_own(text: &str, gpu: &str, arch: &str, file: &str) {
    let Some(project) = project() else { return };
    let is_convolution = |line: &&str| line.starts_with("conv");
    let (convolutions, others): (Vec<&str>, Vec<&str>) = text.lines().partition(is_convolution);
    project.write("all.txt", text);
    project.write("convolutions.txt", convolutions.join("\n"));
    let cache = |dir: &str| project.cache(&format!("{dir}/{file}"));
    Ran::of(&mut project.rig(&["jit", "jit", arch, "convolutions.txt"])).exits(0);
    let of_convolutions = cache("jit");
    let logged = Ran::of(
        project.rig(&["jit", "jit", arch, "all.txt"]).env("MIOPEN_ENABLE_LOGGING_CMD", "1"),
    );
    project.write("lines.log", logged.exits(0).stderr);

    let row = capture(&project, gpu, &project.drive(), "all.txt").says(", 0 failed calls").row();
    project.run("prewarm a.capture --out ours").exits(0);
    assert_same(cache("ours"), cache("jit"));
    let jit = cache("jit");
    assert_eq!(
        row["unstable_keys"],
        cache("ours").keys().filter(|key| !jit.contains_key(key)).count()
    );
    let stable = others.iter().filter(|line| !line.starts_with("bn")).chain(&convolutions);
    project.write("stable.txt", Vec::from_iter(stable.copied()).join("\n"));
    Ran::of(&mut project.rig(&["stock", "ours", arch, "stable.txt"]))
        .exits(0)
        .prints(", 0 failed calls");

    let ran = Ran::of(&mut project.with_miopen(&format!("prewarm lines.log {gpu} --out lines")));
    ran.exits(0).says("of other operations");
    assert_same(cache("lines"), of_convolutions);
    Ran::of(&mut project.rig(&["stock", "lines", arch, "convolutions.txt"]))
        .exits(0)
        .prints(", 0 failed calls");
}

fn rig_file(name: &str) -> String {
    fs::read_to_string(workload(name)).unwrap()
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_small_workload() {
    matches_miopens_own(SMALL, "--gpu MI210", GFX90A, "gfx90a68.ukdb");
}

#[test]
#[ignore = "slow; CI runs it"]
fn mixed_on_gfx90a() {
    matches_miopens_own(&rig_file("mixed.txt"), "--gpu MI210", GFX90A, "gfx90a68.ukdb");
}

#[test]
#[ignore = "slow; CI runs it"]
fn resnet50_on_gfx1100() {
    matches_miopens_own(
        &rig_file("resnet50.txt"),
        "--arch gfx1100 --cus 36",
        "gfx1100",
        "gfx1100_36.ukdb",
    );
}

#[test]
#[ignore = "slow; see scripts/soak"]
fn soak_the_other_two_pairs() {
    matches_miopens_own(&rig_file("resnet50.txt"), "--gpu MI210", GFX90A, "gfx90a68.ukdb");
    matches_miopens_own(
        &rig_file("mixed.txt"),
        "--arch gfx1100 --cus 36",
        "gfx1100",
        "gfx1100_36.ukdb",
    );
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_users_tuning_applies_and_their_caches_stay_clean() {
    let Some(project) = project() else { return };
    project.write("small.txt", SMALL);
    project.write("mine/db/tuned.udb.txt", "tuning");
    project.write("mine/db/old.ufdb.txt", "timings");
    project.write("mine/cache/empty", "");
    // A job script sets these after `capture` has.
    let script = format!(
        "scratch=$MIOPEN_USER_DB_PATH; export MIOPEN_USER_DB_PATH=$PWD/mine/db MIOPEN_DISABLE_CACHE=1 \
         MIOPEN_CUSTOM_CACHE_DIR=$PWD/mine/cache; env $1 {}; cat $scratch/tuned* $scratch/old*; true",
        project.drive()
    );
    project.write("job", script);
    let keys = |variable: &str| {
        let ran = capture(
            &project,
            "--gpu MI210 --allow-writes",
            &format!("sh job {variable}"),
            "small.txt",
        )
        .says("tuning");
        assert!(!ran.stderr.contains("timings"));
        ran.row()
    };
    let (all, fewer) = (keys(""), keys("MIOPEN_DEBUG_CONV_GEMM=0"));
    assert!(fewer["keys"].as_u64() < all["keys"].as_u64());
    assert_eq!(fewer["variables"]["MIOPEN_DEBUG_CONV_GEMM"], "0");
    let files = |dir| fs::read_dir(project.path(dir)).unwrap().count();
    assert_eq!((files("mine/db"), files("mine/cache")), (2, 1));
    assert_eq!(
        project
            .run("jobs --json")
            .rows()
            .iter()
            .filter(|it| it["action"] != "add-precompiled-headers")
            .count(),
        0
    );
}

#[test]
#[ignore = "slow; CI runs it"]
fn driver_lines_cover_other_batches_and_shapes() {
    let Some(project) = project() else { return };
    let keys = |lines: &str, options: &str| {
        project.write("lines.txt", lines);
        Ran::of(&mut project.with_miopen(&format!("prewarm lines.txt --list {options}")))
    };
    let line = |batch| {
        format!(
            "./bin/MIOpenDriver convfp16 -n {batch} -c 128 -H 28 -W 28 \\\n -k 128 -p 1 -q 1 -F 4\n"
        )
    };
    let listed = keys(&[1, 8, 32].map(line).concat(), "--gpu MI210").exits(0).stdout;
    assert_eq!(keys(&line(8), "--gpu MI210 --batch 1,32").exits(0).stdout, listed);
    assert!(keys(&line(8), "--gpu MI210").exits(0).stdout.len() < listed.len());

    let shapes = "conv -n 2 -c 8 -k 8 -m trans -u 2 -v 2 -Y 1 -X 1 -b 1\nconv -n 2 -c 4 -k 4 --spatial_dim 3 -I NDHWC -f NDHWC -O NDHWC\n\
        convint8 -n 2 -c 8\nconvbfp16 -c 8 -k 8 -g 8 -S 0\nconv -c 8 -k 8 -I NHWC -f NCHW\nMIOpenDriver poolfp16 -M 0\n";
    let ran = keys(shapes, "--gpu MI210,RX6800").exits(0).says("(1 poolfp16)");
    let ran = ran.says("MIOpen refuses 1 convolution: line 5 of lines.txt");
    ran.prints(r#""cus":104"#).prints(r#""cus":30"#);
    keys(&line(8), "").refuses(2, "give --gpu");
    keys("MIOpenDriver bnorm -n 1", "--gpu MI210").refuses(2, "(1 bnorm)");
}

#[test]
#[ignore = "slow; CI runs it"]
fn driver_lines_are_read_as_people_post_them() {
    let Some(project) = project() else { return };
    let shape = "-n 4 -c 24 -H 56 -W 56 -k 48 -y 3 -x 3 -p 1 -q 1 -F 1 -t 1";
    let list = |text: String, options: &str| {
        project.write("lines", text);
        project.with_miopen(&format!("prewarm lines --gpu MI300X --list {options}"))
    };
    let keys = |text, options| Ran::of(&mut list(text, options)).exits(0);
    let plain = format!("MIOpenDriver convfp16 {shape}\n");
    let wanted = keys(plain.clone(), "").stdout;
    for (text, said) in [
        (
            format!("{plain}MIOpenDriver ${{TYPE}} {shape}\nMIOpenDriver $TYPE -n 1\n"),
            "leaving out 2",
        ),
        (
            format!(
                "MIOpen(HIP): Command [LogCmdConvolution] MIOpenDriver.exe convfp16 {shape} -M 0\r\n"
            ),
            "",
        ),
        (
            format!("$ROCM/bin/MIOpenDriver convfp16 {shape} ${{EXTRA}}\n"),
            "variables are not expanded",
        ),
    ] {
        assert_eq!(keys(text, "").says(said).stdout, wanted);
    }

    let ran = Ran::of(list(plain.clone(), "").env_remove("MIOPEN_DEBUG_GCN_ASM_KERNELS"));
    ran.says("without its assembly kernels").says("MIOPEN_DEBUG_GCN_ASM_KERNELS=0");
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_search_adds_the_kernels_that_tuning_tries() {
    let Some(project) = project() else { return };
    let count = |flag: &str, option: &str, mode: &str| {
        project.write("lines", format!("conv -n 4 -c 16 -H 14 -W 14 -k 16 -y 3 -x 3 -F 1 {flag}"));
        let mut command =
            project.with_miopen(&format!("prewarm lines --gpu MI210 --list {option}"));
        Ran::of(command.env("MIOPEN_FIND_MODE", mode)).exits(0).rows().len()
    };
    let searched = count("-s 1", "", "NORMAL");
    assert!(searched > 4 * count("", "", "NORMAL"), "{searched}");
    assert_eq!(count("", "--search", "DYNAMIC_HYBRID"), searched);
    assert_eq!(count("--tuning_policy 4", "", "NORMAL"), searched);
}
