//! Which part of the compiler is at fault, by the ladder in LLVM's guide to reporting bugs.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::clang::log;
use crate::job::{Action, ActionKind, Job, Outcome, Stage};
use crate::minimize::oracle::Oracle;
use crate::minimize::setup::{Depth, Setup};
use crate::recipe::Pipeline;
use crate::util::Text;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Component {
    FrontEnd,
    Optimizer,
    BackEnd,
    Assembler,
    Linker,
    /// An empty source crashes too.
    Option,
    PrecompiledHeader,
}

pub struct Location {
    pub component: Component,
    /// What the verifier says, if the component wrote bad IR and a later one died of it.
    pub invalid_ir: Option<String>,
}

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
        // As text, since reading bitcode mends some faults in silence.
        job.actions.last_mut()?.options.extend(Text::words("-Xclang -emit-llvm"));
        job.actions.push(Action::new(ActionKind::LinkBitcode, &[]));
        Some(job)
    };
    let run = oracle.run_with(oracle.engine, setup, text, oracle.bug.limits, verified)?;
    let is_rejected = run.outputs.len() == 1 && run.outcome != Outcome::Ok;
    is_rejected
        .then(|| log::last_diagnostics(&run.log).lines().take(3).collect::<Vec<_>>().join("\n"))
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::FrontEnd => "front end",
            Self::Optimizer => "optimizer",
            Self::BackEnd => "back end",
            Self::Assembler => "assembler",
            Self::Linker => "linker",
            Self::Option => "option",
            Self::PrecompiledHeader => "precompiled header",
        })
    }
}
