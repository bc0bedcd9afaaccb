//! `--shard` takes a stable share.

use std::collections::BTreeSet;

use crate::support::tree::{LOG_HEAD, log_line};
use crate::support::{Comgr, Project, Ran};

fn column(ran: Ran, field: &str) -> BTreeSet<String> {
    ran.exits(0).rows().iter().map(|row| row[field].as_str().unwrap().into()).collect()
}

#[test]
fn builds_shards_cover_the_files_once_in_any_order() {
    let Some(project) = Project::any() else { return };
    let mut files: Vec<String> = (0..12).map(|number| format!("k{number}.hip")).collect();
    // The last two are alike.
    files.iter().zip(0..).for_each(|(file, number)| {
        project.kernel(file, &format!("#define VALUE {}", 10.min(number)))
    });
    let share = |files: &[String], shard| {
        column(project.build(&format!("{} --shard {shard}/3", files.join(" "))), "source")
    };
    let shares = [1, 2, 3].map(|shard| share(&files, shard));
    assert_eq!(
        (shares.iter().flatten().count(), BTreeSet::from_iter(shares.iter().flatten()).len()),
        (12, 12)
    );
    assert!(
        shares.iter().all(
            |share| !share.is_empty() && share.contains("k10.hip") == share.contains("k11.hip")
        )
    );
    files.reverse();
    assert_eq!(share(&files, 2), shares[1]);
    for bad in ["0/3", "4/3", "1", "1/0"] {
        project.build(&format!("k0.hip --shard {bad}")).refuses(2, "I from 1 to N");
    }
}

#[test]
fn prewarms_shards_keep_twins_together_and_merge_through_bundles() {
    let Some(project) = Project::with(Comgr::V2_4).map(Project::with_tree) else { return };
    let twins = |value| {
        ["", " -DUNUSED"]
            .map(|more| log_line("fill.s", &format!("-Wa,-defsym,VALUE={value}{more}")))
            .concat()
    };
    project.write("a.log", LOG_HEAD.to_owned() + &(1..=8).map(twins).collect::<String>());
    for shard in 1..=2 {
        let line = format!("prewarm a.log --miopen tree --shard {shard}/2 --store s{shard} --json");
        let keys = column(project.run(&line), "args");
        assert!(
            !keys.is_empty()
                && keys.iter().filter(|key| key.contains("UNUSED")).count() * 2 == keys.len()
        );
        assert_eq!(column(project.run(&format!("{line} --list")), "args"), keys);
        project.run(&format!("cache export {shard}.bundle --store s{shard}")).exits(0);
    }
    project.run("cache import 1.bundle 2.bundle").exits(0);
    project.prewarm("a.log").exits(0).prints(": 16 from the store");

    std::fs::create_dir(project.path("nfs")).unwrap();
    let mut shared = project.command(&["prewarm", "a.log", "--miopen", "tree", "--out", "nfs"]);
    Ran::of(shared.env("LD_PRELOAD", project.pretend_nfs()).args(["--shard", "1/2"]))
        .exits(0)
        .prints("nfs/shard-1-of-2/gfx90a68.ukdb");
}
