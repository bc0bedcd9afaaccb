//! Compiles several sources for several targets in parallel, and writes the results.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

use super::dependency_file::Listed;
use super::outputs::{Destination, Layout, Output, Unit, file_name_of, outputs};
use super::plan::{Plan, Planner};
use super::{DependencyFiles, Error, as_under_clang};
use crate::clang::offload_bundle::bundle;
use crate::engine::{self, Engine, Finished, Request};
use crate::job::{SideOutput, SidePlace, Target};
use crate::util::parallel::{available_cores, in_parallel};
use crate::util::write::write_output;
use crate::util::{Digest, Shard, Text};

/// See [`Engine::compile_with`].
type Elsewhere<'a> = &'a (dyn Fn(&Request) -> Option<Finished> + Sync);

pub struct Batch<'a> {
    engine: &'a Engine,
    elsewhere: Elsewhere<'a>,
    outputs: Vec<Output<'a>>,
    layout: Layout,
    threads: Option<NonZeroUsize>,
}

/// One target's code in an output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Part<'a> {
    output: usize,
    target: &'a Target,
}

pub enum Event<'a, E> {
    /// With a destination if its result has been written.
    Finished { plan: &'a Plan, finished: &'a Finished, destination: Option<&'a Destination> },
    /// An environment error prevented the job from finishing.
    Unfinished { plan: &'a Plan, error: engine::Error },
    /// The job could not be planned, or its result could not be written.
    Failed(E),
}

type Built = (Plan, Finished);

impl<'a> Batch<'a> {
    /// Fails if an output is not writable.
    pub fn new(
        engine: &'a Engine,
        elsewhere: Elsewhere<'a>,
        units: &[Unit<'a>],
        output: Option<&Path>,
        layout: Layout,
        shard: Option<Shard>,
        threads: Option<NonZeroUsize>,
    ) -> Result<Self, Error> {
        let mut outputs = outputs(output, units, layout)?;
        if let Some(shard) = shard {
            outputs.retain(|it| {
                shard.holds(Digest::of_value(&(
                    Digest::of(units[it.units.start].content),
                    &it.targets[0],
                )))
            });
        }
        Ok(Self { engine, elsewhere, outputs, layout, threads })
    }

    pub fn writes_to_stdout(&self) -> bool {
        self.outputs.iter().any(|output| output.destination == Destination::Stdout)
    }

    /// `plan` takes a position among the units. With a `linker`, what it plans is only bitcode. A job
    /// that fails stops no other.
    pub fn run<E: From<Error> + Send>(
        &self,
        plan: impl Fn(usize, &Target) -> Result<Plan, E> + Sync,
        linker: Option<&Planner>,
        mut dependencies: DependencyFiles,
        mut report: impl FnMut(Event<E>),
    ) {
        let mut jobs = Vec::new();
        for (output, Output { units, targets, .. }) in self.outputs.iter().enumerate() {
            let parts = targets.iter().map(|target| Part { output, target });
            jobs.extend(parts.flat_map(|part| units.clone().map(move |unit| (part, unit))));
        }
        let mut writer = Writer { batch: self, waiting: BTreeMap::new(), written: Vec::new() };
        let mut bitcode = BTreeMap::<Part, BTreeMap<usize, Finished>>::new();
        let plan = |(part, unit): &(Part, usize)| plan(*unit, part.target);
        let listed = dependencies.listed();
        self.compile(
            jobs,
            plan,
            listed,
            &mut report,
            |(part, unit), (plan, finished), files, report| {
                dependencies.add(part.output, unit, files);
                if let Err(error) = self.write_side_outputs(part, &finished) {
                    return report(Event::Failed(error.into()));
                }
                if linker.is_some() {
                    report(Event::Finished { plan: &plan, finished: &finished, destination: None });
                    bitcode.entry(part).or_default().insert(unit, finished);
                } else {
                    writer.add(part, (plan, finished), report);
                }
            },
        );
        if let Some(linker) = linker {
            bitcode.retain(|part, sources| sources.len() == self.outputs[part.output].units.len());
            let plan = |part: &Part| {
                Ok(linker.link(&Vec::from_iter(bitcode[part].values()), part.target)?)
            };
            let parts = bitcode.keys().copied().collect();
            self.compile(parts, plan, None, &mut report, |part, built, _, report| {
                match self.write_side_outputs(part, &built.1) {
                    Ok(()) => writer.add(part, built, report),
                    Err(error) => report(Event::Failed(error.into())),
                }
            });
        }

        for (plan, finished) in writer.waiting.values().flat_map(BTreeMap::values) {
            report(Event::Finished { plan, finished, destination: None });
        }
        writer.written.sort();
        let written =
            writer.written.iter().map(|output| (*output, &self.outputs[*output].destination));
        if let Err(error) = dependencies.write(written) {
            report(Event::Failed(error.into()));
        }
    }

    fn write_side_outputs(&self, part: Part, finished: &Finished) -> Result<(), Error> {
        let Output { units, targets, destination } = &self.outputs[part.output];
        let source = finished.record.job.source_name();
        let source = Text::from(Path::new(source.as_path().file_stem().unwrap_or_default()));
        let mut stem = match destination {
            Destination::File(path) => Text::from(path.with_extension("")),
            Destination::Stdout => source.clone(),
        };
        if units.len() > 1 || targets.len() > 1 {
            stem =
                Text::concat(&[&stem, b"-", &source, b"-", file_name_of(part.target).as_bytes()]);
        }
        for SideOutput { place, bytes } in
            finished.side_outputs.iter().filter(|_| self.layout.has_side_outputs)
        {
            let path = match place {
                SidePlace::Path(path) => path.clone(),
                SidePlace::Suffix(suffix) => Text::concat(&[&stem, suffix]),
            };
            write_output(path.as_path(), bytes)?;
        }
        Ok(())
    }

    /// Reports each job that fails, and passes the others on, with the files that are `listed`.
    fn compile<J: Send, E: Send, R: FnMut(Event<E>)>(
        &self,
        mut jobs: Vec<J>,
        plan: impl Fn(&J) -> Result<Plan, E> + Sync,
        listed: Option<Listed>,
        report: &mut R,
        mut succeeded: impl FnMut(J, Built, Vec<Text>, &mut R),
    ) {
        // Counting the cores reads several files, which a single hit would notice.
        let threads = match jobs.len() {
            ..=1 => NonZeroUsize::MIN,
            _ => self.threads.unwrap_or_else(available_cores),
        };
        if (2..jobs.len()).contains(&threads.get()) {
            // Start the longest job first.
            jobs.sort_by_cached_key(|job| Reverse(plan(job).map_or(0, |plan| plan.request.cost())));
        }
        let compile = |job: J| {
            let plan = plan(&job)?;
            let build = || {
                let finished = self.engine.compile_with(&plan.request, self.elsewhere)?;
                let finished = as_under_clang(self.engine, finished)?;
                let listed = listed.filter(|_| finished.result.is_some());
                let files = listed.map(|it| it.files(self.engine, &plan.request, &finished.record));
                Ok((finished, files.transpose()?.unwrap_or_default()))
            };
            Ok((build(), plan, job))
        };
        let jobs = self.engine.asking_ahead(jobs.into_iter(), |job| Some(plan(job).ok()?.request));
        in_parallel(jobs, threads, compile, |compiled| match compiled {
            Ok((Ok((finished, files)), plan, job)) if finished.result.is_some() => {
                succeeded(job, (plan, finished), files, report)
            }
            Ok((Ok((finished, _)), plan, _)) => {
                report(Event::Finished { plan: &plan, finished: &finished, destination: None })
            }
            Ok((Err(error), plan, _)) => report(Event::Unfinished { plan: &plan, error }),
            Err(error) => report(Event::Failed(error)),
        });
    }
}

/// Writes each output as soon as it has all its parts.
struct Writer<'a> {
    batch: &'a Batch<'a>,
    waiting: BTreeMap<usize, BTreeMap<&'a Target, Built>>,
    written: Vec<usize>,
}

impl<'a> Writer<'a> {
    fn add<E: From<Error>>(
        &mut self,
        part: Part<'a>,
        built: Built,
        report: &mut impl FnMut(Event<E>),
    ) {
        let Output { targets, destination, .. } = &self.batch.outputs[part.output];
        let mut parts = self.waiting.remove(&part.output).unwrap_or_default();
        parts.insert(part.target, built);
        if parts.len() < targets.len() {
            self.waiting.insert(part.output, parts);
            return;
        }
        let objects = parts
            .iter()
            .map(|(target, (_, it))| (*target, it.result.as_deref().unwrap_or_default()));
        let objects = Vec::from_iter(objects);
        let written = match self.batch.layout.bundles {
            true => destination.write(&bundle(&objects)),
            false => destination.write(objects[0].1),
        };
        if let Err(error) = written {
            return report(Event::Failed(error.into()));
        }
        self.written.push(part.output);
        for (plan, finished) in parts.values() {
            report(Event::Finished { plan, finished, destination: Some(destination) });
        }
    }
}
