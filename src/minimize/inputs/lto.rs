//! Takes a failure of link-time optimization out of the linker, as a command of `llc` or `opt`.

use std::path::{Path, PathBuf};

use super::failed::{Failed, Trial};
use super::invocation::Invocation;
use crate::minimize::Error;
use crate::minimize::command::{Tool, file_name};
use crate::minimize::tools::Program;
use crate::sandbox::Scratch;
use crate::util::write::dir_of;

const WRAPPER: &str = "clang-linker-wrapper";
/// What the linked module is called in messages and in `original/`.
const MODULE: &str = "ld-temp.ll";
/// The ends of the names under which the linker keeps what each tool would get.
const INPUTS: [(&str, Tool); 2] = [(".precodegen.bc", Tool::Llc), (".internalize.bc", Tool::Opt)];

pub fn is_linker(job: &[String]) -> bool {
    let name = job.first().map_or("", |program| file_name(program));
    name.starts_with(WRAPPER) || name.trim_start_matches("ld.").starts_with("lld")
}

/// The job's arguments, with what makes a linker keep its IR beside its output.
pub fn keeping_ir(job: &[String]) -> Vec<&str> {
    let mut arguments = Vec::from_iter(job[1..].iter().map(String::as_str));
    if file_name(&job[0]).starts_with(WRAPPER) {
        arguments.insert(0, "--device-linker=--save-temps");
    } else if is_linker(job) {
        arguments.push("--save-temps");
    }
    arguments
}

/// `None` if neither tool fails on the IR that the linker has kept in `scratch`.
pub fn failure(
    job: &[String],
    scratch: &Scratch,
    sources: &[PathBuf],
    trial: &Trial,
) -> Result<Option<Failed>, Error> {
    // The driver's lld is a generic one that does not tell its version.
    let beside = Path::new(&job[0]).canonicalize().map(|path| dir_of(&path).join("clang"));
    let Some(llvm) = beside.ok().and_then(|clang| Program::at(&clang)).map(|it| it.llvm()) else {
        return Ok(None);
    };
    let kept = walkdir::WalkDir::new(scratch.path()).sort_by_file_name().into_iter().flatten();
    let kept = Vec::from_iter(kept.map(|entry| entry.into_path()));
    for (end, tool) in INPUTS {
        let Some(program) = llvm.find(&tool.to_string()) else { continue };
        for input in kept.iter().filter(|path| path.to_string_lossy().ends_with(end)) {
            let mut invocation =
                Invocation::of_tool(tool, &options(job, tool), scratch.path(), |_| false);
            invocation.source = input.clone();
            let Some(failed) = trial.failure(invocation.clone(), program.clone(), None)? else {
                continue;
            };
            // Once the functions have lost their attributes, only the command names the target.
            let quoted = |start| failed.text.split_once(start)?.1.split('"').next();
            let target = [("-mtriple", "target triple = \""), ("-mcpu", "\"target-cpu\"=\"")];
            invocation.flags.extend(
                target.iter().filter_map(|(option, start)| {
                    Some(vec![format!("{option}={}", quoted(start)?)])
                }),
            );
            let mut failed = trial.failure(invocation, program.clone(), None)?.unwrap_or(failed);
            let dir = std::env::current_dir().unwrap_or_default();
            let mut files = Vec::from_iter(
                sources.iter().filter_map(|it| Some((it.clone(), std::fs::read(it).ok()?))),
            );
            files.dedup();
            files.push((dir.join(MODULE), failed.text.clone().into_bytes()));
            (failed.invocation.source, failed.invocation.dir, failed.files) =
                (MODULE.into(), dir, files);
            return Ok(Some(failed));
        }
    }
    Ok(None)
}

fn options(job: &[String], tool: Tool) -> Vec<String> {
    let for_plugin = || job.iter().filter_map(|word| word.strip_prefix("-plugin-opt="));
    let level = for_plugin().rfind(|it| it.starts_with('O')).unwrap_or("O2");
    let own = match tool {
        Tool::Opt => vec![format!("-passes=lto<{level}>")],
        _ => vec![format!("-{level}"), "-filetype=obj".into()],
    };
    let processor = for_plugin().filter(|it| it.starts_with("mcpu=")).map(|it| format!("-{it}"));
    let for_llvm = job.windows(2).filter(|pair| pair[0] == "-mllvm").map(|pair| &*pair[1]);
    let for_llvm = for_plugin().filter(|it| it.starts_with('-')).chain(for_llvm).map(String::from);
    own.into_iter().chain(processor).chain(for_llvm).collect()
}
