//! Replays a recording, feeding each call the new output of the one before it.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::Path;

use super::Error;
use super::file::{Recording, Step};
use super::placeholder::is_placeholder;
use crate::engine::{CompileOptions, Engine, Finished, Overlay, Port, Request};
use crate::job::{Compiler, Input, Job, Output};
use crate::util::parallel::in_parallel;
use crate::util::{Contents, Digest, Shard, Text};

pub struct ReplayOptions<'a> {
    /// Used for a call whose own working directory does not exist here.
    pub working_dir: &'a Path,
    pub shard: Option<Shard>,
    pub threads: NonZeroUsize,
    pub compile: &'a CompileOptions,
    /// Compile nothing: a call that is not a hit ends its chain with an error.
    pub is_dry_run: bool,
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
    mut chains: Vec<Chain<'a>>,
    options: &ReplayOptions,
    report: impl FnMut(Replayed<'a>),
) {
    if let Some(shard) = options.shard {
        chains.retain(|chain| shard.holds(Digest::of_value(&chain.job())));
    }
    let port = Port::to(engine);
    let replay_chain = |chain: Chain<'a>| Replayed {
        job: chain.job(),
        recorded_outcome: chain.steps.last().map_or("", |step| &step.outcome),
        result: chain.replay(&port, options),
    };
    in_parallel(chains.into_iter(), options.threads, replay_chain, report);
}

/// The calls from a source to its final product.
pub struct Chain<'a> {
    recording: &'a Recording,
    /// The positions of the first step and the last in the recording.
    start: usize,
    pub end: usize,
    steps: Vec<&'a Step>,
}

type Remake<'a> = &'a dyn Fn(Chain) -> Result<Finished, Error>;

/// The longest first.
pub fn chains(recording: &Recording) -> Vec<Chain<'_>> {
    let steps = &recording.steps;
    let parents: HashSet<usize> = steps.iter().filter_map(|step| step.parent).collect();
    let ending_in = |last| Chain::ending_in(recording, last);
    let mut chains: Vec<Chain> =
        (0..steps.len()).filter(|step| !parents.contains(step)).map(ending_in).collect();
    chains.sort_by_key(|chain| {
        std::cmp::Reverse(chain.steps.iter().map(|step| step.duration.as_micros()).sum::<u128>())
    });
    chains
}

impl<'a> Chain<'a> {
    pub fn ending_in(recording: &'a Recording, last: usize) -> Self {
        let mut path =
            Vec::from_iter(std::iter::successors(Some(last), |at| recording.steps[*at].parent));
        path.reverse();
        Self {
            recording,
            start: path[0],
            end: last,
            steps: path.iter().map(|at| &recording.steps[*at]).collect(),
        }
    }

    /// The first step's. A link gets the new results of the calls that made its inputs, as the program
    /// will: two compiles of one source give different bitcode.
    fn inputs(&self, remake: Remake, contents: &mut Contents) -> Result<Vec<Input>, Error> {
        let mut inputs = self.steps[0].job.inputs.clone();
        for input in &mut inputs {
            let made_it = |step: &Step| {
                step.job.actions[0].kind.output().is_some()
                    && matches!(&step.results[..], [only] if only.content == input.content)
            };
            let maker = self.recording.steps[..self.start].iter().rposition(made_it);
            let remade = maker.and_then(|at| remake(Self::ending_in(self.recording, at)).ok());
            let is_same_kind =
                |it: &Finished| it.record.results().all(|output| output.kind == input.kind);
            input.content = match remade.filter(is_same_kind).and_then(|finished| finished.result) {
                Some(bytes) => contents.add(bytes),
                None => match self.recording.blob(input.content)? {
                    bytes if is_placeholder(&bytes) => return Err(Error::Placeholder),
                    bytes => contents.add(bytes),
                },
            };
        }
        Ok(inputs)
    }

    /// As one job.
    pub fn job(&self) -> Job {
        self.steps[1..]
            .iter()
            .fold(self.steps[0].job.clone(), |job, step| job.followed_by(&step.job))
    }

