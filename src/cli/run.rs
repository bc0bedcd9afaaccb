//! `run`: a program whose compiles go through the engine.

mod summary;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use super::call_flags::CallFlags;
use super::common::Common;
use super::failure::{Exit, Failure};
use super::{call_messages, describe, print};
use crate::engine::EnginePool;
use crate::intercept::{self, RunOptions, Verbosity, exit_like, wire};
use crate::toolchain::path_variable;
use crate::util::parallel::available_cores;
use crate::util::{Text, counted};

/// Run a program, with its compiles sandboxed, cached and in parallel
///
/// A compiler crash comes back to the program as an error. The exit status is the program's.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  comgr-sandbox run -- python train.py")]
pub struct Run {
    #[command(flatten)]
    flags: CallFlags,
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
        let mut calls = self.flags.options(common);
        calls.is_strict |= path_variable(wire::STRICT_VARIABLE).is_some();
        let is_quiet = calls.verbosity == Verbosity::Quiet;
        if intercept::is_disabled() {
            let variable = wire::DISABLE_VARIABLE;
            if calls.is_strict {
                return Err(Failure::usage(format!(
                    "--strict cannot be kept while {variable} is set"
                )));
            } else if !is_quiet {
                print::note(format!("{variable} is set, so the program compiles by itself"));
            }
        }
        let store = common.optional_store(if is_quiet { drop } else { print::warning })?;
        if let Some(text) = store.sharing_note().filter(|_| !is_quiet) {
            print::note(text);
        }
        let pool = EnginePool::new(store.into(), self.jobs.unwrap_or_else(available_cores));
        let options = RunOptions {
            command: &self.command,
            record: self.record.as_deref(),
            calls,
            variables: common.store_variables(false),
            print: |text| print::diagnostics(text.as_bytes()),
        };
        let ended = intercept::run(pool, options, call_messages::describer(common.clone(), true))?;
        match &ended.status {
            Ok(status) if common.json => summary::print_json(&ended, *status),
            Ok(status) if !is_quiet && !intercept::is_disabled() => {
                summary::print(common, &ended, *status)
            }
            _ => {}
        }
        if !is_quiet {
            describe::warn_of_missing(&ended.lacks);
        }
        match ended.recorded_calls.zip(self.record.as_deref()) {
            Some((Ok(_), _)) if is_quiet => {}
            Some((Ok(calls), path)) => print::stderr_line(format!(
                "comgr-sandbox: recorded {}; compile them elsewhere with: comgr-sandbox build --replay {}",
                counted(calls, "call"),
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
