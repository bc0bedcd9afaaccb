//! How far a program came, which tells why it compiled nothing.

use std::path::Path;

use derive_more::Display;

use super::settings::Mark;

#[derive(Clone, Copy, Display)]
pub enum Stage {
    #[display(
        "it never loaded libamdhip64. If it got that far, is its framework a ROCm build? A container, ssh, srun or `env -i` \
         must be outside `capture`"
    )]
    NoHip,
    #[display(
        "it loaded HIP, but did not use the GPU. It may have seen none, or fallen back to the CPU, as \
         frameworks do for a GPU that they were not built for"
    )]
    NoGpu,
    #[display(
        "it used the GPU, but does not use comgr: its kernels are built in, as llama.cpp's are, so there \
         is nothing to prewarm"
    )]
    BuiltInKernels,
    #[display(
        "it used the GPU and loaded ready code objects, but not hiprtc. Either it does not use comgr, as \
         Triton does not, or its own kernel cache was warm; then empty that cache"
    )]
    OwnCompiler,
    #[display(
        "it used the GPU and loaded ready code objects, so its own kernel cache was probably warm; empty \
         that cache, or point the program at a new one"
    )]
    WarmCache,
    #[display("it used the GPU and loaded hiprtc, but did not use comgr for this work")]
    NoCompile,
    #[display(
        "it opened MIOpen, which compiled nothing through comgr. MIOpen may have these kernels in its \
         system cache, or not support this GPU, or be built without comgr"
    )]
    Miopen,
}

impl Stage {
    pub(super) fn reached(scratch: &Path, has_opened_miopen: bool) -> Self {
        let has = |mark: Mark| mark.path(scratch).exists();
        match (has(Mark::LoadedCode), has(Mark::CanCompile)) {
            _ if has_opened_miopen => Self::Miopen,
            _ if !has(Mark::LoadedHip) => Self::NoHip,
            (true, true) => Self::WarmCache,
            (true, false) => Self::OwnCompiler,
            _ if !has(Mark::UsedGpu) => Self::NoGpu,
            (false, true) => Self::NoCompile,
            (false, false) => Self::BuiltInKernels,
        }
    }
}
