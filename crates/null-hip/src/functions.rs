//! Chooses what replaces each function of HIP. One that is not named here only returns success.
//!
//! A replacement may take fewer arguments than the real function: the caller removes them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use crate::loader::LinkMap;
use crate::{SUCCESS, Status, device, memory, settings};

/// These need no device.
const KEPT_PREFIXES: [&str; 8] = [
    "hiprtc",
    "hipGetError",
    "hipDrvGetError",
    "hipCreateChannelDesc",
    "hipApiName",
    "hipGetCmdName",
    "__hipGetPCH",
    "hipRegisterTracerCallback",
];
const NOT_FOUND: Status = 500;
const MAX_BLOCK_SIZE: c_int = 1024;

static RUNTIME: AtomicPtr<LinkMap> = AtomicPtr::new(std::ptr::null_mut());
static REAL_VERSION: AtomicUsize = AtomicUsize::new(0);

pub fn note_runtime(library: &'static LinkMap) {
    RUNTIME.store(std::ptr::from_ref(library).cast_mut(), Relaxed);
}

/// Each arm's function as an address.
macro_rules! by_name {
    ($name:expr, { $($names:pat => $function:expr,)* }) => {
        match $name { $($names => $function as *const () as usize,)* }
    };
}

#[rustfmt::skip]
pub fn replacement(name: &str, real: usize) -> Option<usize> {
    // A few have C++ linkage. Those for the per-thread default stream end in `_spt`.
    let plain = name.trim_start_matches("_Z").trim_start_matches(|c: char| c.is_ascii_digit());
    if !plain.trim_start_matches('_').starts_with("hip") || KEPT_PREFIXES.iter().any(|it| plain.starts_with(it)) {
        return None;
    }
    match name {
        "hipRuntimeGetVersion" => REAL_VERSION.store(real, Relaxed),
        "hipGetDevicePropertiesR0600" => device::IS_HIP_6_OR_LATER.store(true, Relaxed),
        _ => {}
    }
    Some(by_name!(name.trim_end_matches("_spt").trim_end_matches("Async"), {
        "hipRuntimeGetVersion" | "hipDriverGetVersion" => version,
        "hipGetProcAddress" => function_named,
        "hipGetDeviceProperties" | "hipGetDevicePropertiesR0000" => device::properties_r0000,
        "hipGetDevicePropertiesR0600" => device::properties_r0600,
        "hipDeviceGetAttribute" => device::attribute,
        "hipDeviceComputeCapability" => device::compute_capability,
        "hipGetDeviceCount" => device::count,
        "hipGetDevice" | "hipCtxGetDevice" => device::get,
        "hipGetStreamDeviceId" => device::current,
        "hipSetDevice" => device::set,
        "hipDeviceGet" => device::by_ordinal,
        "hipDeviceGetName" => device::name,
        "hipDeviceGetPCIBusId" => device::pci_bus_id,
        "hipDevicePrimaryCtxRetain" => device::primary_context,
        "hipCtxGetCurrent" | "hipCtxCreate" => device::get_context,
        "hipCtxSetCurrent" | "hipCtxPushCurrent" => device::set_context,
        "hipDevicePrimaryCtxGetState" => context_state,

        "hipMalloc" | "hipExtMallocWithFlags" | "hipMallocFromPool" => memory::allocate,
        "hipHostMalloc" | "hipHostAlloc" | "hipMallocHost" | "hipMemAllocHost" | "hipMallocManaged" => memory::allocate_on_host,
        "hipMallocPitch" | "hipMemAllocPitch" => memory::allocate_rows,
        "hipFree" | "hipHostFree" | "hipFreeHost" => memory::free,
        "hipMemcpy" | "hipMemcpyWithStream" | "hipMemcpyHtoD" | "hipMemcpyDtoH" | "hipMemcpyDtoD" => memory::copy,
        "hipMemset" | "hipMemsetD8" => memory::fill::<1>,
        "hipMemsetD16" => memory::fill::<2>,
        "hipMemsetD32" => memory::fill::<4>,
        "hipDeviceTotalMem" => memory::total,
        "hipMemGetInfo" => memory::free_and_total,
        "hipMemPtrGetInfo" => memory::size_of_block,
        "hipMemGetAddressRange" => memory::range,
        "hipHostGetDevicePointer" => memory::same_address,
        "hipPointerGetAttributes" => memory::attributes,
        "hipModuleGetGlobal" => memory::global,
        "hipGetSymbolAddress" => memory::symbol_address,

        "hipStreamCreate" | "hipStreamCreateWithFlags" | "hipStreamCreateWithPriority" | "hipExtStreamCreateWithCUMask"
        | "hipEventCreate" | "hipEventCreateWithFlags" | "hipModuleLoad" | "hipModuleLoadData" | "hipModuleLoadDataEx"
        | "hipModuleGetFunction" | "hipGetFuncBySymbol" | "hipLibraryLoadData" | "hipLibraryGetKernel"
        | "hipGraphCreate" | "hipGraphInstantiate" | "hipGraphInstantiateWithFlags" | "hipGraphAddKernelNode"
        | "hipDeviceGetDefaultMemPool" | "hipDeviceGetMemPool" | "hipMemPoolCreate" => create,
        "hipStreamEndCapture" => create_second,
        "__hipRegisterFatBinary" => handle,
        "hipDeviceCanAccessPeer" | "hipGetDeviceFlags" => zero,
        "hipStreamGetFlags" | "hipStreamGetPriority" | "hipStreamIsCapturing" | "hipStreamGetCaptureInfo"
        | "hipStreamGetCaptureInfo_v2" => zero_second,
        "hipStreamGetDevice" => stream_device,
        "hipDeviceGetStreamPriorityRange" => priority_range,
        "hipStreamAddCallback" => call_back,
        "hipLaunchHostFunc" => call_on_host,
        "hipEventElapsedTime" => elapsed_time,
        "__hipPopCallConfiguration" => launch_configuration,
        "hipKernelNameRef" | "hipKernelNameRefByPtr" => kernel_name,
        "hipFuncGetAttribute" => kernel_attribute,
        "hipFuncGetAttributes" => kernel_attributes,
        "hipOccupancyMaxPotentialBlockSize" | "hipModuleOccupancyMaxPotentialBlockSize" => best_launch,
        "hipOccupancyMaxActiveBlocksPerMultiprocessor" | "hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags"
        | "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"
        | "hipModuleOccupancyMaxActiveBlocksPerMultiprocessorWithFlags" => active_blocks,
        _ => succeed,
    }))
}

