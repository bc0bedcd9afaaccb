//! Hooks for the libc functions through which the compiler uses files, variables and the clock.
//!
//! clang's dependency file is not enough: a crash writes none, and it omits failed lookups, the
//! assembler's files and the clock. Tracing system calls would need kernel support that containers and
//! older clusters lack, and would not see the clock either.
//!
//! Each hook has the signature of its original, and passes pointers through unchanged.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use super::{events, faults, libraries, side_outputs, streams, variables, watch};
use crate::deps::{FileOp, Uncacheable};
use crate::sandbox::protocol::{Event, LOG_FILE};

type CPath = *const c_char;

pub fn replacement(name: &[u8]) -> Option<usize> {
    let hook = match name {
        b"open" | b"open64" | b"__open_2" | b"__open64_2" => open as *const (),
        b"openat" | b"openat64" | b"__openat_2" | b"__openat64_2" => openat as _,
        b"fopen" | b"fopen64" => fopen as _,
        b"opendir" => opendir as _,
        b"access" => access as _,
        b"stat" | b"stat64" => stat as _,
        b"lstat" | b"lstat64" => lstat as _,
        b"__xstat" | b"__xstat64" => versioned_stat as _,
        b"__lxstat" | b"__lxstat64" => versioned_lstat as _,
        b"fstatat" | b"fstatat64" => fstatat as _,
        b"statx" => statx as _,
        b"faccessat" => faccessat as _,
        b"realpath" | b"__realpath_chk" => realpath as _,
        b"fstat" | b"fstat64" => fstat as _,
        b"__fxstat" | b"__fxstat64" => versioned_fstat as _,
        b"close" => close as _,
        b"write" => write as _,
        b"getenv" | b"secure_getenv" | b"__secure_getenv" => getenv as _,
        b"localtime" => localtime as _,
        b"localtime_r" => localtime_r as _,
        b"chdir" => chdir as _,
        b"dlopen" => dlopen as _,
        b"fork" | b"vfork" => refuse_fork as _,
        b"posix_spawn" | b"posix_spawnp" => refuse_spawn as _,
        b"sigaction" => sigaction as _,
        b"pthread_create" => pthread_create as _,
        _ => return None,
    };
    Some(hook as usize)
}

/// Records the access, and returns the path to use instead.
unsafe fn asked(op: FileOp, dir: c_int, path: CPath) -> CPath {
    if path.is_null() {
        return path;
    }
    // SAFETY: the caller was given a C string.
    let text = unsafe { CStr::from_ptr(path) };
    if dir != libc::AT_FDCWD && !text.to_bytes().starts_with(b"/") {
        watch::uncacheable(Uncacheable::Untracked("a path relative to an open directory".into()));
        return path;
    }
    watch::query(op, text).map_or(path, CStr::as_ptr)
}

unsafe extern "C" fn open(path: CPath, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: see the module's comment. If the caller passed no mode, the kernel reads none.
    unsafe { openat(libc::AT_FDCWD, path, flags, mode) }
}

unsafe extern "C" fn openat(dir: c_int, path: CPath, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: see the module's comment.
    unsafe {
        let text = if path.is_null() { c"" } else { CStr::from_ptr(path) };
        // LLVM seeds its temporary names this way; whatever it compiles, it opens close-on-exec.
        let is_seed = flags == libc::O_RDONLY && text == c"/dev/urandom";
        let is_write = flags & libc::O_ACCMODE == libc::O_WRONLY || flags & libc::O_TRUNC != 0;
        let open = |path| libc::openat(dir, path, flags, mode);
        if flags & libc::O_EXCL != 0
            && let Some(instead) = side_outputs::in_place_of_temporary(text)
        {
            open(instead.as_ptr())
        } else if !is_write {
            open(if is_seed { path } else { asked(FileOp::Read, dir, path) })
        } else if text.to_bytes() == LOG_FILE.as_bytes() {
            streams::open_log()
        } else if watch::is_never_read(text) {
            events::send(&Event::SkippedLibrary);
            open(c"/dev/null".as_ptr())
        } else if let Some(instead) = libraries::redirect(text) {
            open(instead.as_ptr())
        } else {
            let instead = (flags & libc::O_EXCL == 0).then(|| side_outputs::note(text)).flatten();
            open(instead.as_deref().map_or(path, CStr::as_ptr))
        }
    }
}

