//! Many jobs from many processes, while some of everything is killed. `scripts/soak` runs it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::processes::{children, spawn, wait_for};
use crate::support::{Comgr, KERNEL, Project, Ran, elf::stores};

const JOBS: usize = 10_000;
const PROCESSES: u8 = 16;
const FILES: u32 = 10;
/// With the header's few values, about half of the jobs have been seen before.
const VARIANTS: u32 = 500;

/// A file's extension and text, and the outcome that it must have. A good one stores `BASE + own`.
fn job(kind: u32, own: u32) -> (&'static str, String, &'static str) {
    let start = format!("#include \"base.h\"\n#define VALUE (BASE + {own})\n");
    match kind {
        0 => ("hip", start + "#pragma clang __debug parser_crash\n", "crash"),
        1 => ("hip", start + "not C++;\n", "error"),
        2..=4 => ("cl", start + "kernel void k(global int *out) { *out = VALUE; }\n", "ok"),
        5..=8 => ("S", start + ".text\n.long VALUE\n", "ok"),
        _ => ("hip", start + KERNEL, "ok"),
    }
}

#[derive(Default)]
struct Tally {
    counts: BTreeMap<String, usize>,
    acknowledged: BTreeSet<String>,
}

struct Client<'a> {
    project: &'a Project,
    dir: String,
    random: TestRng,
    tally: Tally,
}

impl Client<'_> {
    fn below(&mut self, bound: u32) -> u32 {
        self.random.next_u32() % bound
    }

    fn count(&mut self, what: &str) {
        *self.tally.counts.entry(what.into()).or_default() += 1;
    }

    /// Returns how many jobs were answered.
    fn build(&mut self) -> usize {
        let base = 100_000 * (1 + self.below(2));
        let _ = fs::remove_dir_all(self.project.path(&self.dir));
        self.project.write(format!("{}/base.h", self.dir), format!("#define BASE {base}\n"));
        let mut expected = BTreeMap::new();
        for _ in 0..FILES {
            let (kind, own) = (self.below(16), self.below(VARIANTS));
            let (extension, text, outcome) = job(kind, own);
            let name = format!("k{kind}-{own}.{extension}");
            self.project.write(format!("{}/{name}", self.dir), text);
            expected.insert(name, (outcome, base + own));
        }
        let mut command = self.project.command(&[
            "build",
            "-nogpuinc",
            "--arch",
            "gfx90a",
            "--json",
            "-j2",
            "-o",
            "out/",
        ]);
        let tool = spawn(command.args(expected.keys()).current_dir(self.project.path(&self.dir)));
        let has_killed = self.below(3) == 0 && self.kill_one_of(tool.id());
        let ran = Ran::from(tool.wait_with_output().unwrap());

        // A line is whole once its end has been written.
        let lines = ran.stdout.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let rows = lines
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|row| row["outcome"] != "killed");
        let rows: Vec<Value> = rows.collect();
        assert!(has_killed || rows.len() == expected.len(), "{}", ran.stderr);
        for row in &rows {
            let outcome = expected[row["source"].as_str().unwrap()].0;
            assert_eq!(row["outcome"], outcome, "{row}\n{}", ran.stderr);
            assert_eq!(
                row["output"].as_str().is_some_and(|it| self
                    .project
                    .path(&self.dir)
                    .join(it)
                    .exists()),
                outcome == "ok"
            );
            self.count(if row["cached"] == true { "hits" } else { outcome });
            self.tally.acknowledged.insert(row["id"].as_str().unwrap().into());
        }
        // Acknowledged or not, every file there must be a right and whole object.
        for entry in fs::read_dir(self.project.path(&self.dir).join("out")).into_iter().flatten() {
            let path = entry.unwrap().path();
            let stem = format!("{}.", path.file_stem().unwrap().display());
            let (_, (_, value)) =
                expected.iter().find(|(name, _)| name.starts_with(&stem)).expect(&stem);
            assert!(stores(&fs::read(&path).unwrap(), *value), "{path:?}");
        }
        rows.len()
    }

    /// Ends the tool, its fork server or a worker, at any moment of its life.
    fn kill_one_of(&mut self, tool: u32) -> bool {
        std::thread::sleep(Duration::from_millis(self.below(1_500).into()));
        let depth = self.below(3) as usize;
        let victim = (0..depth).try_fold(tool, |parent, _| children(parent).pop());
        let is_killed = victim.is_some_and(|pid| {
            kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).is_ok()
        });
        if is_killed {
            self.count(["supervisors killed", "servers killed", "workers killed"][depth]);
        }
        is_killed
    }
}

#[test]
#[ignore = "takes minutes; see scripts/soak"]
fn nothing_is_wrong_lost_or_left_behind() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let seed: u8 = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (answered, started) = (AtomicUsize::new(0), Instant::now());
    let run = |number: u8| {
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed, number].repeat(16));
        let mut client = Client {
            project: &project,
            dir: format!("client-{number}"),
            random,
            tally: Tally::default(),
        };
        while answered.load(Ordering::Relaxed) < JOBS {
            answered.fetch_add(client.build(), Ordering::Relaxed);
        }
        client.tally
    };
    let mut total = Tally::default();
    std::thread::scope(|scope| {
        for client in
            (0..PROCESSES).map(|number| scope.spawn(move || run(number))).collect::<Vec<_>>()
        {
            let Tally { counts, acknowledged } = client.join().unwrap();
            counts
                .into_iter()
                .for_each(|(what, count)| *total.counts.entry(what).or_default() += count);
            total.acknowledged.extend(acknowledged);
        }
    });

    let own = project.temporary_dir().into_os_string().into_string().unwrap();
    let is_ours = |process: &fs::DirEntry| {
        fs::read_to_string(process.path().join("cmdline")).is_ok_and(|line| line.contains(&own))
    };
    wait_for("the last process", || {
        (!fs::read_dir("/proc").unwrap().flatten().any(|it| is_ours(&it))).then_some(())
    });
    project.run("cache verify").exits(0);
    let database = project.database();
    let is_stored = |id: &&String| {
        database.query_row("SELECT 1 FROM jobs WHERE id = ?", [id], |_| Ok(())).is_ok()
    };
    assert_eq!(total.acknowledged.iter().filter(is_stored).count(), total.acknowledged.len());
    drop(database);
    let files = fs::read_dir(project.store()).unwrap().map(|entry| entry.unwrap().file_name());
    // `events` is there only if a job ended after the last write.
    let files = BTreeSet::from_iter(files.filter(|name| name != "events"));
    assert_eq!((project.litter(), files), (0, ["claims", "store.sqlite"].map(Into::into).into()));
    println!(
        "seed {seed}: {answered:?} jobs, {} distinct, in {:.0?}: {:?}",
        total.acknowledged.len(),
        started.elapsed(),
        total.counts
    );
}
