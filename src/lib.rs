//! Compiles AMD GPU kernels through `libamd_comgr` in disposable processes, and remembers every
//! result and every crash.
//!
//! ```standalone_crate
//! use comgr_sandbox::{Compiler, Outcome, Store};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     comgr_sandbox::init();
//!     let folder = tempfile::tempdir()?;
//!     let file = folder.path().join("scale.hip");
//!     std::fs::write(&file, "__global__ void scale(float *x) { *x *= FACTOR; }")?;
//!
//!     let store = Store::open(folder.path().join("store"))?;
//!     let compiler = Compiler::new(&store, None)?;
//!     let built = compiler.build(&file, "gfx90a", &["-DFACTOR=2"])?;
//!     assert!(matches!(built.outcome, Outcome::Ok(elf) if elf.starts_with(b"\x7fELF")));
//!     assert!(compiler.build(&file, "gfx90a", &["-DFACTOR=2"])?.cached);
//!
//!     std::fs::write(&file, "#pragma clang __debug parser_crash")?;
//!     assert!(matches!(compiler.build(&file, "gfx90a", &[])?.outcome, Outcome::Crash(_)));
//!     Ok(())
//! }
//! ```

#![warn(missing_docs)]

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("comgr-sandbox runs where ROCm does: on Linux, on x86-64");

mod build;
mod capture;
mod clang;
pub mod cli;
mod cluster;
mod comgr;
mod compare;
mod compiler;
mod deps;
mod doctor;
mod engine;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod intercept;
mod job;
mod minimize;
mod miopen;
mod prewarm;
mod recipe;
mod recording;
mod remote;
mod sandbox;
mod server;
mod store;
mod toolchain;
mod triage;
mod util;
mod workaround;

pub use compiler::{Built, Compiler, Error, Outcome, Store};

/// Call this first in `main`, before any thread starts. The sandbox runs the current executable
/// again, and in that process this never returns.
pub fn init() {
    sandbox::serve_if_asked();
}

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[cfg(test)]
#[allow(dead_code)]
#[path = "../tests/cli/support/comgr.rs"]
mod test_toolchains;

/// The test harness has its own `main`, so unit tests that compile call [`init`] before that.
#[cfg(test)]
#[used]
#[allow(unsafe_code)]
// SAFETY: the loader calls each entry of this section as a C function, on the only thread.
#[unsafe(link_section = ".init_array")]
static INIT_BEFORE_TESTS: extern "C" fn() = {
    extern "C" fn call_init() {
        init();
    }
    call_init
};
