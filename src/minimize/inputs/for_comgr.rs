//! Gives the flags of `clang -cc1` or `llc` as `build` takes them.

use super::invocation::{Invocation, is_for_preprocessor, starts_with_any};
use crate::job::{Target, is_amdgpu_triple};
use crate::minimize::command::{Flag, Tool};
use crate::minimize::setup::NO_OPTIMIZER;
use crate::util::Text;

/// The driver spells these as `clang -cc1` does.
const SHARED: [&str; 10] = [
    "-O",
    "-std=",
    "-cl-",
    "-W",
    "-w",
    "-R",
    "-mcode-object-version=",
    "-fgpu-rdc",
    "-ffast-math",
    "-munsafe-fp-atomics",
];
/// The preprocessor's options that the user gives. The driver adds the others.
const USERS: [&str; 6] = ["-D", "-U", "-I", "-isystem", "-iquote", "-include"];
/// comgr sets these itself.
const COMGRS: [&str; 4] = ["-mlink-", "-fcuda-is-device", "-flto", "-amdgpu-internalize-symbols"];
/// `llc` has these for what clang's own options say.
const LLCS: [&str; 5] = ["-mtriple=", "-march=", "-mcpu=", "-filetype=", "-relocation-model="];

#[derive(Debug, PartialEq)]
pub struct ForComgr {
    pub target: Target,
    /// For the driver, with the language.
    pub options: Vec<Text>,
    /// The rest of the command, behind `-Xclang`. Another release may not know them.
    pub cc1_options: Vec<Text>,
}

impl ForComgr {
    /// The error completes a sentence about the command.
    pub fn of(invocation: &Invocation, is_preprocessed: bool) -> Result<Self, String> {
        let invocation = invocation.clone().harmless();
        let Invocation { tool, language, flags, .. } = &invocation;
        let [triple, processor] = tool.target_options().map(|name| invocation.value(name));
        let triple = triple.or(invocation.value("-march"));
        let triple = triple.unwrap_or(if *tool == Tool::Clang { "the host" } else { "amdgcn" });
        if *tool == Tool::Opt {
            return Err("runs opt, which comgr cannot stand in for".into());
        }
        if !is_amdgpu_triple(triple) || !["hip", "cl", "ir"].contains(&&**language) {
            return Err(format!(
                "compiles {language} for {triple}, and comgr takes only HIP, OpenCL and IR for amdgcn"
            ));
        }
        let processor = processor.map(String::from).or(processor_in(triple));
        let processor = processor.ok_or("names no processor, which comgr needs")?;
        let features = Vec::from_iter(flags.iter().flat_map(features_in));
        let settings = String::from_iter(features.iter().filter_map(|it| target_id_feature(it)));
        let target =
            (processor + &settings).parse().map_err(|it| format!("has a bad target: {it}"))?;
        let defaults =
            if *tool == Tool::Clang { "-O0".into() } else { format!("-O2 {NO_OPTIMIZER}") };
        let mut options = Text::words(&format!("-x {language} {defaults}"));
        // Without this header, the command had -nogpuinc, or its source holds the headers already.
        let has_wrapper =
            flags.iter().flatten().any(|word| word == "__clang_hip_runtime_wrapper.h");
        options.extend(
            (language == "hip" && (is_preprocessed || !has_wrapper)).then(|| "-nogpuinc".into()),
        );
        let mut found = Self { target, options, cc1_options: Vec::new() };
        for feature in features.into_iter().filter(|it| target_id_feature(it).is_none()) {
            match feature {
                "+wavefrontsize64" => found.options.push("-mwavefrontsize64".into()),
                _ => found
                    .cc1_options
                    .extend(["-Xclang", "-target-feature", "-Xclang", feature].map(Text::from)),
            }
        }
        for flag in flags.iter().filter(|flag| features_in(flag).is_empty()) {
            match tool {
                Tool::Clang if is_for_preprocessor(flag) && is_preprocessed => {}
                Tool::Clang => found.add_cc1_flag(&invocation.anchored(flag)),
                _ if starts_with_any(&flag[0], &LLCS) => {}
                _ if flag[0].starts_with("-O") => {
                    found.options.push(flag[0].replace('=', "").into())
                }
                _ => found.options.extend(["-mllvm", &flag[0]].map(Text::from)),
            }
        }
        Ok(found)
    }

    fn add_cc1_flag(&mut self, flag: &Flag) {
        let (name, value) = (flag[0].as_str(), flag.get(1).map_or("", String::as_str));
        let words = flag.iter().map(|word| Text::from(&**word));
        match name {
            _ if flag.iter().any(|word| starts_with_any(word, &COMGRS)) => {}
            "-mllvm" => self.options.extend(words),
            "-debug-info-kind=line-tables-only" => self.options.push("-gline-tables-only".into()),
            _ if name.starts_with("-debug-info-kind=") => self.options.push("-g".into()),
            _ if is_for_preprocessor(flag) => {
                let is_users = starts_with_any(name, &USERS) && !name.starts_with("-include-");
                self.options.extend(words.filter(|_| is_users && !value.contains("__clang_")))
            }
            _ if starts_with_any(name, &["-Wl,", "-Wp,", "-Wa,"]) => {}
            _ if starts_with_any(name, &SHARED) => self.options.extend(words),
            _ if starts_with_any(name, &["-f", "-m"]) && name != "-fsyntax-only" => {
                self.cc1_options.extend(words.flat_map(|word| ["-Xclang".into(), word]))
            }
            _ => {}
        }
    }
}

fn features_in(flag: &Flag) -> Vec<&str> {
    match &flag[..] {
        [name, feature] if name == "-target-feature" => vec![feature],
        [joined] => {
            joined.strip_prefix("-mattr=").into_iter().flat_map(|it| it.split(',')).collect()
        }
        _ => Vec::new(),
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

    #[test]
    fn llcs_options_go_to_llvm_and_the_optimizer_is_skipped() {
        let line = "-march=amdgcn -mcpu=gfx90a -mattr=-xnack,+wavefrontsize64,+a -O=1 -filetype=obj --global-isel";
        let words = Vec::from_iter(line.split(' ').map(String::from));
        let found =
            ForComgr::of(&Invocation::of_tool(Tool::Llc, &words, ".".as_ref(), |_| false), false);
        let expected = ForComgr {
            target: "gfx90a:xnack-".parse().unwrap(),
            options: Text::words(
                "-x ir -O2 -Xclang -disable-llvm-passes -mwavefrontsize64 -O1 -mllvm -global-isel",
            ),
            cc1_options: Text::words("-Xclang -target-feature -Xclang +a"),
        };
        assert_eq!(found, Ok(expected));
    }
}
