//! The rules for backtraces, as data. A pattern may have a `*` at either end.

pub const COMGR: &str = "libamd_comgr";
const HIP: &str = "libamdhip64";

pub const RUN: &str =
    "comgr-sandbox run -- COMMAND    # survives the crash, and records it for `minimize`";
pub const COMPARE: &str =
    "comgr-sandbox doctor --compare good.json    # from `doctor --json` where it works";
pub const DOCTOR: &str = "comgr-sandbox doctor";
pub const BACKTRACE: &str =
    "gdb -batch -ex run -ex bt --args COMMAND    # for a native backtrace to triage";
pub const REDUCE: &str = "comgr-sandbox minimize --out crash -- COMMAND    # with the hipcc, clang, llc or opt command that failed";
/// The command line puts the log's name in.
pub const REDUCE_LOG: &str =
    "comgr-sandbox minimize LOG --out crash    # with this log saved as LOG";
pub const FIND_COMGR: &str = "put the directory of this release's libamd_comgr in LD_LIBRARY_PATH, or install it; it was not loaded, or lacks that function";
pub const SERIALIZE: &str = "AMD_SERIALIZE_KERNEL=3 AMD_LOG_LEVEL=3 COMMAND    # the last kernel logged is the one that faults";

pub const LOG_HIP: &str = "AMD_LOG_LEVEL=3 COMMAND    # the last call logged is the one that fails";
pub const MEMCHECK: &str = "valgrind COMMAND    # finds the write that damaged the heap";
pub const NOT_COMGR: &str = "report it to that project; `run` does not reach its LLVM";

pub fn matches(text: &str, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(rest), Some(_)) => text.contains(rest.trim_end_matches('*')),
        (Some(end), None) => text.ends_with(end),
        (None, Some(start)) => text.starts_with(start),
        (None, None) => text == *pattern,
    })
}

/// A crash in the C or C++ runtime is attributed to the caller.
pub const RUNTIME_MODULES: &[&str] = &[
    "libc",
    "libpthread",
    "libm",
    "libdl",
    "libstdc++",
    "libc++*",
    "libgcc_s",
    "ld",
    "ld-linux*",
    "linux-vdso",
    "libunwind",
    "libntdll",
    "libkernel32",
    "libkernelbase",
    "libucrtbase",
    "libvcruntime",
    "libmsvcp",
];
pub const RUNTIME_FUNCTIONS: &[&str] = &[
    "raise",
    "gsignal",
    "abort",
    "kill",
    "*pthread_kill*",
    "__GI_*",
    "__libc_*",
    "__assert*",
    "__fortify_fail",
    "__stack_chk_fail",
    "__mem*",
    "__str*",
    "memcpy",
    "memmove",
    "memset",
    "strlen",
    "malloc*",
    "_int_*",
    "free",
    "cfree",
    "operator new*",
    "operator delete*",
    "__cxa_throw",
    "__cxa_rethrow",
    "__cxxabiv1::*",
    "__gnu_cxx::*",
    "std::*",
    "_Unwind_*",
    "__futex*",
    "futex_wait*",
];
pub const RUNTIME_SOURCES: &[&str] =
    &["*sysdeps/*", "./nptl/*", "./malloc/*", "./stdlib/*", "./elf/*", "*libstdc++-v3/*"];

/// Signal return trampolines. The fault is in the frame below.
pub const SIGNAL_RETURNS: &[&str] = &[
    "<signal handler called>",
    "__restore_rt",
    "__sigaction",
    "killpg",
    "__funlockfile",
    "funlockfile",
];
pub const HANDLER_MODULES: &[&str] = &["libucs", "libSegFault", "libopen-pal"];
pub const HANDLER_FUNCTIONS: &[&str] = &[
    "ucs_*",
    "*PrintStackTrace*",
    "*SignalHandler*",
    "*signal_handler*",
    "faulthandler_*",
    "backtrace",
];
/// A thread that is in one of these did not cause a crash.
pub const WAITS: &[&str] = &[
    "*futex*",
    "*cond_wait*",
    "*cond_timedwait*",
    "*poll",
    "*epoll_wait",
    "*nanosleep*",
    "*ioctl",
    "syscall",
    "*select",
    "*sem_wait*",
];

pub const LLVM_MODULES: &[&str] = &["libLLVM*", "libclang*", "liblld*"];
pub const LLVM_FUNCTIONS: &[&str] = &["*llvm::*", "*clang::*", "lld::*"];
pub const COMPILER_PROGRAMS: &[&str] =
    &["clang", "clang++", "amdclang*", "lld", "ld.lld", "llc", "opt", "llvm-link"];
/// Any of these on the stack shows that a compile was under way.
pub const COMPILES: &[&str] = &[
    "amd_comgr_do_action*",
    "COMGR::AMDGPUCompiler::*",
    "hiprtcCompileProgram*",
    "hiprtcLinkComplete*",
    "clBuildProgram*",
    "clCompileProgram*",
    "miopen::comgr::Build*",
    "miopen::hiprtc::Build*",
    "*PassManager*",
    "clang::*",
    "cc1_main*",
];
/// Those that compile through comgr, whether or not a stack shows it.
pub const COMGR_USERS: &[&str] = &[HIP, "libhiprtc", "libMIOpen", "libamdocl64"];
/// The runtime calls comgr through pointers, which are null if it could not load the library.
pub const COMGR_CALLS: &[&str] = &["amd::Comgr::*"];
/// Python packages with an LLVM of their own, by a part of their path, and the library that has it.
pub const PYTHON_COMPILERS: &[(&str, &str)] =
    &[("/triton/", "libtriton"), ("/llvmlite/", "libllvmlite")];
