//! The real MIOpen is the judge of a prewarmed cache.

use std::process::Command;

use crate::support::miopen::{GFX90A, read_cache, workload};
use crate::support::{Comgr, Project, Ran, elf};

fn miopen_compiles_nothing(name: &str, arch: &str, file: &str) {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let workload = workload(name);
    let jit = Ran::of(project.rig(&["jit", "jit", arch, &workload]).env("MIOPEN_LOG_LEVEL", "6"));
    project.write("train.log", jit.exits(0).stderr);

    let export = format!("export MIOPEN_CUSTOM_CACHE_DIR={}", project.absolute("user"));
    project.run("prewarm train.log --out user").exits(0).prints(&export);
    let [theirs, ours] = ["jit", "user"].map(|dir| read_cache(&project.path(dir).join(file)));
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()));
    for (key, object) in &theirs {
        assert!(elf::substance(object) == elf::substance(&ours[key]), "{key:?}");
    }
    Ran::of(&mut project.rig(&["stock", "user", arch, &workload]))
        .exits(0)
        .prints(", 0 failed calls");

    let rows =
        project.run(&format!("prewarm jit/{file} --system --out system --json")).exits(0).rows();
    assert!(rows.len() == theirs.len() && rows.iter().all(|row| row["cached"] == true));
    let (system, rig) =
        (project.absolute("system"), project.rig(&["stock", "empty", arch, &workload]));
    let mut read_only = Command::new("bwrap");
    read_only.args(["--dev-bind", "/", "/", "--ro-bind", &system, &system]);
    read_only.arg(rig.get_program()).args(rig.get_args()).current_dir(project.path(""));
    read_only.envs(rig.get_envs().map(|(name, value)| (name, value.unwrap())));
    Ran::of(&mut read_only).exits(1);
    Ran::of(read_only.env("MIOPEN_SYSTEM_DB_PATH", &system)).exits(0).prints(", 0 failed calls");
}

#[test]
#[ignore = "slow; CI runs it"]
fn mixed_on_gfx1030() {
    miopen_compiles_nothing("mixed.txt", "gfx1030", "gfx1030_36.ukdb");
}

#[test]
#[ignore = "slow; CI runs it"]
fn mixed_on_gfx90a() {
    miopen_compiles_nothing("mixed.txt", GFX90A, "gfx90a68.ukdb");
}

#[test]
#[ignore = "slow; CI runs it"]
fn resnet50_on_gfx1030() {
    miopen_compiles_nothing("resnet50.txt", "gfx1030", "gfx1030_36.ukdb");
}

#[test]
#[ignore = "slow; CI runs it"]
fn resnet50_on_gfx90a() {
    miopen_compiles_nothing("resnet50.txt", GFX90A, "gfx90a68.ukdb");
}

/// This MIOpen compiles by itself, so the recipe that is compared is its own.
fn miopen_7_2_makes_the_same(name: &str, arch: &str, file: &str) {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    let workload = workload(name);
    let jit = Ran::of(project.rig(&["jit", "jit", arch, &workload]).env("MIOPEN_LOG_LEVEL", "6"));
    project.write("train.log", jit.exits(0).stderr);
    project.run("prewarm train.log --out user").exits(0).says("those will miss");
    let [theirs, ours] = ["jit", "user"].map(|dir| read_cache(&project.path(dir).join(file)));
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()));
    for (key, object) in &theirs {
        assert!(elf::substance(object) == elf::substance(&ours[key]), "{key:?}");
    }

    Ran::of(&mut project.rig(&["jit", "user", arch, &workload])).exits(0);
    for key in read_cache(&project.path("user").join(file)).keys() {
        assert!(ours.contains_key(key) || key.1.contains("-DMIO_BN_N_ELEMENTS="), "{key:?}");
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn mixed_on_gfx90a_with_7_2() {
    miopen_7_2_makes_the_same("mixed.txt", GFX90A, "gfx90a68.ukdb");
}

#[test]
#[ignore = "slow; CI runs it"]
fn resnet50_on_gfx1030_with_7_2() {
    miopen_7_2_makes_the_same("resnet50.txt", "gfx1030", "gfx1030_36.ukdb");
}

#[test]
fn one_embedded_kernel_is_built_by_name() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let options = "-DMIOPEN_USE_FP32=1 -DLITE -DMIOPEN_READ_UNIT=4 -DMIOPEN_READ_TYPE=_FLOAT4 -DMIOPEN_NRN_OP_ID=3";
    project.run(&format!("build --miopen /usr MIOpenNeuron.cl {options}")).exits(0);
    assert!(
        elf::kernels(&project.read("MIOpenNeuron.hsaco")).contains(&"MIOpenActiveFwdLite".into())
    );
    project.run("build --miopen /usr MIOpenNeuron.cpp").exits(2).says("has no kernel of this name");
}
