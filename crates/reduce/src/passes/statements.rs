//! Removes and flattens statements.

use super::super::edit::{Edit, runs};
use super::super::syntax::{Item, ItemKind, Span, Syntax, lex};

/// Each item that has statements, with those statements. Callers come before what they call, whose
/// statements may then never need testing.
fn blocks<'a>(syntax: &'a Syntax) -> Vec<(&'a Item, Vec<&'a Item>)> {
    let statements =
        |item| syntax.children(item).filter(|child| child.is_local).collect::<Vec<_>>();
    let mut blocks: Vec<_> = syntax
        .items
        .iter()
        .map(|item| (item, statements(item)))
        .filter(|(_, all)| !all.is_empty())
        .collect();
    let function_of = |item: &'a Item| {
        std::iter::successors(Some(item), |item| syntax.parent(item)).find(|item| !item.is_local)
    };
    blocks.sort_by_key(|(item, _)| {
        std::cmp::Reverse(function_of(item).map(|function| function.span.start))
    });
    blocks
}

/// The statements of an `if` or a loop are not a list: each must be there, if only as a `;`.
fn is_list(syntax: &Syntax, owner: &Item) -> bool {
    owner.kind != ItemKind::Control || syntax.text(owner.span.start) == "{"
}

pub fn runs_of_statements(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (owner, statements) in
        blocks(syntax).into_iter().filter(|(owner, _)| is_list(syntax, owner))
    {
        edits
            .extend(runs(statements.len()).map(|run| without_run(syntax, owner, &statements[run])));
    }
    edits
}

/// Deletes the statements, but for the declarations that those which stay depend on.
fn without_run(syntax: &Syntax, owner: &Item, run: &[&Item]) -> Edit {
    let mut deleted: Vec<Span> = Vec::new();
    for statement in run.iter().rev() {
        let later = statement.span.end..owner.span.end;
        let mut uses = statement
            .names
            .iter()
            .flat_map(|name| syntax.occurrences_in(syntax.text(*name), later.clone()));
        let is_deleted = |at: &usize| {
            deleted
                .get(deleted.partition_point(|span| span.start > *at))
                .is_some_and(|span| span.contains(at))
        };
        if uses.all(|at| is_deleted(at) || [".", "->"].contains(&syntax.before(*at))) {
            deleted.push(statement.span.clone());
        }
    }
    deleted.into_iter().map(Edit::delete).collect()
}

/// Replaces a statement by a part of it: a branch, a loop body, a condition or a lambda body.
pub fn unwrapping(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (owner, statements) in blocks(syntax).into_iter().filter(|(owner, _)| owner.is_local) {
        let whole = owner.span.clone();
        if is_list(syntax, owner) {
            edits.push(Edit::keep(
                whole,
                statements[0].span.start..statements[statements.len() - 1].span.end,
            ));
            continue;
        }
        let header = syntax.find(whole.clone(), "(");
        let clauses =
            header.map(|open| syntax.split(syntax.inside(open), &[";"])).unwrap_or_default();
        for branch in &statements {
            edits.push(Edit::keep(whole.clone(), branch.span.clone()));
            // A loop's body usually needs its variable.
            if let [variable, _, _] = &clauses[..] {
                edits.push(Edit::keep(
                    whole.start..branch.span.start,
                    variable.start..variable.end + 1,
                ));
            }
        }
        let as_statement = |clause: &Span| {
            Edit::delete(whole.start..clause.start).and(Edit::rewrite(clause.end..whole.end, ";"))
        };
        edits.extend(clauses.iter().map(as_statement));
        if let [_, otherwise] = &statements[..] {
            edits.push(Edit::delete(otherwise.span.start - 1..whole.end));
        }
    }
    edits
}

/// Removes the computation of a variable's value.
pub fn initializers(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for variable in
        syntax.of_kind(ItemKind::Variable).rev().filter(|variable| variable.names.len() == 1)
    {
        let span = variable.span.clone();
        let name = variable.names[0];
        let initializer = variable.equals.unwrap_or(name + 1)..span.end - 1;
        if initializer.is_empty() || syntax.text(initializer.start) == "[" {
            continue;
        }
        let plain_type = |at: usize| match syntax.text(at) {
            "const" | "constexpr" => Edit::delete(at..at + 1),
            "auto" => Edit::rewrite(at..at + 1, "int"),
            _ => Edit::default(),
        };
        let uninitialized =
            Edit::delete(initializer.clone()).and((span.start..name).map(plain_type).collect());
        edits.push(uninitialized.clone());

        // The optimizer sees through an uninitialized variable, but not through a kernel's argument.
        let mut enclosing = std::iter::successors(Some(variable), |item| syntax.parent(item));
        if let Some(open) =
            enclosing.find(|item| syntax.is_kernel(item)).and_then(|kernel| kernel.parameters)
        {
            let parameter = uninitialized.applied_to(syntax.tokens, span.start..initializer.start);
            let rest = if syntax.inside(open).is_empty() { "" } else { "," };
            edits.push(
                Edit::delete(span)
                    .and(Edit::replace(open..open + 1, [lex("("), parameter, lex(rest)].concat())),
            );
        }
    }
    edits
}
