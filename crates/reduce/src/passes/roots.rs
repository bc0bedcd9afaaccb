//! Edits that make clang emit one function by itself, so that all its callers can go.

use super::super::edit::Edit;
use super::super::syntax::{Item, ItemKind, Span, Syntax, Token, lex};
use super::separated;

const USED: &str = "__attribute__((used))";
const DEVICE: &str = "__attribute__((device))";

pub fn runs_on_device(syntax: &Syntax, function: &Item) -> bool {
    syntax.has_attribute(function, "device") || syntax.is_kernel(function)
}

fn before(syntax: &Syntax, at: usize, tokens: Vec<Token>) -> Edit {
    Edit::replace(at..at + 1, [tokens, syntax.copy(at..at + 1)].concat())
}

/// For each device function that is not a template, and is `wanted`.
pub fn functions(syntax: &Syntax, wanted: impl Fn(&Item) -> bool) -> Vec<Edit> {
    let is_root = |item: &&Item| {
        item.body.is_some()
            && !item.is_local
            && !syntax.is_templated(item)
            && runs_on_device(syntax, item)
            && wanted(item)
    };
    let mark = |item: &Item| {
        let head = item.span.start..item.body.unwrap_or(item.span.end);
        let attribute = syntax.find(head, "__attribute__");
        before(syntax, attribute.unwrap_or(item.span.start), lex(USED))
    };
    syntax.of_kind(ItemKind::Function).filter(is_root).map(mark).collect()
}

/// A declaration that takes the address of a specialization, which clang has named.
pub fn instantiation(name: &str, is_kernel: bool, number: usize) -> Vec<Token> {
    let space = if is_kernel { "" } else { DEVICE };
    lex(&format!(
        "{space} {USED} auto root{number} = &{};",
        name.replace("(anonymous namespace)::", "")
    ))
}

/// For each lambda in the user's host functions: a copy as a device function, whose parameters
/// include what it captures. A lambda has no name by which to instantiate anything.
pub fn lambdas(syntax: &Syntax) -> Vec<Edit> {
    let is_host_code = |item: &&Item| {
        !item.is_local
            && !syntax.tokens[item.span.end - 1].is_system
            && !runs_on_device(syntax, item)
    };
    let mut edits = Vec::new();
    for function in syntax.of_kind(ItemKind::Function).filter(is_host_code) {
        let Some(body) = function.body else { continue };
        let outermost = syntax
            .enclosing(function)
            .take_while(|it| it.kind != ItemKind::Namespace)
            .last()
            .unwrap_or(function);
        let last = outermost.span.end - 1;
        for lambda in syntax.inside(body).filter_map(|at| Lambda::at(syntax, at)) {
            let copy = lambda.as_function(syntax, function, edits.len());
            edits.push(Edit::replace(last..last + 1, [syntax.copy(last..last + 1), copy].concat()));
        }
    }
    edits
}

struct Lambda {
    start: usize,
    parameters: usize,
    body: usize,
}

impl Lambda {
    fn at(syntax: &Syntax, start: usize) -> Option<Self> {
        if !syntax.opens(start, "[")
            || !["(", ",", "=", "{", "return"].contains(&syntax.before(start))
        {
            return None;
        }
        let mut rest = syntax
            .atoms(syntax.after(start)..syntax.tokens.len())
            .take_while(|at| ![";", ",", ")"].contains(&syntax.text(*at)));
        let parameters =
            rest.find(|at| syntax.opens(*at, "(") && syntax.before(*at) != "__attribute__")?;
        Some(Self { start, parameters, body: rest.find(|at| syntax.opens(*at, "{"))? })
    }

    fn as_function(&self, syntax: &Syntax, host: &Item, number: usize) -> Vec<Token> {
        let own = syntax.list(self.parameters);
        let mut declared = Vec::from_iter(
            own.iter().filter_map(|it| syntax.parameter_name(it.clone())).map(|at| syntax.text(at)),
        );
        let mut is_captured = |name: usize| {
            let name = syntax.text(name);
            let is_new =
                syntax.mentions(syntax.inside(self.body), name) && !declared.contains(&name);
            declared.push(name);
            is_new
        };
        let (mut captures, mut statements) = (Vec::<Span>::new(), Vec::new());
        let scopes = syntax.item_at(self.start).into_iter().flat_map(|item| syntax.enclosing(item));
        for local in scopes
            .flat_map(|scope| syntax.children(scope))
            .filter(|it| it.is_local && it.span.end <= self.start)
        {
            match local.names[..] {
                [_] if local.kind == ItemKind::Alias
                    || syntax.text(local.span.start) == "constexpr" =>
                {
                    statements.extend(syntax.copy(local.span.clone()))
                }
                [name] if local.kind == ItemKind::Variable && is_captured(name) => {
                    captures.push(local.span.start..name + 1)
                }
                _ => {}
            }
        }
        for parameter in host.parameters.map(|open| syntax.list(open)).unwrap_or_default() {
            captures.extend(
                syntax
                    .parameter_name(parameter.clone())
                    .filter(|name| is_captured(*name))
                    .map(|name| parameter.start..name + 1),
            );
        }
        let typed = |span: Span| {
            let guess =
                |token: Token| if &*token.text == "auto" { lex("int") } else { vec![token] };
            syntax.copy(span).into_iter().flat_map(guess).collect()
        };
        let parameters = separated(own.into_iter().chain(captures).map(typed).collect(), ",");
        let head = lex(&format!("{DEVICE} {USED} auto lambda{number}("));
        [
            head,
            parameters,
            lex(") {"),
            statements,
            syntax.copy(self.body + 1..syntax.after(self.body)),
        ]
        .concat()
    }
}
