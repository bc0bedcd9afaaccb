//! Shortens chains of calls.

use super::super::edit::Edit;
use super::super::syntax::{Item, ItemKind, Span, Syntax, Token, is_specifier, lex};
use super::{as_operand, separated, substitution};

struct Call {
    /// With the object or the scope before the name.
    span: Span,
    name: usize,
    template_arguments: Vec<Span>,
    arguments: Vec<Span>,
}

/// None if the function is used in any other way.
fn calls(syntax: &Syntax, function: &Item) -> Option<Vec<Call>> {
    let call = |&name: &usize| {
        let template = syntax.opens(name + 1, "<").then_some(name + 1);
        let open = template.map_or(name + 1, |angle| syntax.after(angle));
        (syntax.opens(open, "(") && !function.span.contains(&name)).then(|| Call {
            span: syntax.qualified(name).start..syntax.after(open),
            name,
            template_arguments: template.map(|angle| syntax.list(angle)).unwrap_or_default(),
            arguments: syntax.list(open),
        })
    };
    let is_declaration =
        |at: &&usize| syntax.item_at(**at).is_some_and(|item| item.names.contains(at));
    syntax
        .occurrences(syntax.name_of(function)?)
        .iter()
        .filter(|at| !is_declaration(at))
        .map(call)
        .collect()
}

/// The fields of the function's class that it mentions.
fn fields_used<'a>(syntax: &'a Syntax, function: &'a Item) -> impl Iterator<Item = &'a Item> {
    let siblings = syntax
        .parent(function)
        .filter(|parent| parent.kind == ItemKind::Record)
        .into_iter()
        .flat_map(|record| syntax.children(record));
    siblings.filter(|field| {
        field.kind == ItemKind::Variable
            && field
                .names
                .iter()
                .any(|name| syntax.mentions(function.span.clone(), syntax.text(*name)))
    })
}

/// Puts a function's body where it is called.
pub fn inlining(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for function in
        syntax.of_kind(ItemKind::Function).rev().filter(|function| !syntax.is_kernel(function))
    {
        let (Some(body), Some(calls)) = (function.body, calls(syntax, function)) else { continue };
        let inside = syntax.inside(body);
        let removal = Edit::delete(function.span.clone());
        if let [only] = syntax.children(function).collect::<Vec<_>>()[..]
            && only.kind == ItemKind::Other
        {
            let expression =
                inside.start + usize::from(syntax.text(inside.start) == "return")..inside.end - 1;
            let inlined = |call: &Call| {
                let tokens = bindings(syntax, function, call, inside.clone())
                    .applied_to(syntax.tokens, expression.clone());
                Edit::replace(call.span.clone(), as_operand(tokens))
            };
            edits.push(calls.iter().map(inlined).collect::<Edit>().and(removal.clone()));
        }
        if let [call] = &calls[..]
            && let Some(statement) =
                syntax.item_at(call.name).filter(|statement| statement.is_local)
        {
            let edit = bindings(syntax, function, call, inside.clone())
                .and(without_returns(syntax, function, ""));
            edits.push(
                Edit::replace(statement.span.clone(), edit.applied_to(syntax.tokens, inside))
                    .and(removal),
            );
        }
    }
    edits
}

/// Substitutes the call's arguments for the parameters, and qualifies fields with its object.
fn bindings(syntax: &Syntax, function: &Item, call: &Call, body: Span) -> Edit {
    let bind =
        |open: Option<usize>, arguments: &[Span], wrap: fn(Vec<Token>) -> Vec<Token>| -> Edit {
            let pairs =
                open.map(|open| syntax.list(open)).unwrap_or_default().into_iter().zip(arguments);
            let named = pairs.filter_map(|(parameter, argument)| {
                Some((syntax.text(syntax.parameter_name(parameter)?), argument))
            });
            named
                .map(|(name, argument)| {
                    substitution(syntax, body.clone(), name, &wrap(syntax.copy(argument.clone())))
                })
                .collect()
        };
    let through_object = |&name: &usize| {
        substitution(
            syntax,
            body.clone(),
            syntax.text(name),
            &[syntax.copy(call.span.start..call.name), lex(syntax.text(name))].concat(),
        )
    };
    let fields: Edit =
        fields_used(syntax, function).flat_map(|field| &field.names).map(through_object).collect();
    bind(function.parameters, &call.arguments, as_operand)
        .and(bind(function.template, &call.template_arguments, |value| value))
        .and(fields)
}

