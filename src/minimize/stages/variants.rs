//! Tries variants of the crashing job: a lower optimization level, another target, another comgr.

use std::collections::HashSet;

use crate::clang::log;
use crate::engine::{Engine, Error};
use crate::job::{Outcome, Target};
use crate::minimize::findings::{Effect, Variant};
use crate::minimize::oracle::Oracle;
use crate::minimize::setup::{Depth, Setup};
use crate::toolchain::{compiler_environment, discover_all};
use crate::util::parallel::map_in_parallel;

/// One processor from each common family.
const PROCESSORS: [&str; 5] = ["gfx906", "gfx90a", "gfx942", "gfx1030", "gfx1100"];

fn effect(oracle: &Oracle, engine: &Engine, setup: &Setup, text: &str) -> Option<Effect> {
    let runs = (0..oracle.attempts)
        .map_while(|_| oracle.run_with(engine, setup, text, oracle.bug.limits, Some));
    let effects = runs.map(|run| match &run.outcome {
        Outcome::Ok => Effect::Compiles,
        Outcome::Crashed(crash) if oracle.bug.is(crash) => Effect::SameCrash,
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
    // A flaky crash is not avoided just because one run got through.
    effects.reduce(|worst, next| if worst == Effect::Compiles { next } else { worst })
}

/// Run this on the unreduced source, since the results are the user's workarounds.
pub fn option_variants(oracle: &Oracle, setup: &Setup, text: &str) -> Vec<Variant> {
    let setup = setup.at(Depth::Whole);
    let levels =
        setup.lower_levels().into_iter().rev().map(|lower| (lower.level.to_string(), lower));
    let targets = PROCESSORS
        .iter()
        .filter(|processor| **processor != setup.target.processor)
        .filter_map(|name| name.parse::<Target>().ok());
    let targets = targets.filter(|target| oracle.engine.toolchain().check(target).is_ok());
    let targets = targets
        .map(|target| (format!("--offload-arch={target}"), Setup { target, ..setup.clone() }));
    let changes: Vec<(String, Setup)> = levels.chain(targets).collect();
    let tried = map_in_parallel(&changes, oracle.threads, |(change, setup)| {
        Some(Variant {
            change: change.clone(),
            effect: effect(oracle, oracle.engine, setup, text)?,
        })
    });
    tried.into_iter().flatten().collect()
}

/// Each other comgr that is installed, or that has been used with this store.
pub fn other_compilers(oracle: &Oracle, setup: &Setup, text: &str) -> Result<Vec<Variant>, Error> {
    let own = &oracle.engine.toolchain().compiler;
    let known =
        oracle.engine.known_libraries()?.into_iter().map(|library| library.as_path().to_owned());
    let mut libraries: Vec<_> = discover_all()
        .into_iter()
        .chain(known)
        .filter(|library| library != own.library.as_path())
        .collect();
    libraries.sort();
    libraries.dedup();

    let mut seen = HashSet::from([own.content]);
    let mut variants = Vec::new();
    // Skip any that is missing or does not load.
    for engine in
        libraries.iter().filter_map(|library| Engine::new(oracle.engine.store(), library).ok())
    {
        let toolchain = engine.toolchain();
        let environment = compiler_environment(toolchain.library());
        let setup = Setup { environment, ..setup.at(setup.depth.max(Depth::Object)) };
        let effect = match toolchain.check(&setup.target) {
            _ if !seen.insert(toolchain.compiler.content) => None,
            Ok(()) => effect(oracle, &engine, &setup, text),
            Err(_) => Some(Effect::Rejected(format!("it does not know {}", setup.target))),
        };
        let change =
            format!("comgr {} (clang {})", toolchain.compiler.comgr, toolchain.compiler.clang);
        variants.extend(effect.map(|effect| Variant { change, effect }));
    }
    Ok(variants)
}
