//! The system calls that a worker may make: files, memory, threads and clocks.
//!
//! Left out are sockets, new programs and processes, signals to others, and the changes to a file's
//! mode, owner and times that Landlock does not govern.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_lseek, SYS_close,
    SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_faccessat2,
    SYS_getdents64, SYS_readlinkat, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_umask, SYS_mkdirat,
    SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_ftruncate, SYS_fallocate, SYS_fsync,
    SYS_fdatasync, SYS_fcntl, SYS_flock, SYS_dup, SYS_dup3, SYS_ppoll,
    SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_brk,
    SYS_futex, SYS_set_robust_list, SYS_rseq, SYS_sched_yield, SYS_sched_getaffinity,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall,
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday,
    SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getrusage,
    SYS_getrandom, SYS_uname, SYS_sysinfo, SYS_exit, SYS_exit_group,
    SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_getdents, SYS_mkdir, SYS_rmdir, SYS_unlink,
    SYS_rename, SYS_dup2, SYS_poll, SYS_time, SYS_getrlimit,
];

pub fn filter() -> Result<BpfProgram, BackendError> {
    let when = |argument, comparison, value: c_int| {
        let condition =
            SeccompCondition::new(argument, SeccompCmpArgLen::Qword, comparison, value as u64);
        SeccompRule::new(vec![condition?])
    };
    let with_flag =
        |argument, flag: c_int| when(argument, SeccompCmpOp::MaskedEq(flag as u64), flag);
    let to_itself = || when(0, SeccompCmpOp::Eq, std::process::id() as c_int);

    let always = ALLOWED.iter().map(|call| (*call, Vec::new()));
    let mut rules: BTreeMap<_, _> = always.collect();
    rules.insert(SYS_clone, vec![with_flag(0, CLONE_THREAD)?]);
    rules.insert(SYS_kill, vec![to_itself()?]);
    rules.insert(SYS_tgkill, vec![to_itself()?]);
    rules.insert(SYS_rt_tgsigqueueinfo, vec![to_itself()?]);
    // Reading a limit, not setting one.
    rules.insert(SYS_prlimit64, vec![when(2, SeccompCmpOp::Eq, 0)?]);
    // Before Linux 6.2, Landlock lets a file opened for reading be truncated.
    let not_truncating = when(2, SeccompCmpOp::MaskedEq(O_TRUNC as u64), 0)?;
    rules.insert(SYS_openat, vec![not_truncating, with_flag(2, O_WRONLY)?, with_flag(2, O_RDWR)?]);

    // "Not implemented" makes a newer libc fall back to an older call, as from clone3 to clone.
    let refuse = SeccompAction::Errno(ENOSYS as u32);
    SeccompFilter::new(rules, refuse, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?
        .try_into()
}