/// Writes `instead` for each `return` of the function's own statements.
fn without_returns(syntax: &Syntax, function: &Item, instead: &str) -> Edit {
    let returns = syntax
        .children(function)
        .map(|statement| statement.span.start)
        .filter(|at| syntax.text(*at) == "return");
    returns.map(|at| Edit::rewrite(at..at + 1, instead)).collect()
}

/// Makes a function that lies deep in a chain of calls the kernel, which cuts out the whole chain.
/// Its parameters and the fields that it uses become the kernel's parameters.
pub fn function_as_kernel(syntax: &Syntax) -> Vec<Edit> {
    let Some(kernel) =
        syntax.items.iter().rfind(|item| syntax.is_kernel(item) && item.body.is_some())
    else {
        return Vec::new();
    };
    let own = kernel.parameters.unwrap_or_default()..kernel.span.end;
    let mut edits = Vec::new();
    for function in syntax
        .of_kind(ItemKind::Function)
        .filter(|function| !syntax.is_kernel(function) && !function.children.is_empty())
    {
        let (Some(open), Some(body)) = (function.parameters, function.body) else { continue };
        let is_bound_by = |item: &Item| {
            let parameters = item.template.map(|open| syntax.list(open)).unwrap_or_default();
            parameters
                .into_iter()
                .filter_map(|it| syntax.parameter_name(it))
                .any(|name| syntax.mentions(body..function.span.end, syntax.text(name)))
        };
        if std::iter::successors(Some(function), |item| syntax.parent(item)).any(is_bound_by) {
            continue;
        }
        let is_used = |parameter: &Span| {
            syntax
                .parameter_name(parameter.clone())
                .is_some_and(|name| syntax.mentions(syntax.inside(body), syntax.text(name)))
        };
        let fields = fields_used(syntax, function)
            .map(|field| field.span.start..field.equals.unwrap_or(field.span.end - 1));
        let parameters: Vec<Vec<Token>> = syntax
            .list(open)
            .into_iter()
            .chain(fields)
            .filter(is_used)
            .map(|span| syntax.copy(span))
            .collect();
        let mut variants = vec![(parameters.clone(), "")];
        // With the optimizer on, a result must go somewhere.
        if let Some(result) = result_type(syntax, function) {
            variants
                .push(([parameters, vec![[result, lex("&result")].concat()]].concat(), "result ="));
        }
        for (parameters, instead) in variants {
            let body = without_returns(syntax, function, instead)
                .applied_to(syntax.tokens, syntax.group(body));
            let tokens =
                [syntax.copy(own.start..own.start + 1), separated(parameters, ","), lex(")"), body]
                    .concat();
            // The next sweep removes the function and its callers.
            let emptied = Edit::delete(syntax.inside(function.body.unwrap_or_default()));
            edits.push(Edit::replace(own.clone(), tokens).and(emptied));
        }
    }
    edits
}

fn result_type(syntax: &Syntax, function: &Item) -> Option<Vec<Token>> {
    let start = function.template.map_or(function.span.start, |open| syntax.after(open));
    let is_type = |at: &usize| {
        !is_specifier(syntax.text(*at))
            && syntax.text(*at) != "__attribute__"
            && syntax.before(*at) != "__attribute__"
    };
    let tokens: Vec<Token> = syntax
        .atoms(start..*function.names.first()?)
        .filter(is_type)
        .flat_map(|at| syntax.copy(syntax.group(at)))
        .collect();
    tokens.first().is_some_and(|first| !["void", "auto"].contains(&&*first.text)).then_some(tokens)
}

/// Naming a kernel instantiates it as well as launching it does, and needs no runtime's declarations.
pub fn launches(syntax: &Syntax) -> Vec<Edit> {
    let launch = |start: usize| {
        let closes = |at: &usize| (1..=3).all(|back| syntax.text(at - back) == ">");
        let mut rest = syntax.atoms(start..syntax.item_at(start)?.span.end).skip(3);
        let arguments = rest.find(|at| syntax.opens(*at, "(") && closes(at))?;
        Some([
            Edit::delete(start..syntax.after(arguments)),
            Edit::rewrite(start + 1..arguments - 3, "1, 1"),
        ])
    };
    (0..syntax.tokens.len())
        .filter(|at| syntax.text(*at) == "<<<")
        .filter_map(launch)
        .flatten()
        .collect()
}
