//! Finds the faulty compiler component, following LLVM's guide to reporting bugs.

use crate::job::Stage;
use crate::minimize::findings::{Component, Location};
use crate::minimize::oracle::Oracle;
use crate::minimize::setup::{Depth, Setup};
use crate::sandbox::Run;
use crate::util::Text;
use crate::workaround::RunningPass;

/// `setup` is the shallowest that crashes. The verifier runs after each stage before that.
pub fn locate(oracle: &Oracle, setup: &Setup, text: &str) -> Location {
    let writer = if setup.is_ir() { Component::InvalidIr } else { Component::FrontEnd };
    let stages = [(Depth::FrontEnd, writer), (Depth::Optimizer, Component::Optimizer)];
    let is_empty = text.trim().is_empty();
    // Writing invalid IR as bitcode may be what crashes, so the last stage counts too.
    let has_run = |depth| depth <= setup.depth && !is_empty && !setup.is_assembly();
    let complaint =
        stages.into_iter().filter(|(depth, _)| has_run(*depth)).find_map(|(depth, component)| {
            Some((component, oracle.invalid_ir(&setup.at(depth), text)?))
        });
    let component = match &complaint {
        Some((component, _)) => *component,
        None if is_empty && setup.precompiled_header.is_some() => Component::PrecompiledHeader,
        None if is_empty => Component::Option,
        None => failing_component(setup, oracle.bug.stage),
    };
    Location { component, invalid_ir: complaint.map(|(_, complaint)| complaint) }
}

/// Where the compiler fails, which may be after the fault.
pub fn failing_component(setup: &Setup, stage: Stage) -> Component {
    match (setup.depth, stage) {
        (Depth::Whole, Stage::Link) => Component::Linker,
        _ if setup.is_assembly() => Component::Assembler,
        (Depth::Syntax | Depth::FrontEnd, _) => Component::FrontEnd,
        (Depth::Optimizer, _) => Component::Optimizer,
        (Depth::Whole, Stage::Compile) if setup.compiles_in_stages() => Component::Optimizer,
        _ => Component::BackEnd,
    }
}

/// `run` compiles with the options that make LLVM's pass managers trace.
pub fn failing_pass(
    oracle: &Oracle,
    run: impl Fn(Vec<Text>) -> Option<Run>,
) -> Option<RunningPass> {
    let tracing = oracle.backend.tool().tracing();
    (0..oracle.attempts).find_map(|_| RunningPass::at_failure(&run(Text::words(tracing))?))
}
