//! Inlines aliases and constants, and removes their names.

use super::super::edit::Edit;
use super::super::syntax::{Item, ItemKind, Span, Syntax, Token, lex};
use super::as_operand;

/// The value of the item's only name.
fn value(syntax: &Syntax, item: &Item) -> Option<Span> {
    let (&[name], end) = (&item.names[..], item.span.end - 1) else { return None };
    let is_plain_typedef =
        syntax.text(item.span.start) == "typedef" && name + 1 == end && item.body.is_none();
    let value = if is_plain_typedef { item.span.start + 1..name } else { item.equals? + 1..end };
    (item.template.is_none() && !syntax.mentions(value.clone(), syntax.text(name))).then_some(value)
}

/// Replaces each use, with whatever qualifies it, and deletes all declarations of the name. So
/// `typename T::word` becomes the type at the end of the chain, in one step.
fn inline(syntax: &Syntax, item: &Item, value: &[Token]) -> Edit {
    let name = syntax.name_of(item).unwrap_or_default();
    let rewrite = |&at: &usize| match syntax
        .item_at(at)
        .filter(|other| other.names == [at] && other.kind == item.kind)
    {
        Some(declaration) => Edit::delete(declaration.span.clone()),
        None if item.is_local && [".", "->"].contains(&syntax.before(at)) => Edit::default(),
        // `unsigned long(x)` is no expression.
        None if item.kind == ItemKind::Alias
            && syntax.text(at + 1) == "("
            && value.len() > 1
            && !value.iter().any(Token::is_name) =>
        {
            Edit::replace(syntax.qualified(at), [lex("("), value.to_vec(), lex(")")].concat())
        }
        None => Edit::replace(syntax.qualified(at), value.to_vec()),
    };
    syntax
        .occurrences_in(name, syntax.reach(item))
        .iter()
        .filter(|at| syntax.is_name(**at))
        .map(rewrite)
        .collect()
}

fn is_constant(syntax: &Syntax, item: &Item) -> bool {
    item.kind == ItemKind::Variable
        && (item.span.start..item.names[0])
            .any(|at| ["const", "constexpr"].contains(&syntax.text(at)))
}

pub fn types_and_constants(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (item, value) in
        syntax.items.iter().filter_map(|item| Some((item, syntax.copy(value(syntax, item)?))))
    {
        if item.kind == ItemKind::Alias {
            edits.push(inline(syntax, item, &value));
            edits.push(inline(syntax, item, &lex("int")));
        } else if !item.is_local && is_constant(syntax, item) {
            edits.push(inline(syntax, item, &as_operand(value)));
        }
    }
    for record in syntax.of_kind(ItemKind::Record).filter(|record| record.names.len() > 1) {
        let Some(body) = record.body else { continue };
        let enumerators = syntax.list(body);
        let numbered = |&name: &usize| {
            let index = enumerators.iter().position(|enumerator| enumerator.start == name);
            let uses = syntax.occurrences(syntax.text(name)).iter();
            uses.map(move |at| {
                Edit::rewrite(
                    syntax.qualified(*at),
                    &index.map_or("int".into(), |index| index.to_string()),
                )
            })
        };
        edits.push(
            record
                .names
                .iter()
                .flat_map(numbered)
                .chain([Edit::delete(record.span.clone())])
                .collect(),
        );
    }
    edits
}

pub fn variables(syntax: &Syntax) -> Vec<Edit> {
    let inlined = |item| Some(inline(syntax, item, &as_operand(syntax.copy(value(syntax, item)?))));
    syntax.of_kind(ItemKind::Variable).rev().filter_map(inlined).collect()
}
