//! Replays a recording, feeding each call the new output of the one before it.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::Path;

use super::Error;
use super::recording::{Recording, Step};
use crate::engine::{CompileOptions, Engine, Finished, Request};
use crate::job::{Input, Job, Output};
use crate::recipe::Pipeline;
use crate::toolchain::environment_among;
use crate::util::parallel::in_parallel;
use crate::util::{Contents, Digest, Shard};

pub struct ReplayOptions<'a> {
    /// Used for a call whose own working directory does not exist here.
    pub working_dir: &'a Path,
    pub shard: Option<Shard>,
    pub threads: NonZeroUsize,
    pub compile: &'a CompileOptions,
}

pub struct Replayed<'a> {
    /// The whole chain as one job.
    pub job: Job,
    pub recorded_outcome: &'a str,
    pub result: Result<Finished, Error>,
}

/// Reports each chain of calls as it ends.
pub fn replay<'a>(
    engine: &Engine,
    recording: &'a Recording,
    options: &ReplayOptions,
    report: impl FnMut(Replayed<'a>),
) {
    let mut chains = chains(recording);
    if let Some(shard) = options.shard {
        chains.retain(|chain| shard.holds(Digest::of_value(&chain.job())));
    }
    let replay_chain = |chain: Chain<'a>| Replayed {
        job: chain.job(),
        recorded_outcome: chain.steps.last().map_or("", |step| &step.outcome),
        result: chain.replay(engine, options),
    };
    in_parallel(chains.into_iter(), options.threads, replay_chain, report);
}

/// The calls from a source to its final product.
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

    /// Returns the last call that ran. It counts as a hit only if every call was one.
    fn replay(&self, engine: &Engine, options: &ReplayOptions) -> Result<Finished, Error> {
        engine.toolchain().check(&self.job().target)?;
        let mut contents = Contents::default();
        for input in &self.steps[0].job.inputs {
            contents.add(self.recording.blob(input.content)?);
        }
        let compile = |step: &Step, mut job: Job, contents| {
            // Variables that the program only inherited get this process's values, as they would if
            // it ran here.
            job.environment = environment_among(|name| match job.environment.get(name) {
                value if value == self.recording.environment.get(name) => {
                    std::env::var_os(name).map(Into::into)
                }
                value => value.cloned(),
            });
            let dir = Some(step.working_dir.as_path()).filter(|dir| dir.is_dir());
            engine.compile(&Request::new(
                job,
                contents,
                dir.unwrap_or(options.working_dir),
                options.compile,
            ))
        };
        let comgr = engine.toolchain().compiler.comgr;
        let mut whole = self.job();
        if whole.actions.iter().any(|action| !comgr.has(action.kind)) {
            // Use the actions that this comgr's own hiprtc would use.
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
