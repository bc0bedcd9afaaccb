//! Tries variants: workarounds on the original job, and other targets and comgrs on the reduced source.

use crate::clang::log;
use crate::engine::{Engine, Error, unless_cancelled};
use crate::job::{Outcome, Target};
use crate::minimize::command::Tool;
use crate::minimize::findings::{Effect, Variant};
use crate::minimize::oracle::{Backend, Oracle};
use crate::minimize::original::Original;
use crate::minimize::setup::{Depth, Setup};
use crate::sandbox::Run;
use crate::toolchain::compiler_environment;
use crate::util::parallel::map_in_parallel;
use crate::workaround::{Change, RunningPass, Search, option_changes};

/// One processor from each common family.
const PROCESSORS: [&str; 5] = ["gfx906", "gfx90a", "gfx942", "gfx1030", "gfx1100"];

/// A flaky crash is not avoided just because one run got through, so `run` is repeated.
fn effect(oracle: &Oracle, mut run: impl FnMut() -> Option<Run>) -> Option<Effect> {
    for _ in 0..oracle.attempts {
        let run = run()?;
        return Some(match &run.outcome {
            _ if oracle.bug.shows_in(&run) => Effect::SameCrash,
            Outcome::Ok => continue,
            Outcome::Crashed(crash) => Effect::Crash(crash.signature.clone()),
            Outcome::Error(_) => {
                let said = log::last_diagnostics(&run.log);
                Effect::Rejected(
                    said.lines()
                        .find_map(|line| line.split_once("error: "))
                        .unwrap_or_default()
                        .1
                        .into(),
                )
            }
        });
    }
    Some(Effect::Compiles)
}

pub struct Variants<'a> {
    oracle: &'a Oracle<'a>,
    original: &'a Original<'a>,
    /// For a recorded job.
    search: Option<Search<'a>>,
}

impl<'a> Variants<'a> {
    pub fn new(oracle: &'a Oracle<'a>, original: &'a Original<'a>) -> Self {
        let search = match original {
            Original::Job(engine, replay) => {
                Some(Search::new(engine, replay, oracle.bug.prepared(replay.record.job.clone())))
            }
            Original::Command(..) => None,
        };
        Self { oracle, original, search }
    }

    fn option_changes(&self, pass: Option<&RunningPass>) -> Vec<Change> {
        match (&self.search, self.oracle.backend) {
            (Some(search), _) => search.option_changes(pass),
            (_, Backend::Tool(own)) if own.tool == Tool::Clang => {
                let options = self.original.setup(self.oracle.bug.stage).flags();
                option_changes(&options, pass.map(|pass| &*pass.name), own.program.major())
            }
            _ => Vec::new(),
        }
    }

    pub fn workarounds(
        &self,
        pass: Option<&RunningPass>,
        tries_options: bool,
    ) -> Result<Vec<Variant>, Error> {
        let Self { oracle, original, search } = self;
        let mut changes = if tries_options { self.option_changes(pass) } else { Vec::new() };
        changes.extend(search.iter().flat_map(Search::comgr_changes));
        let attempt = |change: &Change| match (search, change) {
            (Some(search), _) => unless_cancelled(search.attempt(change)).map(Option::flatten),
            (_, Change::Options(added)) => original.run(&oracle.bug, added),
            _ => Ok(None),
        };
        let try_one = |change: &Change| {
            let mut fault = None;
            let run = || attempt(change).map_err(|error| fault = Some(error)).ok()?;
            let variant =
                effect(oracle, run).map(|effect| Variant { change: change.clone(), effect });
            fault.map(Err).or(variant.map(Ok))
        };
        map_in_parallel(&changes, oracle.threads, try_one).into_iter().flatten().collect()
    }

    pub fn other_targets(&self, setup: &Setup, text: &str) -> Vec<Variant> {
        let oracle = self.oracle;
        let (option, is_known): (_, &dyn Fn(&Target) -> bool) = match oracle.backend {
            Backend::Comgr(engine) => {
                ("--offload-arch", &move |it| engine.toolchain().check(it).is_ok())
            }
            Backend::Tool(_) => ("-mcpu", &|_| setup.target != Target::none()),
        };
        let is_other =
            |target: &Target| target.processor != setup.target.processor && is_known(target);
        let targets =
            Vec::from_iter(PROCESSORS.iter().filter_map(|name| name.parse().ok()).filter(is_other));
        let try_one = |target: &Target| {
            let setup =
                Setup { target: target.clone(), ..setup.at(setup.depth.max(Depth::Object)) };
            let change = Change::Options(vec![format!("{option}={target}").into()]);
            Some(Variant { change, effect: effect(oracle, || oracle.run(&setup, text))? })
        };
        map_in_parallel(&targets, oracle.threads, try_one).into_iter().flatten().collect()
    }

    pub fn other_compilers(&self, setup: &Setup, text: &str) -> Vec<Variant> {
        let try_one = |engine: &Engine| {
            let (oracle, toolchain) =
                (self.oracle.with_backend(Backend::Comgr(engine)), engine.toolchain());
            let environment = compiler_environment(toolchain);
            let setup = Setup { environment, ..setup.at(setup.depth.max(Depth::Object)) };
            let effect = match toolchain.check(&setup.target) {
                Ok(()) => effect(&oracle, || oracle.run(&setup, text))?,
                Err(_) => Effect::Rejected(format!("it does not know {}", setup.target)),
            };
            Some(Variant { change: Change::Comgr(toolchain.compiler.clone()), effect })
        };
        self.search.iter().flat_map(Search::others).filter_map(try_one).collect()
    }
}
