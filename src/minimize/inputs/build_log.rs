//! The commands in the stack dumps of a build's log. A log is parsed and never run.

use std::path::{Path, PathBuf};

use super::invocation::{Invocation, is_ir_file};
use super::{CrashScript, bad, unreadable};
use crate::minimize::Error;
use crate::minimize::command::Tool;
use crate::util::lines::Stream;
use crate::util::write::dir_of;
use crate::util::{Text, version_numbers};

const ARGUMENTS: &str = "Program arguments: ";
const MAX_CRASHES: usize = 64;

/// The compiles that crashed, as far as their sources are here. `here` is the current directory.
pub fn crashes_in_log(path: &Path, here: &Path) -> Result<Vec<Invocation>, Error> {
    let mut stream = Stream::open(path).map_err(unreadable(path))?;
    let (mut commands, mut scripts, mut has_dump) = (Vec::new(), Vec::new(), false);
    let mut buffer = Vec::new();
    while commands.len() < MAX_CRASHES
        && let Some(line) = stream.next_line(&mut buffer).map_err(unreadable(path))?
    {
        let line = line.plain();
        has_dump |= line.contains("Stack dump") || line.contains("error in backend");
        commands.extend(line.split_once(ARGUMENTS).map(|(_, command)| words(command)));
        let named = line.split_once("diagnostic msg: ").map(|(_, file)| PathBuf::from(file.trim()));
        scripts
            .extend(named.filter(|it| it.extension().is_some_and(|it| it == "sh") && it.is_file()));
    }
    commands.dedup();
    let places = [here.into(), here.join(dir_of(path))];
    let (mut found, mut problem) = (Vec::new(), None);
    for command in &commands {
        match invocation(command, &places) {
            Ok(invocation) => found.push(invocation),
            Err(new) => _ = problem.get_or_insert(new),
        }
    }
    found.extend(
        scripts.iter().take(MAX_CRASHES).filter_map(|script| CrashScript::read(script).ok()),
    );
    let problem = problem.unwrap_or_else(|| match stream.encoding_hint() {
        Some(hint) => hint.into(),
        None if has_dump => {
            "has a crash without its command, as after one in the linker. Give the command \
            that failed: minimize --out DIR -- COMMAND"
                .into()
        }
        None => {
            "is neither a source nor a log with a stack dump of clang, llc or opt. Name a source's \
            language with -x, or give the command that failed: minimize --out DIR -- COMMAND"
                .into()
        }
    });
    if found.is_empty() { Err(bad(path, problem)) } else { Ok(found) }
}

/// LLVM quotes an argument, and escapes within it, only if it has a space.
fn words(mut command: &str) -> Vec<String> {
    let mut words = Vec::new();
    loop {
        command = command.trim_start();
        let mut is_escaped = false;
        let is_closing = |c| {
            let closes = c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            closes
        };
        let length = match command.strip_prefix('"') {
            _ if command.is_empty() => return words,
            Some(quoted) => quoted.find(is_closing).map_or(command.len(), |end| end + 2),
            None => command.find(char::is_whitespace).unwrap_or(command.len()),
        };
        let (word, rest) = command.split_at(length);
        let unquoted = word.starts_with('"').then(|| shlex::split(word)?.pop()).flatten();
        words.push(unquoted.unwrap_or(word.into()));
        command = rest;
    }
}

/// The error completes a sentence about the log.
fn invocation(command: &[String], places: &[PathBuf]) -> Result<Invocation, String> {
    let [program, arguments @ ..] = command else { return Err("has an empty command".into()) };
    let mut invocation = match (Tool::named(program), arguments) {
        (Some(tool), _) => Invocation::of_tool(tool, arguments, "".as_ref(), is_ir_file),
        (None, [first, rest @ ..]) if first == "-cc1" => Invocation::of_cc1(rest, "".as_ref())?,
        _ => {
            let shown = format!("{:.300}", Text::from(command.join(" ")).to_string());
            return Err(format!(
                "has no `clang -cc1` line, and a log is never run. If you trust its command, give that: \
                 minimize --out DIR -- {shown}"
            ));
        }
    };
    let logged = arguments
        .iter()
        .filter_map(|word| word.split_once("-compilation-dir="))
        .map(|it| it.1.into());
    let source = Text::from(&*invocation.source);
    let mut dirs = logged.chain(places.iter().cloned()).filter(|dir: &PathBuf| dir.is_absolute());
    invocation.dir = dirs.find(|dir| dir.join(source.as_path()).is_file()).ok_or(format!(
        "has a crash in {source}, which is not here; minimize it where the build ran"
    ))?;
    // Both `lib/clang/22` and `llvm-22/bin/llc` give the version.
    let in_resources = invocation.value("-resource-dir").and_then(|dir| dir.rsplit('/').next());
    let in_name = program.rsplit_once("llvm-").or(program.rsplit_once('-')).map(|(_, rest)| rest);
    let number = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_digit())
            .then(|| version_numbers(text).first().copied())?
    };
    invocation.major = in_resources.into_iter().chain(in_name).find_map(number).map(|it| it as u32);
    Ok(invocation.harmless())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn arguments_come_back_as_llvm_printed_them(arguments in prop::collection::vec("-[a-z=\"\\\\' é$]{0,6}", 0..6)) {
            let printed = |word: &String| match word.contains(' ') {
                true => format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"")),
                false => word.clone(),
            };
            prop_assert_eq!(words(&Vec::from_iter(arguments.iter().map(printed)).join(" ")), arguments);
        }
    }
}
