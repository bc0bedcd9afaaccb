//! The loader's auditing interface, which shows us each file before anything binds to it.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::elf::LinkMap;
use crate::{comgr, hooks, restart, route, startup, wire};

const CONSISTENT: u32 = 0;

/// From the loading of the executable until that of its last library.
static IS_STARTING: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
extern "C" fn la_version(_offered: u32) -> u32 {
    if !is_disabled() {
        route::report_loading();
    }
    1
}

#[unsafe(no_mangle)]
extern "C" fn la_activity(_cookie: &usize, state: u32) {
    IS_STARTING.fetch_and(state != CONSISTENT, Relaxed);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn la_objopen(file: &'static LinkMap, _namespace: isize, _: &usize) -> u32 {
    let is_executable = file.path().is_empty();
    if is_executable {
        startup::note_executable(file);
    } else if IS_STARTING.load(Relaxed) {
        restart::check_library(file);
    }
    IS_STARTING.fetch_or(is_executable, Relaxed);
    if comgr::is_named_so(file) && !is_disabled() {
        // SAFETY: the loader calls this before it relocates the file.
        unsafe { hooks::install(file) };
    }
    0
}

/// A cookie is the file's link map, unless `la_objopen` changes it.
#[unsafe(no_mangle)]
extern "C" fn la_objclose(file: &&LinkMap) -> u32 {
    hooks::release(file);
    0
}

/// A capture that saw no call would be of no use.
fn is_disabled() -> bool {
    startup::variable(wire::DISABLE_VARIABLE).is_some_and(wire::is_on)
        && startup::variable(wire::CAPTURE_VARIABLE).is_none()
}
