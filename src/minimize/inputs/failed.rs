//! A compile that fails with the user's own tool, made self-contained.

use std::io::Read;
use std::path::PathBuf;
use std::process::Command;

use regex_lite::Regex;

use super::invocation::{Invocation, is_for_preprocessor};
use super::{bad, unreadable};
use crate::clang::magic::is_bitcode;
use crate::job::{CrashKind, Language as Dialect, Limits, Outcome, Size, Target};
use crate::minimize::bug::{Bug, CONFIRM_TIME, diagnostics};
use crate::minimize::command::{Flag, Tool};
use crate::minimize::own_tool::{Conditions, OwnTool, run_program};
use crate::minimize::setup::{Depth, Language, Setup};
use crate::minimize::tools::Program;
use crate::minimize::{Error, users_files};
use crate::recipe::Pipeline;
use crate::sandbox::{Run, Scratch};
use crate::util::CancelToken;
use crate::util::lines::Stream;
use crate::util::write::dir_of;

const MAX_SOURCE: Size = Size(256 << 20);
const ACTIONS: [&str; 6] =
    ["-emit-obj", "-S", "-emit-llvm", "-emit-llvm-bc", "-fsyntax-only", "-E"];

/// How the user's programs are run, and what counts as failing.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub limits: Limits,
    pub pattern: Option<&'a Regex>,
    pub cancel: &'a CancelToken,
}

pub struct Failed {
    pub invocation: Invocation,
    pub(in crate::minimize) own: OwnTool,
    pub(in crate::minimize) setup: Setup,
    /// Preprocessed, with its line markers, or IR.
    pub text: String,
    pub run: Run,
    pub limits: Limits,
    /// The user's files, the source first.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// The command may read what the driver's earlier ones wrote.
    pub(super) _earlier_outputs: Option<Scratch>,
}

impl Trial<'_> {
    pub fn has_failed(&self, outcome: &Outcome, log: &[u8]) -> bool {
        self.pattern.map_or(*outcome != Outcome::Ok, |it| {
            diagnostics(log).lines().any(|line| it.is_match(line))
        })
    }

    pub(super) fn run(&self, scratch: &Scratch, command: &mut Command) -> Result<Run, Error> {
        Ok(run_program(scratch, command.env("TMPDIR", scratch.path()), self.limits, self.cancel)?)
    }

    /// What the command writes to the file that is named after its arguments, if it succeeds.
    fn written(&self, command: &mut Command) -> Result<Option<String>, Error> {
        let scratch = Scratch::create()?;
        let path = scratch.path().join("written");
        let run = self.run(&scratch, command.arg("-o").arg(&path))?;
        let bytes = std::fs::read(path).ok().filter(|_| run.outcome == Outcome::Ok);
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn preprocessed(
        &self,
        invocation: &Invocation,
        program: &Program,
    ) -> Result<Option<String>, Error> {
        let is_needed = |flag: &&Flag| !ACTIONS.contains(&&*flag[0]) && flag[0] != "-mllvm";
        let mut command = Command::new(&program.path);
        command.current_dir(&invocation.dir).args(["-cc1", "-E"]);
        command.args(invocation.flags.iter().filter(is_needed).flatten());
        // The name may come from a log, and must not be taken for an option or a response file.
        let source = PathBuf::from(".").join(&invocation.source);
        let is_plain = !invocation.source.to_string_lossy().starts_with(['-', '@']);
        self.written(command.args(["-x", &invocation.language]).arg(if is_plain {
            &invocation.source
        } else {
            &source
        }))
    }

    /// Bitcode is given as text.
    fn source(&self, invocation: &Invocation, program: &Program) -> Result<String, Error> {
        let Invocation { source, dir, .. } = invocation;
        let path = if source == "-" { source.clone() } else { dir.join(source) };
        let mut bytes = Vec::new();
        let read = |it: Stream| it.bytes.take(MAX_SOURCE.0 + 1).read_to_end(&mut bytes);
        if Stream::open(&path).and_then(read).map_err(unreadable(source))? as u64 > MAX_SOURCE.0 {
            return Err(bad(source, format!("is larger than {MAX_SOURCE}")));
        }
        if !is_bitcode(&bytes) {
            return Ok(String::from_utf8_lossy(&bytes).into_owned());
        }
        let scratch = Scratch::create()?;
        let missing = || {
            bad(
                source,
                format!("is bitcode, and no opt {} is installed to read it", program.major()),
            )
        };
        let opt = program.llvm().find("opt").ok_or_else(missing)?;
        let mut command = scratch.command(opt.path);
        command.args(["-S", "-disable-verify"]).arg(scratch.write("input.bc", &bytes)?);
        self.written(&mut command)?
            .ok_or_else(|| bad(source, "is not bitcode that this LLVM reads"))
    }

    /// `None` if it does not fail. `run` is that of the command itself, if it has been run.
    pub fn failure(
        &self,
        invocation: Invocation,
        program: Program,
        run: Option<Run>,
    ) -> Result<Option<Failed>, Error> {
        let (mut own, setup) = taken_apart(&invocation, program)?;
        let Invocation { source, dir, flags, .. } = &invocation;
        let fails = |own: &OwnTool, text: &str| {
            let conditions =
                Conditions { limits: self.limits, variable: None, cancel: self.cancel };
            let run = own.run(&setup.at(Depth::Whole), text, &conditions)?;
            Ok::<_, Error>(self.has_failed(&run.outcome, &run.log).then_some(run))
        };
        let preprocessed =
            setup.has_front_end().then(|| self.preprocessed(&invocation, &own.program));
        let preprocessed = preprocessed.transpose()?.flatten();
        let files = preprocessed.as_ref().map(|text| users_files::included(dir, source, text));
        let found = match (preprocessed, run) {
            // Confirming the crash will tell, without one more slow compile.
            (Some(text), Some(run)) if run.duration > CONFIRM_TIME => Some((text, run)),
            (Some(text), _) => fails(&own, &text)?.map(|run| (text, run)),
            (None, _) => None,
        };
        let (text, run) = match found {
            Some(found) => found,
            None => {
                // The bug may be the preprocessor's, or may need macros.
                let text = self.source(&invocation, &own.program)?;
                if setup.has_front_end() {
                    let beside = dir_of(&dir.join(source)).to_string_lossy().into_owned();
                    own.with_files.push(vec!["-iquote".into(), beside]);
                    own.with_files.extend(
                        flags
                            .iter()
                            .filter(|it| is_for_preprocessor(it))
                            .map(|it| invocation.anchored(it)),
                    );
                }
                let Some(run) = fails(&own, &text)? else { return Ok(None) };
                (text, run)
            }
        };
        let source = if source == "-" { "stdin.ll".into() } else { source.clone() };
        let name = dir.join(&source);
        let is_binary = name.extension().is_some_and(|it| it == "bc");
        let name = if is_binary { name.with_extension("bc.ll") } else { name };
        let files = files.unwrap_or_else(|| vec![(name, text.clone().into_bytes())]);
        let invocation = Invocation { source, ..invocation };
        Ok(Some(Failed {
            invocation,
            own,
            setup,
            text,
            run,
            limits: self.limits,
            files,
            _earlier_outputs: None,
        }))
    }
}

