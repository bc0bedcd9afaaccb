//! Crash signatures, which are equal for the same bug and differ between bugs.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::{Crash, CrashKind, Frame, Stage};
use crate::util::Digest;

/// Fewer would merge bugs that end in one helper; more would split a bug by its callers.
const TOP_FRAMES: usize = 3;
const MAX_MESSAGE: usize = 200;

/// Message parts that vary between inputs with the same bug, and their replacements.
const VARIABLE_PARTS: &[(&str, &str)] = &[
    // Only the types and opcode of the unselected node identify the missing pattern.
    (r"(Cannot select:) (?:0x[0-9a-f]+|t\d+): (\S+ = [\w:]+).*", "$1 $2"),
    (r"^.*?error: \S.*?:\(.*?\): ", "error: "),
    (r"\(in function: .*\)|in function:? \S+", "in function _"),
    // Debug information names variables, files and inlined functions.
    (r"(DBG_[A-Z_]+) .*", "$1"),
    (r",? debug-location .*", ""),
    (r"^(LLVM ERROR: )[\w.$]+(: unsupported initializer)", "${1}_$2"),
    (r"(symbol:|to function|limit exceeded \(\w+\) in) [^\s'\x22].*", "$1 _"),
    (r"<mcsymbol [^>]*>|&[A-Za-z_][\w.$]*", "_"),
    (r"(Expr:)\([^)]*\)", "$1(_)"),
    (r"(%[\w.-]*)(?:\x22[^\x22]*\x22|`[^`]*`)", "${1}_"),
    (r"(^|[\s(!])(?:'[^']*'|\x22[^\x22]*\x22)", "$1'_'"),
    (r"(^|\s)\$?[\w.]*(?:/[\w.+-]+)+", "${1}_"),
    (r"[@%](llvm\.[\w.]+)", "$1"),
    (r"@(?:\x22[^\x22]*\x22|[\w.$]+)", "@_"),
    (r"\b_Z\w+", "_"),
    (r"0x[0-9a-f]+", "_"),
    (r"%[\w.-]+", "%_"),
    (r"\b([sva]gpr|[sva])\d+(?:_[sva]gpr\d+)*\b", "${1}N"),
    // An instruction's opcode is a number too, and is kept by joining it to its label.
    (r"(MCInst) (\d+)", "${1}_$2"),
    (r"-?\b\d+\b", "N"),
];

pub fn signature(
    kind: CrashKind,
    stage: Stage,
    message: Option<&str>,
    backtrace: &[Frame],
) -> String {
    match (kind, message) {
        (CrashKind::FatalError, Some(message)) => normalize(message),
        (CrashKind::Exit(_), Some(message)) => format!("{kind}: {}", normalize(message)),
        _ => match telling_frames(kind, backtrace).first() {
            Some(first) => {
                format!("{kind} at {} [{}]", first.place(), stack_digest(kind, backtrace))
            }
            None => format!("{kind} in {stage}"),
        },
    }
}

/// Equal for two stacks of one bug in one build of the compiler.
pub fn stack_digest(kind: CrashKind, backtrace: &[Frame]) -> String {
    let places = Vec::from_iter(telling_frames(kind, backtrace).iter().map(|frame| frame.place()));
    Digest::of_value(&places).short()[..8].into()
}

fn telling_frames(kind: CrashKind, backtrace: &[Frame]) -> Vec<&Frame> {
    match kind {
        CrashKind::StackOverflow => repeating_frames(backtrace),
        CrashKind::Signal(_) => top_frames(backtrace),
        _ => Vec::new(),
    }
}

impl Crash {
    /// The signature that this crash would get today. An earlier release may have stored another.
    pub fn current_signature(&self) -> String {
        match (self.kind, self.message.as_deref()) {
            (CrashKind::FatalError | CrashKind::Exit(_), message @ Some(_)) => {
                signature(self.kind, self.stage, message, &[])
            }
            _ => self.signature.clone(),
        }
    }
}

/// A message without the parts that vary between two inputs.
pub fn normalize(message: &str) -> String {
    static RULES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        let compile = |pattern| Regex::new(pattern).expect("the patterns are fixed");
        VARIABLE_PARTS.iter().map(|(pattern, stub)| (compile(pattern), *stub)).collect()
    });
    let mut text = message.to_owned();
    for (pattern, stub) in RULES.iter() {
        text = pattern.replace_all(&text, *stub).into_owned();
    }
    text.chars().take(MAX_MESSAGE).collect()
}

fn top_frames(backtrace: &[Frame]) -> Vec<&Frame> {
    let in_compiler = |frame: &&Frame| frame.module.is_some() && !frame.is_runtime();
    backtrace.iter().filter(in_compiler).take(TOP_FRAMES).collect()
}

