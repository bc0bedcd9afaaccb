//! The messages with which `build` hands a whole job to the per-user server.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use super::wire;
use crate::deps::FileStat;
use crate::engine::{Engine, EnginePool, Finished, Request};
use crate::job::Compiler;
use crate::sandbox::Confinement;
use crate::util::{CancelToken, Text};

/// Follows the magic number and the version, and precedes a [`WholeJob`] as a string.
pub const KIND: u64 = 111;

#[derive(Serialize, Deserialize)]
pub struct WholeJob {
    /// Whether no earlier job of this `build` was sent.
    pub is_first: bool,
    compiler: Compiler,
    loader_path: Option<Text>,
    inherited: Inherited,
    pub request: Request,
}

/// With the confinement that the server's workers lack.
type Answer = (Finished, BTreeSet<Confinement>);

/// What a worker gets from its supervisor, and the server's address does not cover.
#[derive(PartialEq, Serialize, Deserialize)]
struct Inherited {
    executable: Option<FileStat>,
    cores: Option<Vec<usize>>,
    soft_limits: [Option<u64>; 2],
}

impl Inherited {
    fn own() -> Self {
        let cores = |set: CpuSet| (0..CpuSet::MAX_CPU).filter(|it| set.is_set(*it)).collect();
        Self {
            executable: FileStat::of(Path::new("/proc/self/exe")),
            cores: sched_getaffinity(None).ok().map(cores),
            soft_limits: [Resource::Cpu, Resource::Data].map(|it| getrlimit(it).current),
        }
    }
}

impl WholeJob {
    pub fn new(engine: &Engine, request: &Request, is_first: bool) -> Self {
        Self {
            is_first,
            compiler: engine.toolchain().compiler.clone(),
            loader_path: std::env::var_os("LD_LIBRARY_PATH").map(Text::from),
            inherited: Inherited::own(),
            request: request.clone(),
        }
    }

    /// The client's side. Fails if the server declines, has an error, or is silent for too long.
    pub fn send(&self, mut stream: &UnixStream) -> io::Result<Answer> {
        let message = rmp_serde::to_vec_named(self).map_err(io::Error::other)?;
        let start = [wire::MAGIC, wire::VERSION, KIND, message.len() as u64].map(u64::to_le_bytes);
        stream.write_all(start.as_flattened()).and_then(|()| stream.write_all(&message))?;
        let mut number = wire::WORKING.to_le_bytes();
        while u64::from_le_bytes(number) == wire::WORKING {
            stream.read_exact(&mut number)?;
        }
        let mut answer = Vec::new();
        stream.take(u64::from_le_bytes(number)).read_to_end(&mut answer)?;
        rmp_serde::from_slice(&answer).map_err(io::Error::other)
    }

    /// Whether this process's workers would run as the client's own would.
    pub fn fits_here(&self) -> bool {
        self.inherited == Inherited::own()
    }

    /// The server's side. With no answer, the client compiles the job itself, and
    /// so meets and reports any error.
    pub fn answer(mut self, pool: &EnginePool, cancel: CancelToken) -> Option<Answer> {
        let engine = pool.get(self.compiler.library.as_path(), self.loader_path.as_ref()).ok();
        let engine = engine.filter(|engine| engine.toolchain().compiler == self.compiler)?;
        self.request.options.cancel = cancel;
        let finished = engine.compile(&self.request).ok().filter(|it| it.unstored.is_none())?;
        Some((finished, engine.lacks()))
    }
}

pub fn send_answer(mut stream: &UnixStream, answer: &Answer) -> io::Result<()> {
    let answer = rmp_serde::to_vec_named(answer).map_err(io::Error::other)?;
    stream.write_all(&[&(answer.len() as u64).to_le_bytes(), &answer[..]].concat())
}
