//! Finds the faulty compiler component, following LLVM's guide to reporting bugs.

use crate::clang::log;
use crate::job::{Action, ActionKind, Job, Outcome, Stage};
use crate::minimize::findings::{Component, Location};
use crate::minimize::oracle::Oracle;
use crate::minimize::setup::{Depth, Setup};
use crate::recipe::Pipeline;
use crate::util::Text;

/// `setup` is the shallowest that crashes.
pub fn locate(oracle: &Oracle, setup: &Setup, text: &str) -> Location {
    let component = match (setup.depth, oracle.bug.stage, setup.pipeline) {
        (Depth::Whole, Stage::Link, _) => Component::Linker,
        (_, _, Pipeline::Assembly) => Component::Assembler,
        (Depth::Syntax | Depth::FrontEnd, ..) => Component::FrontEnd,
        (Depth::Optimizer, ..)
        | (Depth::Whole, Stage::Compile, Pipeline::Hip | Pipeline::OpenCl(_)) => {
            Component::Optimizer
        }
        _ => Component::BackEnd,
    };
    let earlier =
        [(Depth::FrontEnd, Component::FrontEnd), (Depth::Optimizer, Component::Optimizer)];
    let earlier =
        earlier.into_iter().filter(|(depth, _)| *depth < setup.depth && setup.has_front_end());
    let mut complaints = earlier.filter_map(|(depth, component)| {
        Some((component, complaint(oracle, &setup.at(depth), text)?))
    });
    match complaints.next() {
        Some((component, complaint)) => Location { component, invalid_ir: Some(complaint) },
        None => Location { component, invalid_ir: None },
    }
}

/// comgr turns LLVM's verifier off in its compiles, but runs it on the bitcode that it links.
fn complaint(oracle: &Oracle, setup: &Setup, text: &str) -> Option<String> {
    let verified = |mut job: Job| {
        // Use text, since the bitcode reader silently repairs some invalid IR.
        job.actions.last_mut()?.options.extend(Text::words("-Xclang -emit-llvm"));
        job.actions.push(Action::new(ActionKind::LinkBitcode, &[]));
        Some(job)
    };
    let run = oracle.run_with(oracle.engine, setup, text, oracle.bug.limits, verified)?;
    let is_rejected = run.outputs.len() == 1 && run.outcome != Outcome::Ok;
    is_rejected
        .then(|| log::last_diagnostics(&run.log).lines().take(3).collect::<Vec<_>>().join("\n"))
}
