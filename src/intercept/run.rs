//! Runs a program with the interposer loaded, and serves its calls until it exits.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::process::Resource;

use super::child::{Exited, run_command};
use super::inject::{Interposer, Variables};
use super::listener::Listener;
use super::wire::{RUN_VARIABLE, SOCKET_VARIABLE};
use super::{CallOptions, Describe, Error, Handler, Role, Supervisor, Tally};
use crate::engine::EnginePool;
use crate::recording::Recorder;
use crate::sandbox::Confinement;
use crate::util::process::{raise_to_hard_limit, set_variables};
use crate::util::{Cannot, Text, cannot};

/// For the calls in progress to end, once the program has exited.
const MAX_WAIT: Duration = Duration::from_secs(3);
/// A call is seen to be abandoned at about the time that its process is seen to have died.
const AT_EXIT: Duration = Duration::from_secs(1);

pub struct RunOptions<'a> {
    pub command: &'a [OsString],
    pub record: Option<&'a Path>,
    pub is_traced: bool,
    pub calls: CallOptions,
    /// For the program. They name the store too, for calls that go to the per-user server.
    pub variables: Variables,
    pub print: fn(&str),
}

pub struct RunSummary {
    /// An error if the program could not be started.
    pub status: io::Result<ExitStatus>,
    pub tally: Tally,
    /// The source that was being compiled as the program ended.
    pub under_way: Option<Text>,
    /// False if the process that ended did not load the interposer, as a static program does not.
    pub was_watched: bool,
    pub recorded_calls: Option<Result<usize, crate::recording::Error>>,
    pub lacks: BTreeSet<Confinement>,
}

/// Unless the options are strict, a fault of ours only draws a warning.
pub fn run(pool: EnginePool, options: RunOptions, describe: Describe) -> Result<RunSummary, Error> {
    let RunOptions { command: words, record, is_traced, calls, mut variables, print } = options;
    let tolerate = |error: Cannot, consequence: &str| {
        if calls.is_strict {
            return Err(error);
        }
        print(&format!("comgr-sandbox: warning: {error}; {consequence}\n"));
        Ok(())
    };
    let recorder = record.map(Recorder::create).transpose()?;
    // Each rank's call takes a few.
    raise_to_hard_limit(Resource::Nofile);
    let interposer = Interposer::unpack(pool.store().dir())
        .map(Some)
        .or_else(|error| tolerate(error, "the program runs unprotected").map(|()| None))?;
    variables.extend(interposer.iter().flat_map(|it| it.variables(&calls)));

    let role = Role::Run { options: calls.clone(), print };
    let supervisor = Supervisor::new(Handler::new(pool, recorder), role, describe);
    supervisor.tally().timeline.calls = is_traced.then(Vec::new);
    let serving = serve_in_background(&supervisor).map(Some).or_else(|error| {
        tolerate(cannot("listen")(error), "calls go to the per-user server").map(|()| None)
    })?;
    variables.push((SOCKET_VARIABLE, serving.as_ref().map(|(it, _)| Text::from(&it.path))));
    variables.push((RUN_VARIABLE, Some(std::process::id().to_string().into())));

    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    set_variables(&mut command, &variables);
    let exited = run_command(&mut command);
    let ended_at = Instant::now();
    if let Some((listener, has_stopped)) = &serving {
        listener.close();
        let _ = has_stopped.recv_timeout(MAX_WAIT);
    }
    supervisor.close(MAX_WAIT);

    let tally = supervisor.tally().clone();
    let name = exited.as_ref().ok().and_then(|exited| exited.name.as_ref());
    Ok(RunSummary {
        was_watched: name.is_some_and(|name| tally.loaded_as.contains(name)),
        under_way: tally
            .abandoned
            .clone()
            .filter(|(_, time)| *time + AT_EXIT > ended_at)
            .map(|(source, _)| source),
        status: exited.map(|Exited { status, .. }| status),
        recorded_calls: supervisor.handler.recorder.as_ref().map(Recorder::finish),
        lacks: supervisor.handler.pool().lacks(),
        tally,
    })
}

/// The channel closes when the thread has stopped accepting.
fn serve_in_background(supervisor: &Arc<Supervisor>) -> io::Result<(Listener, mpsc::Receiver<()>)> {
    let listener = Listener::bind()?;
    let sockets =
        listener.sockets.iter().map(|it| it.try_clone()).collect::<io::Result<Vec<_>>>()?;
    let (serving, has_stopped) = mpsc::channel();
    let supervisor = supervisor.clone();
    std::thread::Builder::new().spawn(move || {
        supervisor.serve(&sockets, || true);
        drop((supervisor, serving));
    })?;
    Ok((listener, has_stopped))
}
