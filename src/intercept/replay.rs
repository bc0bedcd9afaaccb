//! Compiles a recording's calls again, each on what the one before it gives now.

use std::collections::HashSet;
use std::path::Path;

use super::recording::Step;
use super::{Error, Recording};
use crate::engine::{Engine, Finished, Request};
use crate::job::{Input, Job, Output};
use crate::recipe::Pipeline;
use crate::toolchain::environment_among;
use crate::util::Contents;

/// The calls from a source to what was last made of it.
pub struct Chain<'a> {
    recording: &'a Recording,
    steps: Vec<&'a Step>,
}

/// The longest first.
pub fn chains(recording: &Recording) -> Vec<Chain<'_>> {
    let steps = &recording.steps;
    let parents: HashSet<usize> = steps.iter().filter_map(|step| step.parent).collect();
    let ending_in = |last: usize| {
        let path = std::iter::successors(Some(&steps[last]), |step| Some(&steps[step.parent?]));
        Chain { recording, steps: path.collect::<Vec<_>>().into_iter().rev().collect() }
    };
    let mut chains: Vec<Chain> =
        (0..steps.len()).filter(|step| !parents.contains(step)).map(ending_in).collect();
    chains.sort_by_key(|chain| {
        std::cmp::Reverse(chain.steps.iter().map(|step| step.duration.as_micros()).sum::<u128>())
    });
    chains
}

impl Chain<'_> {
    /// As one job.
    pub fn job(&self) -> Job {
        self.steps[1..]
            .iter()
            .fold(self.steps[0].job.clone(), |job, step| job.followed_by(&step.job))
    }

    pub fn recorded_outcome(&self) -> &str {
        self.steps.last().map_or("", |step| &step.outcome)
    }

    /// The last call that was run. It is a hit only if all were.
    pub fn replay(
        &self,
        engine: &Engine,
        fallback_dir: &Path,
        retry: bool,
    ) -> Result<Finished, Error> {
        let mut contents = Contents::default();
        for input in &self.steps[0].job.inputs {
            contents.add(self.recording.blob(input.content)?);
        }
        let compile = |step: &Step, mut job: Job, contents| {
            // What the program only inherited is taken from here, as it would be if it ran here.
            job.environment = environment_among(|name| match job.environment.get(name) {
                value if value == self.recording.environment.get(name) => {
                    std::env::var_os(name).map(Into::into)
                }
                value => value.cloned(),
            });
            let dir = Some(step.working_dir.as_path()).filter(|dir| dir.is_dir());
            engine.compile(&Request {
                job,
                contents,
                working_dir: dir.unwrap_or(fallback_dir).into(),
                readable: None,
                retry,
            })
        };
        let (comgr, mut whole) = (engine.toolchain().compiler.comgr, self.job());
        if whole.actions.iter().any(|action| !comgr.has(action.kind)) {
            // The hiprtc that comes with this comgr would take its steps.
            let options = whole.first_reader().map(|first| whole.actions[first].options.clone());
            whole.actions =
                Pipeline::of(&whole).actions(comgr, &whole.target, &options.unwrap_or_default());
            return Ok(compile(self.steps[0], whole, contents)?);
        }
        let mut finished = compile(self.steps[0], self.steps[0].job.clone(), contents)?;
        for pair in self.steps.windows(2) {
            if finished.result.is_none() {
                break;
            }
            let results: Vec<&Output> = finished.record.results().collect();
            let job = Job {
                inputs: renewed(&pair[1].job.inputs, &pair[0].results, &results),
                ..pair[1].job.clone()
            };
            let contents = engine.store().inputs_of(&job).map_err(crate::engine::Error::from)?;
            let next = compile(pair[1], job, contents)?;
            let record = crate::job::Record {
                duration: finished.record.duration + next.record.duration,
                ..next.record
            };
            let diagnostics = [finished.diagnostics, next.diagnostics].concat();
            finished =
                Finished { cached: finished.cached && next.cached, record, diagnostics, ..next };
        }
        Ok(finished)
    }
}

/// The inputs with the new results in place of the old, under the names that the program gave them.
fn renewed(inputs: &[Input], old: &[Output], new: &[&Output]) -> Vec<Input> {
    let renew = |input: &Input| {
        let successor = new[old.iter().position(|output| output.content == input.content)?];
        (successor.kind == input.kind)
            .then(|| Input { content: successor.content, ..input.clone() })
    };
    let one_for_one =
        (old.len() == new.len()).then(|| inputs.iter().map(renew).collect()).flatten();
    one_for_one.unwrap_or_else(|| {
        new.iter().map(|it| Input::named(it.kind, it.name.clone(), it.content)).collect()
    })
}
