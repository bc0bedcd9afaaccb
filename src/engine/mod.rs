//! The only compile path. [`Engine::compile`] gives a direct hit, else an IR hit, else runs the job
//! and stores it.

mod cache;
mod compile;
mod difference;
mod error;
mod finished;
mod headers;
mod ir_key;
mod key;
mod manifest;
mod overlay;
mod pch;
mod pool;
mod port;
mod probe;
mod race;
mod replay;
mod request;
mod runner;
mod temps;
#[cfg(test)]
mod tests;
mod trim;

pub use compile::Engine;
pub use difference::{Difference, nearest};
pub use error::{Error, unless_cancelled};
pub use finished::Finished;
pub use overlay::Overlay;
#[cfg(feature = "fuzzing")]
pub use pch::patch::prepare as prepare_header;
pub use pool::EnginePool;
pub use port::Port;
pub use probe::{digest_of, known_libraries, library_version};
pub use replay::Replay;
pub use request::{CompileOptions, MANY_JOBS, Request};
pub use temps::Temps;
