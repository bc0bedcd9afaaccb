//! How a self-contained source is compiled: how far, and with which options.

use reduce::ir::{self, FOR_IR};
use reduce::passes::{FOR_LINES, FOR_SOURCE, Pass};
use reduce::syntax::{Token, lex, lines, render};
use serde::{Deserialize, Serialize};

use crate::clang::options::{Group, groups};
use crate::job::{Action, ActionKind, Compiler, DataKind, Environment, Input, Job, Stage, Target};
use crate::recipe::{Pipeline, optimize_once, optimizes_once};
use crate::util::{Digest, Text};

/// Gives IR to the back end as it is, as `llc` does.
pub const NO_OPTIMIZER: &str = "-Xclang -disable-llvm-passes";

pub const VERIFY: &str = "-fverify-intermediate-code";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Language {
    /// Only the user's own clang takes these two.
    C,
    Cxx,
    #[serde(untagged)]
    Comgr(Pipeline),
}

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
    #[serde(rename = "pipeline")]
    pub language: Language,
    pub depth: Depth,
    pub target: Target,
    /// Such as `-O3`. It is always given, since comgr's default differs between versions. For the
    /// user's own tool it may be empty.
    pub level: Text,
    /// Always given too, if the job has one.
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
        // `build` keeps the functions of IR that no kernel calls, and so must each candidate's compile.
        let of_recipe = job
            .actions
            .iter()
            .flat_map(|it| &it.recipe_options)
            .filter(|_| pipeline == Pipeline::Ir);
        let all: Vec<Text> = of_recipe
            .chain(compile)
            .chain(later)
            .cloned()
            .chain(Text::words(&appended.lossy()))
            .collect();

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
            language: Language::Comgr(pipeline),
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

    /// For the user's own tool, whose flags these are.
    pub fn of_flags(language: Language, mut flags: Vec<Vec<String>>) -> Self {
        let mut last = |starts: &[&str]| {
            let is_one =
                |flag: &mut Vec<String>| starts.iter().any(|start| flag[0].starts_with(start));
            flags.extract_if(.., is_one).last().map(|flag| Text::from(flag.concat()))
        };
        Self {
            language,
            depth: Depth::Object,
            target: Target::none(),
            level: last(&["-O"]).unwrap_or_default(),
            standard: last(&["-std=", "-cl-std="]),
            options: flags
                .into_iter()
                .map(|flag| flag.into_iter().map(Text::from).collect())
                .collect(),
            has_opencl_header: false,
            optimizes_once: true,
            precompiled_header: None,
            environment: Environment::new(),
        }
    }

    pub fn at(&self, depth: Depth) -> Self {
        Self { depth, ..self.clone() }
    }

    /// For the IR that this setup's source compiles to.
    pub fn for_ir(&self) -> Self {
        let is_for_ir = |option: &&Vec<Text>| !option[0].starts_with(b"-cl-");
        Self {
            language: Language::Comgr(Pipeline::Ir),
            depth: Depth::Object,
            standard: None,
            options: self.options.iter().filter(is_for_ir).cloned().collect(),
            has_opencl_header: false,
            precompiled_header: None,
            ..self.clone()
        }
    }

    pub fn with_option(&self, option: &str) -> Self {
        self.with_options(Text::words(option))
    }

    /// The words count as one option, which is kept or dropped whole.
    pub fn with_options(&self, words: Vec<Text>) -> Self {
        let mut setup = self.clone();
        if !words.is_empty() && !setup.options.concat().ends_with(&words) {
            setup.options.push(words);
        }
        setup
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
        matches!(self.pipeline(), Some(Pipeline::Hip | Pipeline::Hiprtc))
    }

    /// Whether comgr has one action for the optimizer, and another for the back end.
    pub fn compiles_in_stages(&self) -> bool {
        matches!(self.pipeline(), Some(Pipeline::Hip | Pipeline::OpenCl(_)))
    }

    pub fn is_ir(&self) -> bool {
        self.pipeline() == Some(Pipeline::Ir)
    }

    pub fn is_assembly(&self) -> bool {
        self.pipeline() == Some(Pipeline::Assembly)
    }

    pub fn pipeline(&self) -> Option<Pipeline> {
        match self.language {
            Language::Comgr(pipeline) => Some(pipeline),
            _ => None,
        }
    }

    pub fn has_front_end(&self) -> bool {
        !self.is_ir() && !self.is_assembly()
    }

    /// The depths that mean something for this kind of source, shallowest first.
    pub fn depths(&self) -> &'static [Depth] {
        let all = &[Depth::Syntax, Depth::FrontEnd, Depth::Optimizer, Depth::Object, Depth::Whole];
        match self.pipeline() {
            Some(Pipeline::Assembly) => &all[3..],
            Some(Pipeline::Ir) => &all[1..],
            _ => all,
        }
    }

    /// The optimization levels below this one, lowest first.
    pub fn lower_levels(&self) -> Vec<Self> {
        let levels = ["-O0", "-O1", "-O2"].into_iter().take_while(|level| self.level != **level);
        let levels = levels.filter(|_| !self.is_assembly() && !self.level.is_empty());
        levels.map(|level| Self { level: level.into(), ..self.clone() }).collect()
    }

    pub fn file_name(&self) -> &'static str {
        match self.language {
            Language::C => "reduced.c",
            Language::Cxx => "reduced.cpp",
            Language::Comgr(Pipeline::Hip | Pipeline::Hiprtc) => "reduced.hip",
            Language::Comgr(Pipeline::OpenCl(_)) => "reduced.cl",
            Language::Comgr(Pipeline::Assembly) => "reduced.s",
            Language::Comgr(Pipeline::Ir) => "reduced.ll",
        }
    }

    pub fn tokens(&self, text: &str) -> Vec<Token> {
        match self.pipeline() {
            Some(Pipeline::Assembly) => lines(text),
            Some(Pipeline::Ir) => ir::lex(text),
            _ => lex(text),
        }
    }

    pub fn text(&self, tokens: &[Token]) -> String {
        if self.is_ir() { never_empty(ir::render(tokens)) } else { text_of(tokens) }
    }

    /// Without the comments and the name of the source, as the reducer sees the text.
    pub fn rendered(&self, text: &str) -> String {
        self.text(&self.tokens(text))
    }

    pub fn passes(&self) -> &'static [Pass] {
        match self.pipeline() {
            Some(Pipeline::Assembly) => FOR_LINES,
            Some(Pipeline::Ir) => FOR_IR,
            _ => FOR_SOURCE,
        }
    }

    /// What `build` must be given for the same compile.
    pub fn flags(&self) -> Vec<Text> {
        let own = self
            .is_hip()
            .then(|| "-nogpuinc".into())
            .into_iter()
            .chain([self.level.clone()])
            .chain(self.standard.clone());
        own.chain(self.options.concat()).filter(|word| !word.is_empty()).collect()
    }

    /// What makes a compile to bitcode stop at this depth instead.
    pub fn depth_flags(&self) -> Vec<Text> {
        Text::words(match (self.depth, self.is_ir()) {
            (Depth::Syntax, _) => "-Xclang -fsyntax-only",
            (Depth::FrontEnd, true) => "-Xclang -disable-llvm-passes -Xclang -emit-llvm",
            (Depth::FrontEnd, _) => NO_OPTIMIZER,
            (Depth::Optimizer, true) => "-Xclang -emit-llvm",
            (Depth::Object, _) if self.has_front_end() => "-Xclang -emit-obj",
            _ => "",
        })
    }

    pub fn job(&self, source: Digest, compiler: &Compiler) -> Option<Job> {
        let pipeline = self.pipeline()?;
        let options =
            [Text::words("-Qunused-arguments"), self.flags(), self.depth_flags()].concat();
        let kind = if self.is_ir() { DataKind::Bitcode } else { DataKind::Source };
        let mut inputs = vec![Input::named(kind, self.file_name(), source)];
        inputs.extend(self.precompiled_header.clone());
        let mut job =
            pipeline.job(compiler.comgr, &self.target, &options, inputs, &self.environment);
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
        Some(job)
    }
}

pub fn text_of(tokens: &[Token]) -> String {
    never_empty(render(tokens))
}

/// comgr rejects an empty source.
fn never_empty(text: String) -> String {
    if text.is_empty() { "\n".into() } else { text }
}
