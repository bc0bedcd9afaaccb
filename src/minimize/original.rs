//! Runs the compile that failed again, whole or in part, with its files as they were.

use super::bug::Bug;
use super::inputs::Failed;
use super::own_tool::Conditions;
use super::setup::{Depth, NO_OPTIMIZER, Setup};
use super::subject::Subject;
use crate::engine::{Engine, Error, Replay, unless_cancelled};
use crate::job::{DataKind, Job, Limits, Product, Stage};
use crate::sandbox::Run;
use crate::util::{CancelToken, Text};

#[derive(Clone)]
pub enum Original<'a> {
    Job(&'a Engine, Replay<'a>),
    Command(&'a Failed, Limits, CancelToken),
}

/// Each run gives `None` if it was cancelled.
impl<'a> Original<'a> {
    pub fn load(subject: &'a Subject, limits: Limits, cancel: CancelToken) -> Result<Self, Error> {
        Ok(match subject {
            Subject::Job(job) => Self::Job(
                &job.engine,
                Replay::load(job.engine.store(), &job.record, limits, cancel)?,
            ),
            Subject::Command(failed) => Self::Command(failed, limits, cancel),
        })
    }

    pub fn until(&self, cancel: &CancelToken) -> Self {
        let cancel = cancel.clone();
        match self {
            Self::Job(engine, replay) => Self::Job(engine, Replay { cancel, ..replay.clone() }),
            Self::Command(failed, limits, _) => Self::Command(failed, *limits, cancel),
        }
    }

    /// The setup for its source, once that is self-contained.
    pub fn setup(&self, stage: Stage) -> Setup {
        match self {
            Self::Job(_, replay) => Setup::of(&replay.record.job, stage),
            Self::Command(failed, ..) => failed.setup.clone(),
        }
    }

    /// With these options after its own.
    pub fn run(&self, bug: &Bug, added: &[Text]) -> Result<Option<Run>, Error> {
        unless_cancelled(match self {
            Self::Job(engine, replay) => {
                replay.run(engine, &bug.prepared(replay.record.job.with_added_options(added)))
            }
            Self::Command(Failed { own, setup, text, .. }, limits, cancel) => {
                let setup = setup.at(Depth::Whole).with_options([added, &bug.options()].concat());
                let conditions = Conditions { limits: *limits, variable: bug.variable(), cancel };
                own.run(&setup, text, &conditions).map_err(Error::from)
            }
        })
    }

    /// Empty if preprocessing failed, or the source has no front end.
    pub fn preprocessed(&self) -> Result<String, Error> {
        match self {
            Self::Job(engine, replay) => {
                let job = replay.record.job.stopping_at(Product::Preprocessed);
                Ok(written(engine, replay, job)?.unwrap_or_default())
            }
            Self::Command(failed, ..) if failed.setup.has_front_end() => Ok(failed.text.clone()),
            Self::Command(..) => Ok(String::new()),
        }
    }

    /// What the back end gets, or without the optimizer, what the front end writes. `None` if the
    /// compile does not get so far.
    pub fn ir(&self, is_optimized: bool) -> Result<Option<String>, Error> {
        let added = Text::words(if is_optimized { "" } else { NO_OPTIMIZER });
        match self {
            Self::Job(engine, replay) => {
                let job = replay.record.job.with_added_options(&added).stopping_at(Product::Ir);
                written(engine, replay, job)
            }
            Self::Command(Failed { own, setup, text, .. }, limits, cancel) => {
                let conditions = Conditions { limits: *limits, variable: None, cancel };
                let ir = own.ir(&setup.at(Depth::Whole).with_options(added), text, &conditions);
                Ok(unless_cancelled(ir.map_err(Error::from))?.flatten())
            }
        }
    }

    /// What the store kept of the input of the back end, if the job failed there.
    pub fn stored_bitcode(&self) -> Option<Vec<u8>> {
        let Self::Job(engine, Replay { record, .. }) = self else { return None };
        let last = record.outputs.last().filter(|last| last.kind == DataKind::Bitcode)?;
        let next = record.job.actions.get(last.action + 1)?;
        (next.kind.stage() == Stage::Codegen).then(|| engine.store().blob(last.content).ok())?
    }
}

fn written(engine: &Engine, replay: &Replay, job: Option<Job>) -> Result<Option<String>, Error> {
    let run = job.map(|job| unless_cancelled(replay.run(engine, &job))).transpose()?.flatten();
    Ok(run.as_ref().and_then(Run::result).map(|text| String::from_utf8_lossy(text).into_owned()))
}
