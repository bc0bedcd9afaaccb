//! One command of `clang -cc1`, `llc` or `opt`, taken apart.

use std::path::{Path, PathBuf};

use crate::minimize::command::{Flag, Tool, flags_of};

/// These say where output goes, or how it looks.
const OUTPUTS: [&str; 19] = [
    "-MT",
    "-MP",
    "-coverage-",
    "-dependency-",
    "-diagnostic-log-file",
    "-dumpdir",
    "-fcolor-diagnostics",
    "-fcoverage-compilation-dir",
    "-fdebug-compilation-dir",
    "-fmessage-length",
    "-ftime-trace",
    "-header-include-",
    "-main-file-name",
    "-opt-record-",
    "-serialize-diagnostic-file",
    "-split-dwarf-",
    "-stack-usage-file",
    "-stats-file",
    "-sys-header-deps",
];
/// Every option of `clang -cc1` that begins with `-i` is the preprocessor's.
const FOR_PREPROCESSOR: [&str; 9] = [
    "-D",
    "-U",
    "-I",
    "-i",
    "-c-isystem",
    "-cxx-isystem",
    "-resource-dir",
    "-finclude-default-header",
    "-fmacro-prefix-map",
];
/// Besides the preprocessor's, and those that begin with `-f` or `-m`, these only steer the compile.
const HARMLESS: [&str; 21] = [
    "-O",
    "-R",
    "-S",
    "-W",
    "-w",
    "-aux-",
    "-cl-",
    "-cuid=",
    "-debug-info-kind=",
    "-debugger-tuning=",
    "-disable-",
    "-discard-value-names",
    "-dwarf-version=",
    "-emit-llvm",
    "-emit-obj",
    "-pedantic",
    "-pic-",
    "-std=",
    "-target-",
    "-triple",
    "-vectorize-",
];
/// An option with one of these in its name may load code, start a program or write a file.
const HARMFUL: [&str; 8] =
    ["plugin", "exec-on", "-path", "-dir", "-fmodule", "-fprofile-", "-fembed-", "gpubinary"];