    pub fn compiler(&self) -> Option<&'a Compiler> {
        self.steps[0].compiler.as_ref()
    }

    /// Whether it needs the result of no other chain.
    pub fn starts_from_source(&self) -> bool {
        let earlier = self.recording.steps[..self.start].iter().flat_map(|step| &step.results);
        let earlier: HashSet<Digest> = earlier.map(|output| output.content).collect();
        !self.steps[0].job.inputs.iter().any(|input| earlier.contains(&input.content))
    }

    /// As one job for the port's comgr, with its inputs.
    fn ported(&self, port: &Port, remake: Remake) -> Result<(Job, Contents), Error> {
        let (job, mut contents) = (self.job(), Contents::default());
        port.engine.toolchain().check(&job.target)?;
        let inputs = self.inputs(remake, &mut contents)?;
        Ok((port.job(Job { inputs, ..job }, self.compiler(), &mut contents)?, contents))
    }

    /// Compiles it as one job, with the options that are `added`.
    pub fn compile_whole(
        &self,
        port: &Port,
        options: &ReplayOptions,
        added: &[Text],
    ) -> Result<Finished, Error> {
        let remake = |maker: Chain| maker.compile_whole(port, options, added);
        let (job, contents) = self.ported(port, &remake)?;
        self.compile(port.engine, options, self.steps[0], job.with_added_options(added), contents)
    }

    fn compile(
        &self,
        engine: &Engine,
        options: &ReplayOptions,
        step: &Step,
        mut job: Job,
        contents: Contents,
    ) -> Result<Finished, Error> {
        // Variables that the program only inherited get this process's values, as they would if
        // it ran here.
        job.environment.retain(|name, value| self.recording.environment.get(name) != Some(value));
        let inherited = engine.toolchain().variables.among(&options.compile.variables);
        job.environment = inherited.into_iter().chain(job.environment).collect();
        let dir = Some(step.working_dir.as_path()).filter(|dir| dir.is_dir());
        let request =
            Request::new(job, contents, dir.unwrap_or(options.working_dir), options.compile);
        match step.overlay.as_ref().filter(|it| dir.is_none() || !Overlay::is_real(it, &request)) {
            Some(manifest) if options.is_dry_run => {
                engine.stored_with_overlay(&request, manifest)?.ok_or(Error::NotCached)
            }
            None if options.is_dry_run && !engine.is_cached(&request)? => Err(Error::NotCached),
            Some(manifest) => {
                let mut overlay = Overlay { manifest: manifest.clone(), ..Overlay::default() };
                for (_, digest) in manifest.files() {
                    overlay.contents.add(self.recording.blob(digest)?);
                }
                let request = Request { working_dir: step.working_dir.as_path().into(), ..request };
                Ok(engine.compile_with_overlay(&request, &mut overlay, |_, _| false)?)
            }
            None => Ok(engine.compile(&request)?),
        }
    }

    /// Returns the last call that ran. It counts as a hit only if every call was one.
    fn replay(&self, port: &Port, options: &ReplayOptions) -> Result<Finished, Error> {
        let engine = port.engine;
        let compile = |step, job, contents| self.compile(engine, options, step, job, contents);
        let (mut whole, contents) = self.ported(port, &|maker| maker.replay(port, options))?;
        let recorded = self.steps.iter().map(|step| step.job.actions[0].kind);
        if !whole.actions.iter().map(|action| action.kind).eq(recorded) {
            return compile(self.steps[0], whole, contents);
        }
        whole.actions.truncate(1);
        let first =
            Job { actions: whole.actions, inputs: whole.inputs, ..self.steps[0].job.clone() };
        let mut finished = compile(self.steps[0], first, contents)?;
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
        let position = old.iter().position(|output| output.content == input.content)?;
        let successor = new[position];
        // A placeholder's name is not the one that comgr gives.
        let name = if input.name == old[position].name { &successor.name } else { &input.name };
        (successor.kind == input.kind)
            .then(|| Input::named(input.kind, name.clone(), successor.content))
    };
    let one_for_one =
        (old.len() == new.len()).then(|| inputs.iter().map(renew).collect()).flatten();
    one_for_one.unwrap_or_else(|| {
        new.iter().map(|it| Input::named(it.kind, it.name.clone(), it.content)).collect()
    })
}
