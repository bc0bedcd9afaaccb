//! Moves this process, which must have one thread, into namespaces of its own.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::{fs, io};

use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{getegid, geteuid};

fn unshare(flags: libc::c_int) -> io::Result<()> {
    // SAFETY: this process has one thread, and goes on sharing its descriptors.
    if unsafe { libc::unshare(flags) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Root needs no user namespace, and would lose access to other users' files in one.
pub fn unshare_mounts() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    if unshare(libc::CLONE_NEWNS).is_err() {
        unshare(libc::CLONE_NEWNS | libc::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    // System V segments then end with the program. A site may forbid each kind of namespace.
    let _ = unshare(libc::CLONE_NEWIPC);
    Ok(())
}

/// Leaves only a loopback interface.
pub fn unshare_network() -> io::Result<()> {
    unshare(libc::CLONE_NEWNET)?;
    let any = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: a zeroed request is valid, and it is what this `ioctl` reads.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(u8::cast_signed));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
        libc::ioctl(any.as_raw_fd(), libc::SIOCSIFFLAGS, &request)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
