//! Runs each job in a confined process of its own.
//!
//! The supervisor (this side) starts a fork server that loads comgr, and the server forks a worker
//! for each job. All that runs in those processes is in `worker`.

mod backtrace;
mod dependencies;
mod dispatch;
mod monitor;
mod program;
mod protocol;
mod server;
mod standby;
mod streams;
mod task;
mod ulimit;
mod verdict;
mod worker;
mod workspace;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use program::{Ended, Scratch, ask_version, hiprtc_failure};
pub use protocol::Confinement;
pub use server::Server;
pub use streams::Streams;
pub use task::{Library, Run, Task};
pub use worker::{can_serve, serve_if_asked};
pub use workspace::{PREFIX as WORKSPACE_PREFIX, sweep};

use crate::job::Environment;
use crate::util::Text;
use crate::util::file_system::{temporary_root, temporary_roots};
use parking_lot::Mutex;
use protocol::MAX_FILE;
use tracing::debug;
use ulimit::Ulimit;

/// For one library. A variable that it reads as it starts may differ for each program.
const MAX_SERVERS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot load {library}: {reason}")]
    Load { library: Text, reason: String },
    #[error("cannot use the temporary directory {dir}: {source}; set TMPDIR to another")]
    TemporaryDir { dir: Text, source: io::Error },
    #[error(
        "the worker was killed from outside ({0}), by a person or for want of memory; \
         the compiler is not at fault and nothing was recorded"
    )]
    Killed(String),
    #[error("the compiler wrote a file of more than {MAX_FILE}, and was stopped")]
    LargeFile,
    #[error("the compiler ran into {0}; raise that limit. Nothing was recorded")]
    Ulimit(Ulimit),
    #[error("the compiler asked for too many files, and was stopped")]
    TooManyAccesses,
    #[error("the job was cancelled")]
    Cancelled,
    #[error("cannot run a worker: {0}")]
    Worker(#[from] io::Error),
}

impl Error {
    /// Whether the compiler was stopped by a limit, rather than failing to run.
    pub fn is_limit(&self) -> bool {
        matches!(self, Self::LargeFile | Self::Ulimit(_))
    }

    /// Whether the compile itself may have caused this, so that it must not run unconfined.
    pub fn may_be_the_compilers(&self) -> bool {
        self.is_limit() || matches!(self, Self::Killed(_) | Self::TooManyAccesses)
    }

    fn temporary_dir(source: io::Error) -> Self {
        Self::TemporaryDir { dir: std::env::temp_dir().into(), source }
    }
}

/// The fork servers of one comgr library: one for each value of the variables that it reads as it
/// starts.
pub struct Sandbox {
    library: PathBuf,
    /// `LD_LIBRARY_PATH`. It is not part of the key, which covers the libraries' contents instead.
    pub loader_path: Option<Text>,
    /// Whether a job is tried again after a fault that is not the compiler's.
    retries: bool,
    /// Each with the time of its last use.
    servers: Mutex<BTreeMap<Environment, (Arc<Server>, Instant)>>,
}

impl Sandbox {
    /// Starts no process yet.
    pub fn new(library: &Path, loader_path: Option<Text>, retries: bool) -> Self {
        Self { library: library.into(), loader_path, retries, servers: Mutex::default() }
    }

    /// Stops the fork servers that have been idle for this long, and returns how many. The next job
    /// starts a new one. Also ends the workers that have waited in vain.
    pub fn retire_idle(&self, max_idle: Duration) -> usize {
        // It is held while a server starts.
        let Some(mut servers) = self.servers.try_lock() else { return 0 };
        let count = servers.len();
        servers.retain(|_, (server, last_used)| {
            server.standby.lock().dismiss_idle();
            if Arc::strong_count(server) > 1 {
                *last_used = Instant::now();
                return true;
            }
            last_used.elapsed() < max_idle
        });
        count - servers.len()
    }

    /// Does the work with this environment's fork server. With retries, a killed worker or a lost
    /// server gets one more try, and a bad temporary directory is replaced by the next.
    pub fn with_server<T>(
        &self,
        environment: &Environment,
        work: impl Fn(&Server) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut root = temporary_root();
        let mut other_roots = temporary_roots().skip(1);
        let mut first_fault: Option<Error> = None;
        loop {
            let server = self.server(environment, &root);
            let used = server.as_ref().ok().cloned();
            let error = match server.and_then(|server| work(&server)) {
                Err(error) if self.retries => error,
                other => return other,
            };
            debug!("a job could not be run: {error}");
            if matches!(error, Error::TemporaryDir { .. })
                && let Some(next) = other_roots.next()
            {
                if let Some(used) = used {
                    self.servers.lock().retain(|_, (server, _)| !Arc::ptr_eq(server, &used));
                }
                root = next;
                continue;
            }
            match first_fault {
                None if matches!(error, Error::Killed(_) | Error::Worker(_)) => {
                    first_fault = Some(error)
                }
                Some(killed @ Error::Killed(_)) if !matches!(error, Error::Cancelled) => {
                    return Err(killed);
                }
                _ => return Err(error),
            }
        }
    }

    fn server(&self, environment: &Environment, root: &Path) -> Result<Arc<Server>, Error> {
        let mut servers = self.servers.lock();
        if let Some((server, last_used)) = servers.get_mut(environment)
            && server.is_usable()
        {
            *last_used = Instant::now();
            return Ok(server.clone());
        }
        let server = Arc::new(self.new_server(environment, root)?);
        let oldest = servers.iter().min_by_key(|(_, (_, last_used))| *last_used);
        if let Some((oldest, _)) = oldest.filter(|_| servers.len() >= MAX_SERVERS) {
            let oldest = oldest.clone();
            servers.remove(&oldest);
        }
        servers.insert(environment.clone(), (server.clone(), Instant::now()));
        Ok(server)
    }

    fn new_server(&self, environment: &Environment, root: &Path) -> Result<Server, Error> {
        debug!(library = %Text::from(&self.library), "starting a fork server");
        let mut variables = environment.clone();
        variables.extend(self.loader_path.clone().map(|path| ("LD_LIBRARY_PATH".into(), path)));
        Server::start(&self.library, &variables, root)
    }
}
