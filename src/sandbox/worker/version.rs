//! Loads a ROCm library, and prints the version that it reports, or what its hiprtc makes of a kernel.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use amd_comgr_sys::libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY, Symbol};

use crate::sandbox::protocol::{HIPRTC_ARGUMENT, VERSION_LABEL};

/// The paths are those of the library, and of any that it cannot find for itself.
pub fn print_answer(question: &OsStr, paths: &[OsString]) -> Option<()> {
    let load = |path| {
        // SAFETY: loading runs the library's initialisers, and this process exists to run its code.
        unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) }.ok()
    };
    let (path, needed) = paths.split_first()?;
    let _needed: Vec<_> = needed.iter().map(load).collect();
    let library = load(path)?;
    let name = Path::new(path).file_name()?.to_str()?;
    // SAFETY: each function is given the type that it has in the library of that name.
    let version = unsafe {
        match name.split_once(".so")?.0 {
            _ if question == HIPRTC_ARGUMENT => first_error(&library),
            "libamd_comgr" => of_comgr(&library),
            "libamdhip64" => of_hip_runtime(&library),
            "libhiprtc" => of_hiprtc(&library),
            "librocblas" => of_rocblas(&library),
            "librocprofiler-sdk" => of_rocprofiler_sdk(&library),
            "librocprofiler64" => of_tool(&library, "rocprofiler"),
            "libroctracer64" => of_tool(&library, "roctracer"),
            _ => None,
        }
    };
    println!("\n{VERSION_LABEL}{}", version?);
    // Its destructors take time, and may crash.
    super::leave(0)
}

/// # Safety
/// Here and below: the library has functions of these names only with these types.
unsafe fn function<T>(library: &Library, name: &str) -> Option<Symbol<T>> {
    // SAFETY: as above.
    unsafe { library.get(name.as_bytes()) }.ok()
}

unsafe fn of_comgr(library: &Library) -> Option<String> {
    type Get = extern "C" fn(&mut usize, &mut usize);
    let mut major = 0;
    let mut minor = 0;
    // SAFETY: see `function`.
    (unsafe { function::<Get>(library, "amd_comgr_get_version") })?(&mut major, &mut minor);
    Some(format!("{major}.{minor}"))
}

unsafe fn of_hip_runtime(library: &Library) -> Option<String> {
    type Get = extern "C" fn(&mut c_int) -> c_int;
    let mut packed = 0;
    // SAFETY: see `function`.
    (unsafe { function::<Get>(library, "hipRuntimeGetVersion") })?(&mut packed);
    let major = packed / 10_000_000;
    let minor = packed / 100_000 % 100;
    let patch = packed % 100_000;
    (major > 0).then(|| format!("{major}.{minor}.{patch}"))
}

/// `hiprtcVersion` gives 9.0 in every release, so this has hiprtc expand its own macros.
unsafe fn of_hiprtc(library: &Library) -> Option<String> {
    let source = format!(
        "#define QUOTE(x) #x\n#define TEXT(x) QUOTE(x)\n#pragma message \"{VERSION_LABEL}\" \
         TEXT(HIP_VERSION_MAJOR) \".\" TEXT(HIP_VERSION_MINOR) \".\" TEXT(HIP_VERSION_PATCH)\n#error\n"
    );
    // SAFETY: see `function`.
    let (_, log) = unsafe { compile(library, &source) }?;
    let version = log.split_once(VERSION_LABEL)?.1.split_whitespace().next()?;
    version.starts_with(|c: char| c.is_ascii_digit()).then(|| version.into())
}

/// Empty if a small kernel compiles.
unsafe fn first_error(library: &Library) -> Option<String> {
    let kernel = "extern \"C\" __global__ void k(float *x) { x[threadIdx.x] = sqrtf(*x); }";
    // SAFETY: see `function`.
    let (status, log) = unsafe { compile(library, kernel) }?;
    let error = log.lines().find(|line| line.to_lowercase().contains("error"));
    Some(if status == 0 {
        String::new()
    } else {
        error.map_or(format!("status {status}"), Into::into)
    })
}

/// Returns hiprtc's status and log.
unsafe fn compile(library: &Library, source: &str) -> Option<(c_int, String)> {
    type Program = *mut c_void;
    type Texts = *const *const c_char;
    type Create = unsafe extern "C" fn(
        &mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Texts,
        Texts,
    ) -> c_int;
    type Compile = unsafe extern "C" fn(Program, c_int, Texts) -> c_int;
    type LogSize = unsafe extern "C" fn(Program, &mut usize) -> c_int;
    type Log = unsafe extern "C" fn(Program, *mut u8) -> c_int;
    let source = CString::new(source).ok()?;
    let mut program = null_mut();
    let mut size = 0;
    // Without a target, hiprtc would look for a GPU.
    let options = [c"--offload-arch=gfx90a".as_ptr()];
    // SAFETY: see `function`. The texts outlive the calls, and the log has the size that hiprtc gave.
    unsafe {
        let create = function::<Create>(library, "hiprtcCreateProgram")?;
        (create(&mut program, source.as_ptr(), c"v.hip".as_ptr(), 0, null(), null()) == 0)
            .then_some(())?;
        let status =
            function::<Compile>(library, "hiprtcCompileProgram")?(program, 1, options.as_ptr());
        function::<LogSize>(library, "hiprtcGetProgramLogSize")?(program, &mut size);
        let mut log = vec![0; size + 1];
        function::<Log>(library, "hiprtcGetProgramLog")?(program, log.as_mut_ptr());
        Some((status, String::from_utf8_lossy(&log).replace('\0', "")))
    }
}

unsafe fn of_rocblas(library: &Library) -> Option<String> {
    type Get = unsafe extern "C" fn(*mut u8, usize) -> c_int;
    let mut text = [0; 256];
    // SAFETY: see `function`. The pointer and the length are those of one array.
    let status = unsafe {
        function::<Get>(library, "rocblas_get_version_string")?(text.as_mut_ptr(), text.len())
    };
    Some(CStr::from_bytes_until_nul(&text).ok().filter(|_| status == 0)?.to_str().ok()?.into())
}

unsafe fn of_rocprofiler_sdk(library: &Library) -> Option<String> {
    type Get = extern "C" fn(&mut u32, &mut u32, &mut u32) -> c_int;
    let mut major = 0;
    let mut minor = 0;
    let mut patch = 0;
    // SAFETY: see `function`.
    let get = unsafe { function::<Get>(library, "rocprofiler_get_version") }?;
    (get(&mut major, &mut minor, &mut patch) == 0).then(|| format!("{major}.{minor}.{patch}"))
}

unsafe fn of_tool(library: &Library, tool: &str) -> Option<String> {
    let [major, minor] = ["major", "minor"].map(|part| {
        // SAFETY: see `function`.
        unsafe { function::<extern "C" fn() -> u32>(library, &format!("{tool}_version_{part}")) }
    });
    Some(format!("{}.{}", major?(), minor?()))
}
