//! Reads the traces of LLVM's two pass managers.

use serde::{Deserialize, Serialize};

use crate::clang::log;
use crate::job::Outcome;
use crate::sandbox::Run;

/// For the back end's pass manager, and for the optimizer's.
pub const OPTIONS: &str = "-mllvm -debug-pass=Executions -Xclang -fdebug-pass-manager";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunningPass {
    pub name: String,
    /// Its symbol. A pass over the whole module has none.
    pub function: Option<String>,
}

impl RunningPass {
    pub fn at_failure(run: &Run) -> Option<Self> {
        let said = log::last_diagnostics(&run.log);
        let is_error = |line: &&str| line.starts_with("error: ") || line.contains(": error: ");
        match run.outcome {
            Outcome::Ok => None,
            // The compiler goes on after an error.
            Outcome::Error(_) => Self::after(said.lines().take_while(|line| !is_error(line))),
            Outcome::Crashed(_) => Self::after(said.lines()),
        }
    }

    fn after<'a>(lines: impl Iterator<Item = &'a str>) -> Option<Self> {
        let (mut pass, mut function) = (None, None);
        for line in lines {
            if let Some((name, unit)) =
                line.split_once("Executing Pass '").and_then(|(_, rest)| rest.split_once("' on "))
            {
                pass = Some(name);
                match unit.trim_end_matches("'...").split_once(" '") {
                    Some(("Loop" | "Region", _)) => {}
                    Some(("Function" | "Call Graph Nodes", name)) => function = Some(name),
                    _ => function = None,
                }
            } else if let Some((name, unit)) = line
                .trim_start()
                .strip_prefix("Running pass: ")
                .and_then(|rest| rest.split_once(" on "))
            {
                pass = Some(name);
                // A call graph's component is a list in parentheses.
                let first = unit.trim_start_matches('(').split([' ', ',', ')']).next();
                if unit == "[module]" {
                    function = None;
                } else if !is_loop(unit) {
                    function = first;
                }
            } else if ["Freeing Pass '", "Made Modification '", "Pass Arguments: "]
                .iter()
                .any(|it| line.contains(it))
            {
                // That pass has returned. Global variables are emitted outside any pass.
                pass = None;
            }
        }
        Some(Self {
            name: pass?.into(),
            function: function.filter(|it| !it.is_empty()).map(String::from),
        })
    }
}

/// Passes over a function give its size, and those over a loop do not.
fn is_loop(unit: &str) -> bool {
    !["instruction)", "instructions)", "node)", "nodes)"].iter().any(|end| unit.ends_with(end))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_last_pass_that_began_and_has_not_returned_is_named() {
        let back_end =
            "[2026-01-01 00:00:00.1] 0x1   Executing Pass 'Sink it' on Function 'k'...\n";
        let optimizer =
            "Running pass: GVNPass on _Z1fv (2 instructions)\nRunning analysis: AA on g\n";
        for (trace, expected) in [
            (format!("{optimizer}{back_end}LLVM ERROR: no"), Some(("Sink it", Some("k")))),
            (
                format!("{back_end}[] 0x1 Executing Pass 'LSR' on Loop 'for.body'..."),
                Some(("LSR", Some("k"))),
            ),
            (format!("{back_end}[] 0x1  Freeing Pass 'Sink it' on Function 'k'..."), None),
            (optimizer.into(), Some(("GVNPass", Some("_Z1fv")))),
            (
                format!("{optimizer}Running pass: LICMPass on loop %a in function _Z1fv"),
                Some(("LICMPass", Some("_Z1fv"))),
            ),
            (
                format!("{optimizer}Running pass: InlinerPass on (a, b) (2 nodes)"),
                Some(("InlinerPass", Some("a"))),
            ),
            (
                format!("{optimizer}Running pass: IPSCCPPass on [module]"),
                Some(("IPSCCPPass", None)),
            ),
            (format!("{optimizer}Pass Arguments:  -tti"), None),
        ] {
            let pass = RunningPass::after(trace.lines());
            assert_eq!(
                pass.as_ref().map(|it| (&*it.name, it.function.as_deref())),
                expected,
                "{trace}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_came_before_does_not_matter(noise in "(Executing Pass '|' on |Running pass: |\\PC|\n)*") {
            let pass = RunningPass::after(noise.lines().chain(["Running pass: A on f (1 instruction)"]));
            prop_assert_eq!(pass, Some(RunningPass { name: "A".into(), function: Some("f".into()) }));
        }
    }
}
