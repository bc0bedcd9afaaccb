//! Removes preprocessor directives, and expands macros where that is shorter.

use super::super::edit::{Edit, halving};
use super::super::syntax::{Item, ItemKind, Syntax, Token, lex};
use super::substitution;

/// The directive's tokens after its `#`.
fn words(syntax: &Syntax, directive: &Item) -> Vec<Token> {
    lex(syntax.text(directive.span.start).trim_start_matches('#'))
}

pub fn directives(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    let mut alone = Vec::new();
    let mut open = Vec::<Vec<usize>>::new();
    for directive in syntax.of_kind(ItemKind::Directive) {
        let at = directive.span.start;
        let words = words(syntax, directive);
        let word = |index: usize| words.get(index).map_or("", |word| &*word.text);
        match word(0) {
            "if" | "ifdef" | "ifndef" => open.push(vec![at]),
            "elif" | "else" => open.last_mut().into_iter().for_each(|branches| branches.push(at)),
            "endif" => {
                let lines = [open.pop().unwrap_or_default(), vec![at]].concat();
                edits.push(Edit::delete(lines[0]..at + 1));
                edits.extend(
                    lines
                        .windows(2)
                        .map(|branch| Edit::keep(lines[0]..at + 1, branch[0] + 1..branch[1])),
                );
            }
            "define" if syntax.occurrences(word(1)).iter().any(|other| *other != at) => {
                edits.push(Edit::delete(at..at + 1))
            }
            _ => alone.push(Edit::delete(at..at + 1)),
        }
    }
    [halving(&alone), edits].concat()
}

pub fn expansion(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for directive in syntax.of_kind(ItemKind::Directive) {
        let words = words(syntax, directive);
        let definition = Syntax::of(&words);
        if definition.text(0) != "define" {
            continue;
        }
        let has_parameters = definition.opens(2, "(") && !words[2].is_spaced;
        let body =
            if has_parameters { definition.after(2) } else { 2.min(words.len()) }..words.len();
        let expand = |&at: &usize| {
            if !has_parameters {
                return Edit::replace(at..at + 1, definition.copy(body.clone()));
            }
            let pairs = definition.list(2).into_iter().zip(syntax.list(at + 1));
            let bound = pairs.map(|(name, value)| {
                substitution(
                    &definition,
                    body.clone(),
                    definition.text(name.start),
                    &syntax.copy(value),
                )
            });
            Edit::replace(
                at..syntax.after(at + 1),
                bound.collect::<Edit>().applied_to(&words, body.clone()),
            )
        };
        let is_use =
            |at: &&usize| syntax.is_name(**at) && (!has_parameters || syntax.opens(**at + 1, "("));
        let uses = syntax.occurrences(definition.text(1)).iter().filter(is_use);
        edits.push(uses.map(expand).collect::<Edit>().and(Edit::delete(directive.span.clone())));
    }
    edits
}
