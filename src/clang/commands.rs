//! Compares the `clang -cc1` and linker commands that the driver gave in two runs.

use std::collections::HashSet;

use super::log::{self, TEMPORARY_DIR};
use crate::deps::Manifest;
use crate::job::Job;
use crate::util::{Digest, Text};

const LINKS_BITCODE: [&str; 2] = ["-mlink-builtin-bitcode", "-mlink-bitcode-file"];
/// The effect of each of these and of its value shows in the front end's IR.
const FOR_FRONT_END: [&str; 8] = [
    "-D",
    "-U",
    "-include",
    "-include-pch",
    "-main-file-name",
    "-resource-dir",
    "-isysroot",
    "-source-date-epoch",
];
/// The same for these prefixes. Without `-g`, no directory gets into the result.
const JOINED_FOR_FRONT_END: [&str; 4] =
    ["-cuid=", "-fno-validate-pch", "-fdebug-compilation-dir=", "-fcoverage-compilation-dir="];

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
    let is_search_dir =
        |word: &str| matches!(word, "-I" | "-iquote" | "-idirafter") || word.ends_with("-isystem");
    let source = job.source_name();
    let mut kept: Vec<Text> = Vec::new();
    for command in log::commands(log) {
        // The assembler has no front end to show what its search found.
        let is_assembler = command.contains("\"-cc1as\"");
        let mut words = words(&command)?;
        while let Some(word) = words.next() {
            if LINKS_BITCODE.contains(&word) {
                let library = words.next()?;
                let on_disk = manifest.files().find(|(path, _)| *path == library);
                let built_in = || log::without_temporary_paths(library.as_bytes())[..].into();
                kept.extend([
                    word.into(),
                    on_disk.map_or_else(built_in, |it| it.1.to_string().into()),
                ]);
            } else if FOR_FRONT_END.contains(&word) || (is_search_dir(word) && !is_assembler) {
                words.next();
            } else if word == "-mllvm" {
                kept.extend([word, words.next()?].map(Text::from));
            } else if word.starts_with("-I") && !is_assembler {
                // The driver joins the directories of `CPATH` to their option.
            } else if word.starts_with(TEMPORARY_DIR) || source == *word {
                kept.push(Text::default());
            } else if !JOINED_FOR_FRONT_END.iter().any(|start| word.starts_with(start)) {
                kept.push(word.into());
            }
        }
    }
    (!kept.is_empty()).then(|| Digest::of_value(&kept))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Target;

    fn of(arguments: &str) -> Option<Digest> {
        let (actions, inputs, environment) = Default::default();
        let job = Job { target: Target::fallback(), language: None, actions, inputs, environment };
        let log = format!("     Driver Job Args: clang \"{}\"\n", arguments.replace(' ', "\" \""));
        digest(log.as_bytes(), &job, &Manifest::default())
    }

    #[test]
    fn only_what_the_front_end_shows_may_differ() {
        let plain = of("-cc1 -O3 -o $TMPDIR/comgr-1/output/a.o").unwrap();
        let moved = "-cc1 -internal-isystem /b -Ic -D A -O3 -cuid=1 -o $TMPDIR/comgr-2/output/b.o";
        assert_eq!(of(moved), Some(plain));
        for more in ["-mllvm -x", "-fnew=/a", "-mlink-builtin-bitcode /a.bc", "-mllvm -Ia"] {
            assert_ne!(of(&format!("-cc1 -O3 {more} -o $TMPDIR/comgr-1/output/a.o")), Some(plain));
        }
        let library = |name| of(&format!("-mlink-builtin-bitcode $TMPDIR/comgr-1/rocm/{name}"));
        assert_ne!(library("daz_on.bc"), library("daz_off.bc"));
        assert_ne!(of("-cc1as -I a"), of("-cc1as -I b"));
        assert_eq!(of("-cc1 -D A\n -O3"), None);
    }
}
