//! A job: a chain of comgr actions, and the inputs of the first.

use std::collections::BTreeMap;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::Target;
use crate::util::{Digest, Text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub target: Target,
    pub language: Option<Language>,
    /// Each action reads what the one before it wrote.
    pub actions: Vec<Action>,
    pub inputs: Vec<Input>,
    pub environment: Environment,
}

/// Variables by name. A job has those that its compiler is known to read.
pub type Environment = BTreeMap<String, Text>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub kind: ActionKind,
    pub options: Vec<Text>,
    /// They go before `options`. They belong to this comgr and this chain of actions, so they are
    /// left behind when the options are taken elsewhere.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recipe_options: Vec<Text>,
    /// comgr's "working directory", which it only searches for headers.
    #[serde(rename = "include_folder", default, skip_serializing_if = "Option::is_none")]
    pub include_dir: Option<Text>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub links_device_libraries: bool,
    /// For each of these, comgr makes a variant of a SPIR-V kernel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub block_sizes: Vec<usize>,
    /// A program's own name for the target, where that is not [`Target::isa_name`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub isa_name: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub kind: DataKind,
    pub name: Text,
    pub content: Digest,
    /// The path at which the compiler sees this input. It decides the name in diagnostics and where
    /// quoted includes resolve. With `None`, the input is in comgr's temporary directory.
    pub path: Option<Text>,
}

/// comgr's actions by name, because their numbers differ between versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ActionKind {
    Preprocess,
    AddPrecompiledHeaders,
    CompileToBitcode,
    CompileWithDeviceLibs,
    CompileToRelocatable,
    CompileToExecutable,
    AddDeviceLibraries,
    LinkBitcode,
    CodegenToRelocatable,
    CodegenToAssembly,
    Assemble,
    LinkToRelocatable,
    LinkToExecutable,
    CompileToSpirv,
    TranslateSpirvToBitcode,
    CompileSpirvToRelocatable,
    /// A program's number for an action that we do not know.
    Other(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Language {
    Hip,
    #[serde(rename = "opencl-1.2")]
    OpenCl12,
    #[serde(rename = "opencl-2.0")]
    OpenCl20,
    LlvmIr,
    Other(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DataKind {
    Source,
    Include,
    PrecompiledHeader,
    Bitcode,
    Relocatable,
    Executable,
    Archive,
    BitcodeBundle,
    ArchiveBundle,
    ObjectBundle,
    Spirv,
    Other(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "lowercase")]
pub enum Stage {
    Compile,
    Codegen,
    Link,
}

impl Job {
    /// With no language, no input and no variable, for the fallback target.
    pub fn of(actions: impl Into<Vec<Action>>) -> Self {
        let (language, inputs, environment) = Default::default();
        Self { target: Target::fallback(), language, actions: actions.into(), inputs, environment }
    }

    /// Validates a job that was read from a file. A malicious one might set `LD_PRELOAD`.
    pub fn is_plausible(&self) -> bool {
        let is_variable = |(name, value): (&String, &Text)| {
            !name.is_empty()
                && !name.starts_with("LD_")
                && !name.contains(['=', '\0'])
                && !value.contains(&0)
        };
        !self.actions.is_empty() && self.environment.iter().all(is_variable)
    }

    /// Whether we know what each of its actions, its language and its kinds of input are.
    pub fn is_understood(&self) -> bool {
        self.actions.iter().all(|it| !matches!(it.kind, ActionKind::Other(_)))
            && self.inputs.iter().all(|it| !matches!(it.kind, DataKind::Other(_)))
            && !matches!(self.language, Some(Language::Other(_)))
    }

    /// The file being compiled, as opposed to its headers.
    pub fn source(&self) -> Option<&Input> {
        self.inputs.iter().find(|input| input.is_source())
    }

    pub fn precompiled_header(&self) -> Option<&Input> {
        self.inputs.iter().find(|input| input.kind == DataKind::PrecompiledHeader)
    }

    /// The job's name in messages.
    pub fn source_name(&self) -> Text {
        let name = |source: &Input| source.path.as_ref().unwrap_or(&source.name).clone();
        self.source().map(name).unwrap_or_default()
    }

    /// The position of the action that reads the source.
    pub fn first_reader(&self) -> Option<usize> {
        self.actions.iter().position(|action| action.kind.output().is_some())
    }

    /// Appends the actions of `next`.
    pub fn followed_by(mut self, next: &Self) -> Self {
        self.actions.extend_from_slice(&next.actions);
        if self.target == Target::none() {
            self.target = next.target.clone();
        }
        self.language = self.language.or(next.language);
        self
    }

    pub fn options(&self) -> impl Iterator<Item = &Text> {
        self.actions.iter().flat_map(|action| &action.options)
    }
}

impl Input {
    /// An input that exists only in comgr's temporary directory.
    pub fn named(kind: DataKind, name: impl Into<Text>, content: Digest) -> Self {
        Self { kind, name: name.into(), content, path: None }
    }

    pub fn is_source(&self) -> bool {
        !matches!(self.kind, DataKind::Include | DataKind::PrecompiledHeader)
    }
}

impl Action {
    pub fn new(kind: ActionKind, options: &[Text]) -> Self {
        Self {
            kind,
            options: options.to_vec(),
            recipe_options: Vec::new(),
            include_dir: None,
            links_device_libraries: false,
            block_sizes: Vec::new(),
            isa_name: None,
        }
    }
}

impl ActionKind {
    pub fn stage(self) -> Stage {
        match self {
            Self::CodegenToRelocatable
            | Self::CodegenToAssembly
            | Self::CompileSpirvToRelocatable => Stage::Codegen,
            Self::LinkToRelocatable | Self::LinkToExecutable => Stage::Link,
            _ => Stage::Compile,
        }
    }

    /// The kind of output, or `None` for actions that add comgr's own files to their input, and
    /// for unknown ones.
    pub fn output(self) -> Option<DataKind> {
        match self {
            Self::AddPrecompiledHeaders | Self::AddDeviceLibraries | Self::Other(_) => None,
            Self::CompileToBitcode
            | Self::CompileWithDeviceLibs
            | Self::LinkBitcode
            | Self::TranslateSpirvToBitcode => Some(DataKind::Bitcode),
            Self::CompileToRelocatable
            | Self::CodegenToRelocatable
            | Self::CompileSpirvToRelocatable
            | Self::Assemble
            | Self::LinkToRelocatable => Some(DataKind::Relocatable),
            Self::Preprocess | Self::CodegenToAssembly => Some(DataKind::Source),
            Self::CompileToExecutable | Self::LinkToExecutable => Some(DataKind::Executable),
            Self::CompileToSpirv => Some(DataKind::Spirv),
        }
    }

    /// Whether it runs clang's driver. Other actions read only their inputs.
    pub fn runs_driver(self) -> bool {
        !matches!(
            self,
            Self::AddPrecompiledHeaders
                | Self::AddDeviceLibraries
                | Self::LinkBitcode
                | Self::TranslateSpirvToBitcode
        )
    }

    /// Whether it optimizes or generates code.
    pub fn runs_passes(self) -> bool {
        self.runs_front_end() || self.stage() == Stage::Codegen
    }

    /// Only for GPU targets. SPIR-V has its own front end, which no other action can run.
    pub fn runs_front_end(self) -> bool {
        matches!(
            self,
            Self::CompileToBitcode
                | Self::CompileWithDeviceLibs
                | Self::CompileToRelocatable
                | Self::CompileToExecutable
                | Self::Preprocess
        )
    }
}
