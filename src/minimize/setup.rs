//! How a self-contained source is compiled: how far, and with which options.

use reduce::passes::{FOR_LINES, FOR_SOURCE, Pass};
use reduce::syntax::{Token, lex, lines, render};
use serde::{Deserialize, Serialize};

use crate::clang::options::{Group, groups};
use crate::job::{Action, ActionKind, Compiler, DataKind, Environment, Input, Job, Stage, Target};
use crate::recipe::{Pipeline, optimize_once, optimizes_once};
use crate::util::{Digest, Text};

/// Gives IR to the back end as it is, as `llc` does.
pub const NO_OPTIMIZER: &str = "-Xclang -disable-llvm-passes";

/// How far the compile goes. All but the last are one `clang -cc1`, without the device libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Depth {
    Syntax,
    FrontEnd,
    Optimizer,
    Object,
    /// Every action, as `build` runs them.
    Whole,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub pipeline: Pipeline,
    pub depth: Depth,
    pub target: Target,
    /// Such as `-O3`. It is always given, since comgr's default differs between versions.
    pub level: Text,
    /// Likewise.
    pub standard: Option<Text>,
    /// Each other option, with its value.
    pub options: Vec<Vec<Text>>,
    pub has_opencl_header: bool,
    #[serde(default)]
    pub optimizes_once: bool,
    pub precompiled_header: Option<Input>,
    pub environment: Environment,
}

impl Setup {
    /// The setup for the job's source, once that is self-contained.
    pub fn of(job: &Job, stage: Stage) -> Self {
        let pipeline = Pipeline::of(job);
        let compile =
            job.first_reader().map(|first| job.actions[first].plain_options()).unwrap_or_default();
        // A program that compiles in stages may give each its own options.
        let later = job
            .actions
            .iter()
            .filter(|action| action.kind.stage() != Stage::Compile)
            .flat_map(|action| groups(action.plain_options()));
        let later = later
            .filter(|group| groups(compile).all(|own| own.0 != group.0))
            .flat_map(|group| group.0);
        let mut environment = job.environment.clone();
        let appended = environment.remove("AMD_COMGR_DRIVER_OPTIONS_APPEND").unwrap_or_default();
        let all: Vec<Text> =
            compile.iter().chain(later).cloned().chain(Text::words(&appended.lossy())).collect();

        let starts_with = |group: &Group, starts: &[&str]| {
            starts.iter().any(|start| group.flag().starts_with(start.as_bytes()))
        };
        let last = |starts| {
            groups(&all)
                .filter(|group| starts_with(group, starts))
                .last()
                .map(|group| group.flag().clone())
        };
        Self {
            pipeline,
            depth: match (stage, pipeline) {
                (Stage::Link, _) => Depth::Whole,
                (Stage::Compile, Pipeline::Hip | Pipeline::OpenCl(_)) => Depth::Optimizer,
                _ => Depth::Object,
            },
            target: job.target.clone(),
            level: last(&["-O"]).unwrap_or("-O3".into()),
            standard: last(&["-std=", "-cl-std="]),
            options: groups(&all)
                .filter(|group| !group.is_dropped_when_isolated())
                .map(|group| group.0.to_vec())
                .collect(),
            has_opencl_header: job
                .actions
                .iter()
                .any(|action| action.kind == ActionKind::AddPrecompiledHeaders),
            optimizes_once: optimizes_once(job),
            precompiled_header: job.precompiled_header().cloned(),
            environment,
        }
    }

    pub fn at(&self, depth: Depth) -> Self {
        Self { depth, ..self.clone() }
    }

    /// For the IR that this setup's source compiles to.
    pub fn for_ir(&self) -> Self {
        let is_for_ir = |option: &&Vec<Text>| !option[0].starts_with(b"-cl-");
        Self {
            pipeline: Pipeline::Ir,
            depth: Depth::Object,
            standard: None,
            options: self.options.iter().filter(is_for_ir).cloned().collect(),
            has_opencl_header: false,
            precompiled_header: None,
            ..self.clone()
        }
    }

    pub fn with_option(&self, option: &str) -> Self {
        Self { options: [&self.options[..], &[Text::words(option)]].concat(), ..self.clone() }
    }

