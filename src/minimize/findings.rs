//! What is known about a reduced crash. The stages collect it, and the report renders it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::bug::{Bug, Rate};
use super::cc1::Cc1;
use super::tools::Ending;

pub struct Findings {
    pub location: Location,
    pub foreign_header: Option<String>,
    /// Of the reduced source, if the crash is flaky.
    pub rate: Option<Rate>,
    pub reproducer: Reproducer,
    pub comgr_command: String,
    /// With the clang that matches comgr.
    pub attempt: Option<Attempt>,
    /// With the clang that the user named.
    pub retest: Option<Attempt>,
    pub ir: Option<Ir>,
    pub other_compilers: Vec<Variant>,
}

/// The crash outside comgr.
pub struct Reproducer {
    pub clang_name: String,
    pub command: Cc1,
    /// clang may need heap poisoning where comgr does not.
    pub bug: Bug,
}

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
    /// The verifier's message, if this component produced invalid IR that crashed a later one.
    pub invalid_ir: Option<String>,
}

pub struct Ir {
    pub text: String,
    /// `opt` or `llc`, with its arguments.
    pub command: Vec<String>,
    pub check: Check,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    NoTool,
    DoesNotReproduce,
    Reproduces,
    ReducedFurther,
}

/// One run of `repro.sh`.
pub struct Attempt {
    pub version: String,
    pub ending: Ending,
    pub is_same: bool,
    pub output: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variant {
    pub change: String,
    pub effect: Effect,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    Compiles,
    SameCrash,
    /// With its signature.
    Crash(String),
    /// With the first error.
    Rejected(String),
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
