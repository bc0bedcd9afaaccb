//! Modules, kernels and launches. No code object is read, so every kernel has the same attributes.

use std::ffi::{c_char, c_int};

use crate::outputs::{create, put};
use crate::settings::Mark;
use crate::{SUCCESS, Status, mark, memory, settings};

const MAX_BLOCK_SIZE: c_int = 1024;

pub extern "C" fn load(module: Option<&mut usize>) -> Status {
    mark(Mark::LoadedCode);
    create(module)
}

pub extern "C" fn launch() -> Status {
    mark(Mark::UsedGpu);
    SUCCESS
}

/// The runtime gives a `__managed__` variable its memory and its first value.
pub unsafe extern "C" fn register_managed(
    _module: usize,
    variable: &mut usize,
    value: *const u8,
    _name: usize,
    size: usize,
) {
    if memory::allocate_on_host(variable, size) == SUCCESS && size > 0 && !value.is_null() {
        // SAFETY: both have this size.
        unsafe { (*variable as *mut u8).copy_from(value, size) };
    }
}

pub extern "C" fn configuration(
    grid: &mut [u32; 3],
    block: &mut [u32; 3],
    lds: &mut usize,
    stream: &mut usize,
) -> Status {
    (*grid, *block, *lds, *stream) = ([1; 3], [1; 3], 0, 0);
    SUCCESS
}

pub extern "C" fn name() -> *const c_char {
    c"kernel".as_ptr()
}

/// Attribute 0 is the largest block.
pub extern "C" fn attribute(value: Option<&mut c_int>, attribute: c_int) -> Status {
    put(value, if attribute == 0 { MAX_BLOCK_SIZE } else { 0 })
}

/// `hipFuncAttributes`, whose `maxThreadsPerBlock` is at byte 28.
pub extern "C" fn attributes(attributes: &mut [c_int; 14]) -> Status {
    *attributes = [0; 14];
    attributes[7] = MAX_BLOCK_SIZE;
    SUCCESS
}

pub extern "C" fn best_launch(
    grid: &mut c_int,
    block: &mut c_int,
    _kernel: usize,
    _lds: usize,
    limit: c_int,
) -> Status {
    (*grid, *block) = (2 * settings().cus as c_int, if limit > 0 { limit } else { MAX_BLOCK_SIZE });
    SUCCESS
}

pub extern "C" fn active_blocks(count: Option<&mut c_int>) -> Status {
    put(count, 2)
}
