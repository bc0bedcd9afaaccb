//! Takes rights away from the calling thread, and from the processes that it starts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    path_beneath_rules,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// The first that governs truncation. It came with Linux 6.2.
const LANDLOCK_ABI: ABI = ABI::V3;
const HARMLESS: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/proc"];

/// An inherited descriptor is a way around every other measure. stdout and stderr are the user's choice.
#[allow(unsafe_code)]
pub fn close_writable_descriptors() -> io::Result<()> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    for descriptor in
        entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).filter(|it| *it > 2)
    {
        // SAFETY: these only read and set flags. The descriptor stays open until the next `exec`.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFL) & libc::O_ACCMODE != libc::O_RDONLY {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
    }
    Ok(())
}

pub fn restrict_writes(writable: Vec<PathBuf>) -> Result<(), RulesetError> {
    let writes = AccessFs::from_write(LANDLOCK_ABI);
    let outputs = ["/dev/stdout", "/dev/stderr"].into_iter().filter(|it| Path::new(it).is_file());
    let allowed = HARMLESS.into_iter().chain(outputs).map(PathBuf::from).chain(writable);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(writes)?
        .create()?
        .set_compatibility(CompatLevel::BestEffort)
        .add_rules(path_beneath_rules(allowed, writes))?
        .restrict_self()
        .map(drop)
}

pub fn refuse_network() -> Result<(), seccompiler::Error> {
    let differs =
        |family| SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, family as u64);
    let is_remote = SeccompRule::new(vec![differs(libc::AF_UNIX)?, differs(libc::AF_NETLINK)?])?;
    // io_uring can make sockets too.
    let rules = BTreeMap::from([
        (libc::SYS_socket, vec![is_remote]),
        (libc::SYS_io_uring_setup, Vec::new()),
    ]);
    let refuse = SeccompAction::Errno(libc::EACCES as u32);
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        refuse,
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}
