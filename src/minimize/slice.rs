//! Cuts the system's headers down to the declarations that the user's code reaches.

use std::collections::HashSet;

use super::isolate::text_of;
use super::oracle::Oracle;
use super::reduce::Edit;
use super::reduce::syntax::{Item, ItemKind, Liveness, Reach, Syntax, Token, lex};
use super::setup::{Depth, Setup};
use crate::job::log;

/// The pragmas of system headers that change what code means.
const MEANINGFUL_PRAGMAS: [&str; 3] = ["force_cuda_host_device", "pack", "OPENCL"];
const MOST_REPAIRS: usize = 6;

/// How much of the user's code to keep.
#[derive(Clone, Copy)]
pub enum Extent {
    /// The kernels and what they use. Host code reaches far into the standard library.
    Kernels,
    All,
}

/// Going by names misses some needs, such as a lookup by argument. The compiler's errors name those.
pub fn slice(oracle: &Oracle, setup: &Setup, syntax: &Syntax, extent: Extent) -> Vec<Token> {
    let mut missed = HashSet::new();
    let mut tokens = reached(syntax, extent, &missed);
    for _ in 0..MOST_REPAIRS {
        let Some(run) = oracle.run(&setup.at(Depth::Syntax), &text_of(&tokens)) else { break };
        let (said, known) = (log::last_diagnostics(&run.log), missed.len());
        let quoted = said
            .lines()
            .filter(|line| line.contains(" error: "))
            .flat_map(|line| line.split('\'').skip(1).step_by(2));
        missed
            .extend(quoted.flat_map(lex).filter(Token::is_name).map(|name| name.text.to_string()));
        if missed.len() == known {
            break;
        }
        tokens = reached(syntax, extent, &missed);
    }
    tokens
}

fn reached(syntax: &Syntax, extent: Extent, missed: &HashSet<String>) -> Vec<Token> {
    let is_root = |item: &Item| {
        let first = &syntax.tokens[item.span.start];
        let is_nested =
            syntax.parent(item).is_some_and(|parent| parent.kind != ItemKind::Namespace);
        let is_pragma = item.kind == ItemKind::Directive
            && MEANINGFUL_PRAGMAS.iter().any(|word| first.text.contains(word));
        let is_wanted = match extent {
            _ if first.is_system => false,
            Extent::Kernels => {
                syntax.is_kernel(item) || (item.names.is_empty() && item.kind != ItemKind::Function)
            }
            Extent::All => true,
        };
        let operands = item
            .parameters
            .filter(|_| item.names.is_empty())
            .into_iter()
            .flat_map(|open| syntax.inside(open));
        let is_missed =
            item.names.iter().copied().chain(operands).any(|at| missed.contains(syntax.text(at)));
        is_nested || is_pragma || is_wanted || is_missed
    };
    let unneeded: Edit = Liveness::unneeded(syntax, Reach::Globals, &is_root)
        .into_iter()
        .map(Edit::delete)
        .collect();
    unneeded.applied_to(syntax.tokens, 0..syntax.tokens.len())
}
