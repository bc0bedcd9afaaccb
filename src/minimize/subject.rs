//! The compile that failed: a recorded job, or a command of the user's own tool.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::command::Tool;
use super::inputs::Failed;
use super::oracle::Backend;
use super::scrub::Scrubber;
use super::tools::{Llvm, Program};
use super::users_files;
use crate::engine::Engine;
use crate::job::{Limits, Outcome, Record, Target, is_amdgpu_triple};
use crate::store;
use crate::toolchain::rocm_release;
use crate::util::write::dir_of;
use crate::util::{Digest, Text};

pub enum Subject {
    Job(Box<Recorded>),
    Command(Box<Failed>),
}

pub struct Recorded {
    pub engine: Engine,
    /// The ID of the job that crashed, which may be only the last step of `record`.
    pub id: Digest,
    pub record: Record,
    /// The user's command, if the job was made of one and shows the same bug.
    pub command: Option<Failed>,
}

impl Subject {
    pub fn of_job(
        engine: Engine,
        record: &Record,
        command: Option<Failed>,
    ) -> Result<Self, store::Error> {
        let (id, record) = (record.id(), engine.store().joined(record)?);
        Ok(Self::Job(Box::new(Recorded { engine, id, record, command })))
    }

    pub fn job(&self) -> Option<&Recorded> {
        match self {
            Self::Job(job) => Some(job),
            Self::Command(_) => None,
        }
    }

    fn command(&self) -> Option<&Failed> {
        match self {
            Self::Job(job) => job.command.as_ref(),
            Self::Command(failed) => Some(failed),
        }
    }

    pub(super) fn backend(&self) -> Backend<'_> {
        match self {
            Self::Job(job) => Backend::Comgr(&job.engine),
            Self::Command(failed) => Backend::Tool(&failed.own),
        }
    }

    pub fn outcome(&self) -> &Outcome {
        match self {
            Self::Job(job) => &job.record.outcome,
            Self::Command(failed) => &failed.run.outcome,
        }
    }

    pub fn log(&self) -> Result<Vec<u8>, store::Error> {
        match self {
            Self::Job(job) => job.engine.store().whole_log(&job.record),
            Self::Command(failed) => Ok(failed.run.log.clone()),
        }
    }

    /// How long it took, and under which limits.
    pub(super) fn timing(&self) -> (Duration, Limits) {
        match self {
            Self::Job(job) => (job.record.duration, job.record.limits),
            Self::Command(failed) => (failed.run.duration, failed.limits),
        }
    }

    pub fn source(&self) -> Text {
        match self {
            Self::Job(job) => job.record.job.source_name(),
            Self::Command(failed) => failed.invocation.source.as_path().into(),
        }
    }

    /// The target ID, or else what the command has in its place.
    pub fn target(&self) -> String {
        match self {
            Self::Job(job) => job.record.job.target.to_string(),
            Self::Command(failed) if failed.setup.target == Target::none() => {
                let named = failed.own.triple.as_deref().or(failed.invocation.value("-march"));
                named.unwrap_or("the module's target").into()
            }
            Self::Command(failed) => failed.setup.target.to_string(),
        }
    }

    /// `k.hip [gfx90a]`.
    pub fn name(&self) -> String {
        format!("{} [{}]", self.source(), Text::from(self.target()))
    }

    /// The user's own, where there is one.
    pub(super) fn llvm(&self) -> Llvm {
        match self {
            Self::Job(job) => job.command.as_ref().map_or_else(
                || Llvm::of(&job.engine.toolchain().compiler),
                |failed| failed.own.program.llvm(),
            ),
            Self::Command(failed) => failed.own.program.llvm(),
        }
    }

    /// The program that failed for the user, or else the one of the same LLVM.
    pub(super) fn program(&self, tool: Tool) -> Option<Program> {
        let own = self.command().map(|failed| &failed.own).filter(|own| own.tool == tool);
        own.map(|own| own.program.clone()).or_else(|| self.llvm().find(&tool.to_string()))
    }

    pub(super) fn rocm_release(&self) -> Option<String> {
        let is_hip = self.command().is_some_and(|failed| failed.setup.is_hip());
        (is_hip || self.is_for_gpu()).then(|| rocm_release(&self.llvm().root))?
    }

    pub(super) fn is_for_gpu(&self) -> bool {
        let Self::Command(failed) = self else { return true };
        let named = failed.invocation.value("-march").or(failed.own.triple.as_deref());
        named.map_or(failed.text.contains("triple = \"amdg"), is_amdgpu_triple)
    }

    pub(super) fn versions(&self) -> String {
        let comgr = self.job().map(|job| &job.engine.toolchain().compiler);
        let comgr = comgr.map(|it| format!("comgr {}, with clang {}", it.comgr, it.clang));
        let own = self.command().map(|failed| failed.own.program.banner.clone());
        Vec::from_iter(own.into_iter().chain(comgr)).join("; ")
    }

    /// What `original/` holds: the source first, then its headers, by their paths below their common
    /// directory.
    pub(super) fn users_files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        users_files::relative(match (self.command(), self.job()) {
            (Some(failed), _) => failed.files.clone(),
            (_, job) => {
                job.map(|it| users_files::stored(&it.record, &it.engine)).unwrap_or_default()
            }
        })
    }

    /// The logs and the precompiled header, by their names in `original/`.
    pub(super) fn other_files(&self) -> Result<Vec<(PathBuf, Vec<u8>)>, store::Error> {
        let of_command = |it: &Failed| (format!("{}.log", it.own.tool).into(), it.run.log.clone());
        let mut files = Vec::from_iter(self.command().map(of_command));
        if let Some(Recorded { engine, record, .. }) = self.job() {
            files.push(("comgr.log".into(), self.log()?));
            if let Some(header) = record.job.precompiled_header() {
                files.push((
                    users_files::PRECOMPILED_HEADER.into(),
                    engine.store().blob(header.content)?,
                ));
            }
        }
        Ok(files)
    }

    pub(super) fn scrubber(&self) -> Scrubber {
        let (source, temporary) = (self.source(), std::env::temp_dir());
        let of_job = self.job().map(|job| job.record.working_dir.as_path());
        let working_dirs = of_job.into_iter().chain(self.command().map(|it| &*it.invocation.dir));
        Scrubber::new(&Vec::<&Path>::from_iter(
            working_dirs.chain([dir_of(source.as_path()), &temporary]),
        ))
    }
}
