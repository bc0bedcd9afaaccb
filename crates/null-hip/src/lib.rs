//! A HIP runtime with no GPU behind it. It reports a device, hands out address space and launches
//! nothing. `build.rs` compiles it, and `capture` loads it through `LD_AUDIT`.
//!
//! The program loads its own `libamdhip64` as usual, by any name or path. Before anything binds to
//! that library, its symbol table is pointed at the functions here. So every release keeps its own
//! exports, symbol versions and hiprtc.

mod device;
mod functions;
mod loader;
mod memory;
mod miopen;
mod settings;

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use loader::LinkMap;
use settings::Settings;

type Status = c_int;
const SUCCESS: Status = 0;

static SETTINGS: OnceLock<Settings> = OnceLock::new();

fn settings() -> &'static Settings {
    SETTINGS.get().expect("the loader drops this library if there are none")
}

#[unsafe(no_mangle)]
extern "C" fn la_version(offered: u32) -> u32 {
    let found = std::env::var_os(settings::VARIABLE).and_then(|text| text.to_str()?.parse().ok());
    found.map_or(0, |found| {
        SETTINGS.get_or_init(|| found);
        offered.min(1)
    })
}

#[unsafe(no_mangle)]
extern "C" fn la_objopen(library: &'static LinkMap, _namespace: isize, _cookie: *mut usize) -> u32 {
    let name = library.path().file_name().unwrap_or_default().as_encoded_bytes();
    let text = |name: &'static CStr| name.to_str().unwrap_or_default();
    if library.path().as_os_str().is_empty() {
        loader::note_program(library);
    } else if name.starts_with(b"libamdhip64") {
        let _ = std::fs::write(settings().dir.join(settings::HIP_MARK), "");
        functions::note_runtime(library);
        library.redirect(|name, real| functions::replacement(text(name), real));
    } else if name.starts_with(b"librocblas") {
        library.redirect(|name, _| functions::rocblas_replacement(text(name)));
    } else if name.starts_with(b"libMIOpen") {
        library.redirect(|name, real| miopen::replacement(library, text(name), real));
    }
    0
}
