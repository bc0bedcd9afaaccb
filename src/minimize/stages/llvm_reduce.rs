//! Runs llvm-reduce with a test of ours.
//!
//! Its test is this executable, which only asks us over a socket. So a candidate gets the exact verdict
//! that any other does, and needs no new compiler process.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};

use parking_lot::Mutex;

use crate::job::Limits;
use crate::minimize::oracle::Oracle;
use crate::minimize::tools::Program;
use crate::sandbox::{Error, Scratch};
use crate::util::Digest;

const TEST_ARGUMENT: &str = "is-interesting";
const SOCKET: &str = "test.socket";

/// In the process that llvm-reduce starts as its test, this never returns.
pub fn test_if_asked() {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    if let [first, candidate] = &arguments[..]
        && first == TEST_ARGUMENT
    {
        let ask = || -> io::Result<bool> {
            let mut socket = UnixStream::connect(SOCKET)?;
            io::copy(&mut File::open(candidate)?, &mut socket)?;
            socket.shutdown(Shutdown::Write)?;
            Ok(socket.read(&mut [0])? > 0)
        };
        std::process::exit(i32::from(!ask().unwrap_or(false)));
    }
}

/// The smallest candidate that was accepted in one round of its passes, also if that was stopped.
pub fn once(
    reducer: &Program,
    text: &str,
    oracle: &Oracle,
    is_interesting: &(dyn Fn(&str) -> bool + Sync),
) -> Result<Option<String>, Error> {
    let scratch = Scratch::create()?;
    scratch.write("input.ll", text.as_bytes())?;
    // A socket's path must be short, and the temporary directory's need not be.
    let dir = File::open(scratch.path())?;
    let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()))?;
    let verdicts = Mutex::new(HashMap::new());
    let answer = |mut socket: UnixStream| -> io::Result<()> {
        let mut candidate = String::new();
        socket.read_to_string(&mut candidate)?;
        let digest = Digest::of(candidate.as_bytes());
        let known = verdicts.lock().get(&digest).copied();
        let verdict = known.unwrap_or_else(|| is_interesting(&candidate));
        verdicts.lock().insert(digest, verdict);
        if verdict { socket.write_all(b"y") } else { Ok(()) }
    };
    let mut command = scratch.command(&reducer.path);
    command.args(["--max-pass-iterations=1", "-o", "output.ll", "input.ll"]);
    command.arg(format!("--test=/proc/{}/exe", std::process::id()));
    command.args([format!("--test-arg={TEST_ARGUMENT}"), format!("-j={}", oracle.threads)]);
    let limits = Limits { time: Limits::MAX_TIME, ..Limits::default() };
    std::thread::scope(|scope| {
        let serve = || listener.incoming().map_while(Result::ok).for_each(|it| _ = answer(it));
        let servers = (0..oracle.threads.get())
            .map(|_| std::thread::Builder::new().spawn_scoped(scope, serve));
        // Near `ulimit -u`, fewer threads do the work.
        let has_server = servers.flatten().count() > 0;
        let ended = has_server.then(|| scratch.run(&mut command, limits, &|| oracle.must_stop()));
        // This ends each thread's wait for a connection.
        rustix::net::shutdown(&listener, rustix::net::Shutdown::Both)?;
        ended.transpose()
    })?;
    // A stop may have cut the file short.
    let output = fs::read_to_string(scratch.path().join("output.ll")).ok();
    Ok(output.filter(|it| {
        !oracle.must_stop() || verdicts.lock().get(&Digest::of(it.as_bytes())) == Some(&true)
    }))
}
