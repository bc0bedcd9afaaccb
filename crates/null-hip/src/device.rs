//! The device's properties and attributes.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::outputs::put;
use crate::{INVALID_VALUE, SUCCESS, Status, program, settings};

pub static IS_HIP_6_OR_LATER: AtomicBool = AtomicBool::new(false);

pub fn is_hip_6_or_later() -> bool {
    IS_HIP_6_OR_LATER.load(Relaxed)
}

const INVALID_DEVICE: Status = 101;
const NAME: &str = "AMD GPU (comgr-sandbox capture)";

thread_local! {
    static CURRENT: Cell<c_int> = const { Cell::new(0) };
}

/// `hipDeviceProp_t`, which HIP 6 rearranged.
#[derive(Clone, Copy)]
enum Layout {
    R0000,
    R0600,
}

/// One number that HIP reports.
struct Property {
    value: u64,
    /// Its offset in each layout, or 0.
    offsets: [usize; 2],
    /// In bytes.
    width: usize,
    /// Its `hipDeviceAttribute_t`, which is the same from HIP 5 to 7.
    attribute: Option<c_int>,
}

/// The first two of the three numbers in a processor's name.
fn version() -> (u64, u64) {
    let model =
        settings().arch.trim_start_matches("gfx").split([':', '-']).next().unwrap_or_default();
    let (major, rest) = model.split_at(model.len().saturating_sub(2));
    let minor = rest.chars().next().and_then(|digit| digit.to_digit(16));
    (major.parse().unwrap_or(9), minor.unwrap_or(0).into())
}

pub fn memory() -> usize {
    (settings().memory_gib as usize) << 30
}

#[rustfmt::skip]
fn properties(device: c_int) -> Vec<Property> {
    let int = |value, offsets, attribute| Property { value, offsets, width: 4, attribute: Some(attribute) };
    let size = |value, offsets, attribute| Property { value, offsets, width: 8, attribute };
    let (major, minor) = version();
    let cus = settings().cus.into();
    let lds = if (major, minor) == (9, 5) { 160 << 10 } else { 64 << 10 };
    let largest = i32::MAX as u64;
    vec![
        size(memory() as u64, [256, 288], None),     // totalGlobalMem
        size(lds, [264, 296], Some(74)),             // sharedMemPerBlock
        size(lds, [376, 1416], Some(10002)),         // maxSharedMemoryPerMultiProcessor
        size(lds, [0, 640], None),                   // sharedMemPerMultiprocessor
        size(lds, [0, 696], Some(75)),               // sharedMemPerBlockOptin
        size(largest, [320, 352], Some(83)),         // totalConstMem
        int(65536, [272, 304], 71),                  // regsPerBlock
        int(65536, [0, 648], 72),                    // regsPerMultiprocessor
        int(if major < 10 { 64 } else { 32 }, [276, 308], 87), // warpSize
        int(1024, [280, 320], 56),                   // maxThreadsPerBlock
        int(2048, [344, 624], 57),                   // maxThreadsPerMultiProcessor
        int(1024, [284, 324], 26), int(1024, [288, 328], 27), int(1024, [292, 332], 28), // maxThreadsDim
        int(largest, [296, 336], 29), int(65535, [300, 340], 30), int(65535, [304, 344], 31), // maxGridSize
        int(1_700_000, [308, 348], 5),               // clockRate
        int(1_600_000, [312, 608], 60),              // memoryClockRate
        int(4096, [316, 612], 59),                   // memoryBusWidth
        int(major, [328, 360], 23),
        int(minor, [332, 364], 61),
        int(cus, [336, 388], 63),                    // multiProcessorCount
        int(if major < 10 { cus } else { 2 * cus }, [0, 0], 10015), // PhysicalMultiProcessorCount
        int(8 << 20, [340, 616], 19),                // l2CacheSize
        int(1, [360, 576], 8),                       // concurrentKernels
        int(3 + device as u64, [368, 584], 67),      // pciBusID
        int(1, [388, 400], 3),                       // canMapHostMemory
        int(1, [656, 688], 10),                      // cooperativeLaunch
        int(100_000, [0, 0], 10017),                 // WallClockRate
        // The MI300 series has 38 compute units on each die, and the MI350 series 32.
        int(if major == 9 && minor >= 4 && cus > 38 { cus.div_ceil(38).next_multiple_of(2) } else { 1 }, [0, 0], 10018),
        int(settings().chip_id.into(), [0, 0], 10020), // PciChipId
    ]
}

fn exists(device: c_int) -> bool {
    (0..visible_count()).contains(&device)
}

