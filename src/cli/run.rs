//! `run`: a program whose compiles go through the engine.

mod summary;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::{describe, print};
use crate::intercept::{self, RunOptions, exit_like};
use crate::util::parallel::available_cores;
use crate::util::{Text, counted};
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
        let options = RunOptions {
            command: &self.command,
            rescue: self.rescue,
            record: self.record.as_deref(),
            max_workers: self.jobs.unwrap_or_else(available_cores),
            compile: common.compile_options(false),
        };
        let summary = Mutex::new(Summary::new(common));
        let ended = intercept::run(store, &options, &|event| summary.lock().add(event))?;
        describe::warn_of_missing(&ended.lacks);
        match ended.recorded_calls.zip(options.record) {
            Some((Ok(calls), path)) => print::stderr_line(format!(
                "comgr-sandbox: recorded {}; compile them elsewhere with: comgr-sandbox build --replay {}",
                counted(calls as u64, "call"),
                Text::from(path).shell_word()
            )),
            Some((Err(error), _)) => print::error(error),
            None => {}
        }
        Ok(ended.status.unwrap_or_else(|error| {
            print::error(format!("cannot run {}: {error}", Text::from(self.command[0].clone())));
            // As a shell would.
            ExitStatus::from_raw(if error.kind() == ErrorKind::NotFound { 127 } else { 126 } << 8)
        }))
    }
}
