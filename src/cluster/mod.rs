//! Prewarms through a Slurm job array. The nodes return their results as bundles.

mod array;
mod node;
mod plan;
mod slurm;
mod submit;
mod task;
mod work_dir;

use std::io;

pub use array::Event;
pub use node::{ShardOptions, run_shard};
pub use submit::{SlurmOptions, distribute};
pub use work_dir::WorkDir;

use crate::util::Text;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {path}: {source}")]
    Dir { path: Text, source: io::Error },
    #[error("another prewarm --slurm is writing into {0}")]
    Busy(Text),
    #[error(
        "sbatch's {0} cannot be used, since prewarm submits and watches the array itself; see --shards"
    )]
    OwnOption(Text),
    #[error("cannot run {program}: {source}; --slurm needs Slurm's commands on PATH")]
    NoSlurm { program: &'static str, source: io::Error },
    #[error("{program} failed: {said}")]
    Slurm { program: &'static str, said: Text },
    #[error(
        "sbatch failed: {0}; the array may be too large for this cluster, so give fewer --shards"
    )]
    TooManyShards(Text),
    #[error("Slurm will never start the job array ({reason}); {remedy}")]
    Blocked { reason: Text, remedy: &'static str },
    #[error("{0}")]
    Differs(&'static str),
    #[error("shard {shard} was refused by {reason}; to leave a node out, add `-- --exclude=NODE`")]
    Refused { shard: u32, reason: Text },
    #[error(
        "shard {shard} was lost {attempts} times without getting further ({state}); {log} ends: {last_message}"
    )]
    Stuck { shard: u32, attempts: u32, state: Text, log: Text, last_message: Text },
    #[error("interrupted; the job array is cancelled, and the same command goes on from here")]
    Interrupted,
    #[error(transparent)]
    Engine(#[from] crate::engine::Error),
    #[error("cannot use the store: {0}")]
    Store(#[from] crate::store::Error),
    #[error(transparent)]
    Miopen(#[from] crate::miopen::Error),
}