/// rocBLAS aborts if its kernels for the GPU are not installed, and takes seconds to load them.
pub fn rocblas_replacement(name: &str) -> Option<usize> {
    let operation = name.strip_prefix("rocblas_")?;
    let multiplies =
        ["gemm", "gemv"].iter().any(|it| operation.contains(it)) && !operation.contains("get_");
    (multiplies || operation == "initialize").then_some(succeed as *const () as usize)
}

extern "C" fn succeed() -> Status {
    SUCCESS
}

/// With no GPU, HIP 5's own function fails.
extern "C" fn version(version: &mut c_int) -> Status {
    static VERSION: OnceLock<c_int> = OnceLock::new();
    *version = *VERSION.get_or_init(|| {
        // SAFETY: it is the address of `hipRuntimeGetVersion`, which every release has.
        let real: extern "C" fn(&mut c_int) -> Status =
            unsafe { std::mem::transmute(REAL_VERSION.load(Relaxed)) };
        let mut version = if device::is_hip_6_or_later() { 60_000_000 } else { 50_000_000 };
        real(&mut version);
        version
    });
    SUCCESS
}

unsafe extern "C" fn function_named(
    name: *const c_char,
    function: &mut *mut c_void,
    version: c_int,
    _flags: u64,
    status: Option<&mut c_int>,
) -> Status {
    // SAFETY: the name is a C string, and this function is reachable only through that library.
    let (name, runtime) = unsafe { (CStr::from_ptr(name), &*RUNTIME.load(Relaxed)) };
    let is_renamed = name == c"hipGetDeviceProperties" && version >= 600;
    *function = runtime.symbol(if is_renamed { c"hipGetDevicePropertiesR0600" } else { name });
    status.into_iter().for_each(|status| *status = function.is_null().into());
    if function.is_null() { NOT_FOUND } else { SUCCESS }
}

