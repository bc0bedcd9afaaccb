//! The loader's auditing interface, which shows us each binding to comgr and lets us change it.

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::hooks::{Role, hook_for};
use crate::{restart, route};

const BIND_TO: u32 = 1;
const BIND_FROM: u32 = 2;
const CONSISTENT: u32 = 0;
const DT_FLAGS: usize = 30;
const DF_STATIC_TLS: usize = 0x10;

/// From the loading of the executable until that of its last library.
static IS_STARTING: AtomicBool = AtomicBool::new(false);

#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
    /// Pairs of a tag and a value, up to a zero tag.
    dynamic: *const [usize; 2],
}

impl LinkMap {
    fn needs_static_tls(&self) -> bool {
        // SAFETY: this stops at the section's end.
        let entries = (0..).map_while(|index| unsafe {
            self.dynamic
                .as_ref()
                .map(|_| self.dynamic.add(index).read())
                .filter(|[tag, _]| *tag != 0)
        });
        entries.into_iter().any(|[tag, value]| tag == DT_FLAGS && value & DF_STATIC_TLS != 0)
    }
}

#[repr(C)]
struct Symbol {
    name_and_kind: u64,
    address: usize,
}

/// Version 2 also audits bindings that are made at once.
#[unsafe(no_mangle)]
extern "C" fn la_version(offered: u32) -> u32 {
    route::report_loading();
    offered.min(2)
}

#[unsafe(no_mangle)]
extern "C" fn la_activity(_cookie: &usize, state: u32) {
    IS_STARTING.fetch_and(state != CONSISTENT, Relaxed);
}

/// Each file's cookie says whether it is a comgr, and not the user's own wrapper around one.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objopen(file: &LinkMap, _namespace: isize, cookie: &mut usize) -> u32 {
    // SAFETY: the loader's names are C strings.
    let path = unsafe { CStr::from_ptr(file.name) };
    if IS_STARTING.fetch_or(path.is_empty(), Relaxed) {
        restart::check(path, file.needs_static_tls());
    }
    let is_comgr = path
        .to_bytes()
        .rsplit(|byte| *byte == b'/')
        .next()
        .is_some_and(|name| name.windows(9).any(|it| it == b"amd_comgr"));
    *cookie = is_comgr.into();
    if is_comgr { BIND_TO } else { BIND_FROM }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn la_symbind64(
    symbol: &Symbol,
    _index: u32,
    _caller: &usize,
    owner: &usize,
    _flags: *mut u32,
    name: *const c_char,
) -> usize {
    // SAFETY: the loader's names are C strings.
    let role = (*owner == 1).then(|| Role::of(unsafe { CStr::from_ptr(name) }.to_bytes()));
    role.flatten().map_or(symbol.address, |role| hook_for(symbol.address, role))
}
