//! Reduces LLVM IR, with one token for each line.
//!
//! The passes mostly delete lines, which is what the scheduler merges and infers from best. [`render`]
//! then makes a valid module of whatever is left.

mod flow;
mod function;
mod line;
mod passes;

use std::collections::{HashMap, HashSet};

use crate::syntax::{Span, Token};
pub use passes::FOR_IR;

/// Without comments, and with the names that LLVM leaves out: those of arguments, entry blocks and types.
pub fn lex(text: &str) -> Vec<Token> {
    let mut lines: Vec<String> = Vec::new();
    for line in text.split(['\r', '\n']).map(line::without_comment) {
        match lines.last_mut() {
            _ if line.is_empty() || line.starts_with("source_filename") => {}
            Some(last) if line::is_continued(last) => last.extend([" ", line]),
            _ => lines.push(line.into()),
        }
    }
    name_types(&mut lines);
    let mut tokens = Vec::new();
    for (at, line) in lines.iter().enumerate() {
        let Some((head, unnamed)) = function::with_named_arguments(line) else {
            tokens.push(Token::line(line));
            continue;
        };
        tokens.push(Token::line(&head));
        if lines.get(at + 1).is_some_and(|next| line::label(next).is_none()) {
            tokens.push(Token::line(&format!("{unnamed}:")));
        }
    }
    tokens
}

/// A type and a value may have the same number.
fn name_types(lines: &mut [String]) {
    let is_definition = |text: &str| line::opcode(text) == "type";
    let types =
        lines.iter().filter(|text| is_definition(text)).filter_map(|text| line::result(text));
    let numbered =
        HashSet::<String>::from_iter(types.filter(|it| line::is_number(it)).map(Into::into));
    for text in lines.iter_mut().filter(|_| !numbered.is_empty()) {
        let has_values = !is_definition(text) && !text.starts_with('@');
        *text = line::substituted(text, |span| {
            let is_type = !has_values || line::stands_for_type(text, &span);
            (is_type && numbered.contains(&text[span.clone()]))
                .then(|| format!("%type.{}", &text[span][1..]))
        });
    }
}

/// The lines between each `define` and its closing brace.
fn bodies(tokens: &[Token]) -> Vec<Span> {
    let mut start = None;
    let body = |(at, token): (usize, &Token)| {
        if token.text.starts_with("define ") {
            start = Some(at + 1);
        }
        start.take_if(|_| &*token.text == "}").map(|start| start..at)
    };
    tokens.iter().enumerate().filter_map(body).collect()
}

/// The lines that are no part of a function's definition.
fn outside_functions(tokens: &[Token]) -> Vec<usize> {
    let (mut outside, mut at) = (Vec::new(), 0);
    for body in bodies(tokens) {
        outside.extend(at..body.start - 1);
        at = body.end + 1;
    }
    outside.extend(at..tokens.len());
    outside
}

/// A function with no body left is declared. What only describes something else goes with it.
pub fn render(tokens: &[Token]) -> String {
    let outside = outside_functions(tokens);
    let types = outside.iter().filter_map(|at| line::result(&tokens[*at].text)).collect();
    let mut items = Vec::from_iter(outside.iter().map(|at| (*at, tokens[*at].text.to_string())));
    for body in bodies(tokens) {
        let lines = Vec::from_iter(tokens[body.clone()].iter().map(|token| &*token.text));
        items.push((body.start, function::render(&tokens[body.start - 1].text, &lines, &types)));
    }
    items.sort_by_key(|(at, _)| *at);
    let items = Vec::from_iter(items.iter().map(|(_, item)| item.as_str()));
    used(&items).flat_map(|item| [item, "\n"]).collect()
}

/// The name of a declaration, a type, a comdat, an attribute group or a numbered metadata node.
fn description(item: &str) -> Option<&str> {
    let first = || line::symbols(item).next().map(|span| &item[span]);
    match item.as_bytes() {
        [b'%' | b'$', ..] | [b'!', b'0'..=b'9', ..] => first(),
        _ if item.starts_with("attributes ") => first(),
        _ if item.starts_with("declare ") => line::global(item),
        _ => None,
    }
}

fn used<'a>(items: &'a [&'a str]) -> impl Iterator<Item = &'a str> {
    let mut unused: HashMap<&str, &str> =
        items.iter().filter_map(|item| Some((description(item)?, *item))).collect();
    let mut pending = Vec::from_iter(items.iter().copied().filter(|it| description(it).is_none()));
    while let Some(item) = pending.pop() {
        pending.extend(line::symbols(item).filter_map(|span| unused.remove(&item[span])));
        // A bare `comdat` has the name of its global.
        if let Some(name) = line::global(item).filter(|_| item.contains(" comdat")) {
            unused.remove(&*format!("${}", &name[1..]));
        }
    }
    let unused = HashSet::<&str>::from_iter(unused.into_keys());
    items
        .iter()
        .copied()
        .filter(move |item| description(item).is_none_or(|it| !unused.contains(it)))
}

/// As `llvm-extract --recursive` does: every function that this one does not reach loses its body.
pub fn only_function(tokens: &[Token], name: &str) -> Vec<Token> {
    let named = |body: Span| {
        Some((line::global(&tokens[body.start - 1].text)?[1..].trim_matches('"'), body))
    };
    let mut unreached: HashMap<&str, Span> = bodies(tokens).into_iter().filter_map(named).collect();
    let mut pending = Vec::from_iter(unreached.remove(name));
    while let Some(body) = pending.pop() {
        for text in tokens[body].iter().map(|token| &*token.text) {
            let globals = line::symbols(text).filter_map(|span| text[span].strip_prefix('@'));
            pending.extend(globals.filter_map(|name| unreached.remove(name.trim_matches('"'))));
        }
    }
    let others = unreached.into_values().map(crate::Edit::delete);
    crate::Edit::from_iter(others).applied_to(tokens, 0..tokens.len())
}

/// Modules of about the same size, each with the bodies of some of the functions.
pub fn parts(tokens: &[Token], count: usize) -> Vec<Vec<Token>> {
    let bodies = bodies(tokens);
    let total: usize = bodies.iter().map(Span::len).sum();
    let part = |number| {
        let mut before = 0;
        let is_others = |body: &&Span| {
            before += body.len();
            (before - body.len()) * count / total.max(1) != number
        };
        let others = bodies.iter().filter(is_others).cloned().map(crate::Edit::delete);
        crate::Edit::from_iter(others).applied_to(tokens, 0..tokens.len())
    };
    (0..count).map(part).collect()
}

#[cfg(test)]
mod tests;
