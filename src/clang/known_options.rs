//! The options whose effects are understood. Any other turns the shortcuts off.
//!
//! Each of these acts on the preprocessor, the language or the code alone. None puts a path or the
//! command line into the output, and none makes the back end open a file.

use bstr::ByteSlice;

use super::options::{Group, groups};
use crate::job::{Action, ActionKind, Job};
use crate::util::Text;

const FLAGS: &str = "-w -g0 -pedantic -pedantic-errors -Qunused-arguments -nogpuinc -nogpulib \
    -nocudainc -nostdinc -nostdinc++ -nostdlibinc -nobuiltininc --cuda-device-only \
    --offload-device-only --no-gpu-bundle-output -fno-gpu-rdc -shared";

/// Known after `-f` and after `-fno-`.
const FEATURES: &str = "approx-func associative-math builtin caret-diagnostics color-diagnostics \
    cuda-flush-denormals-to-zero exceptions fast-math finite-math-only gpu-approx-transcendentals \
    gpu-flush-denormals-to-zero hip-fp32-correctly-rounded-divide-sqrt hip-kernel-arg-name \
    hip-new-launch-api honor-infinities honor-nans inline inline-functions math-errno \
    offload-uniform-block PIC pic reciprocal-math rtti signed-char signed-zeros slp-vectorize \
    strict-aliasing threadsafe-statics trapping-math unroll-loops unsafe-math-optimizations \
    unsigned-char vectorize wrapv";

/// Known after `-m` and after `-mno-`.
const TARGET_FEATURES: &str =
    "amdgpu-ieee code-object-v3 cumode sram-ecc tgsplit unsafe-fp-atomics wavefrontsize64 xnack";

/// Known with anything after them.
const PREFIXES: &str = "-std= --std= -cl- -cuid= -mcpu= -mcode-object-version= --offload-arch= \
    --hip-version= --hip-path= --rocm-path= -ffp-contract= -fdenormal-fp-math= -ferror-limit= \
    -ftemplate-depth= -ftemplate-backtrace-limit= -fconstexpr-depth= -fconstexpr-steps= \
    -fbracket-depth= -fvisibility= --gpu-max-threads-per-block= -Wa,-defsym,";

const FRONT_END_FLAGS: &str = "-fdeclare-opencl-builtins -finclude-default-header \
    -fallow-half-arguments-and-returns";

/// How the names of LLVM's own options begin.
const LLVM_PREFIXES: &str = "amdgpu- inline-threshold= unroll- pragma-unroll-threshold=";

impl Job {
    pub fn has_only_known_options(&self) -> bool {
        let appended = self.environment.get("AMD_COMGR_DRIVER_OPTIONS_APPEND");
        let appended =
            appended.into_iter().flat_map(|options| options.fields_with(char::is_whitespace));
        let appended: Vec<Text> = appended.map(Text::from).collect();
        // That action's options are no driver's, and only choose among comgr's own libraries.
        let is_driven = |action: &&Action| action.kind != ActionKind::AddDeviceLibraries;
        let lists = self.actions.iter().filter(is_driven).map(Action::plain_options);
        lists.chain([&appended[..]]).flat_map(groups).all(is_known)
    }
}

fn is_known(group: Group) -> bool {
    let is_among = |word: &[u8], list: &str| list.split(' ').any(|it| it.as_bytes() == word);
    let begins_with_one =
        |word: &[u8], list: &str| list.split(' ').any(|it| word.starts_with_str(it));
    let flag = &**group.flag();
    let is_switch = |letter: &str, list| {
        let name = flag.strip_prefix(letter.as_bytes());
        name.is_some_and(|name| is_among(name.strip_prefix(b"no-").unwrap_or(name), list))
    };
    match group.0 {
        [_, value] if flag == b"-Xclang" => is_among(value, FRONT_END_FLAGS),
        [_, value] if flag == b"-mllvm" => {
            begins_with_one(value.trim_start_with(|c| c == '-'), LLVM_PREFIXES)
        }
        [_, _] => is_among(
            flag,
            "-D -U -I -iquote -isystem -idirafter -include -resource-dir --std --offload-arch",
        ),
        _ => {
            // `-Wp,` and its like pass on anything. `-I-` and `-isystem-after` are other options.
            let is_warning = flag.starts_with(b"-W") && !flag.contains(&b',');
            let is_dir = group.search_dir().is_some_and(|(_, it)| !it.starts_with(b"-"));
            is_warning
                || is_dir
                || group.macro_name().is_some()
                || is_among(flag, "-O -O0 -O1 -O2 -O3 -O4 -Os -Oz -Og -Ofast")
                || is_among(flag, FLAGS)
                || is_switch("-f", FEATURES)
                || is_switch("-m", TARGET_FEATURES)
                || begins_with_one(flag, PREFIXES)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_known(options: &str) -> bool {
        groups(&Text::words(options)).all(is_known)
    }

    #[test]
    fn everyday_options_are_known() {
        assert!(are_known(
            "-O3 -DA=1 -U B -Iinclude -isystem /x -include y.h -Wall -Wno-everything -std=c++17 \
             -ffast-math -fno-unroll-loops -mno-cumode -mllvm --amdgpu-spill-vgpr-to-agpr=0"
        ));
    }

    #[test]
    fn what_may_record_a_path_or_pass_on_another_option_is_not() {
        for options in [
            "-g",
            "-gline-tables-only",
            "-fgpu-rdc",
            "-funique-internal-linkage-names",
            "-frecord-command-line",
            "-fmacro-prefix-map=a=b",
            "-Wp,-DA",
            "-Wa,-g",
            "-Xclang -debug-info-kind=limited",
            "-mllvm -print-after-all",
            "-imacros m.h",
            "-include-pch h.pch",
            "-I-",
            "-fnewly-invented",
            "other.hip",
        ] {
            assert!(!are_known(options), "{options}");
        }
    }
}
