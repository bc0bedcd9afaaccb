//! One row of `doctor`'s JSON output.

use serde::{Deserialize, Serialize};

use crate::job::Target;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Fact {
    Kernel {
        release: String,
    },
    Library {
        name: String,
        version: Option<String>,
        hash: Option<String>,
        path: String,
        installation: String,
        origin: String,
    },
    Compiler {
        path: String,
        comgr: Option<String>,
        clang: Option<String>,
        works: bool,
    },
    Gpu {
        arch: Target,
        cus: Option<u32>,
    },
    Variable {
        name: String,
        value: String,
    },
    Warning(Warning),
    /// A kind of row that a later release added.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    /// A name for the condition, the same on every machine.
    pub check: String,
    pub problem: String,
    pub remedy: String,
}

impl Warning {
    pub fn new(check: &str, problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { check: check.into(), problem: problem.into(), remedy: remedy.into() }
    }
}
