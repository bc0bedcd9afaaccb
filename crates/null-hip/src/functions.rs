//! Chooses what replaces each function of HIP. One that has no answer here says "not supported".
//!
//! A replacement may take fewer arguments than the real function: the caller removes them.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use crate::elf::LinkMap;
use crate::outputs::{create, handle, put};
use crate::settings::UNSUPPORTED_DIR;
use crate::{NOT_SUPPORTED, SUCCESS, Status, device, kernels, memory, settings, streams, thunk};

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
/// A function with one of these in its name returns nothing but its status, unless it is named below.
#[rustfmt::skip]
const VERBS: [&str; 31] = [
    "Advise", "AttachMem", "Configur", "CopyAttributes", "Dependencies", "Destroy", "Free", "Init", "LastError", "Memcpy",
    "Memset", "MemMap", "PeerAccess", "Prefetch", "Profiler", "Query", "Release", "Reset", "Set", "Synchronize", "Trim",
    "Unbind", "Unload", "Unmap", "Unregister", "Upload", "UserObjectRetain", "RetainUserObject", "Value32", "Value64",
    "__hipRegister",
];
const NOT_FOUND: Status = 500;

static RUNTIME: AtomicPtr<LinkMap> = AtomicPtr::new(std::ptr::null_mut());
static REAL_VERSION: AtomicUsize = AtomicUsize::new(0);

/// Each arm's function as an address.
macro_rules! by_name {
    ($name:expr, { $($names:pat $(if $guard:expr)? => $function:expr,)* }) => {
        match $name { $($names $(if $guard)? => Some($function as *const () as usize),)* _ => None }
    };
}

#[rustfmt::skip]
pub fn replacement(runtime: &'static LinkMap, name: &'static str, real: usize) -> Option<usize> {
    // A few have C++ linkage. Those for the per-thread default stream end in `_spt`.
    let plain = name.trim_start_matches("_Z").trim_start_matches(|c: char| c.is_ascii_digit());
    if !plain.trim_start_matches('_').starts_with("hip") || KEPT_PREFIXES.iter().any(|it| plain.starts_with(it)) {
        return None;
    }
    RUNTIME.store(std::ptr::from_ref(runtime).cast_mut(), Relaxed);
    match name {
        "hipRuntimeGetVersion" => REAL_VERSION.store(real, Relaxed),
        "hipGetDevicePropertiesR0600" => device::IS_HIP_6_OR_LATER.store(true, Relaxed),
        _ => {}
    }
    let answer = by_name!(name.trim_end_matches("_spt").trim_end_matches("Async"), {
        "hipRuntimeGetVersion" | "hipDriverGetVersion" => version,
        "hipGetProcAddress" => function_named,
        "hipGetDriverEntryPoint" => entry_point,
        "hipGetDeviceProperties" | "hipGetDevicePropertiesR0000" => device::properties_r0000,
        "hipGetDevicePropertiesR0600" => device::properties_r0600,
        "hipDeviceGetAttribute" => device::attribute,
        "hipDeviceComputeCapability" => device::compute_capability,
        "hipGetDeviceCount" => device::count,
        "hipGetDevice" | "hipCtxGetDevice" | "hipChooseDevice" | "hipChooseDeviceR0000" | "hipChooseDeviceR0600" => device::get,
        "hipGetStreamDeviceId" => device::current,
        "hipSetDevice" => device::set,
        "hipDeviceGet" => device::by_ordinal,
        "hipDeviceGetName" => device::name,
        "hipDeviceGetUuid" => device::uuid,
        "hipDeviceGetPCIBusId" => device::pci_bus_id,
        "hipDeviceGetLimit" => device::limit,
        "hipDevicePrimaryCtxRetain" => device::primary_context,
        "hipCtxGetCurrent" | "hipCtxCreate" | "hipCtxPopCurrent" => device::get_context,
        "hipCtxSetCurrent" | "hipCtxPushCurrent" => device::set_context,
        "hipDevicePrimaryCtxGetState" => device::context_state,

        "hipMalloc" | "hipExtMallocWithFlags" | "hipMallocFromPool" | "hipMemAddressReserve" => memory::allocate,
        "hipHostMalloc" | "hipHostAlloc" | "hipMallocHost" | "hipMemAllocHost" | "hipMallocManaged" => memory::allocate_on_host,
        "hipMallocPitch" | "hipMemAllocPitch" => memory::allocate_rows,
        "hipFree" | "hipHostFree" | "hipFreeHost" | "hipMemAddressFree" => memory::free,
        "hipMemcpy" | "hipMemcpyWithStream" | "hipMemcpyHtoD" | "hipMemcpyDtoH" | "hipMemcpyDtoD" => memory::copy,
        "hipMemcpy2D" => memory::copy_rows,
        "hipMemcpyFromSymbol" => memory::copy_from_symbol,
        "hipMemset" | "hipMemsetD8" => memory::fill::<1>,
        "hipMemsetD16" => memory::fill::<2>,
        "hipMemsetD32" => memory::fill::<4>,
        "hipDeviceTotalMem" => memory::total,
        "hipMemGetInfo" => memory::free_and_total,
        "hipMemGetAllocationGranularity" => memory::granularity,
        "hipMemPoolGetAttribute" => memory::pool_attribute,
        "hipMemPtrGetInfo" => memory::size_of_block,
        "hipMemGetAddressRange" => memory::range,
        "hipHostGetDevicePointer" => memory::same_address,
        "hipPointerGetAttributes" => memory::attributes,
        "hipPointerGetAttribute" => memory::attribute,
        "hipModuleGetGlobal" => memory::global,
        "hipGetSymbolAddress" => memory::symbol_address,

        "hipStreamBeginCapture" => streams::begin_capture,
        "hipStreamBeginCaptureToGraph" => streams::begin_capture_to,
        "hipStreamEndCapture" => streams::end_capture,
        "hipStreamIsCapturing" => streams::is_capturing,
        "hipStreamGetCaptureInfo" => streams::capture_info,
        "hipStreamGetCaptureInfo_v2" => streams::capture_details,
        "hipThreadExchangeStreamCaptureMode" => streams::exchange_capture_mode,
        "hipEventRecord" | "hipEventRecordWithFlags" => streams::record,
        "hipStreamWaitEvent" => streams::wait,
        "hipGraphGetNodes" | "hipGraphGetRootNodes" => streams::nodes,
        "hipStreamGetId" => streams::id,
        "hipStreamGetDevice" => streams::device_of,
        "hipDeviceGetStreamPriorityRange" => streams::priority_range,
        "hipStreamAddCallback" => streams::call_back,
        "hipLaunchHostFunc" => streams::call_on_host,
        "hipEventElapsedTime" => streams::elapsed_time,

        "hipModuleLoad" | "hipModuleLoadData" | "hipModuleLoadDataEx" | "hipModuleLoadFatBinary" | "hipLibraryLoadData"
        | "hipLibraryLoadFromFile" => kernels::load,
        _ if name.contains("Launch") => kernels::launch,
        "__hipRegisterManagedVar" => kernels::register_managed,
        "__hipPopCallConfiguration" => kernels::configuration,
        "hipKernelNameRef" | "hipKernelNameRefByPtr" => kernels::name,
        "hipFuncGetAttribute" => kernels::attribute,
        "hipFuncGetAttributes" => kernels::attributes,
        "hipOccupancyMaxPotentialBlockSize" | "hipModuleOccupancyMaxPotentialBlockSize"
        | "hipModuleOccupancyMaxPotentialBlockSizeWithFlags" => kernels::best_launch,
        _ if name.contains("OccupancyMaxActiveBlocks") => kernels::active_blocks,

        "hipStreamCreate" | "hipStreamCreateWithFlags" | "hipStreamCreateWithPriority" | "hipExtStreamCreateWithCUMask"
        | "hipEventCreate" | "hipEventCreateWithFlags" | "hipModuleGetFunction" | "hipGetFuncBySymbol" | "hipLibraryGetKernel"
        | "hipGraphCreate" | "hipGraphClone" | "hipGraphInstantiate" | "hipGraphInstantiateWithFlags"
        | "hipGraphInstantiateWithParams" | "hipUserObjectCreate" | "hipMemCreate" | "hipDeviceGetDefaultMemPool"
        | "hipDeviceGetMemPool" | "hipMemPoolCreate" => create,
        _ if name.contains("GraphAdd") && name.contains("Node") && !name.contains("MemAlloc") => create,
        "__hipRegisterFatBinary" => handle,
        "hipDeviceCanAccessPeer" | "hipGetDeviceFlags" | "hipHostGetFlags" | "hipDeviceGetCacheConfig" => zero,
        "hipStreamGetFlags" | "hipStreamGetPriority" => zero_second,
        "hipGraphExecUpdate" => update_graph,
        "hipHostRegister" | "hipGetLastError" | "hipExtGetLastError" => succeed,
        _ if returns_only_status(name) => succeed,
    });
    answer.or_else(|| thunk::of(move |_| refuse(name))).or(Some(unsupported as *const () as usize))
}

