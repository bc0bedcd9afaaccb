//! Turns templates into plain code.

use super::super::edit::Edit;
use super::super::syntax::{Item, ItemKind, Syntax, Token, is_builtin_type};
use super::{substitution, without_element};

/// How many types to try for a parameter that is deduced.
const MAX_GUESSES: usize = 5;

/// The `<` of each `name<...>`.
fn argument_lists(syntax: &Syntax, name: &str) -> Vec<usize> {
    syntax
        .occurrences(name)
        .iter()
        .map(|at| at + 1)
        .filter(|open| syntax.opens(*open, "<"))
        .collect()
}

fn templates_named<'a>(syntax: &'a Syntax, name: &'a str) -> impl Iterator<Item = &'a Item> {
    let declaration = |at: &usize| {
        syntax.item_at(*at).filter(|item| item.template.is_some() && item.names.first() == Some(at))
    };
    syntax.occurrences(name).iter().filter_map(declaration)
}

fn without_header(syntax: &Syntax, open: usize) -> Edit {
    Edit::delete(open - 1..syntax.after(open))
}

/// Makes one specialization the only definition.
pub fn specializations(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for item in &syntax.items {
        let (Some(open), Some(name)) = (item.template, syntax.name_of(item)) else { continue };
        if syntax.inside(open).is_empty() {
            let others = templates_named(syntax, name)
                .filter(|other| other.span != item.span)
                .map(|other| Edit::delete(other.span.clone()));
            let arguments = argument_lists(syntax, name)
                .into_iter()
                .map(|open| Edit::delete(syntax.group(open)));
            edits.push(others.chain(arguments).chain([without_header(syntax, open)]).collect());
        }
    }
    edits
}

/// Substitutes one value for a parameter, and removes the argument from every use.
pub fn parameters(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for item in syntax.items.iter().rev() {
        let Some(open) = item.template else { continue };
        let uses = argument_lists(syntax, syntax.name_of(item).unwrap_or_default());
        let parameters = syntax.list(open);
        for (index, parameter) in parameters.iter().enumerate().rev() {
            let remove = |list: usize| match syntax.list(list).len() {
                length if length <= 1 && index == 0 && parameters.len() == 1 => {
                    Edit::delete(syntax.group(list))
                }
                _ => without_element(syntax, list, index),
            };
            let header = if parameters.len() == 1 {
                without_header(syntax, open)
            } else {
                without_element(syntax, open, index)
            };
            let removal = uses.iter().map(|list| remove(*list)).collect::<Edit>().and(header);
            let scope = parameter.end..item.span.end;
            match syntax
                .parameter_name(parameter.clone())
                .map(|at| syntax.text(at))
                .filter(|name| syntax.mentions(scope.clone(), name))
            {
                None => edits.push(removal),
                Some(name) => {
                    let with = |value: Vec<Token>| {
                        removal.clone().and(substitution(syntax, scope.clone(), name, &value))
                    };
                    edits.extend(values(syntax, item, &uses, index).into_iter().map(with));
                }
            }
        }
    }
    edits
}

/// The arguments that the parameter is given; or if it is deduced, the source's types as guesses.
fn values(syntax: &Syntax, item: &Item, uses: &[usize], index: usize) -> Vec<Vec<Token>> {
    let parameter =
        item.template.map(|open| syntax.list(open).swap_remove(index)).unwrap_or_default();
    let given = uses
        .iter()
        .filter(|open| !item.span.contains(open))
        .filter_map(|open| syntax.list(*open).into_iter().nth(index));
    let default = syntax.find(parameter.clone(), "=").map(|equals| equals + 1..parameter.end);
    let mut spans: Vec<_> = given.chain(default).collect();
    if spans.is_empty() {
        let is_scalar = |at: &usize| {
            is_builtin_type(syntax.text(*at)) && !["void", "auto"].contains(&syntax.text(*at))
        };
        let records = syntax
            .of_kind(ItemKind::Record)
            .filter(|record| record.template.is_none() && record.span.end <= item.span.start);
        let guesses = (0..syntax.tokens.len())
            .rev()
            .filter(is_scalar)
            .chain(records.filter_map(|record| record.names.first().copied()));
        spans.extend(guesses.map(|at| at..at + 1));
    }
    let mut seen = std::collections::HashSet::new();
    let is_new = |span: &std::ops::Range<usize>| {
        seen.insert(span.clone().map(|at| syntax.text(at)).collect::<Vec<_>>())
    };
    spans.into_iter().filter(is_new).take(MAX_GUESSES).map(|span| syntax.copy(span)).collect()
}