/// A launcher may give each rank some of the devices. HIP reads the variables once.
fn visible_count() -> c_int {
    static COUNT: OnceLock<c_int> = OnceLock::new();
    *COUNT.get_or_init(|| {
        let list = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"]
            .into_iter()
            .find_map(program::variable);
        let listed = list.map(|list| list.to_string_lossy().split(',').count() as u32);
        settings().devices.min(listed.unwrap_or(u32::MAX)) as c_int
    })
}

fn copy_text(text: &str, room: &mut [u8]) {
    room.fill(0);
    let length = text.len().min(room.len().saturating_sub(1));
    room[..length].copy_from_slice(&text.as_bytes()[..length]);
}

fn fill(bytes: &mut [u8], layout: Layout, device: c_int) -> Status {
    copy_text(NAME, bytes);
    copy_text(&settings().arch, &mut bytes[[396, 1160][layout as usize]..][..256]);
    for Property { value, offsets, width, .. } in properties(device) {
        if let offset @ 1.. = offsets[layout as usize] {
            bytes[offset..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
        }
    }
    if exists(device) { SUCCESS } else { INVALID_DEVICE }
}

pub extern "C" fn properties_r0000(bytes: &mut [u8; 792], device: c_int) -> Status {
    fill(bytes, Layout::R0000, device)
}

pub extern "C" fn properties_r0600(bytes: &mut [u8; 1472], device: c_int) -> Status {
    fill(bytes, Layout::R0600, device)
}

/// One that is not known here reads as an unsupported feature.
pub extern "C" fn attribute(value: &mut c_int, attribute: c_int, device: c_int) -> Status {
    let known = properties(device).into_iter().find(|it| it.attribute == Some(attribute));
    *value = known.map_or(0, |property| property.value as c_int);
    if exists(device) { SUCCESS } else { INVALID_DEVICE }
}

pub extern "C" fn compute_capability(major: &mut c_int, minor: &mut c_int) -> Status {
    (*major, *minor) = (version().0 as c_int, version().1 as c_int);
    SUCCESS
}

pub extern "C" fn count(count: &mut c_int) -> Status {
    *count = visible_count();
    SUCCESS
}

pub extern "C" fn current() -> c_int {
    CURRENT.get()
}

pub extern "C" fn get(device: &mut c_int) -> Status {
    *device = current();
    SUCCESS
}

pub extern "C" fn set(device: c_int) -> Status {
    if !exists(device) {
        return INVALID_DEVICE;
    }
    CURRENT.set(device);
    SUCCESS
}

pub extern "C" fn by_ordinal(device: &mut c_int, ordinal: c_int) -> Status {
    *device = ordinal;
    SUCCESS
}

/// A device's context is its number plus one.
pub extern "C" fn primary_context(context: &mut usize, device: c_int) -> Status {
    *context = device as usize + 1;
    SUCCESS
}

pub extern "C" fn get_context(context: Option<&mut usize>) -> Status {
    context.map_or(SUCCESS, |context| primary_context(context, current()))
}

/// PyTorch's `backward()` restores the streams only of a device whose context is active.
pub extern "C" fn context_state(
    _device: c_int,
    flags: Option<&mut c_int>,
    is_active: Option<&mut c_int>,
) -> Status {
    put(flags, 0) | put(is_active, 1)
}

/// HIP's defaults for the stack, the `printf` buffer and the heap.
pub extern "C" fn limit(value: Option<&mut usize>, limit: c_int) -> Status {
    [1 << 10, 1 << 20, 8 << 20].get(limit as usize).map_or(INVALID_VALUE, |it| put(value, *it))
}

pub extern "C" fn uuid(uuid: &mut [u8; 16], device: c_int) -> Status {
    uuid.copy_from_slice(format!("{:016x}", (device as u32).wrapping_add(1)).as_bytes());
    SUCCESS
}

pub extern "C" fn set_context(context: usize) -> Status {
    if context == 0 { SUCCESS } else { set(context as c_int - 1) }
}

pub unsafe extern "C" fn name(text: *mut u8, length: c_int) -> Status {
    // SAFETY: the caller gives the length of its buffer.
    copy_text(NAME, unsafe { std::slice::from_raw_parts_mut(text, length as usize) });
    SUCCESS
}

pub unsafe extern "C" fn pci_bus_id(text: *mut u8, length: c_int, device: c_int) -> Status {
    // SAFETY: the caller gives the length of its buffer.
    let room = unsafe { std::slice::from_raw_parts_mut(text, length as usize) };
    copy_text(&format!("0000:{:02x}:00.0", 3 + device), room);
    SUCCESS
}
