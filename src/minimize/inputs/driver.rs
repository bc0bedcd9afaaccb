//! Asks a compiler's driver which programs it runs, and runs them until one fails.
//!
//! Their outputs go to a temporary directory, so the user's build stays as it is.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::failed::{Failed, Trial};
use super::invocation::{Invocation, is_ir_file};
use super::{bad, lto};
use crate::job::Outcome;
use crate::minimize::Error;
use crate::minimize::command::{Tool, file_name};
use crate::minimize::tools::Program;
use crate::sandbox::Scratch;

/// A program and its arguments.
type Job = Vec<String>;

pub fn failure_of(command: &[String], dir: &Path, trial: &Trial) -> Result<Failed, Error> {
    let [name, arguments @ ..] = command else { return Err(Error::NoBug) };
    let missing = "is no program that can be run. No shell reads the command, so give its words apart, and variables through `env`";
    let path = which::which(name).map_err(|_| bad(name.as_ref(), missing))?;
    if let Some(tool) = Tool::named(name) {
        let invocation = Invocation::of_tool(tool, arguments, dir, |word| {
            is_ir_file(word) || dir.join(word).is_file()
        });
        return trial.failure(invocation, identified(&path)?, None)?.ok_or(Error::Succeeds);
    }
    let scratch = Scratch::create()?;
    // With `-save-temps`, the command that fails would have a temporary file for its source.
    let arguments =
        arguments.iter().filter(|word| !word.trim_start_matches('-').starts_with("save-temps"));
    let own =
        Vec::from_iter([path.to_string_lossy().into_owned()].into_iter().chain(arguments.cloned()));
    let mut jobs =
        if is_compiling(&own) { vec![own] } else { jobs_of(&own, dir, &scratch, trial)? };
    while jobs.pop_if(|job| !is_compiling(job)).is_some() {}
    let (mut outputs, mut sources) =
        (Outputs { dir: scratch.path(), moved: HashMap::new() }, Vec::new());
    let (mut found, mut rejected) = (None, None);
    for job in jobs {
        let job = outputs.redirected(job);
        // After an error, only another source may still crash.
        if rejected.is_some() && !is_cc1(&job) {
            continue;
        }
        let compile = is_cc1(&job).then(|| Invocation::of_cc1(&job[2..], dir));
        let compile = compile.transpose().map_err(|problem| bad(name.as_ref(), problem))?;
        let mut process = Command::new(&job[0]);
        match &compile {
            Some(Invocation { flags, language, source, .. }) => {
                let output = job.iter().skip_while(|word| *word != "-o").nth(1);
                process
                    .arg("-cc1")
                    .args(flags.concat())
                    .args(["-o", output.map_or("/dev/null", |it| it)]);
                process.args(["-x", language]).arg(source);
                sources.push(dir.join(source));
            }
            None => _ = process.args(lto::keeping_ir(&job)),
        }
        let run = trial.run(&scratch, process.current_dir(dir))?;
        let has_failed = trial.has_failed(&run.outcome, &run.log);
        let (outcome, log) = (run.outcome.clone(), run.log.clone());
        let failed = match compile.filter(|_| has_failed) {
            Some(compile) if trial.pattern.is_none() && matches!(outcome, Outcome::Error(_)) => {
                rejected.get_or_insert((compile, identified(job[0].as_ref())?, run));
                continue;
            }
            Some(compile) => trial.failure(compile, identified(job[0].as_ref())?, Some(run))?,
            None if has_failed && lto::is_linker(&job) => {
                lto::failure(&job, &scratch, &sources, trial)?
            }
            None => None,
        };
        match (failed, outcome) {
            (Some(failed), _) => {
                found = Some(failed);
                break;
            }
            (None, Outcome::Ok) => {}
            (None, Outcome::Crashed(_)) => {
                return Err(Error::NotIsolated(file_name(&job[0]).into()));
            }
            (None, Outcome::Error(_)) => {
                return Err(Error::Rejected { program: file_name(&job[0]).into(), log });
            }
        }
    }
    if let Some((compile, program, run)) = rejected.filter(|_| found.is_none()) {
        found = trial.failure(compile, program, Some(run))?;
    }
    let failed =
        found.ok_or(if trial.pattern.is_some() { Error::NoMatch } else { Error::Succeeds })?;
    Ok(Failed { _earlier_outputs: Some(scratch), ..failed })
}

fn identified(path: &Path) -> Result<Program, Error> {
    Program::at(path).ok_or_else(|| bad(path, "does not run, or does not tell its version"))
}

fn is_cc1(job: &Job) -> bool {
    job.get(1).is_some_and(|word| word == "-cc1")
}

fn is_compiling(job: &Job) -> bool {
    is_cc1(job) || lto::is_linker(job)
}

fn jobs_of(command: &Job, dir: &Path, scratch: &Scratch, trial: &Trial) -> Result<Vec<Job>, Error> {
    let mut asking = Command::new(&command[0]);
    let run = trial.run(scratch, asking.args(&command[1..]).arg("-###").current_dir(dir))?;
    let said = String::from_utf8_lossy(&run.log);
    let jobs = Vec::from_iter(
        said.lines().filter(|line| line.starts_with(" \"")).filter_map(shlex::split),
    );
    let errors =
        String::from_iter(said.split_inclusive('\n').filter(|line| line.contains(": error: ")));
    match file_name(&command[0]) {
        program if said.contains("InstalledDir: ") && !errors.is_empty() => {
            Err(Error::Rejected { program: program.into(), log: errors.into_bytes() })
        }
        _ if jobs.iter().any(is_compiling) => Ok(jobs),
        program => Err(bad(
            program.as_ref(),
            "prints no `clang -cc1` command for -###. Give the one hipcc, clang, llc or opt command that \
             fails, which `make VERBOSE=1` or `ninja -v` shows, or give the build's log",
        )),
    }
}

struct Outputs<'a> {
    dir: &'a Path,
    moved: HashMap<String, String>,
}

impl Outputs<'_> {
    /// The job with its outputs in the temporary directory, and with those of earlier jobs as its inputs.
    fn redirected(&mut self, mut job: Job) -> Job {
        for at in 1..job.len() {
            let word = job[at].clone();
            let joined = word.split_once('=').filter(|(option, _)| option.starts_with('-'));
            let (start, paths) =
                joined.map_or(("", &*word), |(option, paths)| (&word[..=option.len()], paths));
            let is_output =
                job[at - 1] == "-o" || start.trim_start_matches('-').starts_with("output");
            let paths = Vec::from_iter(paths.split(',').map(|path| self.place(path, is_output)));
            job[at] = format!("{start}{}", paths.join(","));
        }
        job
    }

    fn place(&mut self, path: &str, is_output: bool) -> String {
        if is_output && !Path::new(path).starts_with(self.dir) {
            let new: PathBuf = self.dir.join(format!("{}-{}", self.moved.len(), file_name(path)));
            self.moved.insert(path.into(), new.to_string_lossy().into_owned());
        } else if let Some(dir) = Path::new(path).parent().filter(|_| is_output) {
            // With `-###`, the driver may not have made it. A failure shows when the job runs.
            let _ = std::fs::create_dir_all(dir);
        }
        self.moved.get(path).map_or(path, |new| new).into()
    }
}
