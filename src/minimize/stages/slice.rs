//! Cuts the system's headers down to the declarations that the user's code reaches.

use std::collections::HashSet;

use reduce::passes::headers::{Extent, unreached};
use reduce::syntax::{Item, ItemKind, Syntax, Token, lex};

use crate::clang::log;
use crate::minimize::oracle::Oracle;
use crate::minimize::setup::{Depth, Setup, text_of};

const MAX_REPAIRS: usize = 8;

/// Name-based slicing misses some uses, such as argument-dependent lookup. Compiler errors name
/// those.
pub fn slice(oracle: &Oracle, setup: &Setup, syntax: &Syntax, extent: Extent) -> Vec<Token> {
    repaired(oracle, setup, |missed| reached(syntax, extent, missed))
}

/// Calls `cut` again with the names that errors mention, for as long as there are new ones.
pub fn repaired(
    oracle: &Oracle,
    setup: &Setup,
    cut: impl Fn(&HashSet<String>) -> Vec<Token>,
) -> Vec<Token> {
    let setup =
        setup.at(Depth::Syntax).with_option("-ferror-limit=200").with_option("-fno-spell-checking");
    let mut missed = HashSet::new();
    let mut tokens = cut(&missed);
    for _ in 0..MAX_REPAIRS {
        let Some(run) = oracle.run(&setup, &text_of(&tokens)) else { break };
        let said = log::last_diagnostics(&run.log);
        let known = missed.len();
        let quoted = said
            .lines()
            .filter(|line| line.contains(" error: "))
            .flat_map(|line| line.split('\'').skip(1).step_by(2));
        missed
            .extend(quoted.flat_map(lex).filter(Token::is_name).map(|name| name.text.to_string()));
        if missed.len() == known {
            break;
        }
        tokens = cut(&missed);
    }
    tokens
}

pub fn reached(syntax: &Syntax, extent: Extent, missed: &HashSet<String>) -> Vec<Token> {
    let is_missed = |item: &&Item| {
        let operator = item.parameters.filter(|_| item.names.is_empty());
        let operands = operator.into_iter().flat_map(|open| syntax.inside(open));
        let mut names = item.names.iter().copied().chain(operands);
        item.kind != ItemKind::Namespace && names.any(|at| missed.contains(syntax.text(at)))
    };
    // Marking them as the user's also protects them from later slicing.
    let mut tokens = syntax.tokens.to_vec();
    for item in syntax.items.iter().filter(is_missed) {
        tokens[item.span.end - 1].is_system = false;
    }
    unreached(&Syntax::of(&tokens), extent).applied_to(&tokens, 0..tokens.len())
}
