//! Runs Slurm's commands. None of them needs the accounting database.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use bstr::ByteSlice;

use super::Error;
use super::task::{self, Task};
use crate::intercept::Variables;
use crate::util::process::set_variables;

/// These would make sbatch submit something else, block, or hide the job ID. Each is listed with
/// its shortest accepted abbreviation.
const OWN_OPTIONS: [(&str, &str); 5] = [
    ("--array", "--ar"),
    ("--wrap", "--wr"),
    ("--wait", "--wait"),
    ("--test-only", "--te"),
    ("--quiet", "--qu"),
];
const OWN_LETTERS: [char; 3] = ['a', 'W', 'Q'];
/// They take no value, so another letter may follow.
const SWITCH_LETTERS: [char; 4] = ['H', 'O', 's', 'v'];
/// A shard runs one compile per GiB, and needs some memory itself. Without a request, Slurm may
/// grant less, or wait for a whole node.
const MEMORY: &str = "--mem-per-cpu=2G";
const MEMORY_VARIABLES: [&str; 3] =
    ["SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"];
/// Substrings of sbatch's errors for an array that is too large.
const TOO_MANY: [&str; 2] = ["Invalid job array specification", "MaxSubmitJob"];
/// sbatch prints this for any accounting limit, after the limit's name if it has one.
const ANY_LIMIT: &str = "job submit limit";
/// These would hide our jobs, ask questions, or make sbatch wait.
const OWN_VARIABLES: [&str; 4] = ["SQUEUE_", "SINFO_", "SCANCEL_", "SBATCH_WAIT"];

pub struct Slurm {
    /// The job name. It depends only on the output directory, so a later run finds the same jobs.
    name: String,
    options: Vec<OsString>,
    variables: Variables,
    asks_for_memory: bool,
    /// Set once sbatch has chosen among several. Every later job goes there too.
    pub cluster: Option<String>,
}

fn is_own(option: &str) -> bool {
    let name = option.split('=').next().unwrap_or_default();
    let letters = option.strip_prefix('-').unwrap_or_default();
    OWN_OPTIONS
        .iter()
        .any(|(whole, shortest)| whole.starts_with(name) && name.starts_with(shortest))
        || letters.trim_start_matches(SWITCH_LETTERS).starts_with(OWN_LETTERS)
}

/// A node with no configured memory counts as having 1 MB, so no request would fit.
fn nodes_have_memory() -> bool {
    let sizes =
        run("sinfo", ["--noheader", "--exact", "--format=%m"].map(OsString::from).into_iter());
    !sizes.is_ok_and(|sizes| sizes.lines().map(str::trim).eq(["1"]))
}

impl Slurm {
    /// `options` are the user's, for sbatch.
    pub fn new(name: String, options: Vec<OsString>, variables: Variables) -> Result<Self, Error> {
        let words = || options.iter().map(|option| option.to_string_lossy());
        if let Some(option) = words().find(|option| is_own(option)) {
            return Err(Error::OwnOption(option.into_owned().into()));
        }
        let has_memory = words().any(|it| it.starts_with("--mem") && !it.starts_with("--mem-b"))
            || MEMORY_VARIABLES.iter().any(|name| std::env::var_os(name).is_some());
        let asks_for_memory = !has_memory && nodes_have_memory();
        Ok(Self { name, options, variables, asks_for_memory, cluster: None })
    }

    /// Runs the script once for each index, in its own directory. Returns the array's ID.
    pub fn submit(&mut self, script: &Path, indexes: &[u32]) -> Result<u32, Error> {
        let submitted = self.sbatch(script, indexes);
        let Err(Error::Slurm { said, .. }) = &submitted else { return submitted };
        let is_about =
            |part: &&str| said.to_ascii_lowercase().contains_str(part.to_ascii_lowercase());
        if TOO_MANY.iter().any(is_about) {
            Err(Error::TooManyShards(said.clone()))
        } else if self.asks_for_memory && ["mem", "node configuration"].iter().any(is_about) {
            // Some sites reject any memory request, and small nodes cannot satisfy this one.
            self.asks_for_memory = false;
            self.submit(script, indexes)
        } else if indexes.len() > 1 && is_about(&ANY_LIMIT) && !is_about(&"PerJob") {
            Err(Error::TooManyShards(said.clone()))
        } else {
            submitted
        }
    }

    fn sbatch(&mut self, script: &Path, indexes: &[u32]) -> Result<u32, Error> {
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
        let memory = self.asks_for_memory.then(|| MEMORY.into());
        let placement = self.options.iter().cloned().chain(memory).chain(self.cluster_option());
        let said = run_with(
            &self.variables,
            "sbatch",
            placement.chain(own.map(OsString::from)).chain(paths),
        )?;
        let answer = said.lines().next_back().unwrap_or_default().trim();
        let (id, cluster) = answer
            .split_once(';')
            .map_or((answer, None), |(id, cluster)| (id, Some(cluster.into())));
        self.cluster = self.cluster.take().or(cluster);
        id.parse().map_err(|_| Error::Slurm {
            program: "sbatch",
            said: format!("it gave no job's ID, but `{answer}`").into(),
        })
    }

    /// The tasks that Slurm still lists. A query by ID would fail for a purged job.
    pub fn tasks(&self) -> Result<Vec<Task>, Error> {
        let listing = ["--noheader", "--all", "--array", "--states=all", task::FORMAT];
        Ok(run("squeue", self.ours().chain(listing.map(OsString::from)))?
            .lines()
            .filter_map(Task::parse)
            .collect())
    }

    pub fn cancel(&self) -> Result<(), Error> {
        run("scancel", self.ours()).map(drop)
    }

    pub fn cancel_task(&self, task: &Task) -> Result<(), Error> {
        let id = format!("{}_{}", task.array, task.index);
        run("scancel", self.cluster_option().into_iter().chain([id.into()])).map(drop)
    }

    fn cluster_option(&self) -> Option<OsString> {
        self.cluster.as_ref().map(|cluster| format!("--clusters={cluster}").into())
    }

    fn ours(&self) -> impl Iterator<Item = OsString> {
        let user = format!("--user={}", rustix::process::getuid().as_raw());
        [format!("--name={}", self.name).into(), user.into()]
            .into_iter()
            .chain(self.cluster_option())
    }
}

fn run(program: &'static str, arguments: impl Iterator<Item = OsString>) -> Result<String, Error> {
    run_with(&Variables::new(), program, arguments)
}

fn run_with(
    variables: &Variables,
    program: &'static str,
    arguments: impl Iterator<Item = OsString>,
) -> Result<String, Error> {
    let mut command = Command::new(program);
    set_variables(&mut command, variables);
    for (name, _) in std::env::vars_os() {
        if OWN_VARIABLES.iter().any(|start| name.to_string_lossy().starts_with(start))
            && name != "SBATCH_WAIT_ALL_NODES"
        {
            command.env_remove(name);
        }
    }
    // Ctrl-C must not kill sbatch between submitting a job and printing its ID.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_own_options_are_known_in_each_form_that_sbatch_takes() {
        for option in ["-Q", "-HQ", "--quiet", "--qui", "-a1-4", "--arr=1", "-W", "--wait"] {
            assert!(is_own(option), "{option}");
        }
        for option in ["--qos=a", "-qQ", "-pa", "--wait-all-nodes=1", "--account=Q", "Q", "--"] {
            assert!(!is_own(option), "{option}");
        }
    }
}
