//! The script that clang writes beside its preprocessed source when it crashes. It is never executed.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::invocation::Invocation;
use super::{bad, unreadable};
use crate::minimize::Error;
use crate::minimize::tools::major_version;
use crate::util::lines::Stream;
use crate::util::write::dir_of;

const MAX_SIZE: u64 = 4 << 20;

pub struct CrashScript;

impl CrashScript {
    /// The script that `path` is, that lies beside it, or that is the only one in it.
    pub fn find(path: &Path) -> Result<Option<PathBuf>, Error> {
        let is_script = |path: &PathBuf| {
            let is_sh = path.extension().is_some_and(|it| it == "sh") && path.is_file();
            is_sh
                && Stream::open(path)
                    .is_ok_and(|it| it.head.starts_with(b"# Crash reproducer for "))
        };
        if !path.is_dir() {
            let is_named = path.extension().is_some_and(|it| it == "sh");
            return Ok(
                Some(path.with_extension("sh")).filter(|script| is_named || is_script(script))
            );
        }
        let entries = path.read_dir().map_err(unreadable(path))?;
        let mut scripts =
            Vec::from_iter(entries.flatten().map(|entry| entry.path()).filter(is_script));
        match scripts.len() {
            0 | 1 => Ok(scripts.pop()),
            count => Err(bad(path, format!("holds {count} of clang's crash scripts; name one"))),
        }
    }

    pub fn read(path: &Path) -> Result<Invocation, Error> {
        let mut bytes = Vec::new();
        Stream::open(path)
            .and_then(|it| it.bytes.take(MAX_SIZE).read_to_end(&mut bytes))
            .map_err(unreadable(path))?;
        let script =
            Self::parse(&String::from_utf8_lossy(&bytes)).map_err(|problem| bad(path, problem))?;
        let dir = std::env::current_dir().map_err(unreadable(path))?;
        Ok(Invocation { source: dir_of(path).join(&script.source), dir, ..script })
    }

    pub fn parse(text: &str) -> Result<Invocation, String> {
        let is_cc1 = |words: &Vec<String>| words.get(1).is_some_and(|word| word == "-cc1");
        let mut commands = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'))
            .filter_map(shlex::split);
        let words = commands
            .find(is_cc1)
            .ok_or("is not clang's crash script: it has no whole `clang -cc1` line")?;
        let script = Invocation::of_cc1(&words[2..], "".as_ref())?.harmless();
        // The name comes from the file, so it must not lead out of the script's directory.
        let source =
            script.source.to_string_lossy().rsplit(['/', '\\']).next().unwrap_or_default().into();
        let version = text.lines().next().and_then(|it| it.split_once("clang version "));
        let major = version.and_then(|(_, it)| major_version(it));
        Ok(Invocation { source, major, ..script })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::minimize::inputs::ForComgr;
    use crate::util::Text;
    use proptest::prelude::*;

    const SCRIPT: &str = r#"# Crash reproducer for AMD clang version 19.0.0git
# Original command:  "clang" "-cc1" "-triple" "amdgcn-amd-amdhsa" "-target-cpu" "gfx906" "-x" "hip" "a.hip"
 "/a b/clang" "-cc1" "-triple" "amdgcn-amd-amdhsa" "-target-cpu" "gfx90a" "-target-feature" "-xnack" "-target-feature" "+cumode" "-D" "A=\"\$(b)\"" "-O2" "-load" "evil.so" "-fpass-plugin=evil.so" "-mllvm" "-load=evil.so" "-mllvm" "-global-isel" "-x" "hip" "../a-1.cu"
"#;

    #[test]
    fn the_command_becomes_the_drivers_options_and_loads_nothing() {
        let script = CrashScript::parse(SCRIPT).unwrap();
        assert_eq!((script.source.to_str(), script.major), (Some("a-1.cu"), Some(19)));
        let for_comgr = |text: &str| ForComgr::of(&CrashScript::parse(text).unwrap(), false);
        let expected = ForComgr {
            target: "gfx90a:xnack-".parse().unwrap(),
            options: Text::words(r#"-x hip -O0 -nogpuinc -D A="$(b)" -O2 -mllvm -global-isel"#),
            cc1_options: Text::words("-Xclang -target-feature -Xclang +cumode"),
        };
        let renamed =
            SCRIPT.replace("amdgcn", "amdgpu9.0a").replace(r#""-target-cpu" "gfx90a""#, "");
        assert_eq!(for_comgr(&renamed).as_ref(), Ok(&expected));
        assert_eq!(for_comgr(SCRIPT), Ok(expected));
        assert!(
            for_comgr(&SCRIPT.replace("amdgcn-amd", "x86_64")).unwrap_err().contains("for x86_64")
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_truncated_script_is_refused(cut in 0..SCRIPT.len() - 1) {
            prop_assert!(CrashScript::parse(&SCRIPT[..cut]).is_err());
        }
    }
}
