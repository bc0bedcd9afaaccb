//! Runs the user's command, forwarding its signals and exit status.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

const PASSED_ON: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// Waits for it, and passes on the signals that were sent to us alone.
pub fn run_command(command: &mut Command) -> io::Result<ExitStatus> {
    // Catching an ignored signal would reset it for the command, which would break nohup.
    let ignored = ignored_signals();
    let caught = PASSED_ON.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(caught.chain([SIGCHLD]))?;
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for info in signals.wait() {
            #[allow(unsafe_code)]
            // SAFETY: the field is a plain number in every kind of `siginfo_t`.
            let sender = unsafe { info.si_pid() };
            // The terminal signals the whole group, and so does a command that signals us.
            let is_from_terminal =
                info.si_code == libc::SI_KERNEL && [SIGINT, SIGQUIT].contains(&info.si_signo);
            if info.si_signo != SIGCHLD && !is_from_terminal && sender != child.id() as i32 {
                // It fails only if the command has just ended.
                let _ = Signal::from_named_raw(info.si_signo)
                    .map(|it| process::kill_process(Pid::from_child(&child), it));
            }
        }
    }
}

fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}

/// Exits with the command's status or signal.
pub fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // The core file that matters is the command's.
        let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        #[allow(unsafe_code)]
        // SAFETY: neither call has preconditions.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}