    pub fn with_default_warnings(&self) -> Self {
        let is_warning = |option: &Vec<Text>| {
            option[0] == *"-w" || (option[0].starts_with(b"-W") && !option[0].contains(&b','))
        };
        Self {
            options: self.options.iter().filter(|it| !is_warning(it)).cloned().collect(),
            ..self.clone()
        }
    }

    pub fn is_hip(&self) -> bool {
        matches!(self.pipeline, Pipeline::Hip | Pipeline::Hiprtc)
    }

    pub fn has_front_end(&self) -> bool {
        self.pipeline.language().is_some()
    }

    /// The depths that mean something for this kind of source, shallowest first.
    pub fn depths(&self) -> &'static [Depth] {
        let all = &[Depth::Syntax, Depth::FrontEnd, Depth::Optimizer, Depth::Object, Depth::Whole];
        match self.pipeline {
            Pipeline::Assembly => &all[3..],
            Pipeline::Ir => &all[1..],
            _ => all,
        }
    }

    /// The optimization levels below this one, lowest first.
    pub fn lower_levels(&self) -> Vec<Self> {
        let levels = ["-O0", "-O1", "-O2"].into_iter().take_while(|level| self.level != **level);
        let levels = levels.filter(|_| self.pipeline != Pipeline::Assembly);
        levels.map(|level| Self { level: level.into(), ..self.clone() }).collect()
    }

    pub fn file_name(&self) -> &'static str {
        match self.pipeline {
            Pipeline::Hip | Pipeline::Hiprtc => "reduced.hip",
            Pipeline::OpenCl(_) => "reduced.cl",
            Pipeline::Assembly => "reduced.s",
            Pipeline::Ir => "reduced.ll",
        }
    }

    pub fn tokens(&self, text: &str) -> Vec<Token> {
        if self.has_front_end() { lex(text) } else { lines(text) }
    }

    pub fn passes(&self) -> &'static [Pass] {
        if self.has_front_end() { FOR_SOURCE } else { FOR_LINES }
    }

    /// What `build` must be given for the same compile.
    pub fn flags(&self) -> Vec<Text> {
        let own = self
            .is_hip()
            .then(|| "-nogpuinc".into())
            .into_iter()
            .chain([self.level.clone()])
            .chain(self.standard.clone());
        own.chain(self.options.concat()).collect()
    }

    /// What makes a compile to bitcode stop at this depth instead.
    pub fn depth_flags(&self) -> Vec<Text> {
        Text::words(match (self.depth, self.pipeline) {
            (Depth::Syntax, _) => "-Xclang -fsyntax-only",
            (Depth::FrontEnd, Pipeline::Ir) => "-Xclang -disable-llvm-passes -Xclang -emit-llvm",
            (Depth::FrontEnd, _) => NO_OPTIMIZER,
            (Depth::Optimizer, Pipeline::Ir) => "-Xclang -emit-llvm",
            (Depth::Object, _) if self.has_front_end() => "-Xclang -emit-obj",
            _ => "",
        })
    }

    pub fn job(&self, source: Digest, compiler: &Compiler) -> Job {
        let options =
            [Text::words("-Qunused-arguments"), self.flags(), self.depth_flags()].concat();
        let kind = if self.pipeline == Pipeline::Ir { DataKind::Bitcode } else { DataKind::Source };
        let mut inputs = vec![Input::named(kind, self.file_name(), source)];
        inputs.extend(self.precompiled_header.clone());
        let mut job =
            self.pipeline.job(compiler.comgr, &self.target, &options, inputs, &self.environment);
        if self.optimizes_once {
            job = optimize_once(job, compiler.clang);
        }
        if !self.has_opencl_header {
            job.actions.retain(|action| action.kind != ActionKind::AddPrecompiledHeaders);
        }
        if let (Some(first), true) = (job.first_reader(), self.depth < Depth::Whole) {
            job.actions.truncate(first + 1);
            if self.has_front_end() {
                job.actions[first] =
                    Action::new(ActionKind::CompileToBitcode, &job.actions[first].options);
            }
        }
        job
    }
}

pub fn text_of(tokens: &[Token]) -> String {
    // comgr rejects an empty source.
    Some(render(tokens)).filter(|text| !text.is_empty()).unwrap_or("\n".into())
}
