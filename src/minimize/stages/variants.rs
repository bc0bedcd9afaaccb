//! Tries variants: workarounds on the original job, and other targets and comgrs on the reduced source.

use crate::clang::log;
use crate::engine::{Engine, Error, unless_cancelled};
use crate::job::{Outcome, Target};
use crate::minimize::findings::{Effect, Variant};
use crate::minimize::oracle::Oracle;
use crate::minimize::setup::{Depth, Setup};
use crate::sandbox::Run;
use crate::toolchain::compiler_environment;
use crate::util::parallel::map_in_parallel;
use crate::workaround::{Change, RunningPass, Search};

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

pub fn workarounds(
    oracle: &Oracle,
    search: &Search,
    pass: Option<&RunningPass>,
    tries_options: bool,
) -> Result<Vec<Variant>, Error> {
    let options = if tries_options { search.option_changes(pass) } else { Vec::new() };
    let try_one = |change: &Change| {
        let mut fault = None;
        let run = || {
            unless_cancelled(search.attempt(change)).map_err(|error| fault = Some(error)).ok()??
        };
        let variant = effect(oracle, run).map(|effect| Variant { change: change.clone(), effect });
        fault.map(Err).or(variant.map(Ok))
    };
    map_in_parallel(&[options, search.comgr_changes()].concat(), oracle.threads, try_one)
        .into_iter()
        .flatten()
        .collect()
}

pub fn other_targets(oracle: &Oracle, setup: &Setup, text: &str) -> Vec<Variant> {
    let is_other = |target: &Target| {
        target.processor != setup.target.processor
            && oracle.engine.toolchain().check(target).is_ok()
    };
    let targets =
        Vec::from_iter(PROCESSORS.iter().filter_map(|name| name.parse().ok()).filter(is_other));
    let try_one = |target: &Target| {
        let setup = Setup { target: target.clone(), ..setup.at(setup.depth.max(Depth::Object)) };
        let change = Change::Options(vec![format!("--offload-arch={target}").into()]);
        Some(Variant { change, effect: effect(oracle, || oracle.run(&setup, text))? })
    };
    map_in_parallel(&targets, oracle.threads, try_one).into_iter().flatten().collect()
}

pub fn other_compilers(
    oracle: &Oracle,
    search: &Search,
    setup: &Setup,
    text: &str,
) -> Vec<Variant> {
    let try_one = |engine: &Engine| {
        let toolchain = engine.toolchain();
        let environment = compiler_environment(toolchain);
        let setup = Setup { environment, ..setup.at(setup.depth.max(Depth::Object)) };
        let effect = match toolchain.check(&setup.target) {
            Ok(()) => {
                effect(oracle, || oracle.run_with(engine, &setup, text, oracle.bug.limits, Some))?
            }
            Err(_) => Effect::Rejected(format!("it does not know {}", setup.target)),
        };
        Some(Variant { change: Change::Comgr(toolchain.compiler.clone()), effect })
    };
    search.others().iter().filter_map(try_one).collect()
}
