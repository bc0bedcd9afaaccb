//! Capturing and prewarming against MIOpen compiling for itself.

use std::fs::File;

use crate::support::miopen::{GFX90A, batch_norms, workload};
use crate::support::{Comgr, PROGRAM, Project, Ran};
use crate::{compare, seconds};

pub fn mixed() -> Option<()> {
    against_jit(Comgr::V3_0, "mixed.txt", "gfx1030")
}

pub fn resnet50() -> Option<()> {
    against_jit(Comgr::Rocm7_2, "resnet50.txt", GFX90A)
}

pub fn new_batch_norms() -> Option<()> {
    let project = Project::without_store(Comgr::Rocm7_2)?;
    project.write("bn.txt", batch_norms(20));
    build_rig(&project);
    let time = |cache: String, wrapper: &[&str]| {
        seconds(project.rig(&["jit", &cache, "gfx1100", "bn.txt"]).args(wrapper))
    };
    compare("20 new batch-norm shapes under run, empty store", "no sandbox", 5, |round| {
        let wrapper = [PROGRAM, "run", "--store", &format!("store-{round}"), "--"];
        (time(format!("ours-{round}"), &wrapper), time(format!("alone-{round}"), &[]))
    });
    Some(())
}

/// The rig builds itself when it first runs.
pub fn build_rig(project: &Project) {
    project.write("empty.txt", "");
    Ran::of(&mut project.rig(&["jit", "unused", GFX90A, "empty.txt"])).exits(0);
}

fn against_jit(comgr: Comgr, name: &str, gpu: &str) -> Option<()> {
    let (project, file) = (Project::without_store(comgr)?, workload(name));
    let jit = |cache: &str| project.rig(&["jit", cache, gpu, &file]);
    project.write("a.log", Ran::of(jit("logged").env("MIOPEN_LOG_LEVEL", "6")).exits(0).stderr);
    compare(&format!("prewarm {name}, empty store"), "MIOpen compiling", 5, |round| {
        let ours = format!("prewarm a.log --store store-{round} --out out-{round}");
        (
            seconds(&mut project.command(&Vec::from_iter(ours.split(' ')))),
            seconds(&mut jit(&format!("jit-{round}"))),
        )
    });
    Some(())
}

pub fn capture() -> Option<()> {
    let project = Project::without_store(Comgr::Rocm7_2)?;
    let line = format!("capture --gpu MI210 --out a.capture -- {}", project.drive());
    build_rig(&project);
    for name in ["mixed.txt", "resnet50.txt"] {
        let file = workload(name);
        compare(&format!("capture {name}"), "MIOpen compiling", 3, |round| {
            let ours = seconds(project.with_miopen(&line).stdin(File::open(&file).unwrap()));
            (ours, seconds(&mut project.rig(&["jit", &format!("{name}-{round}"), GFX90A, &file])))
        });
    }
    Some(())
}
