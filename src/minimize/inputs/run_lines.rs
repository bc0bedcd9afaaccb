//! The `RUN:` lines of a test for LLVM's `lit`. They are parsed and never run.

use std::path::Path;

use super::invocation::Invocation;
use crate::minimize::command::Tool;

/// Each command of `llc` or `opt`, as if it read the test itself.
pub fn run_lines(text: &str, source: &Path, dir: &Path) -> Vec<Invocation> {
    let lines = text
        .split(['\r', '\n'])
        .filter_map(|line| line.trim_start_matches([';', ' ', '\t']).strip_prefix("RUN:"));
    let joined = Vec::from_iter(lines.map(str::trim_end)).join("\n").replace("\\\n", " ");
    let invocation = |line: &str| {
        let words = shlex::split(&line.replace("<%s", "%s"))?;
        // `not --crash` and `env` may come first.
        let (at, tool) =
            words.iter().enumerate().find_map(|(at, word)| Some((at, Tool::named(word)?)))?;
        let (mut arguments, mut rest) = (Vec::new(), words[at + 1..].iter());
        while let Some(word) = rest.next() {
            match word.trim_start_matches(['1', '2', '&']) {
                ">" | ">>" => _ = rest.next(),
                redirection if redirection.starts_with(['<', '>']) => {}
                _ => arguments.push(word.clone()),
            }
        }
        let mut invocation =
            Invocation::of_tool(tool, &arguments, dir, |word| word.starts_with('%')).harmless();
        // lit would have put a temporary file in its place.
        invocation.flags.retain(|flag| !flag[0].contains('%'));
        Some(Invocation { source: source.into(), ..invocation })
    };
    joined.split(['\n', '|']).filter_map(invocation).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TEST: &str = "; RUN: not --crash llc -mtriple=amdgcn \\\r\n; RUN:   -mcpu gfx90a < %s 2>&1 -o - | FileCheck %s\n\
        ;RUN: opt -S -passes='loop(licm)' -load-pass-plugin=a.so -pass-remarks-output=%t %s > %t.ll\n; RUN: llc %t.ll\n; RUN: rm %s\n";

    fn commands(text: &str) -> Vec<String> {
        let found = run_lines(text, "k.ll".as_ref(), ".".as_ref());
        found.iter().map(|it| format!("{} {}", it.tool, it.flags.concat().join(" "))).collect()
    }

    #[test]
    fn only_the_options_of_llc_and_opt_are_taken() {
        assert_eq!(
            commands(TEST),
            ["llc -mtriple=amdgcn -mcpu=gfx90a", "opt -S -passes=loop(licm)", "llc "]
        );
        assert_eq!(commands(&TEST.replace('\n', "\r")), commands(TEST));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damage_brings_in_no_plugin(at in 0..TEST.len(), noise in "[ '\"|<>\\\\\n]{0,3}") {
            let damaged = [&TEST[..at], &noise, &TEST[at..]].concat();
            prop_assert!(!commands(&damaged).concat().contains("-load-pass-plugin"));
        }
    }
}
