//! The kernels in `corpus/crashes`.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use serde::Deserialize;

use super::{Comgr, Project, Ran, corpus, installed_program};

#[derive(Deserialize)]
pub struct Case {
    #[serde(skip)]
    pub name: String,
    pub source: String,
    pub arch: String,
    pub options: Vec<String>,
    pub control_options: Option<Vec<String>>,
    /// By comgr version. One that is left out varies from run to run, or lacks the target.
    pub expect: HashMap<String, Expected>,
}

#[derive(Deserialize)]
pub struct Expected {
    pub outcome: String,
    pub stage: Option<String>,
    pub how: Option<String>,
    pub message: Option<String>,
}

impl Case {
    pub fn named(name: &str) -> Self {
        let json = fs::read(corpus(&format!("crashes/{name}/case.json"))).unwrap();
        Self { name: name.into(), ..serde_json::from_slice(&json).unwrap() }
    }

    pub fn all() -> Vec<Self> {
        let dirs = fs::read_dir(corpus("crashes")).unwrap();
        dirs.map(|dir| Self::named(dir.unwrap().file_name().to_str().unwrap())).collect()
    }

    pub fn file(&self, name: &str) -> String {
        corpus(&format!("crashes/{}/{name}", self.name))
    }

    /// The source, the target and the options, with a cap on memory.
    pub fn arguments(&self) -> Vec<String> {
        let source = self.file(&self.source);
        let fixed = [&*source, "--arch", &self.arch, "--memory", "4G"].map(String::from);
        [&fixed[..], &self.options].concat()
    }

    pub fn build(&self, project: &Project, more: &str) -> Ran {
        Ran::of(
            project
                .command(&["build", "--json"])
                .args(self.arguments())
                .args(more.split_whitespace()),
        )
    }
}

/// Writes a header that clang 14 precompiled, and returns the kernel that goes with it.
pub fn stale_header(project: &Project, name: &str) -> Option<String> {
    installed_program("clang-14").and(Comgr::V2_4.installed())?;
    Ran::of(Command::new(corpus("stale-pch/make-pch")).arg(project.path(name))).exits(0);
    Some(corpus("stale-pch/kernel.hip"))
}
