//! Passes look at the syntax and propose edits, the most promising first. They test nothing.

mod aliases;
mod calls;
mod declarations;
mod expressions;
pub mod headers;
pub mod instantiations;
mod lines;
mod lists;
mod macros;
mod records;
pub mod roots;
mod statements;
mod templates;
mod tokens;

use super::edit::Edit;
use super::syntax::{Span, Syntax, Token, TokenKind, lex};

pub type Pass = fn(&Syntax) -> Vec<Edit>;

/// Coarse before fine, and those that seldom fail before those that often do.
pub const FOR_SOURCE: &[Pass] = &[
    headers::slicing,
    declarations::unneeded,
    declarations::all_kernels_but_one,
    macros::directives,
    statements::runs_of_statements,
    statements::unwrapping,
    calls::launches,
    declarations::namespaces,
    tokens::specifiers,
    declarations::one_by_one,
    aliases::types_and_constants,
    templates::specializations,
    templates::parameters,
    calls::function_as_kernel,
    statements::initializers,
    expressions::operands,
    lists::parameters,
    calls::inlining,
    records::unwrapping,
    declarations::bodies,
    aliases::variables,
    macros::expansion,
    expressions::leaves,
    lists::elements,
    tokens::brackets,
    tokens::short_runs,
];

pub const FOR_LINES: &[Pass] = &[lines::blocks, lines::runs_of_lines];

/// While the system headers are this large, every test is slow and the user's code keeps most of
/// them alive. So the user's code is reduced first.
const MANY_SYSTEM_TOKENS: usize = 200;
const LARGE_EDIT: usize = 300;

/// The first of the passes that has anything new to propose, and its edits.
pub fn first_to_propose(
    passes: &[Pass],
    tokens: &[Token],
    prefers_users_code: bool,
    is_new: impl Fn(&Edit) -> bool,
    must_stop: impl Fn() -> bool,
) -> Option<(usize, Vec<Edit>)> {
    let syntax = Syntax::of(tokens);
    let first = |is_wanted: &dyn Fn(usize, &Edit) -> bool| {
        passes.iter().take_while(|_| !must_stop()).enumerate().find_map(|(index, pass)| {
            let mut edits = pass(&syntax);
            edits.retain(|edit| {
                !must_stop()
                    && is_wanted(index, edit)
                    && is_new(edit)
                    && is_simpler(edit, tokens)
                    && !orphans_a_name(edit, &syntax)
            });
            (!edits.is_empty()).then_some((index, edits))
        })
    };
    let is_users_or_a_slice =
        |pass, edit: &Edit| pass == 0 || edit.spans().any(|span| !tokens[span.end - 1].is_system);
    let is_header_heavy = prefers_users_code
        && tokens.iter().filter(|token| token.is_system).count() > MANY_SYSTEM_TOKENS;
    is_header_heavy.then(|| first(&is_users_or_a_slice)).flatten().or_else(|| first(&|_, _| true))
}

/// Every accepted edit lowers this weight, which guarantees termination.
fn is_simpler(edit: &Edit, tokens: &[Token]) -> bool {
    let weight = |token: &Token| match token.kind {
        TokenKind::Line => 100 + 40 * token.text.len(),
        // Trading a name for a constant or a plain type may free its declaration.
        TokenKind::Name => 130,
        _ => 100 + token.text.len().min(25),
    };
    let removed = edit.spans().flat_map(|span| &tokens[span.clone()]);
    edit.inserted().map(weight).sum::<usize>() < removed.map(weight).sum()
}

/// Whether the edit takes away a name's first declaration, and leaves a use before any other.
fn orphans_a_name(edit: &Edit, syntax: &Syntax) -> bool {
    let is_orphaned = |at: usize| {
        let occurrences = syntax.occurrences(syntax.text(at));
        occurrences.first() == Some(&at)
            && occurrences.iter().find(|other| !edit.removes(**other)).is_some_and(|next| {
                let declares = syntax.item_at(*next).is_some_and(|item| item.names.contains(next));
                !declares
                    && !syntax.could_declare(*next)
                    && ![".", "->", "::", "("].contains(&syntax.before(*next))
            })
    };
    // A large edit always contains some wrong guess, and is worth testing anyway.
    edit.inserted().next().is_none()
        && edit.spans().map(Span::len).sum::<usize>() < LARGE_EDIT
        && edit.spans().flat_map(Span::clone).any(|at| syntax.could_declare(at) && is_orphaned(at))
}

/// Replaces each use of `name` in the span that is not a member of something else.
fn substitution(syntax: &Syntax, span: Span, name: &str, value: &[Token]) -> Edit {
    let uses = syntax
        .occurrences_in(name, span)
        .iter()
        .filter(|at| syntax.is_name(**at) && ![".", "->", "::"].contains(&syntax.before(**at)));
    uses.map(|at| Edit::replace(*at..at + 1, value.to_vec())).collect()
}

/// Adds parentheses unless they are unnecessary.
fn as_operand(mut tokens: Vec<Token>) -> Vec<Token> {
    let syntax = Syntax::of(&tokens);
    let binds_tightly = |at: usize| {
        tokens[at].kind != TokenKind::Punctuator
            || syntax.partner(at) > at
            || [".", "->", "::"].contains(&syntax.text(at))
    };
    let is_cast = syntax.opens(0, "(") && syntax.after(0) < tokens.len();
    if is_cast || !syntax.atoms(0..tokens.len()).all(binds_tightly) {
        tokens = [lex("("), tokens, lex(")")].concat();
    }
    tokens
}

fn separated(pieces: Vec<Vec<Token>>, separator: &str) -> Vec<Token> {
    pieces.join(&lex(separator)[..])
}

/// Deletes one element of the list that opens here, with a comma.
fn without_element(syntax: &Syntax, open: usize, index: usize) -> Edit {
    let list = syntax.list(open);
    match (list.get(index), list.get(index + 1)) {
        (Some(element), Some(next)) => Edit::delete(element.start..next.start),
        (Some(element), None) => Edit::delete(element.start - usize::from(index > 0)..element.end),
        _ => Edit::default(),
    }
}

#[cfg(test)]
mod tests;

/// Panics unless the first `most` edits of the passes lie within the text, and apply as they say.
#[cfg(any(test, feature = "fuzzing"))]
pub fn check_edits(text: &str, most: usize) {
    let tokens = lex(text);
    let syntax = Syntax::of(&tokens);
    for edit in FOR_SOURCE.iter().flat_map(|pass| pass(&syntax)).take(most) {
        assert!(edit.spans().all(|span| span.start < span.end && span.end <= tokens.len()));
        let removed: usize = edit.spans().map(Span::len).sum();
        let edited = edit.applied_to(&tokens, 0..tokens.len());
        assert_eq!(edited.len() + removed, tokens.len() + edit.inserted().count());
    }
}
