//! `prewarm --slurm` through a real Slurm.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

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
#[ignore = "slow; CI runs it"]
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
#[ignore = "slow; CI runs it"]
fn the_submitter_signs_and_sends_what_the_nodes_compile() {
    let Some(project) = project_with_keys(6) else { return };
    let Some(slurm) = Slurm::start(&project) else { return };
    let team = format!("--remote team --trust {}", crate::remote_trust::keygen(&project, "ci.key"));
    Ran::of(&mut slurm.prewarm(&format!("a.log --shards 2 {team} --sign-key ci.key")))
        .exits(0)
        .says("6 kernels in 2 shards");
    let second =
        Ran::of(&mut slurm.prewarm(&format!("a.log --json --store other {team}"))).exits(0);
    assert!(
        !second.stderr.contains("submitted")
            && second.rows().iter().all(|row| row["cached"] == true)
    );
}

#[test]
#[ignore = "slow; CI runs it"]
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
#[ignore = "slow; CI runs it"]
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
        let array = slurm.array_in("PENDING");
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
#[ignore = "slow; CI runs it"]
fn a_refused_resubmission_leaves_the_living_shards_alone() {
    let Some(project) = project_with_keys(24) else { return };
    let Some(slurm) = Slurm::start(&project) else { return };
    let submitter = spawn(&mut slurm.prewarm("a.log --shards 2 -- --hold"));
    let array = slurm.array_in("PENDING");
    slurm.output("scontrol update PartitionName=all State=DRAIN");
    slurm.output(&format!("scancel {array}_1"));
    let refusals =
        || project.text("slurm/slurmctld.log").matches("partition not available").count();
    wait_for("many refusals", || (refusals() > 5).then_some(()));
    assert_eq!(slurm.array_in("PENDING"), array);

    slurm.output("scontrol update PartitionName=all State=UP");
    slurm.output(&format!("scontrol release {array}_2"));
    let is_new = |id: &String| *id != array;
    let second = wait_for("a second array", || Some(slurm.array_in("PENDING")).filter(is_new));
    slurm.output(&format!("scontrol release {second}"));
    let ran = Ran::from(submitter.wait_with_output().unwrap()).exits(0).prints("24 from the store");
    let ran = ran.says("will be submitted later").says("(JobHeldUser); `scontrol release`");
    assert!(!ran.stderr.contains("shard 2 was lost"), "{}", ran.stderr);
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_shard_that_slurm_requeues_and_holds_is_submitted_again() {
    let Some(project) = project_with_keys(24) else { return };
    let Some(slurm) = Slurm::start(&project) else { return };
    let submitter = spawn(&mut slurm.prewarm("a.log --shards 1"));
    shard_in_mid_run(&project);
    slurm.output(&format!("scontrol requeuehold {}_1", slurm.array_in("RUNNING")));
    let ran = Ran::from(submitter.wait_with_output().unwrap());
    ran.exits(0).says("shard 1 was lost").prints("24 from the store");
}

#[test]
#[ignore = "slow; CI runs it"]
fn what_slurm_will_not_run_is_named_with_its_remedy() {
    let Some(project) = project_with_keys(8) else { return };
    let settings = ["MaxArraySize=3", "PartitionName=DEFAULT MaxTime=5"];
    let Some(slurm) = Slurm::configured(&project, &settings) else { return };
    for (line, code, words) in [
        ("-- --time=10", 5, "(PartitionTimeLimit); give a shorter `-- --time"),
        ("--shards 50", 5, "give fewer --shards"),
        ("-- --quiet", 2, "--quiet cannot be used"),
    ] {
        Ran::of(&mut slurm.prewarm(&format!("a.log {line}"))).exits(code).says(words);
        assert_eq!(slurm.output("squeue --noheader"), "");
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn memory_is_requested_unless_the_user_does() {
    let Some(project) = project_with_keys(1) else { return };
    let Some(slurm) = Slurm::configured(&project, &["NodeName=DEFAULT RealMemory=9000"]) else {
        return;
    };
    for (more, memory) in [("", "MinMemoryCPU=2G"), ("--mem=3G", "MinMemoryNode=3G")] {
        let submitter = spawn(&mut slurm.prewarm(&format!("a.log -- --hold {more}")));
        let job = slurm.output(&format!("scontrol show job {}", slurm.array_in("PENDING")));
        send(submitter.id(), Signal::INT);
        Ran::from(submitter.wait_with_output().unwrap()).exits(130);
        assert!(job.contains(memory), "{job}");
    }
}

/// Several clusters need an accounting database, so a script before each command plays that part.
#[test]
#[ignore = "slow; CI runs it"]
fn every_command_goes_to_the_cluster_that_sbatch_chose_first() {
    let Some(project) = project_with_keys(1) else { return };
    let Some(slurm) = Slurm::start(&project) else { return };
    let script = format!(
        "#!/bin/bash\nname=${{0##*/}} cluster=none\n\
         for word; do [[ $word == --clusters=* ]] && cluster=${{word#*=}} || rest+=(\"$word\"); done\n\
         echo $name $cluster >>{}\n\
         said=$(/usr/bin/$name \"${{rest[@]}}\") || exit\n\
         [[ $name == sbatch ]] && echo \"$said;b\" || echo \"$said\"\n",
        project.absolute("calls")
    );
    for name in ["bin/sbatch", "bin/squeue", "bin/scancel"] {
        project.write(name, &script);
        fs::set_permissions(project.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = project.absolute("bin") + ":/usr/bin:/bin";
    let mut killed = spawn(slurm.prewarm("a.log -- --hold --clusters=a,b").env("PATH", &path));
    slurm.output(&format!("scancel {}", slurm.array_in("PENDING")));
    wait_for("a resubmission", || project.text("calls").contains("sbatch b").then_some(()));
    slurm.array_in("PENDING");
    killed.kill().and_then(|()| killed.wait()).unwrap();

    project.write("calls", "");
    Ran::of(slurm.prewarm("a.log -- --clusters=a,b").env("PATH", &path)).exits(0);
    let calls = project.text("calls");
    assert!(calls.contains("scancel b\nsbatch a,b\n") && !calls.contains("none"), "{calls}");
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_manuals_batch_script_works() {
    let Some(project) = Comgr::V3_0.installed().and(Project::with(Comgr::V2_8)) else { return };
    let Some(slurm) = Slurm::start(&project) else { return };
    let options = "-DMIOPEN_USE_FP32=1 -DMIOPEN_TYPE=float -DSUBTENSOR_OP_WITH_SCALAR=SUBTENSOR_OP_WITH_SCALAR_SET -DWORK_LENGTH_0=";
    let key = |power| {
        log_line("MIOpenSubTensorOpWithScalarKernel.cl", &format!("{options}{}", 1 << power))
    };
    project.write("train.log", LOG_HEAD.to_owned() + &(1..=6).map(key).collect::<String>());
    let miopen = Comgr::V3_0.beside("libMIOpen.so.1");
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
