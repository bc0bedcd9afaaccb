//! Options that change how a kernel is compiled, and ought not to change what it computes.

use super::Change;
use crate::clang::options::groups;
use crate::util::Text;

const LEVELS: [&str; 4] = ["-O3", "-O2", "-Os", "-O1"];
/// The first LLVM that can skip any optional pass by name.
const HAS_OPT_DISABLE: u32 = 22;

const GLOBAL_ISEL: &str = "-mllvm -global-isel";
/// The experimental instruction selector and unoptimized code are little tested on AMD GPUs. Where
/// the default crashes, they may compile the same construct wrongly.
const UNSAFE: [&str; 2] = [GLOBAL_ISEL, "-O0"];

/// A part of a pass's name, and what turns that pass off or replaces it.
const SWITCHES: &[(&str, &str)] = &[
    ("InlinerPass", "-fno-inline-functions"),
    ("LoopUnroll", "-fno-unroll-loops"),
    ("LoopFullUnroll", "-fno-unroll-loops"),
    ("LoopVectorize", "-fno-vectorize"),
    ("SLPVectorizer", "-fno-slp-vectorize"),
    ("VectorCombine", "-mllvm -disable-vector-combine"),
    ("AMDGPUSimplifyLibCalls", "-mllvm -amdgpu-simplify-libcall=0"),
    (
        "PromoteAlloca",
        "-mllvm -disable-promote-alloca-to-vector -mllvm -disable-promote-alloca-to-lds",
    ),
    (
        "Promote Alloca",
        "-mllvm -disable-promote-alloca-to-vector -mllvm -disable-promote-alloca-to-lds",
    ),
    ("Load and Store Vectorizer", "-mllvm -amdgpu-load-store-vectorizer=0"),
    ("Straight line strength reduction", "-mllvm -amdgpu-scalar-ir-passes=0"),
    ("Nary reassociation", "-mllvm -amdgpu-scalar-ir-passes=0"),
    ("Split GEPs", "-mllvm -disable-separate-const-offset-from-gep"),
    ("Loop Strength Reduction", "-mllvm -disable-lsr"),
    ("CodeGen Prepare", "-mllvm -disable-cgp"),
    ("Constant Hoisting", "-mllvm -disable-constant-hoisting"),
    ("Early Tail Duplication", "-mllvm -disable-early-taildup"),
    ("Tail Duplication", "-mllvm -disable-tail-duplicate"),
    ("Machine Loop Invariant", "-mllvm -disable-machine-licm -mllvm -disable-postra-machine-licm"),
    ("Machine Common Subexpression", "-mllvm -disable-machine-cse"),
    ("Machine code sinking", "-mllvm -disable-machine-sink"),
    ("Peephole Optimizations", "-mllvm -disable-peephole"),
    ("Peephole SDWA", "-mllvm -amdgpu-sdwa-peephole=0"),
    ("DPP Combine", "-mllvm -amdgpu-dpp-combine=0"),
    ("Optimize VGPR LiveRange", "-mllvm -amdgpu-opt-vgpr-liverange=0"),
    ("exec mask operations pre-RA", "-mllvm -amdgpu-opt-exec-mask-pre-ra=0"),
    ("Pre-RA optimizations", "-mllvm -amdgpu-enable-pre-ra-optimizations=0"),
    ("Register Coalesc", "-mllvm -join-liveintervals=0"),
    ("PostRA Machine Instruction Scheduler", "-mllvm -enable-post-misched=0"),
    ("Machine Instruction Scheduler", "-mllvm -enable-misched=0"),
    ("Greedy Register Allocator", "-mllvm -sgpr-regalloc=basic -mllvm -vgpr-regalloc=basic"),
    ("Machine Copy Propagation", "-mllvm -disable-copyprop"),
    ("Control Flow Optimizer", "-mllvm -disable-branch-fold"),
    ("Basic Block Placement", "-mllvm -disable-block-placement"),
];

pub fn are_unsafe(options: &[Text]) -> bool {
    UNSAFE.iter().any(|it| Text::words(it) == options)
}

/// For a compile that has the options `own`, by a clang of this major version.
pub fn candidates(own: &[Text], pass: Option<&str>, clang: u32) -> Vec<Change> {
    let own = || groups(own);
    let own_level = own().map(|group| group.flag()).filter(|flag| flag.starts_with(b"-O")).last();
    let is_other = |level: &&str| own_level.is_none_or(|own| own != *level);
    let uses_global_isel = own()
        .filter_map(|group| group.value_of("-mllvm"))
        .filter_map(|value| {
            value.strip_prefix(b"--global-isel").or(value.strip_prefix(b"-global-isel"))
        })
        .any(|value| matches!(value, b"" | b"=1" | b"=true"));
    let selector = if uses_global_isel { "-mllvm -global-isel=0" } else { GLOBAL_ISEL };

    let switch = pass.and_then(|pass| SWITCHES.iter().find(|(name, _)| pass.contains(name)));
    let by_name = pass
        .filter(|pass| pass.ends_with("Pass") && !pass.contains(' ') && clang >= HAS_OPT_DISABLE);
    let without_pass = switch
        .map(|(_, options)| options.to_string())
        .or(by_name.map(|pass| format!("-mllvm -opt-disable={pass}")));
    let others = LEVELS.into_iter().chain([selector, "-O0"]).filter(is_other);
    without_pass
        .as_deref()
        .into_iter()
        .chain(others)
        .map(Text::words)
        .map(Change::Options)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tried(options: &str, pass: Option<&str>) -> String {
        let all = candidates(&Text::words(options), pass, 22);
        Vec::from_iter(all.iter().map(Change::to_string)).join(", ")
    }

    #[test]
    fn levels_go_both_ways_and_the_selector_is_the_other_one() {
        assert_eq!(
            tried("-O3 -O0 -mllvm -global-isel", None),
            "-O3, -O2, -Os, -O1, -mllvm -global-isel=0"
        );
        assert_eq!(
            tried("-O3", Some("GVNPass")),
            "-mllvm -opt-disable=GVNPass, -O2, -Os, -O1, -mllvm -global-isel, -O0"
        );
        assert!(
            tried("", Some("Early Tail Duplication"))
                .starts_with("-mllvm -disable-early-taildup, -O3")
        );
    }
}