unsafe extern "C" fn write(descriptor: c_int, bytes: *const c_void, length: usize) -> isize {
    let Some(stream) = streams::of(descriptor).filter(|_| length > 0) else {
        // SAFETY: see the module's comment.
        return unsafe { libc::write(descriptor, bytes, length) };
    };
    // SAFETY: the caller was given this many bytes, and each thread has its own `errno`.
    unsafe {
        match streams::write(stream, std::slice::from_raw_parts(bytes.cast(), length)) {
            Ok(written) => written as isize,
            Err(error) => {
                *libc::__errno_location() = error.raw_os_error();
                -1
            }
        }
    }
}

unsafe extern "C" fn close(descriptor: c_int) -> c_int {
    streams::forget(descriptor);
    // SAFETY: see the module's comment.
    unsafe { libc::close(descriptor) }
}

/// LLVM buffers a stream by its block size, and a worker that crashes or leaves flushes nothing.
unsafe extern "C" fn fstat(descriptor: c_int, status: *mut libc::stat) -> c_int {
    // SAFETY: see the module's comment. After a success, `status` has been filled in.
    unsafe {
        let result = libc::fstat(descriptor, status);
        if result == 0 && streams::of(descriptor).is_some() {
            (*status).st_blksize = 0;
        }
        result
    }
}

unsafe extern "C" fn versioned_fstat(
    _version: c_int,
    descriptor: c_int,
    status: *mut libc::stat,
) -> c_int {
    // SAFETY: see the module's comment; x86-64 has only ever had one layout.
    unsafe { fstat(descriptor, status) }
}

unsafe extern "C" fn getenv(name: *const c_char) -> *mut c_char {
    // SAFETY: see the module's comment.
    unsafe {
        variables::note(CStr::from_ptr(name));
        libc::getenv(name)
    }
}

unsafe extern "C" fn fopen(path: CPath, mode: CPath) -> *mut libc::FILE {
    // SAFETY: see the module's comment.
    unsafe {
        let is_read = *mode == b'r' as c_char;
        libc::fopen(if is_read { asked(FileOp::Read, libc::AT_FDCWD, path) } else { path }, mode)
    }
}

unsafe extern "C" fn opendir(path: CPath) -> *mut libc::DIR {
    // SAFETY: see the module's comment.
    unsafe { libc::opendir(asked(FileOp::List, libc::AT_FDCWD, path)) }
}

unsafe extern "C" fn realpath(path: CPath, resolved: *mut c_char) -> *mut c_char {
    // SAFETY: see the module's comment.
    unsafe { libc::realpath(asked(FileOp::Resolve, libc::AT_FDCWD, path), resolved) }
}

unsafe extern "C" fn access(path: CPath, mode: c_int) -> c_int {
    // SAFETY: see the module's comment.
    unsafe { libc::access(asked(FileOp::Stat, libc::AT_FDCWD, path), mode) }
}

unsafe extern "C" fn fstatat(
    dir: c_int,
    path: CPath,
    status: *mut libc::stat,
    flags: c_int,
) -> c_int {
    // SAFETY: see the module's comment.
    unsafe { libc::fstatat(dir, asked(FileOp::Stat, dir, path), status, flags) }
}

unsafe extern "C" fn statx(
    dir: c_int,
    path: CPath,
    flags: c_int,
    mask: c_uint,
    status: *mut libc::statx,
) -> c_int {
    // SAFETY: see the module's comment.
    unsafe { libc::statx(dir, asked(FileOp::Stat, dir, path), flags, mask, status) }
}

