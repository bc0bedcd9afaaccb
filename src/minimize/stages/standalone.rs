//! Reproduces the crash outside comgr, with as few `clang -cc1` flags as will do.

use std::num::NonZeroUsize;
use std::path::Path;

use reduce::{Verdict, shortest_list};

use crate::minimize::command::{Flag, Tool, ToolCommand, flags_of};
use crate::minimize::findings::{AsHost, Attempt};
use crate::minimize::setup::Setup;
use crate::minimize::tools::{Ending, Program, Tools};
use crate::sandbox::Error;
use crate::toolchain::llvm_programs;

/// The fewest flags with which clang fails as comgr does; none if it does not.
pub fn fewest_flags(
    tools: &Tools,
    clang: &Program,
    full: &ToolCommand,
    setup: &Setup,
    attempts: u32,
    threads: NonZeroUsize,
) -> Option<ToolCommand> {
    let ending = |command: &ToolCommand| {
        let runs =
            (0..attempts).filter_map(|_| tools.ending(&clang.path, &command.arguments()).ok());
        // Without some flags, clang may find errors first and crash in recovering from them.
        let errors = |output: &str| output.lines().filter(|line| line.contains(" error: ")).count();
        runs.filter(|(ending, _)| ending.shows(tools.bug))
            .map(|(ending, ended)| (ending, errors(&ended.output)))
            .next()
    };
    let expected = Some(ending(full)?);
    let likely = full.likely(setup);
    let start =
        if full.tool == Tool::Clang && ending(&likely) == expected { &likely } else { full };
    let verdict = |flags: &[Flag]| match ending(&full.with(flags)) == expected {
        true => Verdict::Crashes,
        false if tools.cancel.is_cancelled() => Verdict::Stop,
        false => Verdict::Compiles,
    };
    Some(full.with(&shortest_list(&start.flags, threads, verdict)))
}

/// Runs the script as a user would, with names in its stack dump.
pub fn attempt(
    tools: &Tools,
    tool: Tool,
    program: &Program,
    script: &Path,
    attempts: u32,
) -> Result<Attempt, Error> {
    let beside = program.path.canonicalize().map(|path| path.with_file_name("llvm-symbolizer"));
    let symbolizer = beside
        .into_iter()
        .chain(llvm_programs(&tools.llvm.root, tools.llvm.major, "llvm-symbolizer"))
        .find(|path| path.is_file());
    let mut remaining = attempts;
    loop {
        let mut command = tools.scratch.command("sh");
        command
            .arg(script)
            .env(tool.variable(), &program.path)
            .envs(symbolizer.iter().map(|path| ("LLVM_SYMBOLIZER_PATH", path)));
        let ended = tools.run(&mut command)?;
        let ending = Ending::of(&ended, tools.bug);
        remaining -= 1;
        if ending.shows(tools.bug) || remaining == 0 {
            let output = ended.output.replace(&format!("{}/", tools.scratch.path().display()), "");
            return Ok(Attempt {
                program: format!("{tool} {}", program.version),
                is_same: ending.shows(tools.bug),
                ending,
                output,
            });
        }
    }
}

/// Gives the reduced source to the front end as C++ for the host, which ignores HIP's attributes. The
/// verifier is on.
pub fn as_host(tools: &Tools, clang: &Program, setup: &Setup) -> Result<AsHost, Error> {
    let standard = setup.standard.as_ref().map(|standard| standard.lossy());
    let words = "-emit-llvm -disable-llvm-passes -w -x c++".split(' ').chain(standard.as_deref());
    let command = ToolCommand {
        tool: Tool::Clang,
        head: ["-cc1", "-triple", "x86_64-unknown-linux-gnu"].map(String::from).into(),
        flags: flags_of(words),
        input: setup.file_name(),
    };
    let (ending, _) = tools.ending(&clang.path, &command.arguments())?;
    Ok(AsHost { command, ending })
}
