//! The checkpoint of a reduction. It is stored with the crash, so that a later run can resume.

use std::collections::BTreeMap;

use reduce::syntax::{count_tokens, lex, lines};
use serde::{Deserialize, Serialize};

use super::bug::{Bug, Rate};
use super::findings::{Component, Ir, Place};
use super::setup::Setup;
use crate::util::Digest;
use crate::workaround::{Change, RunningPass};

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    /// The content of the comgr that it was reduced with.
    pub compiler: Option<Digest>,
    pub bug: Bug,
    pub rate: Rate,
    pub setup: Setup,
    /// The best so far.
    pub text: String,
    /// Whether the text crashes by itself. If not, no form of the source did.
    pub is_isolated: bool,
    pub is_finished: bool,
    pub original_tokens: usize,
    /// For a bug in the optimizer or the back end.
    #[serde(default)]
    pub ir: Option<Ir>,
    /// A smaller text that hung under a shortened timeout when the reduction was stopped.
    #[serde(default)]
    pub unconfirmed: Option<String>,
    /// Set once it is finished and written up.
    pub result: Option<Minimized>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Minimized {
    pub component: Component,
    /// Whether `repro.sh` fails the same way, or `None` if no clang was available.
    pub reproduces: Option<bool>,
    /// The same as a sentence.
    pub verdict: String,
    pub comgr_command: Option<String>,
    /// By name: the reduced source, `repro.sh`, `report.md`, perhaps `reduced.ll` and `linked.ll`.
    pub files: BTreeMap<String, String>,
    /// The verifier's message, if the user's IR is at fault.
    #[serde(default)]
    pub invalid_input: Option<String>,
    #[serde(default)]
    pub pass: Option<RunningPass>,
    /// With each of these, the original job compiled.
    #[serde(default)]
    pub workarounds: Vec<Change>,
    #[serde(default)]
    pub place: Option<Place>,
    /// Sentences for the terminal, on what the report says at more length.
    #[serde(default)]
    pub remarks: Vec<String>,
}

impl State {
    pub fn tokens(&self) -> usize {
        count_tokens(&if self.setup.has_front_end() { lex(&self.text) } else { lines(&self.text) })
    }

    /// If the source is IR, there is only one `reduced.ll`.
    pub fn take_ir_as_source(&mut self) {
        if let Some(ir) = self.ir.as_ref().filter(|_| self.setup.is_ir()) {
            (self.setup, self.text) = (ir.setup.clone(), ir.text.clone());
        }
    }

    /// What `repro.sh` compiles: the IR, as long as that is further on than the source.
    pub fn reproduced(&self) -> (&Setup, &str) {
        let is_ahead =
            |ir: &&Ir| !self.is_isolated || (!self.is_finished && ir.text.len() < self.text.len());
        self.ir
            .as_ref()
            .filter(is_ahead)
            .map_or((&self.setup, &self.text), |ir| (&ir.setup, &ir.text))
    }
}
