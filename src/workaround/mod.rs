//! Finds the pass in which a job fails, and other ways to compile it.

mod options;
mod releases;
mod trace;

use std::sync::OnceLock;

use derive_more::Display;
use serde::{Deserialize, Serialize};

pub use options::candidates as option_changes;
pub use trace::{OPTIONS as TRACING, RunningPass};

use crate::engine::{Engine, Error, Replay};
use crate::job::{Compiler, Job};
use crate::sandbox::Run;
use crate::util::Text;

#[derive(Clone, Debug, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// They go after the job's own.
    #[display("{}", Text::joined(_0))]
    Options(Vec<Text>),
    #[display("comgr {} (clang {})", _0.comgr, _0.clang)]
    Comgr(Compiler),
}

pub struct Search<'a> {
    engine: &'a Engine,
    replay: &'a Replay<'a>,
    job: Job,
    others: OnceLock<Vec<Engine>>,
}

impl<'a> Search<'a> {
    /// `job` is the replay's, or a variant of it.
    pub fn new(engine: &'a Engine, replay: &'a Replay<'a>, job: Job) -> Self {
        Self { engine, replay, job, others: OnceLock::new() }
    }

    /// Runs the job once more, with LLVM's pass managers tracing.
    pub fn failing_pass(&self) -> Result<Option<RunningPass>, Error> {
        let traced = self.job.with_added_options(&Text::words(trace::OPTIONS));
        Ok(RunningPass::at_failure(&self.replay.run(self.engine, &traced)?))
    }

    /// The options to try, those that should give the best code first.
    pub fn option_changes(&self, pass: Option<&RunningPass>) -> Vec<Change> {
        let clang = self.engine.toolchain().compiler.clang;
        let pass = pass.map(|pass| &*pass.name);
        let actions = Vec::from_iter(self.job.actions.iter().filter(|it| it.kind.runs_passes()));
        let own = Vec::from_iter(actions.iter().flat_map(|it| it.options.clone()));
        if actions.is_empty() { Vec::new() } else { option_changes(&own, pass, clang.major) }
    }

    pub fn comgr_changes(&self) -> Vec<Change> {
        self.others()
            .iter()
            .map(|other| Change::Comgr(other.toolchain().compiler.clone()))
            .collect()
    }

    /// `None` if that comgr cannot take the job.
    pub fn attempt(&self, change: &Change) -> Result<Option<Run>, Error> {
        match change {
            Change::Options(options) => {
                self.replay.run(self.engine, &self.job.with_added_options(options)).map(Some)
            }
            Change::Comgr(compiler) => {
                let other = self.others().iter().find(|it| it.toolchain().compiler == *compiler);
                let mut replay = self.replay.clone();
                let ported = other.and_then(|other| {
                    Some((other, releases::ported(&self.job, other, &mut replay.contents)?))
                });
                ported.map(|(other, job)| replay.run(other, &job)).transpose()
            }
        }
    }

    pub fn others(&self) -> &[Engine] {
        self.others.get_or_init(|| releases::other_engines(self.engine, &self.replay.cancel))
    }
}

impl Change {
    /// Whether it is known to turn some crashes into wrong code.
    pub fn is_unsafe(&self) -> bool {
        matches!(self, Self::Options(added) if options::are_unsafe(added))
    }
}
