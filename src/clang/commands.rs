//! Compares the `clang -cc1` and linker commands that the driver gave in two runs.

use std::collections::HashSet;

use super::log::{self, TEMPORARY_DIR};
use crate::deps::Manifest;
use crate::job::{ActionKind, Job};
use crate::util::{Digest, Text};

const LINKS_BITCODE: [&str; 2] = ["-mlink-builtin-bitcode", "-mlink-bitcode-file"];
/// These name a place or a job, and have a separate value.
const NAMING: [&str; 2] = ["-main-file-name", "-resource-dir"];
/// The same as prefixes. Without `-g`, no directory gets into the result.
const NAMING_JOINED: [&str; 4] =
    ["-cuid=", "-fno-validate-pch", "-fdebug-compilation-dir=", "-fcoverage-compilation-dir="];
/// With the `-*isystem` options, these decide what the preprocessor finds.
const PREPROCESSING: [&str; 7] =
    ["-I", "-iquote", "-idirafter", "-isysroot", "-include", "-include-pch", "-source-date-epoch"];

/// comgr quotes each argument, and escapes none. `None` if an argument continues on another line.
fn words(command: &str) -> Option<impl Iterator<Item = &str>> {
    Some(command.split_once(" \"")?.1.strip_suffix('"')?.split("\" \""))
}

/// The paths of the device libraries that the commands link.
pub fn bitcode_libraries(log: &[u8]) -> HashSet<Text> {
    let commands = log::commands(log);
    let all = Vec::from_iter(commands.iter().filter_map(|it| words(it)).flatten());
    all.windows(2).filter(|it| LINKS_BITCODE.contains(&it[0])).map(|it| it[1].into()).collect()
}

/// Equal for two runs whose commands do the same with the front end's IR. Any argument that is not
/// known here counts. `None` if the log has no command, or one that cannot be read.
pub fn digest(log: &[u8], job: &Job, manifest: &Manifest) -> Option<Digest> {
    // The assembler has no IR to show what its preprocessor and its searches found.
    let shows_in_ir = job.actions.iter().all(|it| it.kind != ActionKind::Assemble);
    // A macro that the driver adds comes from a configuration file.
    let is_own_macro = |option: &str, value: &str| {
        job.groups().any(|it| it.value_of(option) == Some(value.as_bytes()))
    };
    let source = job.source_name();
    let mut kept: Vec<Text> = Vec::new();
    for command in log::commands(log) {
        let mut words = words(&command)?;
        while let Some(word) = words.next() {
            match word {
                _ if LINKS_BITCODE.contains(&word) => {
                    kept.extend([word.into(), library_name(words.next()?, manifest)]);
                }
                "-D" | "-U" | "-mllvm" => {
                    let value = words.next()?;
                    if word == "-mllvm" || !(shows_in_ir && is_own_macro(word, value)) {
                        kept.extend([word, value].map(Text::from));
                    }
                }
                _ if NAMING.contains(&word) => _ = words.next(),
                _ if shows_in_ir
                    && (PREPROCESSING.contains(&word) || word.ends_with("-isystem")) =>
                {
                    words.next();
                }
                // The driver joins the directories of `CPATH` to their option.
                _ if shows_in_ir && word.starts_with("-I") => {}
                _ if NAMING_JOINED.iter().any(|start| word.starts_with(start)) => {}
                _ if word.starts_with(TEMPORARY_DIR) || source == *word => {
                    kept.push(Text::default())
                }
                _ => kept.push(word.into()),
            }
        }
    }
    (!kept.is_empty()).then(|| Digest::of_value(&kept))
}

/// A device library on disk goes by its content, and one of comgr's own by its name.
fn library_name(path: &str, manifest: &Manifest) -> Text {
    match manifest.files().find(|(read, _)| *read == path) {
        Some((_, content)) => content.to_string().into(),
        None => log::without_temporary_paths(path.as_bytes())[..].into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Action, Target};

    fn of(arguments: &str) -> Option<Digest> {
        let (inputs, environment) = Default::default();
        let kind = if arguments.contains("-E") {
            ActionKind::Assemble
        } else {
            ActionKind::CompileToRelocatable
        };
        let actions = vec![Action::new(kind, &Text::words("-DA"))];
        let job = Job { target: Target::fallback(), language: None, actions, inputs, environment };
        let log = format!("     Driver Job Args: clang \"{}\"\n", arguments.replace(' ', "\" \""));
        digest(log.as_bytes(), &job, &Manifest::default())
    }

    #[test]
    fn only_what_the_front_end_shows_may_differ() {
        let plain = of("-cc1 -O3 -o $TMPDIR/comgr-1/output/a.o").unwrap();
        let moved = "-cc1 -internal-isystem /b -Ic -D A -O3 -cuid=1 -o $TMPDIR/comgr-2/output/b.o";
        assert_eq!(of(moved), Some(plain));
        for more in ["-mllvm -x", "-fnew=/a", "-mlink-builtin-bitcode /a.bc", "-mllvm -Ia", "-D B"]
        {
            assert_ne!(of(&format!("-cc1 -O3 {more} -o $TMPDIR/comgr-1/output/a.o")), Some(plain));
        }
        let library = |name| of(&format!("-mlink-builtin-bitcode $TMPDIR/comgr-1/rocm/{name}"));
        assert_ne!(library("daz_on.bc"), library("daz_off.bc"));
        assert_ne!(of("-cc1 -E -Ia"), of("-cc1 -E -Ib"));
        assert_eq!(of("-cc1 -D A\n -O3"), None);
    }
}
