//! The options that `run` and `env` share.

use super::common::Common;
use crate::intercept::{CallOptions, Verbosity};

#[derive(clap::Args)]
pub struct CallFlags {
    /// Retry a crash with minimize's safe workarounds, or without a precompiled header from another clang
    #[arg(long)]
    rescue: bool,
    /// Fail a call that cannot be sandboxed, instead of letting the program's own comgr run it
    #[arg(long)]
    strict: bool,
    /// Print a line for each compile
    #[arg(short, long)]
    verbose: bool,
    /// Print only crashes
    #[arg(short, long, conflicts_with = "verbose")]
    quiet: bool,
}

impl CallFlags {
    pub fn options(&self, common: &Common) -> CallOptions {
        let verbosity = match (self.quiet, self.verbose) {
            (true, _) => Verbosity::Quiet,
            (_, true) => Verbosity::Verbose,
            _ => Verbosity::Normal,
        };
        CallOptions {
            rescues: self.rescue,
            verbosity,
            is_strict: self.strict,
            ..common.call_options()
        }
    }
}