/// Arrays and textures cannot be made, and a copy to the host in three dimensions is not made.
fn returns_only_status(name: &str) -> bool {
    let is_excepted = ["Get", "TexRef", "Array", "Ato", "3D", "Param2D", "2DUnaligned", "Batch"];
    VERBS.iter().any(|verb| name.contains(verb)) && !is_excepted.iter().any(|it| name.contains(it))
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

extern "C" fn unsupported() -> Status {
    NOT_SUPPORTED
}

/// `capture` names the function if the program fails.
fn refuse(name: &str) -> usize {
    let _ = std::fs::write(settings().dir.join(UNSUPPORTED_DIR).join(name), "");
    NOT_SUPPORTED as usize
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
    function: &mut usize,
    version: c_int,
    _flags: u64,
    status: Option<&mut c_int>,
) -> Status {
    // SAFETY: the name is a C string, and this function is reachable only through that library.
    let (name, runtime) = unsafe { (CStr::from_ptr(name), &*RUNTIME.load(Relaxed)) };
    let is_renamed = name == c"hipGetDeviceProperties" && version >= 600;
    let found = runtime.lookup(if is_renamed { c"hipGetDevicePropertiesR0600" } else { name });
    *function = found.unwrap_or(0);
    put(status, found.is_none().into()) | found.map_or(NOT_FOUND, |_| SUCCESS)
}

unsafe extern "C" fn entry_point(
    name: *const c_char,
    function: &mut usize,
    flags: u64,
    status: Option<&mut c_int>,
) -> Status {
    // SAFETY: these are its caller's arguments.
    unsafe { function_named(name, function, c_int::MAX, flags, status) }
}

extern "C" fn zero(value: Option<&mut c_int>) -> Status {
    put(value, 0)
}

extern "C" fn zero_second(_: usize, value: Option<&mut c_int>) -> Status {
    zero(value)
}

extern "C" fn update_graph(
    _executable: usize,
    _graph: usize,
    bad_node: Option<&mut usize>,
    result: Option<&mut c_int>,
) -> Status {
    put(bad_node, 0) | zero(result)
}
