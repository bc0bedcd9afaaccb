//! A command of clang, llc or opt that names no file of this machine's but its input.

use derive_more::Display;

use super::bug::Bug;
use super::setup::{Depth, Setup};
use super::users_files::PRECOMPILED_HEADER;
use crate::clang::log;
use crate::util::Text;
use crate::workaround;

/// An option with its value.
pub type Flag = Vec<String>;

/// Options that name a local path, or that only comgr's next action needs.
const LOCAL: [&str; 14] = [
    "-o",
    "-I",
    "-isystem",
    "-internal-isystem",
    "-internal-externc-isystem",
    "-c-isystem",
    "-cxx-isystem",
    "-resource-dir",
    "-main-file-name",
    "-fdebug-compilation-dir",
    "-fcoverage-compilation-dir",
    "-cuid",
    "-emit-llvm-uselists",
    "-include-pch",
];
const ACTIONS: [&str; 4] = ["-emit-llvm", "-emit-llvm-bc", "-emit-obj", "-fsyntax-only"];
/// These flags are nearly always enough, which saves searching about a hundred others.
const LIKELY: [&str; 18] = [
    "-S",
    "-target-",
    "-fcuda-is-device",
    "-emit-",
    "-fsyntax-only",
    "-disable-llvm-",
    "-O",
    "-std=",
    "-cl-std=",
    "-filetype",
    "-finclude-default-header",
    "-fdeclare-opencl-builtins",
    "-include-pch",
    "-fno-validate-pch",
    "-W",
    "-R",
    "-fno-caret-diagnostics",
    "-mcode-object-version",
];

#[derive(Clone, Copy, Debug, PartialEq, Display)]
#[display(rename_all = "lowercase")]
pub enum Tool {
    Clang,
    Llc,
    Opt,
}

#[derive(Clone, Debug)]
pub struct ToolCommand {
    pub tool: Tool,
    /// `-cc1` or `-cc1as`, and the target.
    pub head: Vec<String>,
    pub flags: Vec<Flag>,
    pub input: &'static str,
}

impl Tool {
    /// From a program's path, such as `/usr/bin/llc-22`. Only `llc` and `opt` can be told by name.
    pub fn named(program: &str) -> Option<Self> {
        let name = file_name(program).trim_start_matches('%');
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || "-.".contains(c));
        [Self::Llc, Self::Opt].into_iter().find(|tool| tool.to_string() == stem)
    }

    /// The names of the options that give the triple and the processor.
    pub fn target_options(self) -> [&'static str; 2] {
        if self == Self::Clang { ["-triple", "-target-cpu"] } else { ["-mtriple", "-mcpu"] }
    }

    /// How far it compiles. `llc` and `opt` each run one part of the compiler.
    pub fn depth(self) -> Depth {
        if self == Self::Opt { Depth::Optimizer } else { Depth::Object }
    }

    /// The options that make its pass managers say what they run.
    pub fn tracing(self) -> &'static str {
        match self {
            Self::Clang => workaround::TRACING,
            Self::Llc => "-debug-pass=Executions",
            Self::Opt => "-debug-pass-manager",
        }
    }

    /// The variable with which `repro.sh` takes another program.
    pub fn variable(self) -> String {
        self.to_string().to_uppercase()
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Groups each option with the values that follow it.
pub fn flags_of<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Vec<Flag> {
    let mut flags: Vec<Flag> = Vec::new();
    for argument in arguments {
        let takes_dashed = |flag: &Flag| {
            flag.len() == 1 && ["-mllvm", "-target-feature", "-mattr"].contains(&&*flag[0])
        };
        match flags.last_mut() {
            Some(flag) if !argument.starts_with('-') || takes_dashed(flag) => {
                flag.push(argument.into())
            }
            _ => flags.push(vec![argument.into()]),
        }
    }
    flags
}

impl ToolCommand {
    /// The first command in the log of a run of `setup`.
    pub fn from_log(log: &[u8], setup: &Setup) -> Option<Self> {
        let line = log::commands(log).into_iter().next()?;
        let quoted = line.strip_prefix("clang \"")?.strip_suffix('"')?;
        let mut arguments: Vec<&str> = quoted.split("\" \"").collect();
        arguments.retain(|argument| !argument.ends_with(&format!("/input/{}", setup.file_name())));

        let mut flags = flags_of(arguments);
        let head = flags
            .extract_if(.., |flag| {
                ["-cc1", "-cc1as", "-triple", "-target-cpu"].contains(&&*flag[0])
            })
            .flatten()
            .collect();
        let action = flags.extract_if(.., |flag| ACTIONS.contains(&&*flag[0])).last();
        let is_local = |flag: &Flag| {
            LOCAL.contains(&flag[0].split('=').next().unwrap_or_default())
                || flag.iter().any(|word| word.contains(log::TEMPORARY_DIR))
        };
        flags.retain(|flag| !is_local(flag));
        flags.splice(..0, action);
        if setup.precompiled_header.is_some() {
            flags.push(vec!["-include-pch".into(), format!("original/{PRECOMPILED_HEADER}")]);
        } else if setup.has_opencl_header {
            flags.extend(
                ["-finclude-default-header", "-fdeclare-opencl-builtins"]
                    .map(|flag| vec![flag.into()]),
            );
        }
        Some(Self { tool: Tool::Clang, head, flags, input: setup.file_name() })
    }

    pub fn with(&self, flags: &[Flag]) -> Self {
        Self { flags: flags.to_vec(), ..self.clone() }
    }

    /// With only the usual flags, and those that the user gave.
    pub fn likely(&self, setup: &Setup) -> Self {
        let is_users = |flag: &Flag| {
            setup
                .options
                .iter()
                .flatten()
                .any(|option| flag.last().is_some_and(|last| option == &**last))
        };
        let is_likely =
            |flag: &&Flag| LIKELY.iter().any(|start| flag[0].starts_with(start)) || is_users(flag);
        self.with(&self.flags.iter().filter(is_likely).cloned().collect::<Vec<_>>())
    }

    /// To be run in the directory of the reduced source.
    pub fn arguments(&self) -> Vec<String> {
        let is_action = |flag: &Flag| flag[0].starts_with("-emit-") || flag[0] == "-S";
        let writes =
            self.head.first().is_none_or(|it| it != "-cc1") || self.flags.iter().any(is_action);
        let output = ["-o", "/dev/null"]
            .into_iter()
            .filter(|_| writes)
            .chain([self.input])
            .map(String::from);
        self.head.iter().chain(self.flags.iter().flatten()).cloned().chain(output).collect()
    }

    /// A script that runs from any directory.
    pub fn script(&self, bug: &Bug, default_program: &str, remark: &str) -> String {
        let word =
            |argument: &String| match argument == self.input || argument.starts_with("original/") {
                true => format!("\"$(dirname \"$0\")\"/{}", shell_line([argument])),
                false => shell_line([argument]),
            };
        let words: Vec<String> = self.arguments().iter().map(word).collect();
        let remark: String = remark.lines().map(|line| format!("# {line}\n")).collect();
        let export = if bug.needs_poison {
            format!("export {}\n", bug.shell_prefix().trim_end())
        } else {
            String::new()
        };
        format!(
            "#!/bin/sh\n{remark}{export}exec \"${{{}:-{default_program}}}\" {}\n",
            self.tool.variable(),
            words.join(" ")
        )
    }
}

pub fn shell_line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoted =
        words.into_iter().map(|word| Text::from(word.as_ref()).shell_word().lossy().into_owned());
    quoted.collect::<Vec<_>>().join(" ")
}
