//! The actions and options that compile each language, on each version of comgr.

pub mod hip_version;
mod like_clang;
pub mod miopen;
pub mod opencl_header;

use serde::{Deserialize, Serialize};

pub use like_clang::{keep_ir_functions, optimize_once, optimizes_once, refuse_undefined_symbols};

use crate::clang::options::{groups, switch};
use crate::job::{
    Action, ActionKind, ComgrVersion, Environment, HipVersion, Input, Job, Language, Target,
};
use crate::util::{Digest, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pipeline {
    /// Front end and back end are separate actions, so a crash has a stage and bitcode is kept.
    Hip,
    /// A single action from source to object where comgr has it, which gives exactly hiprtc's code.
    Hiprtc,
    OpenCl(Language),
    Assembly,
    Ir,
}

impl Pipeline {
    /// The one that a job follows.
    pub fn of(job: &Job) -> Self {
        let has = |kind| job.actions.iter().any(|action| action.kind == kind);
        match job.language {
            _ if has(ActionKind::Assemble) => Self::Assembly,
            _ if !job.actions.iter().any(|action| action.kind.runs_front_end()) => Self::Ir,
            Some(opencl @ (Language::OpenCl12 | Language::OpenCl20)) => Self::OpenCl(opencl),
            Some(Language::LlvmIr) => Self::Ir,
            _ if has(ActionKind::CompileToRelocatable) || has(ActionKind::CompileToExecutable) => {
                Self::Hiprtc
            }
            _ => Self::Hip,
        }
    }

    pub fn language(self) -> Option<Language> {
        match self {
            Self::Hip | Self::Hiprtc => Some(Language::Hip),
            Self::OpenCl(language) => Some(language),
            Self::Assembly | Self::Ir => None,
        }
    }

    /// The job that compiles the first of `inputs` to a code object.
    pub fn job(
        self,
        comgr: ComgrVersion,
        target: &Target,
        options: &[Text],
        inputs: Vec<Input>,
        environment: &Environment,
    ) -> Job {
        Job {
            target: target.clone(),
            language: self.language(),
            actions: self.actions(comgr, target, options),
            inputs,
            environment: environment.clone(),
        }
    }

    pub fn actions(self, comgr: ComgrVersion, target: &Target, options: &[Text]) -> Vec<Action> {
        use ActionKind::*;
        let (link, compile) = split_off_linker_options(options);
        let step = |kind| match kind {
            CompileWithDeviceLibs | CompileToRelocatable => Action {
                recipe_options: self.for_generic_target(target),
                ..Action::new(kind, &compile)
            },
            CodegenToRelocatable if self != Self::Ir => Action::new(kind, &for_back_end(&compile)),
            _ => Action::new(kind, &compile),
        };
        let mut actions = match self {
            Self::Hip | Self::Hiprtc if comgr < ComgrVersion::LINKS_HIP_LIBRARIES => vec![
                step(CompileToBitcode),
                Action::new(AddDeviceLibraries, &device_library_settings(target, &compile)),
                Action::new(LinkBitcode, &[]),
                step(CodegenToRelocatable),
            ],
            Self::Hip => vec![step(CompileWithDeviceLibs), step(CodegenToRelocatable)],
            Self::Hiprtc => vec![step(CompileToRelocatable)],
            Self::OpenCl(_) => vec![
                Action::new(AddPrecompiledHeaders, &[]),
                step(CompileWithDeviceLibs),
                step(CodegenToRelocatable),
            ],
            Self::Assembly => vec![step(Assemble)],
            Self::Ir => vec![step(CodegenToRelocatable)],
        };
        actions.push(Action::new(LinkToExecutable, &link));
        actions
    }

    /// comgr writes a generic target's device library under a name that clang does not look for. So
    /// the driver is given the processor that has the same library, and only `-cc1` the target.
    fn for_generic_target(self, target: &Target) -> Vec<Text> {
        let Some(base) = target.generic_base() else { return Vec::new() };
        let base = Target { processor: base.into(), ..target.clone() };
        let for_driver = match self {
            Self::OpenCl(_) => format!("-mcpu={base}"),
            _ => format!("--no-offload-arch={target} --offload-arch={base}"),
        };
        Text::words(&format!("{for_driver} -Xclang -target-cpu -Xclang {}", target.processor))
    }
}

/// The actions that link bitcode files, and optimize and compile them as one, as `-fgpu-rdc` needs.
pub fn linking_actions(comgr: ComgrVersion, target: &Target, options: &[Text]) -> Vec<Action> {
    let libraries = (comgr < ComgrVersion::LINKS_HIP_LIBRARIES).then(|| {
        Action::new(ActionKind::AddDeviceLibraries, &device_library_settings(target, options))
    });
    let linking = libraries.into_iter().chain([Action::new(ActionKind::LinkBitcode, &[])]);
    linking.chain(Pipeline::Ir.actions(comgr, target, &for_back_end(options))).collect()
}

fn for_back_end(options: &[Text]) -> Vec<Text> {
    groups(options).filter(|it| !it.is_for_front_end()).flat_map(|it| it.0.to_vec()).collect()
}

fn split_off_linker_options(options: &[Text]) -> (Vec<Text>, Vec<Text>) {
    let mut link = Vec::new();
    let mut compile = Vec::new();
    for group in groups(options) {
        if group.is_for_linker() { &mut link } else { &mut compile }.extend_from_slice(group.0);
    }
    (link, compile)
}

/// The variants of the device libraries that clang's driver would pick for these HIP options.
fn device_library_settings(target: &Target, options: &[Text]) -> Vec<Text> {
    let is_on = |on: &[&str], off: &[&str]| switch(options, on, off) == Some(true);
    let fast_math = is_on(&["-ffast-math"], &["-fno-fast-math"]);
    let flush_on = ["-fgpu-flush-denormals-to-zero", "-fcuda-flush-denormals-to-zero"];
    let flush_off = ["-fno-gpu-flush-denormals-to-zero", "-fno-cuda-flush-denormals-to-zero"];
    let inexact = ["-fno-hip-fp32-correctly-rounded-divide-sqrt"];
    let unsafe_math = is_on(&["-funsafe-math-optimizations"], &["-fno-unsafe-math-optimizations"]);
    let wave64 = is_on(&["-mwavefrontsize64"], &["-mno-wavefrontsize64"]);
    let settings = [
        ("correctly_rounded_sqrt", !is_on(&inexact, &["-fhip-fp32-correctly-rounded-divide-sqrt"])),
        ("daz_opt", is_on(&flush_on, &flush_off)),
        ("finite_only", fast_math || is_on(&["-ffinite-math-only"], &["-fno-finite-math-only"])),
        ("unsafe_math", fast_math || unsafe_math),
        ("wavefrontsize64", wave64 || !target.defaults_to_wave32()),
        ("code_object_v5", is_on(&["-mcode-object-version=5"], &["-mcode-object-version=4"])),
    ];
    settings.into_iter().filter(|(_, on)| *on).map(|(name, _)| name.into()).collect()
}

/// Options for a HIP source that comes with no command of its own.
pub fn hip_defaults(unit: Digest) -> Vec<Text> {
    vec!["-std=c++17".into(), unit_id(unit)]
}

/// Without this, clang derives the ID of a compilation unit from temporary paths.
pub fn unit_id(unit: Digest) -> Text {
    format!("-cuid={}", unit.short()).into()
}

/// The name under which hiprtc passes its built-in header.
pub const BUILTIN_HEADER: &str = "hiprtc_runtime.h";

/// The clang header that hipcc includes before every source.
pub const SYSTEM_WRAPPER: &str = "__clang_hip_runtime_wrapper.h";

/// What hiprtc adds to compile against its built-in header.
pub fn hiprtc_options(HipVersion { major, minor, patch }: HipVersion) -> Vec<Text> {
    Text::words(&format!(
        "-nogpuinc -D__HIPCC_RTC__ -include {BUILTIN_HEADER} -DHIP_VERSION_MAJOR={major} \
         -DHIP_VERSION_MINOR={minor} -DHIP_VERSION_PATCH={patch}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(target: &str, options: &str) -> Vec<Text> {
        device_library_settings(&target.parse().unwrap(), &Text::words(options))
    }

    #[test]
    fn device_libraries_follow_the_wave_size_and_the_math_options() {
        assert_eq!(settings("gfx90a", ""), Text::words("correctly_rounded_sqrt wavefrontsize64"));
        assert_eq!(
            settings("gfx1030", "-ffast-math -fno-fast-math"),
            Text::words("correctly_rounded_sqrt")
        );
        assert_eq!(
            settings("gfx1030", "-mwavefrontsize64 -ffast-math"),
            Text::words("correctly_rounded_sqrt finite_only unsafe_math wavefrontsize64")
        );
    }
}
