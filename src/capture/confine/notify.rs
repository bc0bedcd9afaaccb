//! Stops the program at each call of [`syscalls`], through seccomp's user notification.

#![allow(unsafe_code)]

use std::io;
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, seccomp_data, sock_filter};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::syscalls::{self, Call};

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

pub struct Listener(OwnedFd);

pub enum Answer {
    /// The kernel carries out the call, after these descriptors of the caller's have been replaced.
    Continue(Vec<(RawFd, OwnedFd)>),
    Return(Result<(), Errno>),
}

fn filter() -> Vec<sock_filter> {
    let statement = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let load = |offset: usize| statement(BPF_LD | BPF_ABS, offset as u32);
    // Skips `count` statements unless the test holds.
    let when = |test, k, count| sock_filter { jf: count, ..statement(BPF_JMP | test, k) };
    let [allow, notify, refuse] = [
        libc::SECCOMP_RET_ALLOW,
        libc::SECCOMP_RET_USER_NOTIF,
        libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
    ]
    .map(|action| statement(BPF_RET, action));
    let mut filter = vec![
        load(offset_of!(seccomp_data, arch)),
        sock_filter { jt: 1, ..when(BPF_JEQ, AUDIT_ARCH_X86_64, 0) },
        allow,
        load(offset_of!(seccomp_data, nr)),
        // Its operations pass no filter.
        when(BPF_JEQ, libc::SYS_io_uring_setup as u32, 1),
        refuse,
    ];
    for (number, open_flags) in syscalls::watched() {
        match open_flags {
            Some(at) => filter.extend([
                when(BPF_JEQ, number, 4),
                load(offset_of!(seccomp_data, args) + at * size_of::<u64>()),
                when(BPF_JSET, syscalls::WRITE_FLAGS as u32, 1),
                notify,
                allow,
            ]),
            None => filter.extend([when(BPF_JEQ, number, 1), notify]),
        }
    }
    filter.push(allow);
    filter
}

impl Listener {
    /// Fails before Linux 5.7, and in a container whose runtime has a listener of its own.
    pub fn check() -> io::Result<()> {
        let trial = std::thread::Builder::new().spawn(|| Self::install().map(drop))?;
        trial.join().expect("it does not panic")
    }

    /// For the calling thread, and the processes that it starts.
    pub fn install() -> io::Result<Self> {
        rustix::thread::set_no_new_privs(true)?;
        let mut filter = filter();
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        let install = |flag: libc::c_ulong| {
            let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | flag;
            // SAFETY: the program outlives the call, whose result is a new descriptor.
            unsafe {
                match libc::syscall(
                    libc::SYS_seccomp,
                    libc::SECCOMP_SET_MODE_FILTER,
                    flags,
                    &program,
                ) {
                    -1 => Err(io::Error::last_os_error()),
                    descriptor => Ok(Self(OwnedFd::from_raw_fd(descriptor as RawFd))),
                }
            }
        };
        // The first keeps signals from interrupting a call. The second does nothing here, but is refused
        // by the kernels that cannot let a call continue.
        install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
            .or_else(|_| install(libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH))
    }

    /// Returns when the last process has gone.
    pub fn serve(&self, answer: impl Fn(&Call) -> Answer) {
        loop {
            let mut watched = [PollFd::new(&self.0, PollFlags::IN)];
            let _ = poll(&mut watched, None);
            if watched[0].revents().contains(PollFlags::HUP) {
                return;
            }
            // SAFETY: it is plain numbers, and the kernel wants it zeroed.
            let mut request: libc::seccomp_notif = unsafe { zeroed() };
            // SAFETY: this request fills that structure.
            if unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) } {
                let seccomp_data { nr, args, .. } = request.data;
                self.send(request.id, answer(&Call::read(request.pid, nr.into(), args)));
            }
        }
    }

    /// It fails only if the caller has died.
    fn send(&self, id: u64, answer: Answer) {
        let mut response = libc::seccomp_notif_resp { id, val: 0, error: 0, flags: 0 };
        match answer {
            Answer::Return(result) => {
                response.error = result.err().map_or(0, |it| -it.raw_os_error())
            }
            Answer::Continue(replacements) => {
                response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                for (theirs, ours) in replacements {
                    let mut request = libc::seccomp_notif_addfd {
                        id,
                        flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
                        srcfd: ours.as_raw_fd() as u32,
                        newfd: theirs as u32,
                        newfd_flags: libc::O_CLOEXEC as u32,
                    };
                    // SAFETY: this request reads that structure.
                    unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) };
                }
            }
        }
        // SAFETY: this request reads that structure.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    /// # Safety
    /// `T` is the request's structure.
    unsafe fn ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> bool {
        // SAFETY: as above.
        unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) >= 0 }
    }
}
