//! Many processes share one store.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::processes::{spawn, wait_for};
use crate::support::{Project, elf::stores};

const PROCESSES: u8 = 16;
const ROUNDS: u32 = 8;

#[test]
fn sixteen_processes_some_killed_leave_a_sound_store() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#if VALUE == 1000\n#pragma clang __debug crash\n#endif");
    let (killed, finished) = (AtomicU32::new(0), AtomicU32::new(0));
    let client = |number: u8| {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[number; 32]);
        let mut acknowledged = Vec::new();
        for _ in 0..ROUNDS {
            let value = 1000 + random.next_u32() % 24;
            let line = format!(
                "build k.hip -nogpuinc --json --arch gfx90a -DVALUE={value} -o out-{number}"
            );
            let mut child = spawn(&mut project.command(&line.split(' ').collect::<Vec<_>>()));
            if random.next_u32().is_multiple_of(3) {
                // Spread over three orders of magnitude, to land in every phase on any machine.
                std::thread::sleep(Duration::from_millis(1 << (random.next_u32() % 10)));
                child.kill().unwrap();
            }
            let output = child.wait_with_output().unwrap();
            let Some(code) = output.status.code() else {
                killed.fetch_add(1, Ordering::Relaxed);
                continue;
            };
            finished.fetch_add(1, Ordering::Relaxed);
            assert_eq!(
                code,
                if value == 1000 { 3 } else { 0 },
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
            assert!(code == 3 || stores(&project.read(format!("out-{number}")), value));
            acknowledged.push(serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap());
        }
        acknowledged
    };
    let acknowledged: Vec<_> = std::thread::scope(|scope| {
        let clients: Vec<_> =
            (0..PROCESSES).map(|number| scope.spawn(move || client(number))).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    assert!(killed.into_inner() > 0 && finished.into_inner() > 0);
    assert_eq!(project.run("cache verify --json").exits(0).row()["ok"], true);
    for row in acknowledged {
        project.run(&format!("show {}", row["id"].as_str().unwrap())).exits(0);
    }
    wait_for("the litter to go", || (project.litter() == 0).then_some(()));
}
