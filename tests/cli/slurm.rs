//! `prewarm --slurm` through a real Slurm.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::Signal;

use crate::support::processes::{send, spawn, wait_for};
use crate::support::slurm::Slurm;
use crate::support::tree::{LOG_HEAD, log_line};
use crate::support::{Comgr, PROGRAM, Project, Ran, elf, shell_blocks};

const WORK: &str = "out/.comgr-sandbox-slurm";

fn project_with_keys(count: u32) -> Option<Project> {
    let project = Project::with(Comgr::V2_4)?.with_tree();
    let keys: String = (0..count)
        .map(|number| log_line("fill.cl", &format!("-DVALUE={}", 111_000 + number)))
        .collect();
    project.write("a.log", LOG_HEAD.to_owned() + &keys);
    Some(project)
}

/// One that has ended a kernel, and has more to do.
fn shard_in_mid_run(project: &Project) -> u32 {
    let is_under_way = |shard: &u32| {
        fs::read_to_string(project.path(format!("{WORK}/shard-{shard}.progress")))
            .is_ok_and(|text| text == "1\n")
    };
    wait_for("a shard to begin", || (1..=4).find(is_under_way))
}

#[test]
fn four_shards_of_which_one_is_killed_give_what_one_machine_does() {
    let Some(project) = project_with_keys(40) else { return };
    let Some(slurm) = Slurm::start(&project) else { return };
    project.write("tree/src/kernels/bad.cl", "#pragma clang __debug parser_crash\n");
    project.write("b.log", log_line("bad.cl", ""));
    let submitter =
        spawn(&mut slurm.prewarm("a.log b.log --shards 4 --json -- --time=10 --export=NONE"));
    let shard = shard_in_mid_run(&project);
    let array = slurm.output("squeue --noheader --format=%F");
    slurm.output(&format!("scancel {}_{shard}", array.lines().next().unwrap()));
    let ran =
        Ran::from(submitter.wait_with_output().unwrap()).exits(3).says("41 kernels in 4 shards");
    let rows = ran.says(&format!("shard {shard} was lost (CANCELLED)")).rows();
    assert!(
        rows.len() == 41 && rows.iter().all(|row| row["cached"] == true),
        "the submitter compiles nothing"
    );
    assert_eq!(project.run("crashes --json").row()["source"], "bad.cl");
    assert_eq!((project.path(WORK).exists(), project.litter()), (false, 0));

    project.run("prewarm a.log b.log --miopen tree --out local --store other").exits(3);
    let code = |file| {
        Vec::from_iter(
            project.cache(file).into_iter().map(|(key, object)| (key, elf::substance(&object))),
        )
    };
    assert!(
        code("out/gfx90a68.ukdb").len() == 40
            && code("out/gfx90a68.ukdb") == code("local/gfx90a68.ukdb")
    );
}

#[test]
fn ctrl_c_cancels_the_array_and_the_next_run_resumes() {
    let Some(project) = project_with_keys(24) else { return };
    let Some(slurm) = Slurm::start(&project) else { return };
    let submitter = spawn(&mut slurm.prewarm("a.log --shards 2"));
    shard_in_mid_run(&project);
    Ran::of(&mut slurm.prewarm("a.log")).refuses(2, "another prewarm --slurm");
    send(submitter.id(), Signal::INT);
    Ran::from(submitter.wait_with_output().unwrap()).exits(130).says("the job array is cancelled");
    wait_for("an empty queue", || slurm.output("squeue --noheader").is_empty().then_some(()));
    assert!(slurm.output("squeue --noheader --states=all --format=%T").contains("CANCELLED"));

    let resumed = Ran::of(&mut slurm.prewarm("a.log")).exits(0).prints("holds 24 kernels");
    assert!(!resumed.says("submitted job array").stderr.contains(": 24 kernels in"));
    assert!(!Ran::of(&mut slurm.prewarm("a.log")).exits(0).stderr.contains("submitted"));
}

#[test]
fn a_node_with_another_toolchain_refuses_and_sbatchs_errors_are_told() {
    let Some(project) = project_with_keys(1) else { return };
    let Some(slurm) = Slurm::start(&project) else { return };
    let mut library = fs::read(project.comgr.library()).unwrap();
    project.write("libamd_comgr.so", &library);
    library.push(0);
    for (file, content, words) in [
        ("libamd_comgr.so", &library[..], "its comgr"),
        ("tree/src/kernels/fill.cl", b"\n", "its MIOpen"),
    ] {
        let submitter = spawn(&mut slurm.prewarm("a.log --comgr libamd_comgr.so -- --hold"));
        let held = || {
            slurm
                .output("squeue --noheader --states=PENDING --format=%F")
                .lines()
                .next()
                .map(String::from)
        };
        let array = wait_for("the array", held);
        project.write("draft", content);
        fs::rename(project.path("draft"), project.path(file)).unwrap();
        slurm.output(&format!("scontrol release {array}"));
        Ran::from(submitter.wait_with_output().unwrap())
            .exits(5)
            .says(&format!("refused by localhost: {words}"));
    }
    Ran::of(&mut slurm.prewarm("a.log -- --partition=none"))
        .exits(5)
        .says("sbatch failed")
        .says("nvalid partition");
    Ran::of(&mut slurm.prewarm("a.log -- --array=1-9")).exits(2).says("see --shards");
    let mut hopeless = slurm.prewarm("a.log -- --export=COMGR_SANDBOX_MAX_SIZE=much");
    Ran::of(&mut hopeless).exits(5).says("lost 3 times").says("COMGR_SANDBOX_MAX_SIZE");
}

#[test]
fn the_manuals_batch_script_works() {
    let Some(project) = Comgr::V3_0.installed().and(Project::with(Comgr::V2_8)) else { return };
    let Some(slurm) = Slurm::start(&project) else { return };
    let options = "-DMIOPEN_USE_FP32=1 -DMIOPEN_TYPE=float -DSUBTENSOR_OP_WITH_SCALAR=SUBTENSOR_OP_WITH_SCALAR_SET -DWORK_LENGTH_0=";
    let key = |power| {
        log_line("MIOpenSubTensorOpWithScalarKernel.cl", &format!("{options}{}", 1 << power))
    };
    project.write("train.log", LOG_HEAD.to_owned() + &(1..=6).map(key).collect::<String>());
    let miopen = Comgr::in_sid(&Comgr::V3_0.library().with_file_name("libMIOpen.so.1"));
    symlink(miopen, project.path("libMIOpen.so")).unwrap();
    symlink(PROGRAM, project.path("comgr-sandbox")).unwrap();
    let blocks = shell_blocks("docs/clusters.md");
    project.write("array.sh", &blocks[1]);
    project.write(
        "all.sh",
        format!("export PATH=$PWD:$PATH ROCM_PATH=$PWD\nsbatch --wait array.sh\n{}", blocks[2]),
    );
    Ran::of(&mut slurm.command("sh -e all.sh")).exits(0).prints(": 6 from the store");
}
