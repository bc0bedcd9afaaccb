//! Runs a program against a HIP runtime with no GPU, and records what it asks to compile.

mod confine;
mod convolutions;
mod device;
mod driver;
mod harvest;
mod launcher;
mod run;
mod session;
#[path = "../../crates/null-hip/src/settings.rs"]
mod settings;
mod stage;
mod topology;

pub use convolutions::{DriverOptions, capture_driver_lines};
pub use device::{Card, Device};
pub use harvest::Harvest;
pub use session::{CaptureOptions, Ending, Progress, Trust, capture};

use crate::util::Text;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    SetUp(#[from] crate::util::Cannot),
    #[error(
        "cannot keep the program from writing files here ({0}). It computes garbage, and may save that over \
         your checkpoints. If that can do no harm, as in a Dockerfile, give --allow-writes"
    )]
    Unconfined(String),
    #[error("{0}")]
    NotStarted(Text),
    #[error("{0}")]
    Driver(String),
    #[error(transparent)]
    Recording(#[from] crate::recording::Error),
    #[error(transparent)]
    Miopen(#[from] crate::miopen::Error),
}

/// A capture runs the current executable again in two roles, and in those this never returns.
pub fn serve_if_asked() {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match &arguments[..] {
        [role, launch, command @ ..] if role == launcher::ARGUMENT => {
            launcher::serve(launch, command)
        }
        [role, library, work] if role == driver::ARGUMENT => driver::serve(library, work.as_ref()),
        _ => {}
    }
}