unsafe extern "C" fn faccessat(dir: c_int, path: CPath, mode: c_int, flags: c_int) -> c_int {
    // SAFETY: see the module's comment.
    unsafe { libc::faccessat(dir, asked(FileOp::Stat, dir, path), mode, flags) }
}

unsafe extern "C" fn stat(path: CPath, status: *mut libc::stat) -> c_int {
    // SAFETY: see the module's comment.
    unsafe { fstatat(libc::AT_FDCWD, path, status, 0) }
}

unsafe extern "C" fn lstat(path: CPath, status: *mut libc::stat) -> c_int {
    // SAFETY: see the module's comment.
    unsafe { fstatat(libc::AT_FDCWD, path, status, libc::AT_SYMLINK_NOFOLLOW) }
}

/// What libraries built for glibc before 2.33 call.
unsafe extern "C" fn versioned_stat(
    _version: c_int,
    path: CPath,
    status: *mut libc::stat,
) -> c_int {
    // SAFETY: see the module's comment; x86-64 has only ever had one layout.
    unsafe { stat(path, status) }
}

unsafe extern "C" fn versioned_lstat(
    _version: c_int,
    path: CPath,
    status: *mut libc::stat,
) -> c_int {
    // SAFETY: as above.
    unsafe { lstat(path, status) }
}

/// clang calls this to expand `__DATE__`, `__TIME__` and `__TIMESTAMP__`, however they were spelled.
unsafe extern "C" fn localtime(time: *const libc::time_t) -> *mut libc::tm {
    watch::uncacheable(Uncacheable::Clock);
    // SAFETY: see the module's comment.
    unsafe { libc::localtime(time) }
}

unsafe extern "C" fn localtime_r(time: *const libc::time_t, parts: *mut libc::tm) -> *mut libc::tm {
    watch::uncacheable(Uncacheable::Clock);
    // SAFETY: see the module's comment.
    unsafe { libc::localtime_r(time, parts) }
}

unsafe extern "C" fn chdir(path: CPath) -> c_int {
    watch::uncacheable(Uncacheable::Untracked("another working directory".into()));
    // SAFETY: see the module's comment.
    unsafe { libc::chdir(path) }
}

unsafe extern "C" fn dlopen(path: CPath, flags: c_int) -> *mut c_void {
    if !path.is_null() {
        watch::uncacheable(Uncacheable::Untracked("a plugin".into()));
    }
    // SAFETY: see the module's comment.
    unsafe { libc::dlopen(path, flags) }
}

/// A child process's file accesses would not be tracked. This also applies without seccomp.
extern "C" fn refuse_fork() -> libc::pid_t {
    // SAFETY: each thread has its own `errno`.
    unsafe { *libc::__errno_location() = refuse_spawn() };
    -1
}

extern "C" fn refuse_spawn() -> c_int {
    libc::EPERM
}

/// Keeps LLVM's handlers out: they would hide the fault's cause and come first in its backtrace.
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    let keep_default = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT].contains(&signal);
    let new = if keep_default || faults::is_ours(signal) { std::ptr::null() } else { new };
    // SAFETY: see the module's comment.
    unsafe { libc::sigaction(signal, new, old) }
}

type ThreadBody = extern "C" fn(*mut c_void) -> *mut c_void;

/// clang moves to a new thread when its stack is nearly full, and may overflow that one too.
unsafe extern "C" fn pthread_create(
    thread: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    body: ThreadBody,
    argument: *mut c_void,
) -> c_int {
    extern "C" fn guarded(start: *mut c_void) -> *mut c_void {
        // SAFETY: this is the box made below, and only this thread has it.
        let (body, argument) = *unsafe { Box::from_raw(start.cast::<(ThreadBody, *mut c_void)>()) };
        // Without the guard an overflow is still caught, as a bare SIGSEGV.
        let _ = faults::guard_thread();
        body(argument)
    }
    // SAFETY: see the module's comment.
    unsafe {
        libc::pthread_create(
            thread,
            attributes,
            guarded,
            Box::into_raw(Box::new((body, argument))).cast(),
        )
    }
}