/// The frames of the recursion. The point of overflow and the leaf calls above it vary, so only the
/// deeper half of the stack counts.
fn repeating_frames(backtrace: &[Frame]) -> Vec<&Frame> {
    let mut counts = BTreeMap::new();
    for frame in &backtrace[backtrace.len() / 2..] {
        *counts.entry(frame).or_insert(0) += 1;
    }
    counts.into_iter().filter(|(_, count)| *count > 1).map(|(frame, _)| frame).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn frames(module: &str, offsets: impl IntoIterator<Item = u64>) -> Vec<Frame> {
        let frame = |offset| Frame { module: Some(module.into()), offset, function: None };
        offsets.into_iter().map(frame).collect()
    }

    #[test]
    fn one_bug_has_one_message() {
        for (one, other) in [
            (
                "Cannot select: 0x56: i64,ch = stacksave 0x57",
                "Cannot select: t9: i64,ch = stacksave t0, k.hip:3:1",
            ),
            ("instr: <MCInst 1926 <MCOperand Reg:317>>", "instr: <MCInst 1926 <MCOperand Reg:4>>"),
            (
                "initializer: (ptr addrspace(3) @_ZZ1kE1a to ptr)",
                "initializer: (ptr addrspace(3) @tile to ptr)",
            ),
            (
                "lld: error: a b.o:(.x): size (4) is odd",
                "lld: error: c.o:(.rodata.y): size (12) is odd",
            ),
            ("cannot spill $sgpr4_sgpr5 in function 'f'", "cannot spill $sgpr10 in function gemm"),
            (
                r#"unable to map instruction: DBG_VALUE %1:_(p1), $noreg, !"a", !DIExpression()"#,
                r#"unable to map instruction: DBG_VALUE %7:_(s32), $noreg, !"n", !DIExpression(DW_OP_swap)"#,
            ),
            (
                "cannot select: %1:_(s1) = G_PHI %ir-block.a-b, debug-location !9; a.cl:1:2 (in function: f)",
                "cannot select: %2:_(s1) = G_PHI %ir-block.c, debug-location !3; b.cl:7:1 @[ b.cl:9:1 ]",
            ),
            (
                "unable to legalize: G_LOAD :: (load from %ir.\"a b\")",
                "unable to legalize: G_LOAD :: (load from %ir.c)",
            ),
            (
                "instr: <MCInst 9 <MCOperand Expr:(alpha@rel32@lo+4)>>",
                "instr: <MCInst 9 <MCOperand Expr:(beta)>>",
            ),
            (
                "LLVM ERROR: alpha: unsupported initializer for address space",
                "LLVM ERROR: beta: unsupported initializer for address space",
            ),
            (
                "lld: error: undefined hidden symbol: f(int)",
                "lld: error: undefined hidden symbol: g",
            ),
            ("unsupported call to function alpha", "unsupported call to function beta"),
        ] {
            assert_eq!(normalize(one), normalize(other));
        }
    }

    #[test]
    fn different_bugs_keep_different_messages() {
        for (one, other) in [
            ("Cannot select: 0x1: i64 = stacksave 0x2", "Cannot select: 0x1: i64 = fcbrt 0x2"),
            ("Cannot select: 0x1: v2i16 = mul 0x2", "Cannot select: 0x1: v4i16 = mul 0x2"),
            ("Cannot select: intrinsic %llvm.amdgcn.a", "Cannot select: intrinsic %llvm.amdgcn.b"),
            (
                "legalize: G_INTRINSIC intrinsic(@llvm.a)",
                "legalize: G_INTRINSIC intrinsic(@llvm.b)",
            ),
            ("Not supported instr: <MCInst 1926>", "Not supported instr: <MCInst 77>"),
        ] {
            assert_ne!(normalize(one), normalize(other));
        }
    }

    #[test]
    fn a_fault_in_libc_is_named_by_its_callers() {
        let of = |leaf, caller| {
            let stack = [frames("libc.so.6", [leaf]), frames("libLLVM.so", [caller, 2, 3, leaf])];
            signature(CrashKind::Signal(libc::SIGSEGV), Stage::Compile, None, &stack.concat())
        };
        assert_eq!(of(10, 1), of(20, 1));
        assert_ne!(of(10, 1), of(10, 9));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_overflow_is_named_by_its_cycle(cycle in 1..60_u64, phase in 0..60_u64, leaf in 0..40_u64) {
            let of = |cycle: u64, phase: u64, leaf: u64| {
                let offsets = (1000..1000 + leaf).chain((phase..).map(|n| n % cycle)).take(512);
                signature(CrashKind::StackOverflow, Stage::Compile, None, &frames("comgr", offsets))
            };
            prop_assert_eq!(of(cycle, phase, leaf), of(cycle, 0, 0));
            prop_assert_ne!(of(cycle, phase, leaf), of(cycle + 1, phase, leaf));
        }

        #[test]
        fn pointers_and_counts_never_reach_a_signature(pointer: u64, count: u32) {
            prop_assert_eq!(normalize(&format!("bad {pointer:#x} ({count})")), "bad _ (N)");
        }
    }
}
