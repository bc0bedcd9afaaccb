//! Compiles several sources for several targets in parallel, and writes the results.

use std::cmp::Reverse;
use std::num::NonZeroUsize;
use std::path::Path;

use super::Error;
use super::outputs::{Destination, destinations};
use super::plan::Plan;
use crate::engine::{self, Engine, Finished};
use crate::job::{Product, Target};
use crate::util::parallel::{available_cores, in_parallel};
use crate::util::{Digest, Shard};

pub struct Batch<'a> {
    items: Vec<Item<'a>>,
}

struct Item<'a> {
    /// Index into the sources.
    source: usize,
    target: &'a Target,
    destination: Destination,
}

pub enum Event<'a, E> {
    /// If it succeeded, its result has been written.
    Finished { plan: &'a Plan, finished: &'a Finished, destination: &'a Destination },
    /// An environment error prevented the job from finishing.
    Unfinished { plan: &'a Plan, error: engine::Error },
    /// The job could not be planned, or its result could not be written.
    Failed(E),
}

impl<'a> Batch<'a> {
    /// Each source comes with the bytes that decide its shard. Fails if an output is not writable.
    pub fn new(
        sources: &[(&Path, &[u8])],
        targets: &'a [Target],
        output: Option<&Path>,
        emit: Product,
        shard: Option<Shard>,
    ) -> Result<Self, Error> {
        let paths: Vec<&Path> = sources.iter().map(|(path, _)| *path).collect();
        let destinations = destinations(output, &paths, targets, emit)?;
        let pairs =
            (0..sources.len()).flat_map(|source| targets.iter().map(move |it| (source, it)));
        let mut items: Vec<Item> = pairs
            .zip(destinations)
            .map(|((source, target), destination)| Item { source, target, destination })
            .collect();
        if let Some(shard) = shard {
            items.retain(|it| {
                shard.holds(Digest::of_value(&(Digest::of(sources[it.source].1), it.target)))
            });
        }
        Ok(Self { items })
    }

    pub fn writes_to_stdout(&self) -> bool {
        self.items.iter().any(|item| item.destination == Destination::Stdout)
    }

    /// `plan` takes a position among the sources. A job that fails stops no other.
    pub fn run<E: From<Error> + Send>(
        mut self,
        engine: &Engine,
        threads: Option<NonZeroUsize>,
        plan: impl Fn(usize, &Target) -> Result<Plan, E> + Sync,
        mut report: impl FnMut(Event<E>),
    ) {
        // Counting the cores reads several files, which a single hit would notice.
        let threads = match self.items.len() {
            ..=1 => NonZeroUsize::MIN,
            _ => threads.unwrap_or_else(available_cores),
        };
        if (2..self.items.len()).contains(&threads.get()) {
            // Start the longest job first.
            self.items.sort_by_cached_key(|item| {
                Reverse(plan(item.source, item.target).map_or(0, |plan| plan.request.cost()))
            });
        }
        let compile = |item: Item| {
            let plan = plan(item.source, item.target)?;
            Ok((engine.compile(&plan.request), plan, item.destination))
        };
        in_parallel(self.items.into_iter(), threads, compile, |compiled| match compiled {
            Ok((Ok(finished), plan, destination)) => {
                match finished.result.as_ref().map_or(Ok(()), |bytes| destination.write(bytes)) {
                    Ok(()) => report(Event::Finished {
                        plan: &plan,
                        finished: &finished,
                        destination: &destination,
                    }),
                    Err(error) => report(Event::Failed(error.into())),
                }
            }
            Ok((Err(error), plan, _)) => report(Event::Unfinished { plan: &plan, error }),
            Err(error) => report(Event::Failed(error)),
        });
    }
}