/// An abort in one of these means that the heap was damaged earlier.
pub const ALLOCATORS: &[&str] =
    &["malloc*", "*_int_*", "*_free", "*_malloc", "free", "cfree", "realloc", "calloc"];
/// PyTorch prints a stack with every exception, caught or not.
pub const EXCEPTIONS: &[&str] = &["c10::Error::Error*"];
pub const LOADS: &[&str] =
    &["_GLOBAL__sub_I*", "__static_initialization*", "call_init*", "_dl_init*"];
pub const EXITS: &[&str] = &["__run_exit_handlers*", "__cxa_finalize*", "_dl_fini*"];
pub const GPU_FAULT_HANDLERS: &[&str] =
    &["*::VMFaultHandler*", "*::HwExceptionHandler*", "*roc::callbackQueue*"];

/// Identifies the library of a frame that names none, by its function or source file. Code that is
/// in several libraries is attributed to the first of them found further down the stack.
pub const OWNERS: &[(&[&str], &[&str])] = &[
    (&["amd_comgr_*", "COMGR::*", "*/comgr/src/*"], &[COMGR]),
    (&["*llvm::*", "*clang::*", "lld::*"], &["libLLVM"]),
    (&["hiprtc::*", "*/hiprtc/*"], &["libhiprtc"]),
    (&["hiprtc*"], &["libhiprtc", HIP]),
    (&["hipblasLt*", "rocblaslt*", "TensileLite::*"], &["libhipblaslt"]),
    (&["hipblas*"], &["libhipblas"]),
    (&["hipfft*", "rocfft*"], &["librocfft"]),
    (&["hipsparse*", "rocsparse*"], &["librocsparse"]),
    (&["hipsolver*", "rocsolver*"], &["librocsolver"]),
    (&["*/rocclr/*", "amd::*", "roc::*", "device::*"], &[HIP, "libhiprtc", "libamdocl64"]),
    (&["hip*", "ihip*", "__hip*", "*/hipamd/*"], &[HIP]),
    (&["*/amdocl/*"], &["libamdocl64"]),
    (&["rocr::*", "hsa_*", "hsaKmt*", "*/hsa-runtime/*"], &["libhsa-runtime64"]),
    (&["rocblas_*", "Tensile::*"], &["librocblas"]),
    (&["miopen*"], &["libMIOpen"]),
    (&["rocprofiler*"], &["librocprofiler-sdk"]),
    (&["roctracer*"], &["libroctracer64"]),
    (&["nccl*"], &["librccl"]),
    (&["uct_*"], &["libuct"]),
    (&["ucp_*"], &["libucp"]),
];

/// What to try if a module or a function anywhere on the stack, or a kernel's name, matches.
pub const HINTS: &[(&[&str], &str)] = &[
    (
        &["librocprofiler*", "libroctracer*", "*rocprofiler::*"],
        "run without the profiler, which is on the stack",
    ),
    (
        &["*topology*", "*Topology*"],
        "comgr-sandbox doctor    # checks each node of the KFD topology",
    ),
    (&["libuct*"], "UCX_TLS=^rocm COMMAND    # leaves out UCX's ROCm transports"),
    (
        &["*CallGemm*", "*::GemmFwd*", "*::GemmBwd*", "*::GemmWrw*"],
        "MIOPEN_DEBUG_CONV_GEMM=0 COMMAND    # turns off MIOpen's GEMM solvers",
    ),
    (
        &["*Winograd*", "miopenSp3AsmConv*"],
        "MIOPEN_DEBUG_CONV_WINOGRAD=0 COMMAND    # turns off MIOpen's Winograd solvers",
    ),
    (
        &["*ImplicitGemm*", "*implicit_gemm*", "igemm_*"],
        "MIOPEN_DEBUG_CONV_IMPLICIT_GEMM=0 COMMAND    # turns off MIOpen's implicit GEMM solvers",
    ),
    (
        &["MIOpenConvFFT*", "*conv::fft::*"],
        "MIOPEN_DEBUG_CONV_FFT=0 COMMAND    # turns off MIOpen's FFT solver",
    ),
    (
        &["naive_conv*", "*ConvDirect*", "*ConvOclDirect*", "MIOpenConvDir*", "MIOpenConv1x1*"],
        "MIOPEN_DEBUG_CONV_DIRECT=0 COMMAND    # turns off MIOpen's direct solvers",
    ),
];

/// What shells and launchers say when a process dies.
pub const CRASH_MESSAGES: &[&str] = &[
    "Segmentation fault",
    "segmentation fault",
    "(core dumped)",
    "Aborted",
    "Bus error",
    "Illegal instruction",
    "(SIGSEGV)",
    "(SIGABRT)",
    "SIGSEGV(11)",
    "SIGABRT(6)",
    "signal SIGSEGV",
    "signal SIGABRT",
    "Signals.SIGSEGV",
    "of SIGSEGV",
    "of SIGABRT",
    "status=11/SEGV",
    "status=6/ABRT",
    "Speicherzugriffsfehler",
    "Erreur de segmentation",
    "SIGSEGV: segmentation violation",
    "SIGABRT: abort",
    "Exception Code: 0x",
    "Exception 0xc0000",
    "Windows fatal exception",
    "exit status 0xc0000",
    "runner has unexpectedly stopped",
    "runner process has terminated",
    "runner crashed",
    "exit code 139",
    "exit code 134",
    "exitcode: -11",
    "exitcode: -6",
];
