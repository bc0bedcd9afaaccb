//! `reduced.ll`: the IR that crashes the optimizer or the back end, and the command to run.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use regex_lite::Regex;

use crate::job::{Limits, Product};
use crate::minimize::bug::{Bug, Symptom};
use crate::minimize::command::shell_line;
use crate::minimize::findings::{Check, Component, Ir};
use crate::minimize::oracle::Oracle;
use crate::minimize::setup::{Depth, NO_OPTIMIZER, Setup};
use crate::minimize::tools::{Ending, Program, Tools};
use crate::recipe::Pipeline;
use crate::sandbox::Error;

pub const FILE: &str = "reduced.ll";
const LINKAGES: [&str; 7] =
    ["private", "internal", "available_externally", "linkonce", "linkonce_odr", "weak", "weak_odr"];

/// What the component was given.
pub fn input_of(
    oracle: &Oracle,
    setup: &Setup,
    text: &str,
    component: Component,
) -> Option<String> {
    let before = match (component, setup.depth) {
        (Component::Optimizer, _) if setup.pipeline == Pipeline::Ir => return Some(text.into()),
        (Component::Optimizer, Depth::Whole) => setup.with_option(NO_OPTIMIZER),
        (Component::Optimizer, _) => setup.at(Depth::FrontEnd),
        (Component::BackEnd, Depth::Whole) if setup.has_front_end() => setup.clone(),
        (Component::BackEnd, _) => setup.at(Depth::Optimizer),
        _ => return None,
    };
    written_by(oracle, &before, text)
}

/// The IR where the setup stops, or before its back end.
pub fn written_by(oracle: &Oracle, setup: &Setup, text: &str) -> Option<String> {
    let run = oracle.run_with(oracle.engine, setup, text, oracle.bug.limits, |job| {
        if setup.has_front_end() { job.stopping_at(Product::Ir) } else { Some(job) }
    })?;
    Some(without_provenance(&String::from_utf8_lossy(run.result()?)))
}

/// As `llvm-extract` does: every other function becomes a declaration, or goes if nothing names it.
pub fn only_function(ir: &str, name: &str) -> String {
    let symbol = |line: &str| Some(format!("@{}", line.split_once('@')?.1.split_once('(')?.0));
    let (mut kept, mut declarations, mut is_skipping) = (String::new(), Vec::new(), false);
    for line in ir.lines() {
        if line.starts_with("define ")
            && symbol(line).is_some_and(|it| it[1..].trim_matches('"') != name)
        {
            declarations.extend(declaration_of(line));
            is_skipping = true;
        } else if line.starts_with("declare ") {
            declarations.push(line.to_owned());
        } else if !is_skipping && !line.is_empty() && !line.starts_with(';') {
            kept.extend([line, "\n"]);
        }
        is_skipping &= line != "}";
    }
    declarations.retain(|line| symbol(line).is_some_and(|it| kept.contains(&it)));
    kept + &declarations.join("\n") + "\n"
}

fn declaration_of(definition: &str) -> Option<String> {
    let (head, rest) = definition.strip_prefix("define ")?.split_once('@')?;
    let mut depth = 0;
    let end = rest.find(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ')' && depth == 0
    })?;
    let head = Vec::from_iter(head.split(' ').filter(|word| !LINKAGES.contains(word))).join(" ");
    Some(format!("declare {head}@{}", &rest[..=end]))
}

