//! The commands that crashed in a build's log. A log is parsed and never run.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::driver_line::DriverLine;
use super::invocation::{Invocation, is_ir_file};
use super::{CrashScript, bad, unreadable};
use crate::minimize::Error;
use crate::minimize::command::{Tool, shell_line};
use crate::minimize::tools::major_version;
use crate::util::Text;
use crate::util::lines::Stream;
use crate::util::write::dir_of;

const ARGUMENTS: &str = "Program arguments: ";
const CRASH_MARKS: [&str; 5] = [
    "Stack dump",
    "LLVM ERROR: ",
    "error in backend",
    "command failed due to signal",
    "Illegal instruction detected",
];
const MAX_CRASHES: usize = 64;
/// In a parallel build, the command that crashed need not be the last one before its message.
const RECENT_COMMANDS: usize = 4;

pub enum Logged {
    Tool(Invocation),
    /// A command of the driver, as `build` takes it.
    Driver {
        source: PathBuf,
        options: Vec<Text>,
        major: Option<u32>,
        advice: String,
    },
}

#[derive(Default)]
struct Log {
    /// Those of the stack dumps.
    commands: Vec<Vec<String>>,
    scripts: Vec<PathBuf>,
    /// Those that may have crashed, the likeliest first for each crash.
    drivers: Vec<DriverLine>,
    recent: VecDeque<DriverLine>,
    /// The last that make or ninja entered.
    dir: Option<PathBuf>,
    major: Option<u32>,
    has_crash: bool,
}

impl Log {
    fn read(&mut self, line: &str) {
        if CRASH_MARKS.iter().any(|mark| line.contains(mark)) {
            self.has_crash = true;
            self.drivers.extend(self.recent.drain(..));
        } else if let Some((_, command)) = line.split_once(ARGUMENTS) {
            self.commands.push(words(command));
            self.drivers.extend(DriverLine::find(&shell_line(words(command))));
        } else if let Some((_, file)) = line.split_once("diagnostic msg: ") {
            self.scripts.extend(file.ends_with(".sh").then(|| file.into()));
        } else if let Some((_, dir)) = line.split_once("Entering directory ") {
            self.dir = Some(dir.trim_matches(['`', '\'']).into());
        } else if let Some((_, version)) = line.split_once("clang version ") {
            self.major = major_version(version);
        } else if let Some(mut driver) = DriverLine::find(line) {
            driver.dir = driver.dir.or(self.dir.clone());
            // hipcc repeats the command that has just failed.
            if line.contains("failed to execute:") {
                self.drivers.extend(self.has_crash.then_some(driver));
            } else {
                self.recent.push_front(driver);
                self.recent.truncate(RECENT_COMMANDS);
            }
        }
    }

    /// The error completes a sentence about the log.
    fn driver(&self, line: &DriverLine, places: &[PathBuf]) -> Result<Logged, String> {
        let place =
            line.dir.as_ref().map(|dir| format!(" in {}", Text::from(dir))).unwrap_or_default();
        let command = Text::from(shell_line(&line.words));
        let advice = format!(
            "A log is never run, so if you trust its command, run{place}: comgr-sandbox minimize --out DIR -- {command}"
        );
        let logged =
            line.dir.iter().flat_map(|dir| places.iter().map(move |place| place.join(dir)));
        let mut builds =
            logged.chain(places.iter().cloned()).filter_map(|dir| line.for_build(&dir));
        match builds.find(|(source, _)| source.is_file()) {
            Some((source, options)) => {
                Ok(Logged::Driver { source, options, major: self.major, advice })
            }
            None => Err(format!(
                "has no `clang -cc1` line, and no source that is here for comgr to compile. {advice}"
            )),
        }
    }
}

/// The compiles that crashed, as far as their sources are here. `here` is the current directory.
pub fn crashes_in_log(path: &Path, here: &Path) -> Result<Vec<Logged>, Error> {
    let mut stream = Stream::open(path).map_err(unreadable(path))?;
    let (mut log, mut buffer) = (Log::default(), Vec::new());
    while log.commands.len().max(log.scripts.len()).max(log.drivers.len()) < MAX_CRASHES
        && let Some(line) = stream.next_line(&mut buffer).map_err(unreadable(path))?
    {
        log.read(line.plain().trim_end());
    }
    log.commands.dedup();
    let places = [here.into(), here.join(dir_of(path))];
    let of_tools =
        log.commands.iter().filter_map(|command| invocation(command, &places).transpose());
    let scripts = log.scripts.iter().filter_map(|script| CrashScript::read(script).ok()).map(Ok);
    let of_drivers = log.drivers.iter().map(|line| log.driver(line, &places));
    let (mut found, mut problem) = (Vec::new(), None);
    for logged in of_tools.chain(scripts).map(|it| it.map(Logged::Tool)).chain(of_drivers) {
        match logged {
            Ok(logged) => found.push(logged),
            Err(new) => _ = problem.get_or_insert(new),
        }
    }
    let give = "give the command that failed: minimize --out DIR -- COMMAND";
    let problem = problem.unwrap_or_else(|| match stream.encoding_hint() {
        Some(hint) => hint.into(),
        None if log.has_crash => format!("has a crash without its command; {give}"),
        None => format!(
            "is neither a source nor a log with a crash of clang, llc or opt. Name a source's language with -x, or {give}"
        ),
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

/// `None` for another program. The error completes a sentence about the log.
fn invocation(command: &[String], places: &[PathBuf]) -> Result<Option<Invocation>, String> {
    let [program, arguments @ ..] = command else { return Ok(None) };
    let mut invocation = match (Tool::named(program), arguments) {
        (Some(tool), _) => Invocation::of_tool(tool, arguments, "".as_ref(), is_ir_file),
        (None, [first, rest @ ..]) if first == "-cc1" => Invocation::of_cc1(rest, "".as_ref())?,
        _ => return Ok(None),
    };
    if invocation.source == Path::new("-") {
        return Err(format!(
            "has a command that read stdin; give it that file: minimize --out DIR -- {} FILE",
            Text::from(shell_line(command))
        ));
    }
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
    let number =
        |text: &str| text.starts_with(|c: char| c.is_ascii_digit()).then(|| major_version(text))?;
    invocation.major = in_resources.into_iter().chain(in_name).find_map(number);
    Ok(Some(invocation.harmless()))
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
