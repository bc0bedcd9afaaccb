//! Compiles candidates with the user's own clang, llc or opt, for a bug that comgr does not show.

use std::fs;

use bstr::ByteSlice;

use super::command::{Flag, Tool, ToolCommand, flags_of};
use super::setup::{Depth, Setup, VERIFY};
use super::stack_dump;
use super::tools::{self, Program};
use crate::job::{Limits, Outcome, Stage, Target};
use crate::sandbox::{Error, Run, Scratch};
use crate::util::{CancelToken, Text};

const NO_VERIFIER: &str = "-disable-llvm-verifier";
const FOR_CLANG: [&str; 3] = ["-disable-llvm-passes", "-fno-caret-diagnostics", "-Wno-everything"];
const IR_FILE: &str = "written.ll";
/// An option of the driver's, and the flag of `clang -cc1` that it takes away.
const CANCELLING: [(&str, &str); 3] = [
    (VERIFY, NO_VERIFIER),
    ("-fno-vectorize", "-vectorize-loops"),
    ("-fno-slp-vectorize", "-vectorize-slp"),
];

#[derive(Clone)]
pub struct OwnTool {
    pub tool: Tool,
    pub program: Program,
    pub triple: Option<String>,
    /// The flags that name a file, such as a device library. Only [`Depth::Whole`] has them.
    pub with_files: Vec<Flag>,
    /// What the user's clang was to write, such as `-emit-obj`.
    pub action: String,
}

pub struct Conditions<'a> {
    pub limits: Limits,
    pub variable: Option<(&'static str, &'static str)>,
    pub cancel: &'a CancelToken,
}

impl OwnTool {
    /// With nothing but what a setup gives it.
    pub fn plain(tool: Tool, program: Program) -> Self {
        let (triple, with_files) = Default::default();
        Self { tool, program, triple, with_files, action: "-emit-obj".into() }
    }

    /// The stages add options as clang's driver spells them.
    pub fn command(&self, setup: &Setup) -> ToolCommand {
        let own = [&setup.level].into_iter().chain(&setup.standard).filter(|it| !it.is_empty());
        let added = setup.options.iter().flatten().filter(|word| *word != "-Xclang");
        let words = Vec::from_iter(own.chain(added).map(Text::lossy));
        let mut flags = flags_of(words.iter().map(|word| &**word));
        let processor = Some(&setup.target.processor).filter(|_| setup.target != Target::none());
        let target = |names: [&'static str; 2]| {
            let values = names.into_iter().zip([self.triple.as_ref(), processor]);
            values.filter_map(|(name, value)| Some([name.to_owned(), value?.clone()]))
        };
        let head = if self.tool == Tool::Clang {
            flags = self.for_cc1(flags, setup.depth);
            ["-cc1".into()]
                .into_iter()
                .chain(target(self.tool.target_options()).flatten())
                .collect()
        } else {
            flags.retain(|flag| !FOR_CLANG.contains(&&*flag[0]));
            target(self.tool.target_options()).map(|flag| flag.join("=")).collect()
        };
        ToolCommand { tool: self.tool, head, flags, input: setup.file_name() }
    }

    fn for_cc1(&self, mut flags: Vec<Flag>, depth: Depth) -> Vec<Flag> {
        for (option, flag) in CANCELLING {
            if flags.iter().any(|it| it[0] == option) {
                flags.retain(|it| it[0] != option && it[0] != flag);
            }
        }
        for flag in &mut flags {
            if let Some((name @ ("-ferror-limit" | "-ftemplate-backtrace-limit"), value)) =
                flag[0].split_once('=').filter(|(name, _)| !self.joins(name))
            {
                *flag = vec![name.into(), value.into()];
            }
        }
        let action = match depth {
            Depth::Syntax => "-fsyntax-only",
            Depth::FrontEnd => "-emit-llvm-bc -disable-llvm-passes",
            Depth::Optimizer => "-emit-llvm-bc",
            Depth::Object | Depth::Whole => &self.action,
        };
        let with_files = self.with_files.iter().filter(|_| depth == Depth::Whole).cloned();
        flags_of(action.split(' ')).into_iter().chain(flags).chain(with_files).collect()
    }

    /// Whether `clang -cc1` takes the option's value after `=`, as the driver does.
    fn joins(&self, option: &str) -> bool {
        option == "-ftemplate-backtrace-limit" && self.program.major() >= 16
    }

    pub fn run(&self, setup: &Setup, text: &str, conditions: &Conditions) -> Result<Run, Error> {
        Ok(self.run_in(&self.command(setup).arguments(), setup, text, conditions)?.0)
    }

    /// The IR where the setup stops, or before its back end.
    pub fn ir(
        &self,
        setup: &Setup,
        text: &str,
        conditions: &Conditions,
    ) -> Result<Option<String>, Error> {
        if self.tool != Tool::Clang {
            // A tool's errors about its input name the file, and the back end's do not.
            let run = self.run(setup, text, conditions)?;
            let is_read = !run.log.contains_str(format!("{}:", setup.file_name()));
            return Ok(is_read.then(|| text.into()));
        }
        let mut command = self.command(setup);
        command.flags[0] = vec!["-emit-llvm".into()];
        let arguments = [command.arguments(), vec!["-o".into(), IR_FILE.into()]].concat();
        let (run, scratch) = self.run_in(&arguments, setup, text, conditions)?;
        let written = fs::read(scratch.path().join(IR_FILE)).ok();
        let ir = written.filter(|_| run.outcome == Outcome::Ok);
        Ok(ir.map(|ir| String::from_utf8_lossy(&ir).into_owned()))
    }

    fn run_in(
        &self,
        arguments: &[String],
        setup: &Setup,
        text: &str,
        Conditions { limits, variable, cancel }: &Conditions,
    ) -> Result<(Run, Scratch), Error> {
        let scratch = Scratch::create()?;
        scratch.write(setup.file_name(), text.as_bytes())?;
        let mut command = scratch.command(&self.program.path);
        command.args(arguments).envs(*variable);
        Ok((run_program(&scratch, &mut command, *limits, cancel)?, scratch))
    }
}

/// Runs one of LLVM's programs, and gives what a run of comgr would.
pub fn run_program(
    scratch: &Scratch,
    command: &mut std::process::Command,
    limits: Limits,
    cancel: &CancelToken,
) -> Result<Run, Error> {
    let started = std::time::Instant::now();
    let ended = tools::run(scratch, tools::without_symbols(command), limits, cancel)?;
    let is_generating_code = ended.output.contains("\tRunning pass '");
    let stage = if is_generating_code { Stage::Codegen } else { Stage::Compile };
    Ok(Run {
        libraries: Vec::new(),
        beside_source: Default::default(),
        outcome: stack_dump::outcome(&ended, stage),
        log: stack_dump::log(&ended).into_bytes(),
        duration: started.elapsed(),
        manifest: Default::default(),
        outputs: Vec::new(),
        side_outputs: Vec::new(),
        streams: None,
        shortcuts: Default::default(),
        contents: Default::default(),
        lacks: Vec::new(),
    })
}
