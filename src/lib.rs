//! Compiles AMD GPU kernels through `libamd_comgr` in disposable processes, and remembers every
//! result and every crash.
//!
//! The library's interface is the command line, for now: [`cli::main`] is the whole program.
//! `docs/architecture.md` describes the modules below it.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("comgr-sandbox runs where ROCm does: on Linux, on x86-64");

mod build;
pub mod cli;
mod cluster;
mod comgr;
mod doctor;
mod engine;
mod file_system;
mod intercept;
mod job;
mod lines;
mod mapped;
mod minimize;
mod miopen;
mod read_only;
mod sandbox;
mod store;
mod toolchain;
mod triage;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