fn taken_apart(invocation: &Invocation, program: Program) -> Result<(OwnTool, Setup), Error> {
    let language = match &*invocation.language {
        "c" => Language::C,
        "c++" => Language::Cxx,
        "hip" => Language::Comgr(Pipeline::Hip),
        "cl" => Language::Comgr(Pipeline::OpenCl(Dialect::OpenCl20)),
        "ir" if invocation.source.extension().is_none_or(|it| it != "mir") => {
            Language::Comgr(Pipeline::Ir)
        }
        _ => {
            return Err(bad(
                &invocation.source,
                "is not C, C++, HIP, OpenCL or IR; --test reduces any file",
            ));
        }
    };
    let [triple_option, processor_option] = invocation.tool.target_options();
    let target = invocation.value(processor_option).and_then(|name| name.parse::<Target>().ok());
    let mut own = OwnTool::plain(invocation.tool, program);
    own.triple = invocation.value(triple_option).map(String::from);
    let mut flags = Vec::new();
    for flag in &invocation.flags {
        match flag[0].split('=').next().unwrap_or_default() {
            name if name == triple_option || (name == processor_option && target.is_some()) => {}
            _ if invocation.tool != Tool::Clang => flags.push(flag.clone()),
            name if ACTIONS.contains(&name) => own.action = name.into(),
            _ if is_for_preprocessor(flag) => {}
            // The host's code only embeds the GPU's.
            "-fcuda-include-gpubinary" | "-fembed-offload-object" => {}
            name if name.starts_with("-mlink-") || flag.concat().contains('/') => {
                own.with_files.push(invocation.anchored(flag))
            }
            _ => flags.push(flag.clone()),
        }
    }
    let mut setup = Setup::of_flags(language, flags).at(invocation.tool.depth());
    setup.target = target.unwrap_or(Target::none());
    Ok((own, setup))
}

impl Failed {
    /// Whether it compiles for HSA, which is all that comgr does.
    pub fn is_for_hsa(&self) -> bool {
        self.own.triple.as_ref().unwrap_or(&self.text).contains("-amdhsa")
    }

    pub fn program(&self) -> &Program {
        &self.own.program
    }

    /// Whether comgr, of the same version and with the same input, has failed as this did.
    pub fn is_shown_by(&self, trial: &Trial, outcome: &Outcome, log: &[u8]) -> bool {
        let error = |stage, log| Bug::of_error(stage, log, self.limits).map(|bug| bug.signature);
        match (&self.run.outcome, outcome) {
            _ if trial.pattern.is_some() => trial.has_failed(outcome, log),
            (Outcome::Crashed(own), Outcome::Crashed(other)) => {
                own.kind == other.kind
                    && (own.kind != CrashKind::FatalError || own.signature == other.signature)
            }
            (Outcome::Error(own), Outcome::Error(other)) => {
                error(*own, &self.run.log).is_some_and(|it| Some(it) == error(*other, log))
            }
            _ => false,
        }
    }
}
