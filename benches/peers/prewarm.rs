//! Prewarming against MIOpen compiling for itself.

use crate::support::miopen::workload;
use crate::support::{Comgr, Project, Ran};
use crate::{compare, seconds};

pub fn against_jit() -> Option<()> {
    let (project, mixed) = (Project::without_store(Comgr::V3_0)?, workload("mixed.txt"));
    let jit = |cache: &str| project.rig(&["jit", cache, "gfx1030", &mixed]);
    project.write("mixed.log", Ran::of(jit("logged").env("MIOPEN_LOG_LEVEL", "6")).exits(0).stderr);
    compare("prewarm mixed.txt, empty store", "MIOpen compiling", 3, |round| {
        let (store, out) = (format!("store-{round}"), format!("out-{round}"));
        let ours = seconds(&mut project.command(&[
            "prewarm",
            "mixed.log",
            "--store",
            &store,
            "--out",
            &out,
        ]));
        (ours, seconds(&mut jit(&format!("jit-{round}"))))
    });
    Some(())
}