const LANGUAGES: [(&str, &str); 12] = [
    ("c", "c"),
    ("i", "c"),
    ("cpp", "c++"),
    ("cc", "c++"),
    ("cxx", "c++"),
    ("ii", "c++"),
    ("hip", "hip"),
    ("hipi", "hip"),
    ("cu", "cuda"),
    ("cl", "cl"),
    ("ll", "ir"),
    ("bc", "ir"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Invocation {
    pub tool: Tool,
    /// Without the input, its language and the outputs. Those of `llc` and `opt` are one word each.
    pub flags: Vec<Flag>,
    /// As `-x` takes it.
    pub language: String,
    /// `-` is stdin.
    pub source: PathBuf,
    /// Where relative paths start.
    pub dir: PathBuf,
    /// Of the LLVM that ran it, if a log or a script tells.
    pub major: Option<u32>,
}

pub fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

pub fn is_for_preprocessor(flag: &Flag) -> bool {
    starts_with_any(&flag[0], &FOR_PREPROCESSOR)
}

fn language_of(file: &str) -> Option<&'static str> {
    let extension = Path::new(file).extension()?;
    LANGUAGES.iter().find(|(known, _)| extension == *known).map(|(_, language)| *language)
}

pub fn is_harmless_for_llvm(option: &str) -> bool {
    let name = option.split('=').next().unwrap_or_default();
    !option.contains('/')
        && !option.starts_with('@')
        && name.trim_start_matches('-') != "load"
        && !HARMFUL.iter().any(|part| name.contains(part))
}

pub fn is_ir_file(word: &str) -> bool {
    language_of(word) == Some("ir")
}

impl Invocation {
    /// From the words after `-cc1`.
    pub fn of_cc1(words: &[String], dir: &Path) -> Result<Self, String> {
        let before = |at: usize, distance| at.checked_sub(distance).map_or("", |it| &*words[it]);
        let is_input = |at: &usize| {
            let is_value = before(*at, 1) == "-o"
                || starts_with_any(before(*at, 1), &["-main-file", "-include", "-mlink-"]);
            let is_named = before(*at, 2) == "-x" || language_of(&words[*at]).is_some();
            is_named && !is_value && !words[*at].starts_with('-')
        };
        let input =
            (0..words.len()).rfind(is_input).ok_or("is cut short: its command names no source")?;
        let others = words.iter().enumerate().filter(|(at, _)| *at != input);
        let mut flags = flags_of(others.map(|(_, word)| word.as_str()));
        let named =
            flags.extract_if(.., |flag| flag[0] == "-x").last().and_then(|mut flag| flag.pop());
        flags.retain(|flag| flag[0] != "-o" && !starts_with_any(&flag[0], &OUTPUTS));
        let language = named.as_deref().or(language_of(&words[input])).unwrap_or_default();
        let language = language.replace("-cpp-output", "").replace("cpp-output", "c");
        let (source, dir) = (words[input].clone().into(), dir.into());
        Ok(Self { tool: Tool::Clang, flags, language, source, dir, major: None })
    }

    /// From the arguments of `llc` or `opt`. Only a file's name tells it from an option's value.
    pub fn of_tool(
        tool: Tool,
        words: &[String],
        dir: &Path,
        is_input: impl Fn(&str) -> bool,
    ) -> Self {
        let (mut source, mut others) = ("-", Vec::new());
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            // LLVM's options take one dash or two.
            match word.strip_prefix('-').filter(|rest| rest.starts_with('-')).unwrap_or(word) {
                "-o" => _ = words.next(),
                option if option == "-" || option.starts_with("-o=") => {}
                _ if !word.starts_with('-') && is_input(word) => source = word,
                option => others.push(option),
            }
        }
        let flags = flags_of(others).into_iter().map(|flag| vec![flag.join("=")]).collect();
        Self {
            tool,
            flags,
            language: "ir".into(),
            source: source.into(),
            dir: dir.into(),
            major: None,
        }
    }

    /// The last value of this option, whether it is joined by `=` or separate.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.flags.iter().rev().find_map(|flag| match &flag[..] {
            [option, value] if option == name => Some(value.as_str()),
            [joined] => joined.strip_prefix(name)?.strip_prefix('='),
            _ => None,
        })
    }

    /// For a command from a file, which anyone may have written. What is left loads no code, and writes
    /// nothing outside its working directory.
    pub fn harmless(mut self) -> Self {
        let is_plain = |word: &String| is_harmless_for_llvm(word);
        let tool = self.tool;
        self.flags.retain(|flag| match &*flag[0] {
            _ if flag.iter().any(|word| word.starts_with('@')) => false,
            _ if tool != Tool::Clang => flag.iter().all(is_plain),
            _ if is_for_preprocessor(flag) => true,
            "-mlink-builtin-bitcode" | "-mlink-bitcode-file" => true,
            name => {
                (starts_with_any(name, &HARMLESS) || starts_with_any(name, &["-f", "-m"]))
                    && flag.iter().all(is_plain)
            }
        });
        self
    }

    /// The flag with each path that is relative to the command's directory made absolute.
    pub fn anchored(&self, flag: &Flag) -> Flag {
        let absolute = |path: &str| {
            let path =
                Some(self.dir.join(path)).filter(|whole| !path.is_empty() && whole.exists())?;
            Some(path.to_str()?.to_owned())
        };
        let names_file = (is_for_preprocessor(flag) && !starts_with_any(&flag[0], &["-D", "-U"]))
            || starts_with_any(&flag[0], &["-mlink-", "-load"]);
        let anchored = match &flag[..] {
            [option, value] if names_file => absolute(value).map(|it| vec![option.clone(), it]),
            [joined] => {
                joined.strip_prefix("-I").and_then(absolute).map(|it| vec!["-I".into(), it])
            }
            _ => None,
        };
        anchored.unwrap_or(flag.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(String::from).collect()
    }

    #[test]
    fn the_input_is_told_from_the_values_of_options() {
        for line in
            ["-main-file-name a.c -O2 -o b.c -x c k", "-x c -O2 k.c -o b.c -dependency-file d"]
        {
            let found = Invocation::of_cc1(&words(line), ".".as_ref()).unwrap();
            assert_eq!((found.flags, &*found.language), (vec![words("-O2")], "c"), "{line}");
            assert!(found.source.to_str().unwrap().starts_with('k'));
        }
        let line = words("--mcpu gfx90a -o k.ll -mattr -xnack a.ll -global-isel -o -");
        let found = Invocation::of_tool(Tool::Llc, &line, ".".as_ref(), |it| it.ends_with(".ll"));
        assert_eq!(found.flags.concat(), words("-mcpu=gfx90a -mattr=-xnack -global-isel"));
        assert_eq!((found.value("-mcpu"), found.source.to_str()), (Some("gfx90a"), Some("a.ll")));
    }

    #[test]
    fn a_command_from_a_file_loads_and_writes_nothing() {
        let kept = "-I /a -mllvm -amdgpu-load-store-vectorizer=0 -fno-inline -emit-obj";
        let line = format!(
            "{kept} -load a.so -fpass-plugin=a.so -mllvm -load=a.so -mllvm -exec-on-ir-change=rm -D @file \
             -mllvm -info-output-file=/a -emit-pch -plugin a -working-directory / -x hip k.hip"
        );
        let found = Invocation::of_cc1(&words(&line), ".".as_ref()).unwrap().harmless();
        assert_eq!(found.flags.concat(), words(kept));
    }
}
