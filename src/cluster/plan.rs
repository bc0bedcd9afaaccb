//! The work that the submitter gives the nodes, and the check that a node has the same toolchain.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::work_dir::SCRIPT;
use super::{Error, WorkDir};
use crate::job::Environment;
use crate::job::{HipVersion, Target};
use crate::miopen::{self, Capture, KernelPlanner, ShardKeys, Version, manifest_line};
use crate::prewarm::Builder;
use crate::util::{Digest, Shard, Text};

const KEYS: &str = "keys.jsonl";
const PLAN: &str = "plan.json";
/// A smaller shard is not worth its wait in the queue.
const KEYS_PER_SHARD: usize = 25;
const MAX_SHARDS: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    /// These two versions cannot be read from a source tree.
    pub miopen_version: Option<Version>,
    pub hip_version: Option<HipVersion>,
    captures: usize,
    tool_version: String,
    compiler: Digest,
    sources: BTreeSet<String>,
    jobs: Digest,
}

/// The distribution of the uncached keys.
pub struct Split {
    pub count: u32,
    /// The count of keys by shard. Empty shards are omitted.
    pub keys: BTreeMap<u32, usize>,
}

impl Plan {
    fn new(planner: &KernelPlanner, sources: BTreeSet<String>) -> Result<Self, miopen::Error> {
        // A job's key covers the compiler's path, its variables, the sources and the recipe.
        let key = |name: &String| {
            Ok(planner
                .request(name, &[], &Target::fallback())?
                .map(|request| planner.engine.key(&request)))
        };
        Ok(Self {
            miopen_version: planner.miopen.version.clone(),
            hip_version: planner.miopen.hip,
            captures: planner.miopen.captures.len(),
            tool_version: env!("CARGO_PKG_VERSION").into(),
            compiler: planner.engine.toolchain().compiler.content,
            jobs: Digest::of_value(
                &sources.iter().map(key).collect::<Result<Vec<_>, miopen::Error>>()?,
            ),
            sources,
        })
    }

    /// Writes the plan and the uncached keys.
    pub fn write(work: &WorkDir, builder: &Builder, shards: Option<u32>) -> Result<Split, Error> {
        let mut file = BufWriter::new(
            File::create(work.path().join(KEYS)).map_err(|error| work.io_error(error))?,
        );
        let mut shard_keys = ShardKeys::new(builder.planner.miopen);
        let mut digests = Vec::new();
        let mut sources = BTreeSet::new();
        for uncached in builder.uncached()? {
            let (key, gpu) = uncached?;
            // A manifest cannot hold these, so the submitter compiles them.
            if key.is_generated() || key.target().is_none() {
                continue;
            }
            writeln!(file, "{}", manifest_line(&key, &gpu.target, None))
                .map_err(|error| work.io_error(error))?;
            digests.push(shard_keys.digest(&key, gpu));
            sources.insert(key.source_name().to_owned());
        }
        file.flush().map_err(|error| work.io_error(error))?;
        for (index, capture) in builder.planner.miopen.captures.iter().enumerate() {
            capture.copy_to(&capture_path(work, index)).map_err(|error| work.io_error(error))?;
        }
        work.write(
            PLAN,
            &serde_json::to_vec(&Self::new(builder.planner, sources)?)
                .expect("a plan is plain data"),
        )?;
        let count =
            shards.unwrap_or(digests.len().div_ceil(KEYS_PER_SHARD).clamp(1, MAX_SHARDS) as u32);
        let mut keys = BTreeMap::new();
        digests
            .into_iter()
            .for_each(|digest| *keys.entry(Shard::of(digest, count).index).or_default() += 1);
        Ok(Split { count, keys })
    }

    pub fn read(work: &WorkDir) -> Result<Self, Error> {
        serde_json::from_str(&work.read(PLAN).unwrap_or_default())
            .map_err(|error| work.io_error(io::Error::other(error)))
    }

    pub fn captures(&self, work: &WorkDir) -> Result<Vec<Arc<Capture>>, Error> {
        let read = |path: PathBuf| {
            let file = File::open(&path).map_err(|error| work.io_error(error))?;
            Ok(Capture::read(file, path.into())?.into())
        };
        (0..self.captures).map(|index| read(capture_path(work, index))).collect()
    }

    /// Checks on a node that it would compile the same jobs as the submitter.
    pub fn check(&self, planner: &KernelPlanner) -> Result<(), Error> {
        let own = Self::new(planner, self.sources.clone())?;
        let differences = [
            (
                own.tool_version != self.tool_version,
                "its comgr-sandbox is another version than the submitter's",
            ),
            (
                own.compiler != self.compiler,
                "its comgr, or a library that comgr loads, differs from the submitter's",
            ),
            (
                own.jobs != self.jobs,
                "its MIOpen, its hiprtc or its variables for the compiler differ from the submitter's",
            ),
        ];
        differences
            .into_iter()
            .find(|(differs, _)| *differs)
            .map_or(Ok(()), |(_, what)| Err(Error::Differs(what)))
    }
}

fn capture_path(work: &WorkDir, index: usize) -> PathBuf {
    work.path().join(format!("{index}.capture"))
}

impl Split {
    /// `options` and `variables` are for each shard's `prewarm`.
    pub fn write_script(
        &self,
        work: &WorkDir,
        options: &[Text],
        variables: Environment,
    ) -> Result<PathBuf, Error> {
        let program = Text::from(std::env::current_exe().map_err(|error| work.io_error(error))?);
        let loader_path =
            std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH".into(), path.into()));
        // A site may configure sbatch to export no variables.
        let variables = variables.into_iter().chain(loader_path);
        let mut script = b"#!/bin/sh\n".to_vec();
        script.extend(variables.flat_map(|(name, value)| {
            [b"export ", name.as_bytes(), b"=", &value.shell_word(), b"\n"].concat()
        }));
        script.extend([b"exec ", &program.shell_word()[..], b" prewarm "].concat());
        script.extend(options.iter().flat_map(|option| [&option.shell_word()[..], b" "].concat()));
        script.extend(
            format!("--slurm-task --shard \"$SLURM_ARRAY_TASK_ID/{}\" {KEYS}\n", self.count)
                .bytes(),
        );
        work.write(SCRIPT, &script)
    }
}
