//! Slurm's own commands. None of these needs its accounting database.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::Error;

/// A job in any other state, known or not, may still run.
const ENDED: [&str; 10] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
];
/// With these sbatch would submit something else, or not return.
const OWN_OPTIONS: [&str; 4] = ["--array", "--wrap", "--wait", "--test-only"];
/// These would hide our jobs, ask questions, or make sbatch wait.
const OWN_VARIABLES: [&str; 3] = ["SQUEUE_", "SCANCEL_", "SBATCH_WAIT"];

pub struct Slurm {
    /// Of all our jobs for one output folder, so that a later run finds them too.
    name: String,
    options: Vec<OsString>,
    cluster: Option<String>,
}

pub struct Task {
    pub array: u32,
    pub index: u32,
    pub state: String,
    /// Why it is in that state.
    pub reason: String,
}

impl Task {
    pub fn has_ended(&self) -> bool {
        ENDED.contains(&&*self.state)
    }

    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.trim().splitn(4, '|');
        let (array, index) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        Some(Self { array, index, state: fields.next()?.into(), reason: fields.next()?.into() })
    }
}

impl Slurm {
    /// `options` are the user's, for sbatch.
    pub fn new(name: String, options: Vec<OsString>) -> Result<Self, Error> {
        let is_own = |option: &&OsString| {
            let option = option.to_string_lossy();
            OWN_OPTIONS.contains(&option.split('=').next().unwrap_or_default())
                || option.starts_with("-a")
                || option == "-W"
        };
        match options.iter().find(is_own) {
            Some(option) => Err(Error::OwnOption(option.clone().into())),
            None => Ok(Self { name, options, cluster: None }),
        }
    }

    /// Runs the script once for each index, in its own folder. Returns the array's ID.
    pub fn submit(&mut self, script: &Path, indexes: &[u32]) -> Result<u32, Error> {
        let indexes: Vec<String> = indexes.iter().map(u32::to_string).collect();
        let own = [
            format!("--array={}", indexes.join(",")),
            format!("--job-name={}", self.name),
            "--output=shard-%a.log".into(),
            "--open-mode=append".into(),
            "--parsable".into(),
            "--chdir".into(),
        ];
        let paths = [script.with_file_name(""), script.into()].map(OsString::from);
        let arguments = self.options.iter().cloned().chain(own.map(OsString::from)).chain(paths);
        let said = run("sbatch", arguments)?;
        let answer = said.lines().next_back().unwrap_or_default().trim();
        let (id, cluster) = answer
            .split_once(';')
            .map_or((answer, None), |(id, cluster)| (id, Some(cluster.into())));
        self.cluster = cluster;
        id.parse().map_err(|_| Error::Slurm {
            program: "sbatch",
            said: format!("it gave no job's ID, but `{answer}`").into(),
        })
    }

    /// Those that Slurm still remembers. Asking by ID would fail for a job that it has forgotten.
    pub fn tasks(&self) -> Result<Vec<Task>, Error> {
        let listing = ["--noheader", "--all", "--array", "--states=all", "--format=%F|%K|%T|%r"];
        Ok(run("squeue", self.ours().chain(listing.map(OsString::from)))?
            .lines()
            .filter_map(Task::parse)
            .collect())
    }

    pub fn cancel(&self) -> Result<(), Error> {
        run("scancel", self.ours()).map(drop)
    }

    fn ours(&self) -> impl Iterator<Item = OsString> {
        let cluster = self.cluster.as_ref().map(|cluster| format!("--clusters={cluster}"));
        let user = format!("--user={}", rustix::process::getuid().as_raw());
        [format!("--name={}", self.name), user].into_iter().chain(cluster).map(OsString::from)
    }
}

fn run(program: &'static str, arguments: impl Iterator<Item = OsString>) -> Result<String, Error> {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if OWN_VARIABLES.iter().any(|start| name.to_string_lossy().starts_with(start))
            && name != "SBATCH_WAIT_ALL_NODES"
        {
            command.env_remove(name);
        }
    }
    // Ctrl-C must not end sbatch between submitting a job and telling us.
    let output = command
        .args(arguments)
        .process_group(0)
        .output()
        .map_err(|source| Error::NoSlurm { program, source })?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(Error::Slurm { program, said: said.lines().collect::<Vec<_>>().join("; ").into() })
}
