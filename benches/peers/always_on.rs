//! What `env` costs, and what `run` saves MIOpen.

use std::fs;

use crate::support::miopen::{GFX90A, workload};
use crate::support::processes::children;
use crate::support::{Comgr, PROGRAM, Project};
use crate::{compare, seconds};

const RANKS: usize = 16;

/// Of the mappings whose names contain `file`, in kilobytes.
fn proportional_size(pid: u32, file: &str) -> u64 {
    let mut is_counted = false;
    let size = |line: &str| {
        if line.split(' ').next()?.contains('-') {
            is_counted = line.contains(file);
        }
        line.strip_prefix("Pss:")
            .filter(|_| is_counted)?
            .trim()
            .strip_suffix(" kB")?
            .parse::<u64>()
            .ok()
    };
    fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap().lines().filter_map(size).sum()
}

pub fn idle_ranks() -> Option<()> {
    let project = Project::without_store(Comgr::V2_8)?;
    let mut ranks = [(); RANKS].map(|()| project.session_with_env(""));
    for (number, rank) in ranks.iter_mut().enumerate() {
        rank.send(&format!(
            "{{judge(kernel(value), value) for value in range(111000 + {number}, 111064, 8)}}"
        ));
    }
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.reply(), "{'ok'}"));
    std::thread::sleep(std::time::Duration::from_secs(3));
    let server = project.server_pid();
    let ours: u64 =
        [server].into_iter().chain(children(server)).map(|pid| proportional_size(pid, "")).sum();
    // The audit copy also has a libc of its own, which is counted with the program's.
    let in_ranks: u64 = ranks
        .iter()
        .flat_map(|rank| {
            ["interposer", "/libc.so"].map(|file| proportional_size(rank.process.id(), file))
        })
        .sum();
    println!(
        "{RANKS} idle ranks under env: {} MB in the server and its fork server, {} MB in the ranks (PSS)",
        ours >> 10,
        in_ranks >> 10
    );
    project.run("server stop").exits(0);
    Some(())
}

pub fn start_up() -> Option<()> {
    let project = Project::without_store(Comgr::V2_8)?;
    let variables = project.run("env --json").exits(0).row()["variables"].clone();
    let set = || {
        variables
            .as_object()
            .unwrap()
            .iter()
            .filter_map(|(name, value)| Some((name, value.as_str()?)))
    };
    for line in ["true", "python3 -c pass"] {
        compare(&format!("`{line}` under env"), "without", 501, |_| {
            (seconds(project.plain(line).envs(set())), seconds(&mut project.plain(line)))
        });
    }
    Some(())
}

pub fn resnet50() -> Option<()> {
    let project = Project::without_store(Comgr::Rocm7_2)?;
    let time = |cache: String, wrapper: &[&str]| {
        let mut rig = project.rig(&["jit", &cache, GFX90A, &workload("resnet50.txt")]);
        seconds(rig.args(wrapper))
    };
    crate::prewarm::build_rig(&project);
    compare(
        "ResNet-50's second run under run, empty MIOpen cache",
        "MIOpen alone, cold",
        3,
        |round| {
            let store = format!("store-{round}");
            let wrapper = [PROGRAM, "run", "--store", &store, "--"];
            let cold = time(format!("cold-{round}"), &wrapper);
            let times =
                (time(format!("warm-{round}"), &wrapper), time(format!("alone-{round}"), &[]));
            println!("  first run {cold:.1} s, second {:.2} s, alone {:.1} s", times.0, times.1);
            times
        },
    );
    Some(())
}
