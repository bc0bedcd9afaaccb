//! Removes whole declarations.

use super::super::edit::{Edit, halving, runs};
use super::super::syntax::{Item, ItemKind, Liveness, Reach, Span, Syntax};

fn is_member(syntax: &Syntax, item: &Item) -> bool {
    !item.is_local && syntax.parent(item).is_some_and(|parent| parent.kind != ItemKind::Namespace)
}

/// Declarations that have an effect even if nothing refers to them.
fn acts_by_itself(syntax: &Syntax, item: &Item) -> bool {
    let is_instantiation = syntax.text(item.span.start) == "template" && item.template.is_none();
    let is_special_member = is_member(syntax, item)
        && (item.names.is_empty()
            || syntax
                .parent(item)
                .is_some_and(|record| syntax.name_of(record) == syntax.name_of(item)));
    matches!(item.kind, ItemKind::Other | ItemKind::Control | ItemKind::Directive)
        || is_instantiation
        || is_special_member
}

fn is_entry(syntax: &Syntax, item: &Item) -> bool {
    let is_host_function =
        || item.kind == ItemKind::Function && item.span.clone().any(|at| syntax.text(at) == "<<<");
    (syntax.is_kernel(item) && item.template.is_none())
        || (!item.is_local && (is_host_function() || syntax.is_marked_used(item)))
}

/// Deletes all that the entries do not need. Fields stay, since initializers fill them by position,
/// and so do locals, whose initializers may be the cause.
fn sweep(syntax: &Syntax, is_entry: &dyn Fn(&Item) -> bool, keeps_members: bool) -> Vec<Edit> {
    let is_root = |item: &Item| {
        let is_field =
            is_member(syntax, item) && (keeps_members || item.kind == ItemKind::Variable);
        is_entry(item)
            || acts_by_itself(syntax, item)
            || is_field
            || (item.is_local && item.kind == ItemKind::Variable)
    };
    Liveness::unneeded(syntax, Reach::SystemNamespaces, &is_root)
        .into_iter()
        .map(Edit::delete)
        .collect()
}

pub fn unneeded(syntax: &Syntax) -> Vec<Edit> {
    let is_entry = |item: &Item| is_entry(syntax, item);
    let whole_types = sweep(syntax, &is_entry, true).into_iter().collect();
    let mut edits = halving(&sweep(syntax, &is_entry, false));
    edits.insert(edits.len().min(1), whole_types);
    edits
}

/// Keeps a run of the kernels, with what they need.
pub fn all_kernels_but_one(syntax: &Syntax) -> Vec<Edit> {
    let entries: Vec<usize> = syntax
        .items
        .iter()
        .filter(|item| is_entry(syntax, item))
        .map(|item| item.span.start)
        .collect();
    // Each costs a sweep, and few kernels are left once the first have been tested.
    let keeping = |run: Span| {
        sweep(syntax, &|item| entries[run.clone()].contains(&item.span.start), false)
            .into_iter()
            .collect()
    };
    runs(entries.len()).skip(1).take(14).map(keeping).collect()
}

/// Overloads, specializations, fields, and anything else that a name-based sweep must keep.
pub fn one_by_one(syntax: &Syntax) -> Vec<Edit> {
    let is_replaceable = |item: &Item| {
        item.names.iter().all(|name| {
            let mut others = syntax
                .occurrences(syntax.text(*name))
                .iter()
                .filter(|at| !item.span.contains(at))
                .peekable();
            others.peek().is_none() || others.any(|at| syntax.could_declare(*at))
        })
    };
    let items =
        syntax.items.iter().rev().filter(|item| {
            !item.is_local && item.kind != ItemKind::Directive && is_replaceable(item)
        });
    items.map(|item| Edit::delete(item.span.clone())).collect()
}

/// Leaves functions declared but not defined, or empty.
pub fn bodies(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for function in
        syntax.of_kind(ItemKind::Function).rev().filter(|function| !syntax.is_kernel(function))
    {
        let (Some(parameters), Some(body)) = (function.parameters, function.body) else { continue };
        let initializers = syntax.find(syntax.after(parameters)..body, ":");
        edits.push(Edit::rewrite(initializers.unwrap_or(body)..function.span.end, ";"));
        edits.extend(initializers.map(|colon| Edit::delete(colon..body)));
    }
    edits
}

/// Moves a namespace's contents out of it, and takes its name off every use.
pub fn namespaces(syntax: &Syntax) -> Vec<Edit> {
    let dissolve = |namespace: &Item| {
        let name = syntax.name_of(namespace);
        let is_same = |other: &&Item| {
            other.span == namespace.span || (name.is_some() && syntax.name_of(other) == name)
        };
        let blocks = syntax.of_kind(ItemKind::Namespace).filter(is_same);
        let unwrapped = blocks
            .filter_map(|block| Some(Edit::keep(block.span.clone(), syntax.inside(block.body?))));
        let uses =
            syntax.occurrences(name.unwrap_or_default()).iter().filter_map(|&at| {
                match syntax.text(at + 1) {
                    "::" => Some(Edit::delete(at..at + 2)),
                    ";" => Some(Edit::delete(syntax.item_at(at)?.span.clone())),
                    _ => None,
                }
            });
        unwrapped.chain(uses).collect()
    };
    let mut seen = std::collections::HashSet::new();
    let is_first =
        |namespace: &&Item| syntax.name_of(namespace).is_none_or(|name| seen.insert(name));
    halving(&syntax.of_kind(ItemKind::Namespace).filter(is_first).map(dissolve).collect::<Vec<_>>())
}
