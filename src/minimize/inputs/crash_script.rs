//! The script that clang writes beside its preprocessed source when it crashes. It is never executed.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::{bad, unreadable};
use crate::job::{Target, is_amdgpu_triple};
use crate::minimize::Error;
use crate::minimize::command::{Flag, flags_of};
use crate::util::lines::Stream;
use crate::util::write::dir_of;
use crate::util::{Text, version_numbers};

const MAX_SIZE: u64 = 4 << 20;
/// The driver spells these as `clang -cc1` does.
const SHARED: [&str; 12] = [
    "-O",
    "-std=",
    "-cl-",
    "-D",
    "-U",
    "-W",
    "-w",
    "-R",
    "-mcode-object-version=",
    "-fgpu-rdc",
    "-ffast-math",
    "-munsafe-fp-atomics",
];
/// comgr sets these itself, or they load code, or write files.
const NEVER_PASSED: [&str; 14] = [
    "-main-file-name",
    "-mlink-",
    "-fcuda-is-device",
    "-fcuda-include-gpubinary",
    "-fplugin",
    "-fpass-plugin",
    "-fembed-",
    "-fdebug-compilation-dir",
    "-fcoverage-",
    "-fprofile-",
    "-fmodule",
    "-ftime-trace",
    "-fcolor-diagnostics",
    "-fmessage-length",
];
const NEVER_FOR_LLVM: [&str; 3] = ["crash-diagnostics-dir", "load", "amdgpu-internalize-symbols"];

#[derive(Debug, PartialEq)]
pub struct CrashScript {
    pub source: PathBuf,
    pub target: Target,
    pub clang_major: Option<u32>,
    /// For the driver, with the language.
    pub options: Vec<Text>,
    /// The rest of the command, behind `-Xclang`. Another release may not know them.
    pub cc1_options: Vec<Text>,
}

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

    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        Stream::open(path)
            .and_then(|it| it.bytes.take(MAX_SIZE).read_to_end(&mut bytes))
            .map_err(unreadable(path))?;
        let mut script =
            Self::parse(&String::from_utf8_lossy(&bytes)).map_err(|problem| bad(path, problem))?;
        script.source = dir_of(path).join(&script.source);
        Ok(script)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let is_cc1 = |words: &Vec<String>| words.get(1).is_some_and(|word| word == "-cc1");
        let mut commands = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'))
            .filter_map(shlex::split);
        let words = commands
            .find(is_cc1)
            .ok_or("is not clang's crash script: it has no whole `clang -cc1` line")?;
        let mut flags = flags_of(words[2..].iter().map(String::as_str));
        let (language, source) = match flags.pop().as_deref() {
            Some([flag, language, source]) if flag == "-x" => {
                (language.replace("-cpp-output", ""), source.clone())
            }
            _ => {
                return Err(
                    "is cut short: its command does not end with the language and the source"
                        .into(),
                );
            }
        };
        let values = |name: &'static str| {
            flags.iter().filter(move |flag| flag[0] == name).filter_map(|flag| flag.get(1))
        };
        let triple = values("-triple").next_back().map_or("the host", String::as_str);
        if !is_amdgpu_triple(triple) || !["hip", "cl", "ir"].contains(&&*language) {
            return Err(format!(
                "compiles {language} for {triple}; comgr takes only HIP, OpenCL and IR for amdgcn. --test reduces any file"
            ));
        }
        let processor = values("-target-cpu").next_back().cloned().or(processor_in(triple));
        let processor = processor.ok_or("names no -target-cpu")?;
        let features = values("-target-feature").filter_map(|it| target_id_feature(it));
        let target = format!("{processor}{}", String::from_iter(features))
            .parse()
            .map_err(|error| format!("has a bad target: {error}"))?;

        let mut script = Self {
            // The name comes from the file, so it must not lead out of the script's directory.
            source: source.rsplit(['/', '\\']).next().unwrap_or_default().into(),
            target,
            clang_major: text.lines().next().and_then(|it| {
                version_numbers(it.split_once("clang version ")?.1)
                    .first()
                    .map(|major| *major as u32)
            }),
            options: vec!["-x".into(), language.into(), "-O0".into()],
            cc1_options: Vec::new(),
        };
        flags.iter().for_each(|flag| script.add(flag));
        Ok(script)
    }

    fn add(&mut self, flag: &Flag) {
        let (name, value) = (flag[0].as_str(), flag.get(1).map_or("", String::as_str));
        let starts =
            |text: &str, starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
        let words = flag.iter().map(|word| Text::from(&**word));
        match (name, value) {
            ("-mllvm", _) if starts(value.trim_start_matches('-'), &NEVER_FOR_LLVM) => {}
            ("-mllvm", _) => self.options.extend(words),
            ("-target-feature", "+wavefrontsize64") => {
                self.options.push("-mwavefrontsize64".into())
            }
            ("-target-feature", _) if target_id_feature(value).is_some() => {}
            ("-debug-info-kind=line-tables-only", _) => {
                self.options.push("-gline-tables-only".into())
            }
            _ if name.starts_with("-debug-info-kind=") => self.options.push("-g".into()),
            _ if starts(name, &SHARED) && !starts(name, &["-Wl,", "-Wp,", "-Wa,"]) => {
                self.options.extend(words)
            }
            _ if starts(name, &NEVER_PASSED) || flag.iter().any(|word| word.contains('/')) => {}
            _ if starts(name, &["-f", "-m", "-target-feature"]) => {
                self.cc1_options.extend(words.flat_map(|word| ["-Xclang".into(), word]))
            }
            _ => {}
        }
    }
}

