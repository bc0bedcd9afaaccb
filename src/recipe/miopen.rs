//! What each release of MIOpen adds to a solver's options.

use derive_more::Display;

use crate::job::{HipVersion, Language, Target};
use crate::util::Text;

/// MIOpen's own version, which is not ROCm's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{_0}.{_1}")]
pub struct MiopenVersion(pub u64, pub u64);

impl MiopenVersion {
    const ROCM_6_0: Self = Self(3, 0);
    const ROCM_6_1: Self = Self(3, 1);
    const ROCM_6_2: Self = Self(3, 2);
    pub const ROCM_7_0: Self = Self(3, 5);
    /// Of ROCm 7.2.
    pub const LAST_CHECKED: Self = Self(3, 5);

    /// The one that was released with this HIP.
    pub fn beside(hip: HipVersion) -> Self {
        match hip.major {
            ..=5 => Self(2, 20),
            6 => Self(3, hip.minor),
            _ => Self::ROCM_7_0,
        }
    }
}

fn chosen(options: &[(bool, &str)]) -> Vec<Text> {
    options
        .iter()
        .filter(|(applies, _)| *applies)
        .flat_map(|(_, words)| Text::words(words))
        .collect()
}

pub fn hip_options(miopen: MiopenVersion, hip: HipVersion, target: &Target) -> Vec<Text> {
    let flat = super::hip_version::flat(hip);
    let before_6_1 = miopen < MiopenVersion::ROCM_6_1;
    chosen(&[
        (true, "-Wno-everything -D__HIP_PLATFORM_AMD__=1"),
        // The first macro was renamed to the second after ROCm 7.2, with no change of MIOpen's
        // version.
        (true, "-DMIOPEN_DONT_USE_HIP_RUNTIME_HEADERS -DMIOPEN_HIP_RUNTIME_COMPILE"),
        (true, &format!("-DHIP_PACKAGE_VERSION_FLAT={flat} -fno-gpu-rdc")),
        (before_6_1, "-DWORKAROUND_ISSUE_HIPRTC_TRUE_TYPE"),
        (before_6_1 || hip.major < 6, "-D__HIP_PLATFORM_HCC__=1"),
        (!before_6_1 && flat < 6_001_024_000, "-DWORKAROUND_DONT_USE_CUSTOM_LIMITS=1"),
        (miopen >= MiopenVersion::ROCM_6_0 && flat >= 5_007_023_302, "-fno-offload-uniform-block"),
        (
            target.processor == "gfx908" && miopen < MiopenVersion::ROCM_7_0,
            "-DCK_AMD_BUFFER_ATOMIC_FADD_RETURNS_FLOAT=1",
        ),
    ])
}

pub fn opencl_language(miopen: MiopenVersion) -> Language {
    if miopen < MiopenVersion::ROCM_6_1 { Language::OpenCl12 } else { Language::OpenCl20 }
}

pub fn opencl_options(language: Language) -> Vec<Text> {
    chosen(&[
        (true, "-Wno-everything -cl-kernel-arg-info -D__IMAGE_SUPPORT__=1"),
        (language == Language::OpenCl12, "-D__OPENCL_VERSION__=120"),
        (language == Language::OpenCl20, "-cl-std=CL2.0 -D__OPENCL_VERSION__=200"),
        (true, "-mllvm -amdgpu-early-inline-all -mllvm -amdgpu-prelink"),
        (true, "-mllvm -amdgpu-internalize-symbols"),
    ])
}

pub fn assembly_options(miopen: MiopenVersion, clang_major: u32, target: &Target) -> Vec<Text> {
    chosen(&[
        // Later clangs refuse this option, and take the setting from the target ID.
        (target.xnack == Some(false) && clang_major < 20, "-mno-xnack"),
        ((MiopenVersion::ROCM_6_2..MiopenVersion::ROCM_7_0).contains(&miopen), "--rocm-path=."),
    ])
}
