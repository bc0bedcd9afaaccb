//! A command of hipcc or of clang's driver in a log. After a fatal error, a log has no other.

use std::path::{Path, PathBuf};

use super::invocation::is_harmless_for_llvm;
use crate::clang::options::{Group, groups};
use crate::minimize::command::file_name;
use crate::util::Text;

const DRIVERS: [&str; 5] = ["hipcc", "clang", "clang++", "amdclang", "amdclang++"];
const SOURCES: [&str; 6] = ["hip", "cu", "cpp", "cc", "cxx", "cl"];
/// The options besides those that are known to touch no file.
const KEPT: [&str; 5] = ["-g", "-gline-tables-only", "-fgpu-rdc", "-x", "-fno-gpu-rdc"];

#[derive(Clone, Debug, PartialEq)]
pub struct DriverLine {
    /// As it was logged.
    pub words: Vec<String>,
    /// Where it ran, if the log tells.
    pub dir: Option<PathBuf>,
}

impl DriverLine {
    /// The line may have a prefix, a launcher, and other commands around the compiler's.
    pub fn find(line: &str) -> Option<Self> {
        let is_driver = |word: &String| {
            let name = file_name(word);
            DRIVERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-'))
        };
        let line = Some(line).filter(|it| it.contains("hipcc") || it.contains("clang"))?;
        // shlex takes BuildKit's `#9` for the start of a comment.
        let all = shlex::split(
            line.split_once("failed to execute:")
                .map_or(line, |it| it.1)
                .trim_start_matches(['#', ' ']),
        )?;
        let start = all.iter().position(is_driver)?;
        let own =
            all[start..].iter().take_while(|word| !["&&", ";", "|", "||"].contains(&word.as_str()));
        let words = Vec::from_iter(own.cloned());
        let dir = all[..start].windows(2).find(|it| it[0] == "cd").map(|it| it[1].clone().into());
        // The driver's own messages have its name too.
        let is_command =
            words.get(1).is_some_and(|word| word.starts_with('-') || word.contains('.'));
        (is_command && words[1] != "-cc1").then_some(Self { words, dir })
    }

    /// Its one source, and those of its options that `build` may be given. `None` unless it compiles for
    /// an AMD GPU.
    pub fn for_build(&self, dir: &Path) -> Option<(PathBuf, Vec<Text>)> {
        let words = Vec::from_iter(self.words[1..].iter().map(|word| Text::from(&**word)));
        let is_source = |it: &Group| {
            let extension = it.flag().as_path().extension().unwrap_or_default();
            !it.flag().starts_with(b"-") && SOURCES.iter().any(|known| extension == *known)
        };
        let [source] = Vec::from_iter(groups(&words).filter(is_source))[..] else { return None };
        words
            .iter()
            .any(|word| word.starts_with(b"-") && word.lossy().contains("=gfx"))
            .then_some(())?;
        // hipcc optimizes by default, as `build` does, and clang does not.
        let mut options = Text::words(if self.words[0].ends_with("hipcc") { "" } else { "-O0" });
        for group in groups(&words) {
            match (group.search_dir(), group.value_of("-mllvm")) {
                (Some((option, searched)), _) => {
                    options.extend([option.into(), dir.join(Text::from(searched).as_path()).into()])
                }
                (_, Some(value)) if !is_harmless_for_llvm(&String::from_utf8_lossy(value)) => {}
                (_, Some(_)) => options.extend_from_slice(group.0),
                _ if group.allows_shortcuts() || KEPT.iter().any(|it| group.flag() == *it) => {
                    options.extend_from_slice(group.0)
                }
                _ => {}
            }
        }
        Some((dir.join(source.flag().as_path()), options))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_options_that_touch_nothing_are_taken() {
        let line = "#9 1.5 cd /b && ccache /opt/rocm/bin/hipcc -DA=\"b c\" -Iinc --offload-arch=gfx90a -MF k.d -o k.cpp \
            -fplugin=a.so -Xclang -load -mllvm -load=a.so -mllvm -global-isel @more -c 'my src/k.hip' && rm k";
        let found = DriverLine::find(line).unwrap();
        let (source, options) = found.for_build(found.dir.as_ref().unwrap()).unwrap();
        assert_eq!(source.to_str(), Some("/b/my src/k.hip"));
        assert_eq!(
            options,
            ["-DA=b c", "-I", "/b/inc", "--offload-arch=gfx90a", "-mllvm", "-global-isel"]
                .map(Text::from)
        );
        assert_eq!(
            DriverLine::find("clang++: error: clang frontend command failed with exit code 70"),
            None
        );
    }
}
