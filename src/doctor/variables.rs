//! The variables that affect ROCm. Reports are posted publicly, so they must contain no secrets.

use super::Fact;
use crate::util::Text;

const FAMILIES: [&str; 12] = [
    "AMD_COMGR_",
    "AMD_LOG",
    "AMD_SERIALIZE_",
    "GPU_",
    "HIP_",
    "HIPBLASLT_",
    "HIPRTC_",
    "HSA_",
    "MIOPEN_",
    "ROCBLAS_",
    "ROCM_",
    "ROCR_",
];
const OTHERS: [&str; 16] = [
    "C_INCLUDE_PATH",
    "CLANG_NO_DEFAULT_CONFIG",
    "CONDA_BUILD_SYSROOT",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "CUDA_VISIBLE_DEVICES",
    "DEVICE_LIB_PATH",
    "GLIBC_TUNABLES",
    "LD_AUDIT",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LLVM_PATH",
    "OCL_ICD_VENDORS",
    "PYTORCH_ROCM_ARCH",
    "SOURCE_DATE_EPOCH",
    "TMPDIR",
];
const SECRET_WORDS: [&str; 7] = ["TOKEN", "SECRET", "KEY", "PASS", "CRED", "AUTH", "LICENSE"];
const MAX_SETTING: usize = 12;

pub fn facts() -> Vec<Fact> {
    let mut variables: Vec<(String, String)> = std::env::vars_os()
        .map(|(name, value)| (Text::from(name).to_string(), Text::from(value).to_string()))
        .collect();
    variables.retain(|(name, _)| {
        let matters =
            FAMILIES.iter().any(|start| name.starts_with(start)) || OTHERS.contains(&&**name);
        matters && !SECRET_WORDS.iter().any(|word| name.contains(word))
    });
    variables.sort();
    let fact = |(name, value): (String, String)| Fact::Variable {
        name,
        value: if is_plain(&value) { value } else { "(set)".into() },
    };
    variables.into_iter().map(fact).collect()
}

/// A list of paths, or of short words and numbers.
fn is_plain(value: &str) -> bool {
    let is_setting = |part: &str| {
        part.len() <= MAX_SETTING || part.chars().all(|c| c.is_ascii_uppercase() || c == '_')
    };
    let is_library = |part: &str| part.starts_with("lib") && part.contains(".so");
    !value.contains("://")
        && !value.contains('@')
        && value
            .split([':', ',', ';', ' '])
            .all(|part| part.starts_with(['/', '.']) || is_library(part) || is_setting(part))
}
