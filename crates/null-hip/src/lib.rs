//! A HIP runtime with no GPU behind it. It reports a device, hands out address space and launches
//! nothing. `build.rs` compiles it, and `capture` loads it through `LD_AUDIT`.
//!
//! The program loads its own `libamdhip64` as usual, by any name or path. Before anything binds to
//! that library, its symbol table is pointed at the functions here. So every release keeps its own
//! exports, symbol versions and hiprtc.

mod device;
#[allow(dead_code)]
#[path = "../../interposer/src/elf.rs"]
mod elf;
mod functions;
mod kernels;
mod memory;
mod miopen;
mod outputs;
mod program;
mod settings;
mod streams;
#[allow(dead_code)]
#[path = "../../interposer/src/sys.rs"]
mod sys;
mod thunk;
mod topology;
#[allow(dead_code)]
#[path = "../../interposer/src/wire.rs"]
mod wire;

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use elf::{LinkMap, Symbol};
use settings::{Mark, Settings};

type Status = c_int;
const SUCCESS: Status = 0;
const INVALID_VALUE: Status = 1;
const NOT_SUPPORTED: Status = 801;
/// `AMDSMI_STATUS_DRIVER_NOT_LOADED`.
const NO_DRIVER: usize = 34;
/// The calls with which a library has comgr compile.
const COMPILERS: [&std::ffi::CStr; 2] = [c"hiprtcCompileProgram", c"amd_comgr_do_action"];

static SETTINGS: OnceLock<Settings> = OnceLock::new();

fn settings() -> &'static Settings {
    SETTINGS.get().expect("the loader drops this library if there are none")
}

/// Tells `capture` how far the program has come.
fn mark(mark: Mark) {
    static MADE: AtomicU8 = AtomicU8::new(0);
    if MADE.fetch_or(1 << mark as u8, Relaxed) & 1 << mark as u8 == 0 {
        let _ = std::fs::write(mark.path(&settings().dir), "");
    }
}

#[unsafe(no_mangle)]
extern "C" fn la_version(offered: u32) -> u32 {
    let found = std::env::var_os(wire::CAPTURE_VARIABLE).and_then(|it| it.to_str()?.parse().ok());
    found.map_or(0, |found| {
        SETTINGS.get_or_init(|| found);
        offered.min(1)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn la_objopen(file: &'static LinkMap, _namespace: isize, _: &usize) -> u32 {
    let is_named = |start: &str| file.file_name().starts_with(start.as_bytes());
    // SAFETY: the loader calls this before it relocates the file.
    let redirect = |choose: &dyn Fn(Symbol) -> Option<usize>| _ = unsafe { file.redirect(choose) };
    let define = |choose: &dyn Fn(&'static str, usize) -> Option<usize>| {
        redirect(&|symbol| choose(symbol.name.to_str().ok()?, symbol.address?))
    };
    if file.path().is_empty() {
        program::note_executable(file);
    }
    if is_named("libamdhip64") {
        mark(Mark::LoadedHip);
        define(&|name, real| functions::replacement(file, name, real));
    } else if is_named("libhiprtc") {
        mark(Mark::CanCompile);
    } else if is_named("librocblas") {
        define(&|name, _| functions::rocblas_replacement(name));
    } else if is_named("libamd_smi") {
        // PyTorch trusts amdsmi's count of the real GPUs, and asks HIP only if this call fails.
        define(&|name, _| (name == "amdsmi_init").then(|| thunk::of(|_| NO_DRIVER))?);
    } else if is_named("libc.so") {
        define(&topology::replacement);
    } else if is_named("libMIOpen") || compiles(file) && miopen::is_part(file) {
        redirect(&|symbol| miopen::replacement(file, symbol));
    }
    0
}

fn compiles(file: &LinkMap) -> bool {
    let compiles = file.symbols().any(|it| it.address.is_none() && COMPILERS.contains(&it.name));
    if compiles {
        mark(Mark::CanCompile);
    }
    compiles
}
