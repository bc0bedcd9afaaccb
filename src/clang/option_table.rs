//! The clang options that we know, and their properties. An option that is not here disables the
//! shortcuts.

use std::collections::HashMap;
use std::sync::LazyLock;

use bstr::ByteSlice;

/// How an option is spelled. The names follow clang's `Options.td`.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Flag,
    Joined,
    Separate,
    JoinedOrSeparate,
    /// A flag that also exists with `no-` after its first letter.
    Negatable,
}

#[derive(Clone, Copy)]
pub struct Properties {
    pub form: Form,
    /// It puts neither a path nor the command line into the output, and makes the back end open no
    /// file.
    pub allows_shortcuts: bool,
    /// `minimize` drops it, because it only affects preprocessing or `minimize` sets it itself.
    pub is_dropped_when_isolated: bool,
    /// Its value is a directory of the header search.
    pub is_search_dir: bool,
    /// HIP's driver applies it to the host, or in the front end. The driver for IR takes it for the GPU.
    pub is_for_front_end: bool,
}

const fn plain(form: Form) -> Properties {
    Properties {
        form,
        allows_shortcuts: false,
        is_dropped_when_isolated: false,
        is_search_dir: false,
        is_for_front_end: false,
    }
}

const fn safe(form: Form) -> Properties {
    Properties { allows_shortcuts: true, ..plain(form) }
}

impl Properties {
    const fn dropped(self) -> Self {
        Self { is_dropped_when_isolated: true, ..self }
    }

    pub fn takes_separate_value(self) -> bool {
        matches!(self.form, Form::Separate | Form::JoinedOrSeparate)
    }
}

const SEARCH_DIR: Properties =
    Properties { is_search_dir: true, ..safe(Form::JoinedOrSeparate).dropped() };

const FOR_FRONT_END: Properties = Properties { is_for_front_end: true, ..plain(Form::Joined) };

#[rustfmt::skip]
const TABLE: &[(Properties, &str)] = {
    use Form::*;
    &[
        (SEARCH_DIR, "-I -iquote -isystem -idirafter"),
        (safe(JoinedOrSeparate).dropped(), "-D -U -include -resource-dir"),
        (safe(Separate).dropped(), "--offload-arch"),
        (safe(Joined).dropped(), "--offload-arch= -mcpu= -cuid= -std= -cl-std="),
        (safe(Flag).dropped(), "-nogpuinc -Qunused-arguments -O0 -O1 -O2 -O3 -O4 -Os -Oz -Og -Ofast"),
        (safe(Separate), "--std"),
        (safe(Flag), "-w -g0 -pedantic -pedantic-errors -nogpulib -nocudainc -nostdinc -nostdinc++
            -nostdlibinc -nobuiltininc --cuda-device-only --offload-device-only
            --no-gpu-bundle-output -fno-gpu-rdc -shared"),
        (safe(Negatable), "-fapprox-func -fassociative-math -fbuiltin -fcaret-diagnostics
            -fcolor-diagnostics -fcuda-flush-denormals-to-zero -fexceptions -ffast-math
            -ffinite-math-only -fgpu-approx-transcendentals -fgpu-flush-denormals-to-zero
            -fhip-fp32-correctly-rounded-divide-sqrt -fhip-kernel-arg-name -fhip-new-launch-api
            -fhonor-infinities -fhonor-nans -finline -finline-functions -fmath-errno
            -foffload-uniform-block -fPIC -fpic -freciprocal-math -frtti -fsigned-char -fsigned-zeros
            -fslp-vectorize -fstrict-aliasing -fthreadsafe-statics -ftrapping-math -funroll-loops
            -funsafe-math-optimizations -funsigned-char -fvectorize -fwrapv -mamdgpu-ieee
            -mcode-object-v3 -mcumode -msram-ecc -mtgsplit -munsafe-fp-atomics -mwavefrontsize64
            -mxnack"),
        (safe(Joined), "-W -Wa,-defsym, --std= -cl- -mcode-object-version= --hip-version= --hip-path=
            --rocm-path= -ffp-contract= -fdenormal-fp-math= -ferror-limit= -ftemplate-depth=
            -ftemplate-backtrace-limit= -fconstexpr-depth= -fconstexpr-steps= -fbracket-depth=
            -fvisibility= --gpu-max-threads-per-block="),
        (FOR_FRONT_END, "-march= -mtune= -mavx -msse -mssse3 -mfma -mf16c -mcmodel=
            -fsanitize= --coverage --target="),
        (plain(Flag), "-c -g -fgpu-rdc -MD -MMD -MP"),
        (plain(Joined), "-Wa, -Wl,"),
        (plain(Joined).dropped(), "-O -Wp, -include-"),
        (plain(JoinedOrSeparate).dropped(), "-imacros -include-pch"),
        (plain(Separate), "-L -l -MF -MJ -MQ -MT -Xarch_device -Xarch_host -Xassembler -Xclang
            -Xlinker -Xoffload-linker -Xpreprocessor -isysroot -ivfsoverlay -mllvm -o -target -x
            --sysroot"),
    ]
};

/// Options that pass their value on, each with the prefixes of the values that allow shortcuts.
const SAFE_VALUES: [(&str, &str); 2] = [
    (
        "-Xclang",
        "fdeclare-opencl-builtins finclude-default-header fallow-half-arguments-and-returns",
    ),
    ("-mllvm", "amdgpu- inline-threshold= unroll- pragma-unroll-threshold="),
];

/// Each of these passes the next word on to another tool, whatever the rest of its own name is.
pub const PASSING_ON: [&str; 5] =
    ["-Xanalyzer", "-Xarch_", "-Xcuda-", "-Xoffload-", "-Xopenmp-target"];

static BY_NAME: LazyLock<HashMap<&[u8], Properties>> = LazyLock::new(|| {
    let rows = TABLE.iter().flat_map(|(properties, names)| {
        names.split_ascii_whitespace().map(|name| (name.as_bytes(), *properties))
    });
    rows.collect()
});

pub fn exact(name: &[u8]) -> Option<Properties> {
    BY_NAME.get(name).copied()
}

/// The option that an argument begins with. As in clang, the longest name wins.
pub fn find(argument: &[u8]) -> Option<(&[u8], Properties)> {
    let negated = || {
        let (start, rest) = argument.split_at_checked(2)?;
        exact(&[start, rest.strip_prefix(b"no-")?].concat()).filter(|it| it.form == Form::Negatable)
    };
    let joined = |length| {
        let name = &argument[..length];
        let properties = exact(name)?;
        matches!(properties.form, Form::Joined | Form::JoinedOrSeparate)
            .then_some((name, properties))
    };
    let whole = exact(argument).or_else(negated).map(|properties| (argument, properties));
    whole.or_else(|| (2..argument.len().min(MAX_JOINED_NAME)).rev().find_map(joined))
}

const MAX_JOINED_NAME: usize = 32;

pub fn is_safe_value(option: &[u8], value: &[u8]) -> bool {
    let value = value.trim_start_with(|c| c == '-');
    let lists = SAFE_VALUES.iter().filter(|(name, _)| name.as_bytes() == option);
    lists.flat_map(|(_, prefixes)| prefixes.split(' ')).any(|prefix| value.starts_with_str(prefix))
}

#[cfg(test)]
mod tests {
    use crate::clang::options::{Group, groups};
    use crate::util::Text;

    fn are_known(options: &str) -> bool {
        groups(&Text::words(options)).all(Group::allows_shortcuts)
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
            "-isystem-after",
            "-fnewly-invented",
            "other.hip",
        ] {
            assert!(!are_known(options), "{options}");
        }
    }
}
