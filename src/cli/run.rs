//! `run`: a program whose compiles go through the engine.

mod summary;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use super::common::Common;
use super::failure::{Exit, Failure};
use super::{describe, print};
use crate::intercept::{
    Event, Interposer, Listener, Recorder, Settings, Supervisor, exit_like, run_command,
};
use crate::util::Text;
use crate::util::parallel::{Semaphore, available_cores};
use parking_lot::Mutex;
use summary::Summary;

/// Run a program, with its compiles sandboxed, cached and in parallel
///
/// A compiler crash comes back to the program as an error. The exit status is the program's.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  comgr-sandbox run -- python train.py")]
pub struct Run {
    /// Retry a crash at a lower -O, or without a precompiled header from another clang
    #[arg(long)]
    rescue: bool,
    /// Save the jobs, for `build --replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// How many jobs to run at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        exit_like(self.supervise(common)?)
    }

    fn supervise(self, common: &Common) -> Result<ExitStatus, Failure> {
        let store = common.open_store()?;
        let recorder = self.record.as_deref().map(Recorder::create).transpose()?;
        let (interposer, listener) = (Interposer::unpack(store.dir())?, Listener::bind()?);
        let mut command = Command::new(&self.command[0]);
        interposer.attach(command.args(&self.command[1..]), &listener.path);

        let summary = Mutex::new(Some(Summary::new(common)));
        let summary = || summary.lock();
        let report = |event: Event| {
            summary().iter_mut().zip([event]).for_each(|(summary, event)| summary.add(event))
        };
        let semaphore = Semaphore::new(self.jobs.unwrap_or_else(available_cores));
        let settings = Settings {
            limits: common.limits(),
            shortcuts: common.shortcuts(),
            semaphore: semaphore.into(),
        };
        let supervisor = Supervisor::new(&store, settings, self.rescue, recorder.as_ref(), &report);
        let status = std::thread::scope(|scope| {
            scope.spawn(|| supervisor.serve(&listener));
            let status = run_command(&mut command);
            listener.close();
            if let (Ok(status), Some(summary)) = (&status, summary().take()) {
                summary.print(*status, &supervisor.under_way());
            }
            supervisor.abandon(describe::warn_if_unconfined);
            status
        });
        drop(supervisor);
        match recorder.map(Recorder::finish).zip(self.record) {
            Some((Ok(calls), path)) => print::stderr_line(format!(
                "comgr-sandbox: recorded {}; compile them elsewhere with: comgr-sandbox build --replay {}",
                print::counted(calls as u64, "call"),
                Text::from(path).shell_word()
            )),
            Some((Err(error), _)) => print::error(error),
            None => {}
        }
        Ok(status.unwrap_or_else(|error| {
            print::error(format!("cannot run {}: {error}", Text::from(self.command[0].clone())));
            // As a shell would.
            ExitStatus::from_raw(if error.kind() == ErrorKind::NotFound { 127 } else { 126 } << 8)
        }))
    }
}