/// `+xnack` as `:xnack+`.
fn target_id_feature(feature: &str) -> Option<String> {
    let (sign, name) = feature.split_at_checked(1)?;
    ["xnack", "sramecc"].contains(&name).then(|| format!(":{name}{sign}"))
}

/// A triple such as `amdgpu9.0a-amd-amdhsa` names one.
fn processor_in(triple: &str) -> Option<String> {
    let (major, rest) = triple.strip_prefix("amdgpu")?.split('-').next()?.split_once('.')?;
    (rest.len() == 2).then(|| format!("gfx{major}{rest}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const SCRIPT: &str = r#"# Crash reproducer for AMD clang version 19.0.0git
# Original command:  "clang" "-cc1" "-triple" "amdgcn-amd-amdhsa" "-target-cpu" "gfx906" "-x" "hip" "a.hip"
 "/a b/clang" "-cc1" "-triple" "amdgcn-amd-amdhsa" "-target-cpu" "gfx90a" "-target-feature" "-xnack" "-target-feature" "+cumode" "-D" "A=\"\$(b)\"" "-O2" "-load" "evil.so" "-fpass-plugin=evil.so" "-mllvm" "-load=evil.so" "-mllvm" "-global-isel" "-x" "hip" "../a-1.cu"
"#;

    #[test]
    fn the_command_becomes_the_drivers_options_and_loads_nothing() {
        let expected = CrashScript {
            source: "a-1.cu".into(),
            target: "gfx90a:xnack-".parse().unwrap(),
            clang_major: Some(19),
            options: Text::words(r#"-x hip -O0 -D A="$(b)" -O2 -mllvm -global-isel"#),
            cc1_options: Text::words("-Xclang -target-feature -Xclang +cumode"),
        };
        let renamed =
            SCRIPT.replace("amdgcn", "amdgpu9.0a").replace(r#""-target-cpu" "gfx90a""#, "");
        assert_eq!(CrashScript::parse(&renamed).as_ref(), Ok(&expected));
        assert_eq!(CrashScript::parse(SCRIPT), Ok(expected));
        assert!(
            CrashScript::parse(&SCRIPT.replace("amdgcn-amd", "x86_64"))
                .unwrap_err()
                .contains("for x86_64")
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
