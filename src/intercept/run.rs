//! Runs a program with the interposer loaded, and serves its calls until it exits.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use super::Error;
use super::child::run_command;
use super::inject::Interposer;
use super::libraries::Libraries;
use super::listener::Listener;
use super::recording::Recorder;
use super::supervisor::{Event, Supervisor};
use crate::engine::{CompileOptions, EnginePool};
use crate::sandbox::Confinement;
use crate::store::Store;

/// Most programs compile only at the start, and a fork server holds a few hundred megabytes.
const MAX_IDLE: Duration = Duration::from_secs(300);

pub struct RunOptions<'a> {
    pub command: &'a [OsString],
    pub rescue: bool,
    pub record: Option<&'a Path>,
    pub max_workers: NonZeroUsize,
    pub compile: CompileOptions,
}

pub struct RunSummary {
    /// An error if the program could not be started.
    pub status: io::Result<ExitStatus>,
    pub recorded_calls: Option<Result<usize, Error>>,
    pub lacks: BTreeSet<Confinement>,
}

pub fn run(
    store: Arc<Store>,
    options: &RunOptions,
    report: &(dyn Fn(Event) + Sync),
) -> Result<RunSummary, Error> {
    let recorder = options.record.map(Recorder::create).transpose()?;
    let interposer = Interposer::unpack(store.dir())?;
    let listener = Listener::bind()?;
    let mut command = Command::new(&options.command[0]);
    interposer.attach(command.args(&options.command[1..]), &listener.path);

    let supervisor = Supervisor {
        libraries: Libraries::new(EnginePool::new(store, options.max_workers)),
        options: &options.compile,
        rescues: options.rescue,
        recorder: recorder.as_ref(),
        report,
        calls: Mutex::default(),
    };
    let pool = &supervisor.libraries.pool;
    let status = std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(|| supervisor.serve(&listener));
        scope.spawn(move || {
            while ended.recv_timeout(MAX_IDLE / 5) == Err(mpsc::RecvTimeoutError::Timeout) {
                pool.retire_idle(MAX_IDLE);
            }
        });
        let status = run_command(&mut command);
        listener.close();
        if let Ok(status) = status {
            report(Event::Exited { status, under_way: &supervisor.under_way() });
        }
        options.compile.cancel.cancel();
        status
    });
    let lacks = pool.engines().iter().flat_map(|engine| engine.lacks()).collect();
    drop(supervisor);
    Ok(RunSummary { status, recorded_calls: recorder.map(Recorder::finish), lacks })
}
