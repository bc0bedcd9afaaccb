//! Shortens comma-separated lists.

use super::super::edit::{Edit, halving};
use super::super::syntax::{Item, ItemKind, Syntax, lex};
use super::without_element;

/// Removes a parameter from a function, and its argument from every call. One that is still in use
/// becomes a local variable.
pub fn parameters(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for function in syntax.of_kind(ItemKind::Function).rev() {
        let Some(own) = function.parameters else { continue };
        let parameters = syntax.list(own);
        let lists = argument_lists(syntax, function, own);
        let without = |index| {
            lists.iter().map(|open| without_element(syntax, *open, index)).collect::<Edit>()
        };
        let is_used = |index: usize| {
            let name = syntax.parameter_name(parameters[index].clone());
            name.is_some_and(|name| syntax.mentions(name + 1..function.span.end, syntax.text(name)))
        };
        if parameters.len() > 1 && !(0..parameters.len()).any(is_used) {
            edits.push(lists.iter().map(|open| Edit::delete(syntax.inside(*open))).collect());
        }
        for (index, parameter) in parameters.iter().enumerate().rev() {
            if !is_used(index) {
                edits.push(without(index));
            } else if let Some(body) = function.body {
                let mut local = syntax.copy(parameter.clone());
                local.retain(|token| !["&", "&&", "const"].contains(&&*token.text));
                edits.push(
                    without(index)
                        .and(Edit::replace(body..body + 1, [lex("{"), local, lex(";")].concat())),
                );
            }
        }
    }
    edits
}

/// The opening bracket of the function's own parameters, and of each call with as many arguments.
fn argument_lists(syntax: &Syntax, function: &Item, own: usize) -> Vec<usize> {
    // Constructors and call operators are called through the name of their type or of its
    // variables.
    let record = syntax.parent(function).and_then(|record| syntax.name_of(record));
    let name = syntax.name_of(function).or(record).unwrap_or_default();
    let past_arguments =
        |at: usize| if syntax.opens(at + 1, "<") { syntax.after(at + 1) } else { at + 1 };
    let mut opens = Vec::new();
    for next in syntax.occurrences(name).iter().map(|at| past_arguments(*at)) {
        if Some(name) == record && syntax.is_name(next) {
            opens.extend(syntax.occurrences(syntax.text(next)).iter().map(|at| at + 1));
        }
        let launch_end = (syntax.text(next) == "<<<").then(|| {
            (next..syntax.tokens.len())
                .find(|at| syntax.text(*at) == "(" && syntax.before(*at) == ">")
        });
        opens.push(launch_end.flatten().unwrap_or(next));
    }
    let count = syntax.list(own).len();
    opens.retain(|open| {
        (syntax.opens(*open, "(") || syntax.opens(*open, "{")) && syntax.list(*open).len() == count
    });
    opens.push(own);
    opens
}

/// Removes elements from any list: initializers, captures, enumerators, declarators.
pub fn elements(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for open in (0..syntax.tokens.len()).rev().filter(|at| syntax.partner(*at) > *at) {
        let list = syntax.list(open);
        if list.len() > 1 && syntax.find(syntax.inside(open), ";").is_none() {
            edits.extend(halving(
                &list
                    .windows(2)
                    .map(|pair| Edit::delete(pair[0].end..pair[1].end))
                    .collect::<Vec<_>>(),
            ));
            edits.push(without_element(syntax, open, 0));
        }
    }
    for item in
        syntax.items.iter().filter(|item| item.names.len() > 1 || item.kind == ItemKind::Function)
    {
        let pieces =
            syntax.split(item.span.start..item.body.unwrap_or(item.span.end - 1), &[",", ":"]);
        edits.extend(pieces.windows(2).map(|pair| Edit::delete(pair[0].end..pair[1].end)));
        edits.extend(
            pieces.windows(2).skip(1).map(|pair| Edit::delete(pair[0].start..pair[1].start)),
        );
        edits.extend(item.names.get(..2).map(|names| Edit::delete(names[0]..names[1])));
    }
    edits
}
