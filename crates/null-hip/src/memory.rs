//! Device memory, which is address space only. Small copies are made, since programs pass sizes and
//! flags that way. Large ones are skipped, and read as zeros.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::outputs::put;
use crate::settings::Mark;
use crate::{INVALID_VALUE, NOT_SUPPORTED, SUCCESS, Status, device, mark};

const MAX_COPY: usize = 64 << 10;
const PAGE: usize = 4096;
const OUT_OF_MEMORY: Status = 2;
const PROT_NONE: c_int = 0;
const PROT_READ_WRITE: c_int = 3;
const MAP_PRIVATE_ANONYMOUS_NORESERVE: c_int = 0x4022;
const MAP_FAILED: usize = usize::MAX;
const MADV_NOHUGEPAGE: c_int = 15;
const MADV_DONTDUMP: c_int = 16;

unsafe extern "C" {
    fn mmap(
        at: usize,
        length: usize,
        protection: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> usize;
    fn munmap(at: usize, length: usize) -> c_int;
    fn madvise(at: usize, length: usize, advice: c_int) -> c_int;
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Host,
    Device,
    /// Device memory that cannot be touched, on a system that refuses to overcommit.
    Unbacked,
}

#[derive(Clone, Copy)]
struct Block {
    start: usize,
    length: usize,
    kind: Kind,
    device: c_int,
}

/// `hipPointerAttribute_t`.
#[repr(C)]
pub struct PointerAttributes {
    memory_type: c_int,
    device: c_int,
    device_pointer: usize,
    host_pointer: usize,
    managed_and_flags: u64,
}

fn blocks() -> MutexGuard<'static, BTreeMap<usize, Block>> {
    static BLOCKS: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn block_at(address: usize) -> Option<Block> {
    let before = blocks().range(..=address).next_back().map(|(_, block)| *block);
    before.filter(|block| address - block.start < block.length)
}

fn kind_at(address: usize) -> Kind {
    block_at(address).map_or(Kind::Host, |block| block.kind)
}

/// It does not fail when the card would be full: kernels' real needs are unknown.
fn reserve(pointer: &mut usize, length: usize, kind: Kind) -> Status {
    *pointer = 0;
    if length == 0 {
        return SUCCESS;
    }
    let protection = if kind == Kind::Unbacked { PROT_NONE } else { PROT_READ_WRITE };
    // SAFETY: this makes a new mapping.
    let start = unsafe { mmap(0, length, protection, MAP_PRIVATE_ANONYMOUS_NORESERVE, -1, 0) };
    if start == MAP_FAILED {
        return if kind == Kind::Device {
            reserve(pointer, length, Kind::Unbacked)
        } else {
            OUT_OF_MEMORY
        };
    }
    for advice in [MADV_NOHUGEPAGE, MADV_DONTDUMP] {
        // SAFETY: neither changes the content.
        unsafe { madvise(start, length, advice) };
    }
    blocks().insert(start, Block { start, length, kind, device: device::current() });
    *pointer = start;
    SUCCESS
}

pub extern "C" fn allocate(pointer: &mut usize, length: usize) -> Status {
    mark(Mark::UsedGpu);
    reserve(pointer, length, Kind::Device)
}

pub extern "C" fn allocate_on_host(pointer: &mut usize, length: usize) -> Status {
    reserve(pointer, length, Kind::Host)
}

pub extern "C" fn allocate_rows(
    pointer: &mut usize,
    pitch: &mut usize,
    width: usize,
    height: usize,
) -> Status {
    *pitch = width;
    allocate(pointer, width.saturating_mul(height))
}

/// A module's variable, whose true size only its code object tells.
pub extern "C" fn global(pointer: Option<&mut usize>, length: Option<&mut usize>) -> Status {
    const LENGTH: usize = 1 << 20;
    length.into_iter().for_each(|length| *length = LENGTH);
    pointer.map_or(SUCCESS, |pointer| allocate(pointer, LENGTH))
}

pub extern "C" fn symbol_address(pointer: &mut usize) -> Status {
    global(Some(pointer), None)
}

pub extern "C" fn free(start: usize) -> Status {
    if let Some(block) = blocks().remove(&start) {
        // SAFETY: it is our mapping, and the program is done with it.
        unsafe { munmap(start, block.length) };
    }
    SUCCESS
}

pub unsafe extern "C" fn copy(to: *mut u8, from: *const u8, length: usize) -> Status {
    let kinds = [kind_at(to as usize), kind_at(from as usize)];
    let is_made =
        kinds == [Kind::Host; 2] || length <= MAX_COPY && !kinds.contains(&Kind::Unbacked);
    // SAFETY: the caller vouches for both ranges, and unbacked memory is not touched.
    unsafe {
        if is_made && length > 0 {
            to.copy_from(from, length);
        } else if kinds[0] == Kind::Host && length > 0 {
            to.write_bytes(0, length);
        }
    }
    SUCCESS
}

pub unsafe extern "C" fn copy_rows(
    to: *mut u8,
    to_pitch: usize,
    from: *const u8,
    from_pitch: usize,
    width: usize,
    height: usize,
) -> Status {
    let is_needed = kind_at(to as usize) == Kind::Host || width.saturating_mul(height) <= MAX_COPY;
    for row in (0..height).take_while(|_| is_needed) {
        // SAFETY: the caller vouches for each row.
        unsafe { copy(to.add(row * to_pitch), from.add(row * from_pitch), width) };
    }
    SUCCESS
}

pub unsafe extern "C" fn copy_from_symbol(to: *mut u8, _symbol: usize, length: usize) -> Status {
    // SAFETY: the caller vouches for the range.
    unsafe { fill::<1>(to.cast(), 0, length) }
}

/// Fills `count` elements of `WIDTH` bytes.
pub unsafe extern "C" fn fill<const WIDTH: usize>(
    to: *mut [u8; WIDTH],
    value: u32,
    count: usize,
) -> Status {
    let kind = kind_at(to as usize);
    if kind == Kind::Host || kind == Kind::Device && count <= MAX_COPY / WIDTH {
        let element = std::array::from_fn(|index| value.to_le_bytes()[index]);
        // SAFETY: the caller vouches for the range.
        (0..count).for_each(|index| unsafe { to.add(index).write(element) });
    }
    SUCCESS
}

pub extern "C" fn total(total: &mut usize) -> Status {
    *total = device::memory();
    SUCCESS
}

pub extern "C" fn free_and_total(free: Option<&mut usize>, all: Option<&mut usize>) -> Status {
    free.into_iter().chain(all).for_each(|size| *size = device::memory());
    SUCCESS
}

pub extern "C" fn granularity(size: Option<&mut usize>) -> Status {
    put(size, PAGE)
}

/// The first three attributes are flags, and the rest sizes.
pub unsafe extern "C" fn pool_attribute(_pool: usize, attribute: c_int, value: *mut u8) -> Status {
    // SAFETY: the value has the attribute's type.
    unsafe { value.write_bytes(0, if attribute <= 3 { 4 } else { 8 }) };
    SUCCESS
}

pub extern "C" fn size_of_block(address: usize, length: &mut usize) -> Status {
    *length = block_at(address).map_or(0, |block| block.length);
    SUCCESS
}

pub extern "C" fn range(
    start: Option<&mut usize>,
    length: Option<&mut usize>,
    address: usize,
) -> Status {
    let Some(block) = block_at(address) else { return INVALID_VALUE };
    start.into_iter().for_each(|start| *start = block.start);
    length.into_iter().for_each(|length| *length = block.length);
    SUCCESS
}

pub extern "C" fn same_address(on_device: &mut usize, on_host: usize) -> Status {
    *on_device = on_host;
    SUCCESS
}

pub extern "C" fn attributes(attributes: &mut PointerAttributes, address: usize) -> Status {
    let block = block_at(address);
    let memory_type = match block {
        Some(block) => memory_type(block),
        None if device::is_hip_6_or_later() => 0,
        None => return INVALID_VALUE,
    };
    *attributes = PointerAttributes {
        memory_type,
        device: block.map_or(0, |block| block.device),
        device_pointer: address,
        host_pointer: if kind_at(address) == Kind::Host { address } else { 0 },
        managed_and_flags: 0,
    };
    SUCCESS
}

/// Takes a `hipPointer_attribute`.
pub unsafe extern "C" fn attribute(value: *mut u8, attribute: c_int, address: usize) -> Status {
    let Some(block) = block_at(address) else { return INVALID_VALUE };
    let (number, width) = match attribute {
        1 => (block.device as usize + 1, 8),
        2 => (memory_type(block) as usize, 4),
        3 => (address, 8),
        4 if block.kind == Kind::Host => (address, 8),
        4 => return INVALID_VALUE,
        9 => (block.device as usize, 4),
        11 => (block.start, 8),
        12 => (block.length, 8),
        _ => return NOT_SUPPORTED,
    };
    // SAFETY: the value has the attribute's type.
    unsafe { value.copy_from(number.to_le_bytes().as_ptr(), width) };
    SUCCESS
}

/// HIP 6 put a type for unregistered memory before those for the host and the device.
fn memory_type(block: Block) -> c_int {
    c_int::from(block.kind != Kind::Host) + c_int::from(device::is_hip_6_or_later())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_copy_is_made_and_a_large_one_reads_as_zeros() {
        for (length, expected) in [(MAX_COPY, 7), (MAX_COPY + 1, 0)] {
            let (mut on_device, mut host) = (0, vec![7; length]);
            assert_eq!(reserve(&mut on_device, length, Kind::Device), SUCCESS);
            // SAFETY: both ranges have this length.
            unsafe {
                copy(on_device as *mut u8, host.as_ptr(), length);
                copy(host.as_mut_ptr(), on_device as *const u8, length);
            }
            assert!(host.iter().all(|byte| *byte == expected));
            free(on_device);
            assert!(block_at(on_device).is_none());
        }
    }
}
