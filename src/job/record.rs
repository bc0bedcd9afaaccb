//! The stored record of one run of a job.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ClangVersion, ComgrVersion, DataKind, Input, Job, Limits, Outcome, Shortcut};
use crate::deps::Manifest;
use crate::util::signing::PublicKey;
use crate::util::{Digest, Text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Covers everything known before compiling. Records with one key differ in their manifests.
    pub key: Digest,
    pub job: Job,
    #[serde(rename = "working_folder")]
    pub working_dir: Text,
    pub compiler: Compiler,
    pub limits: Limits,
    pub outcome: Outcome,
    pub manifest: Manifest,
    pub outputs: Vec<Output>,
    /// comgr's log. After a crash it also has all that the compiler printed, in order.
    pub log: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub printed: Option<Printed>,
    pub duration: Duration,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub shortcuts: BTreeSet<Shortcut>,
    /// The digest of its front end's IR, if that was run by itself and accounts for this result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ir: Option<Digest>,
    /// Set if the result, or the one that an IR hit rests on, came from a remote store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    #[display("unsigned")]
    Unsigned,
    #[display("signed by {_0}")]
    SignedBy(PublicKey),
}

/// What a compiler that did not crash wrote to the process's own streams, and not to comgr's log.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Printed {
    pub stdout: Digest,
    pub stderr: Digest,
}

/// Which comgr ran a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compiler {
    pub library: Text,
    /// Covers the content of the library and of each one that it loads.
    pub content: Digest,
    pub comgr: ComgrVersion,
    pub clang: ClangVersion,
}

/// What one action wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// The action's position in the job.
    pub action: usize,
    pub kind: DataKind,
    pub name: Text,
    pub content: Digest,
}

/// Whether the inputs have exactly the contents of the outputs, ignoring names.
pub fn same_data(outputs: &[Output], inputs: &[Input]) -> bool {
    let written: BTreeSet<Digest> = outputs.iter().map(|output| output.content).collect();
    !written.is_empty() && written == inputs.iter().map(|input| input.content).collect()
}

impl Record {
    /// Parses and validates untrusted JSON from another store.
    pub fn from_outside(json: &[u8]) -> Option<Self> {
        let record: Self = serde_json::from_slice(json).ok()?;
        let is_plausible = record.job.is_plausible()
            && record.outputs.iter().all(|output| output.action < record.job.actions.len())
            && record.manifest.is_plausible()
            && record.duration.max(record.limits.time) <= Limits::MAX_TIME;
        is_plausible.then_some(record)
    }

    /// Runs that read the same files and end the same way share an ID, and are counted together.
    pub fn id(&self) -> Digest {
        let crash = self.outcome.crash();
        let limits = crash.filter(|crash| crash.kind.is_limit()).map(|_| self.limits);
        let ending = (self.outcome.name(), crash.map(|crash| &crash.signature), limits);
        Digest::of_value(&(
            self.key,
            &self.job,
            &self.working_dir,
            self.manifest.without_stats(),
            ending,
        ))
    }

    /// comgr's log, and then what was printed.
    pub fn logs(&self) -> impl Iterator<Item = Digest> + use<> {
        [self.log].into_iter().chain(self.printed.into_iter().flat_map(|it| [it.stdout, it.stderr]))
    }

    /// Every action's outputs, and the logs.
    pub fn written(&self) -> impl Iterator<Item = Digest> {
        self.outputs.iter().map(|output| output.content).chain(self.logs())
    }

    pub fn is_reusable(&self) -> bool {
        self.outcome == Outcome::Ok && self.manifest.uncacheable.is_none()
    }

    /// The outputs of the last action, if the job succeeded.
    pub fn results(&self) -> impl Iterator<Item = &Output> {
        self.outputs.iter().filter(|output| {
            self.outcome == Outcome::Ok && output.action + 1 == self.job.actions.len()
        })
    }

    /// One of the job's actions as a program would call it. `None` if its inputs were not kept. A
    /// front end's inputs lack the precompiled header that an earlier action added.
    pub fn call(&self, action: usize) -> Option<Job> {
        let reads_source = self.job.first_reader() == Some(action)
            && self.job.actions[action].kind.runs_front_end();
        let inputs = if action == 0 || reads_source {
            self.job.inputs.clone()
        } else {
            self.job.actions.get(action - 1)?.kind.output()?;
            let written = self.outputs.iter().filter(|output| output.action == action - 1);
            written.map(|it| Input::named(it.kind, it.name.clone(), it.content)).collect()
        };
        let actions = vec![self.job.actions.get(action)?.clone()];
        Some(Job { actions, inputs, ..self.job.clone() })
    }

    /// The final output, if the job succeeded.
    pub fn result(&self) -> Option<Digest> {
        self.outputs.last().filter(|_| self.outcome == Outcome::Ok).map(|output| output.content)
    }
}