/// Distinct, and not one of the small numbers that name the default streams.
extern "C" fn handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(16, Relaxed)
}

extern "C" fn create(new: Option<&mut usize>) -> Status {
    new.into_iter().for_each(|new| *new = handle());
    SUCCESS
}

extern "C" fn create_second(_: usize, new: Option<&mut usize>) -> Status {
    create(new)
}

extern "C" fn zero(value: Option<&mut c_int>) -> Status {
    value.into_iter().for_each(|value| *value = 0);
    SUCCESS
}

extern "C" fn zero_second(_: usize, value: Option<&mut c_int>) -> Status {
    zero(value)
}

extern "C" fn context_state(
    _device: c_int,
    flags: Option<&mut c_int>,
    is_active: Option<&mut c_int>,
) -> Status {
    zero(flags) | zero(is_active)
}

extern "C" fn stream_device(_stream: usize, device: &mut c_int) -> Status {
    device::get(device)
}

extern "C" fn priority_range(least: Option<&mut c_int>, greatest: Option<&mut c_int>) -> Status {
    least.into_iter().for_each(|least| *least = 1);
    greatest.into_iter().for_each(|greatest| *greatest = -1);
    SUCCESS
}

/// Every stream has always finished its work.
extern "C" fn call_back(
    stream: usize,
    function: extern "C" fn(usize, Status, usize),
    data: usize,
) -> Status {
    function(stream, SUCCESS, data);
    SUCCESS
}

extern "C" fn call_on_host(_stream: usize, function: extern "C" fn(usize), data: usize) -> Status {
    function(data);
    SUCCESS
}

/// The same for every kernel, so that each run makes the same choices.
extern "C" fn elapsed_time(milliseconds: &mut f32) -> Status {
    *milliseconds = 1.0;
    SUCCESS
}

extern "C" fn launch_configuration(
    grid: &mut [u32; 3],
    block: &mut [u32; 3],
    lds: &mut usize,
    stream: &mut usize,
) -> Status {
    (*grid, *block, *lds, *stream) = ([1; 3], [1; 3], 0, 0);
    SUCCESS
}

extern "C" fn kernel_name() -> *const c_char {
    c"kernel".as_ptr()
}

/// Attribute 0 is the largest block.
extern "C" fn kernel_attribute(value: &mut c_int, attribute: c_int) -> Status {
    *value = if attribute == 0 { MAX_BLOCK_SIZE } else { 0 };
    SUCCESS
}

/// `hipFuncAttributes`, whose `maxThreadsPerBlock` is at byte 28.
extern "C" fn kernel_attributes(attributes: &mut [c_int; 14]) -> Status {
    *attributes = [0; 14];
    attributes[7] = MAX_BLOCK_SIZE;
    SUCCESS
}

extern "C" fn best_launch(
    grid: &mut c_int,
    block: &mut c_int,
    _kernel: usize,
    _lds: usize,
    limit: c_int,
) -> Status {
    (*grid, *block) = (2 * settings().cus as c_int, if limit > 0 { limit } else { MAX_BLOCK_SIZE });
    SUCCESS
}

extern "C" fn active_blocks(count: &mut c_int) -> Status {
    *count = 2;
    SUCCESS
}
