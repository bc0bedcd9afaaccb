//! A second machine with a team's store, against MIOpen compiling for itself.

use std::time::Duration;

use crate::support::miopen::{GFX90A, workload};
use crate::support::servers::{Proxy, Server};
use crate::support::{Comgr, PROGRAM, Project, Ran};
use crate::{compare, seconds};

const DELAY: Duration = Duration::from_millis(20);
const ROUNDS: usize = 3;

pub fn resnet50() -> Option<()> {
    let (project, file) = (Project::without_store(Comgr::Rocm7_2)?, workload("resnet50.txt"));
    let cold = |name: String| seconds(&mut project.rig(&["jit", &name, GFX90A, &file]));
    // This builds the rig.
    project.write("empty.txt", "");
    Ran::of(&mut project.rig(&["jit", "unused", GFX90A, "empty.txt"])).exits(0);
    Ran::of(&mut project.rig_under_run("empty.txt", &[PROGRAM.into()], "")).exits(0);
    for (server, kind) in Server::each().zip(["nginx", "S3"]) {
        let proxy = Proxy::to(&server, DELAY);
        let timed = |program: &[String], options: &str| {
            let options = format!("--remote {} {options}", server.url_at(proxy.port));
            seconds(server.serve(&mut project.rig_under_run(&file, program, &options)))
        };
        let colds = Vec::from_iter((0..ROUNDS).map(|round| cold(format!("{kind}-{round}-cache"))));
        compare(&format!("{kind}, the first machine"), "MIOpen compiling", 1, |round| {
            (timed(&[PROGRAM.into()], &format!("--store first-{kind}")), colds[round])
        });
        for (path, moves_rocm) in [("the same path", false), ("another path", true)] {
            compare(&format!("{kind}, ROCm at {path}"), "MIOpen compiling", ROUNDS, |round| {
                let machine =
                    project.other_machine(&format!("{kind}-{moves_rocm}-{round}"), moves_rocm);
                (timed(&machine, ""), colds[round])
            });
        }
    }
    Some(())
}