fn without_provenance(ir: &str) -> String {
    let lines = ir
        .lines()
        .filter(|line| !line.starts_with("; ModuleID") && !line.starts_with("source_filename"));
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// Without metadata, comments and attribute groups.
fn without_annotations(ir: &str) -> String {
    let annotation = Regex::new(r"(?m)^(?:!|;|attributes #).*\n|,? ![\w.]+ !\d+| #\d+\b")
        .expect("the pattern is fixed");
    annotation.replace_all(ir, "").trim_end().to_owned() + "\n"
}

fn command(setup: &Setup, component: Component) -> Vec<String> {
    let level = match &*setup.level.lossy() {
        level @ ("-O0" | "-O1" | "-O2" | "-O3") => level.to_owned(),
        _ => "-O2".into(),
    };
    let own = match component {
        Component::Optimizer => {
            ["opt", &format!("-passes=default<{}>", &level[1..]), "-disable-output"]
                .map(String::from)
                .to_vec()
        }
        _ => ["llc", &level, "-filetype=obj", "-o", "/dev/null"].map(String::from).to_vec(),
    };
    let target = ["-mtriple=amdgcn-amd-amdhsa".into(), format!("-mcpu={}", setup.target.processor)];
    let for_llvm = setup
        .options
        .iter()
        .filter(|option| option[0] == *"-mllvm")
        .flat_map(|option| option.get(1));
    own.into_iter()
        .chain(target)
        .chain(for_llvm.map(|option| option.lossy().into_owned()))
        .chain([FILE.into()])
        .collect()
}

/// llvm-reduce keeps its best so far, so little is lost by ending it after `time`.
pub fn reduce(
    tools: &Tools,
    setup: &Setup,
    component: Component,
    text: String,
    threads: usize,
    time: Duration,
) -> Result<Ir, Error> {
    let mut ir = Ir { text, command: command(setup, component), check: Check::NoTool };
    let Some(tool) = tools.find(&ir.command[0]) else { return Ok(ir) };
    let ending_of = |text: &str| -> Result<_, Error> {
        tools.scratch.write(FILE, text.as_bytes())?;
        tools.ending(&tool.path, &ir.command[1..])
    };
    let (ending, ended) = ending_of(&ir.text)?;
    ir.check = if ending.shows(tools.bug) { Check::Reproduces } else { Check::DoesNotReproduce };
    // One test here saves llvm-reduce dozens.
    let bare = without_annotations(&ir.text);
    if ir.check == Check::Reproduces && ending_of(&bare)?.0 == ending {
        ir.text = bare;
    }
    tools.scratch.write(FILE, ir.text.as_bytes())?;
    // For a hang, each of llvm-reduce's many successful tests would take the whole timeout.
    let is_worth_it = ir.check == Check::Reproduces && !tools.bug.is_limit() && !time.is_zero();
    if let Some(reducer) = is_worth_it.then(|| tools.find("llvm-reduce")).flatten() {
        let test = tools.scratch.write(
            "test.sh",
            test_script(&tool, &ir.command, &ending, &ended.output, tools.bug).as_bytes(),
        )?;
        fs::set_permissions(&test, fs::Permissions::from_mode(0o700))?;
        let mut reduction = tools.scratch.command(reducer.path);
        reduction
            .args([
                "--max-pass-iterations=1",
                "-o",
                "smaller.ll",
                "-j",
                &threads.to_string(),
                FILE,
                "--test",
            ])
            .arg(test);
        tools.scratch.run(&mut reduction, Limits { time, ..Limits::default() }, &|| {
            tools.cancel.is_cancelled()
        })?;
        // The script's test is looser than ours.
        if let Ok(smaller) = fs::read_to_string(tools.scratch.path().join("smaller.ll"))
            && ending_of(&smaller)?.0 == ending
        {
            (ir.text, ir.check) = (without_provenance(&smaller), Check::ReducedFurther);
        }
    }
    Ok(ir)
}

fn test_script(
    tool: &Program,
    command: &[String],
    ending: &Ending,
    output: &str,
    bug: &Bug,
) -> String {
    let run = shell_line(
        [tool.path.to_string_lossy().into_owned()].iter().chain(&command[1..command.len() - 1]),
    );
    let run = format!("timeout {} {run} \"$1\" 2>&1", bug.limits.time.as_secs() + 1);
    let test = match ending {
        Ending::Signal(_, frames) if !frames.is_empty() => {
            // Each frame's address, by its last three digits, in order.
            format!(
                "{run} | tr '\\n' ' ' | grep -q '{}'",
                frames.iter().map(|frame| format!("{frame}[] ]")).collect::<Vec<_>>().join(".*")
            )
        }
        Ending::Reported if bug.symptom == Symptom::Diagnostic => {
            format!("{run} | grep -qP -e {}", shell_line([&bug.signature]))
        }
        Ending::FatalError(_) | Ending::Reported => {
            let fixed = bug
                .signature
                .split(['_', 'N', '\'', ':'])
                .filter(|words| output.contains(words))
                .max_by_key(|words| words.len());
            format!("{run} | grep -qF -e {}", shell_line(fixed))
        }
        _ => format!("{run}; test $? -gt 128"),
    };
    format!("#!/bin/sh\nexport LLVM_DISABLE_SYMBOLIZATION=1\n{test}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_functions_are_declared_or_dropped() {
        let ir = "define internal i32 @f(ptr addrspace(1) %0) #1 comdat {\n  ret i32 1\n}\n\ndefine void @g() {\n}\n\
            declare void @h()\ndefine void @k() {\n  call i32 @f(ptr addrspace(1) null)\n}\n";
        assert_eq!(
            only_function(ir, "k"),
            "define void @k() {\n  call i32 @f(ptr addrspace(1) null)\n}\ndeclare i32 @f(ptr addrspace(1) %0)\n"
        );
    }
}
