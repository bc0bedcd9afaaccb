//! Runs the program and a peer side by side, and prints the ratios.
//!
//! `cargo bench -- NAME...` runs the benchmarks whose names begin so; with no name, all but C-Vise.

mod always_on;
mod built;
mod minimize;
mod prewarm;
mod speed;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/cli/support/mod.rs"]
mod support;
mod team;

use std::process::Command;
use std::time::Instant;

use support::Ran;

/// Each gives up, with a message, if a program that it needs is missing.
type Benchmark = fn() -> Option<()>;
const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("hit", speed::hit),
    ("new-kernel", speed::new_kernel),
    ("many-kernels", speed::many_kernels),
    ("large-kernel", speed::large_kernel),
    ("large-store", speed::large_store),
    ("run-warm", speed::run_warm),
    ("run-threads", speed::run_threads),
    ("run-no-header", speed::run_without_header),
    ("run-nameless", speed::run_nameless),
    ("run-batch-norm", prewarm::new_batch_norms),
    ("variant", speed::variant),
    ("env-memory", always_on::idle_ranks),
    ("env-start", always_on::start_up),
    ("resnet50", always_on::resnet50),
    ("prewarm-mixed", prewarm::mixed),
    ("prewarm-resnet50", prewarm::resnet50),
    ("capture", prewarm::capture),
    ("compare", built::ten_thousand_kernels),
    ("team", team::resnet50),
    ("llvm-reduce", minimize::against_llvm_reduce),
    ("ir-first", minimize::behind_a_slow_front_end),
    ("cvise", minimize::against_cvise),
];

fn main() {
    let names: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, benchmark) in BENCHMARKS {
        if names.iter().any(|start| name.starts_with(start))
            || (names.is_empty() && *name != "cvise")
        {
            benchmark();
        }
    }
}

/// Of a command that must succeed.
fn seconds(command: &mut Command) -> f64 {
    let started = Instant::now();
    Ran::of(command).exits(0);
    started.elapsed().as_secs_f64()
}

/// The median, and the range without the tenth at each end.
fn spread(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    let count = values.len();
    [count / 2, count / 10, count - 1 - count / 10].map(|at| values[at])
}

/// Takes turns, so that a busy machine slows both alike.
fn compare(what: &str, peer: &str, rounds: usize, round: impl FnMut(usize) -> (f64, f64)) {
    let pairs = Vec::from_iter((0..rounds).map(round));
    let [ours, ..] = spread(pairs.iter().map(|(ours, _)| 1e3 * ours).collect());
    let [theirs, ..] = spread(pairs.iter().map(|(_, theirs)| 1e3 * theirs).collect());
    let [ratio, low, high] = spread(pairs.iter().map(|(ours, theirs)| theirs / ours).collect());
    println!(
        "{what}: {ours:.2} ms; {peer}: {theirs:.2} ms; {ratio:.2}x as fast ({low:.2} to {high:.2}, {rounds} rounds)"
    );
}
