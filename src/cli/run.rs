//! `run`: a program whose compiles go through the engine.

mod summary;
mod trace;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::num::NonZeroUsize;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use super::call_flags::CallFlags;
use super::common::Common;
use super::failure::{Exit, Failure};
use super::{call_messages, describe, print};
use crate::engine::EnginePool;
use crate::intercept::{self, RunOptions, Verbosity, exit_like, wire};
use crate::miopen::{FindSession, USER_DB_VARIABLE};
use crate::toolchain::path_variable;
use crate::util::parallel::available_cores;
use crate::util::{Text, counted};
use trace::TraceFile;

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
    /// Write a timeline of the calls, with a row for each rank, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Share the results of MIOpen's Find and its tuning through the store [env: COMGR_SANDBOX_SHARE_FIND_DB]
    #[arg(long)]
    pub share_find_db: bool,
    /// How many jobs to run at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        // `capture` must see the calls, and its made-up timings must reach no find-db.
        if path_variable(wire::CAPTURE_VARIABLE).is_some() {
            exit_like(
                self.not_started(Command::new(&self.command[0]).args(&self.command[1..]).exec()),
            )
        }
        exit_like(self.supervise(common)?)
    }

    /// As a shell would report it.
    fn not_started(&self, error: io::Error) -> ExitStatus {
        print::error(format!("cannot run {}: {error}", Text::from(self.command[0].clone())));
        ExitStatus::from_raw(if error.kind() == ErrorKind::NotFound { 127 } else { 126 } << 8)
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
        let warn = if is_quiet { drop } else { print::warning };
        common.settings_warning().into_iter().for_each(warn);
        let store = Arc::new(common.optional_store(warn)?);
        if let Some(text) = store.sharing_note().filter(|_| !is_quiet) {
            print::note(text);
        }
        let pool = EnginePool::new(store.clone(), self.jobs.unwrap_or_else(available_cores));
        let trace = self.trace.as_deref().map(TraceFile::open).transpose()?;
        let shares_find_db = common.settings.shares_find_db && !intercept::is_disabled();
        let cannot =
            |what, error| warn(format!("cannot {what} the results of MIOpen's Find: {error}"));
        let session = shares_find_db.then(|| FindSession::start(&store));
        let session = session.and_then(|it| it.map_err(|error| cannot("share", error)).ok());
        let mut variables = common.settings.store_variables();
        variables.extend(session.iter().map(|it| (USER_DB_VARIABLE, Some(it.dir().into()))));
        let options = RunOptions {
            command: &self.command,
            record: self.record.as_deref(),
            is_traced: trace.is_some(),
            calls,
            variables,
            print: |text| print::diagnostics(text.as_bytes()),
        };
        let program =
            || intercept::run(pool, options, call_messages::describer(common.clone(), true));
        let (ended, find) = match session {
            Some(session) => {
                let (ended, counts) = session.during(program);
                (ended?, counts.map_err(|error| cannot("keep", error)).ok())
            }
            None => (program()?, None),
        };
        store.finish_sending();
        match &ended.status {
            Ok(status) if common.json => summary::print_json(&ended, *status, find),
            Ok(status) if !is_quiet && !intercept::is_disabled() => {
                summary::print(common, &ended, *status, find)
            }
            _ => {}
        }
        if !is_quiet {
            describe::warn_of_missing(&ended.lacks);
        }
        if let Some(Err(error)) = trace.map(|file| file.write(&ended.tally.timeline)) {
            print::error(error);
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
        Ok(ended.status.unwrap_or_else(|error| self.not_started(error)))
    }
}
