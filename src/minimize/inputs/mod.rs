//! Reads what a failed build leaves behind, and finds the compile in it that failed.

mod build_log;
mod crash_script;
mod driver;
mod driver_line;
mod failed;
mod for_comgr;
mod invocation;
mod lto;
mod run_lines;
mod saved_temps;

pub use build_log::{Logged, crashes_in_log};
pub use crash_script::CrashScript;
pub use driver::failure_of;
pub use failed::{Failed, Trial};
pub use for_comgr::ForComgr;
pub use invocation::Invocation;
pub use run_lines::run_lines;
pub use saved_temps::saved_jobs;

use std::path::Path;

use super::Error;

fn bad(path: &Path, problem: impl ToString) -> Error {
    Error::BadInput { path: path.into(), problem: problem.to_string() }
}

fn unreadable(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| bad(path, format!("cannot be read: {error}"))
}
