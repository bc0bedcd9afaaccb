//! Token-level edits that ignore the code's meaning.

use std::collections::BTreeMap;

use super::super::edit::{Edit, halving};
use super::super::syntax::{Item, Span, Syntax, TokenKind, is_builtin_type, is_specifier};

/// Removes every `const`, every `inline`, every attribute of one kind and so on, a kind at a time.
pub fn specifiers(syntax: &Syntax) -> Vec<Edit> {
    let mut kinds: BTreeMap<&str, Vec<Edit>> = BTreeMap::new();
    for at in 0..syntax.tokens.len() {
        let (kind, span) = match syntax.text(at) {
            "extern" if syntax.text(at + 1).starts_with('"') && syntax.text(at + 2) != "{" => {
                ("linkage", at..at + 2)
            }
            "extern" if syntax.text(at + 1).starts_with('"') => continue,
            "typename"
                if !syntax.tokens[at..]
                    .iter()
                    .take(4)
                    .any(|it| ["::", "<"].contains(&&*it.text)) =>
            {
                continue;
            }
            "__attribute__" => (syntax.text(at + 3), at..syntax.after(at + 1)),
            word if is_specifier(word) && syntax.text(at + 1) != "(" => (word, at..at + 1),
            _ => continue,
        };
        kinds
            .entry(kind)
            .or_default()
            .push(Edit::delete(span.start..span.end.min(syntax.tokens.len())));
    }
    // Without these, the device compiler would not look at the code at all.
    kinds.retain(|kind, _| !["device", "global"].contains(kind));
    let opened_up = syntax
        .items
        .iter()
        .filter(|item| item.body.is_some() && syntax.text(head(syntax, item)) == "class");
    let as_structs = opened_up.map(|class| {
        let labels =
            syntax.children(class).filter(|member| syntax.text(member.span.start + 1) == ":");
        labels
            .map(|label| Edit::delete(label.span.clone()))
            .collect::<Edit>()
            .and(Edit::rewrite(head(syntax, class)..head(syntax, class) + 1, "struct"))
    });
    halving(&kinds.into_values().map(Edit::from_iter).chain(as_structs).collect::<Vec<_>>())
}

fn head(syntax: &Syntax, item: &Item) -> usize {
    item.template.map_or(item.span.start, |open| syntax.after(open))
}

/// Removes a bracketed group, its contents, or only its brackets.
pub fn brackets(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    let mut at = 0;
    while at < syntax.tokens.len() {
        if syntax.text(at) == "__attribute__" {
            let end = syntax.after(at + 1).min(syntax.tokens.len());
            edits.push(Edit::delete(at..end));
            at = end;
            continue;
        }
        let is_structure = syntax
            .item_at(at)
            .is_some_and(|item| [item.parameters, item.body, item.template].contains(&Some(at)));
        if syntax.partner(at) > at && !is_structure {
            let group = syntax.group(at);
            let inside = syntax.inside(at);
            edits.extend([
                Edit::delete(group.clone()),
                Edit::delete(inside.clone()),
                Edit::keep(group, inside),
            ]);
        }
        at += 1;
    }
    edits
}

/// Removes one, two or three tokens or groups in a row, and makes types `int`.
pub fn short_runs(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    let mut attribute_end = 0;
    for start in 0..syntax.tokens.len() {
        if syntax.text(start) == "__attribute__" {
            attribute_end = syntax.after(start + 1);
        }
        let atoms = syntax.atoms(start..syntax.tokens.len()).take(3);
        for last in atoms.take_while(|at| {
            start >= attribute_end && syntax.partner(*at) >= *at && syntax.text(*at) != "{"
        }) {
            let run = start..syntax.after(last);
            if could_join(syntax, &run) {
                edits.push(Edit::delete(run));
            }
        }
        let is_type = is_builtin_type(syntax.text(start))
            || (syntax.is_name(start) && syntax.is_name(start + 1));
        if is_type && syntax.text(start) != "void" {
            edits.push(Edit::rewrite(start..start + 1, "int"));
        }
    }
    edits
}

/// Whether the tokens on either side of the run can ever be adjacent.
fn could_join(syntax: &Syntax, run: &Span) -> bool {
    let kind = |at: usize| syntax.tokens.get(at).map(|token| token.kind);
    let left = syntax.before(run.start);
    let right = syntax.text(run.end);
    let awaits_operand = kind(run.start.wrapping_sub(1)) == Some(TokenKind::Punctuator)
        && ![")", "]", "}", "{", "(", "[", ">", ";", ":", "*", "&", "++", "--", "..."]
            .contains(&left);
    let starts_statement = ["", ";", "{", "}"].contains(&left);
    let needs_left = kind(run.end) == Some(TokenKind::Punctuator)
        && !["(", "[", "{", "*", "&", "-", "!", "~", "::", ";", "}"].contains(&right);
    let loses_semicolon = syntax.before(run.end) == ";" && !starts_statement;
    !(loses_semicolon
        || (awaits_operand && (needs_left || right == ";"))
        || (starts_statement && needs_left))
}
