//! An approximate parser for C++ and OpenCL: tokens, bracket pairs and an outline of the items.
//!
//! It guesses wherever a real parser would need types. That is safe because it is only used to
//! propose edits, and the compiler checks each one.

mod brackets;
mod format;
mod liveness;
mod outline;
mod overloads;
mod token;
mod words;

use std::collections::HashMap;
use std::ops::Range;

pub use format::render;
pub use liveness::{Liveness, Reach};
pub use outline::{Item, ItemKind};
pub use token::{Token, TokenKind, count_tokens, lex, lines};
pub use words::{is_builtin_type, is_keyword, is_specifier};

pub type Span = Range<usize>;

pub struct Syntax<'a> {
    pub tokens: &'a [Token],
    /// For a bracket, the position of its partner; for any other token, its own.
    partners: Vec<usize>,
    /// In source order, a parent before its children.
    pub items: Vec<Item>,
    occurrences: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Syntax<'a> {
    pub fn of(tokens: &'a [Token]) -> Self {
        let mut occurrences: HashMap<&str, Vec<usize>> = HashMap::new();
        for (at, token) in tokens.iter().enumerate() {
            token.names().for_each(|name| occurrences.entry(name).or_default().push(at));
        }
        let mut syntax =
            Self { tokens, partners: brackets::pair(tokens), items: Vec::new(), occurrences };
        syntax.items = outline::outline(&syntax);
        syntax
    }

    /// Empty past either end.
    pub fn text(&self, at: usize) -> &'a str {
        self.tokens.get(at).map_or("", |token| &token.text)
    }

    pub fn before(&self, at: usize) -> &'a str {
        self.text(at.wrapping_sub(1))
    }

    pub fn is_name(&self, at: usize) -> bool {
        self.tokens.get(at).is_some_and(Token::is_name)
    }

    pub fn partner(&self, at: usize) -> usize {
        self.partners.get(at).copied().unwrap_or(at)
    }

    pub fn opens(&self, at: usize, bracket: &str) -> bool {
        self.text(at) == bracket && self.partner(at) > at
    }

    /// The position after the token, or the bracketed group, that starts here.
    pub fn after(&self, at: usize) -> usize {
        self.partner(at).max(at) + 1
    }

    pub fn group(&self, open: usize) -> Span {
        open..self.after(open)
    }

    pub fn inside(&self, open: usize) -> Span {
        open + 1..self.partner(open).max(open + 1)
    }

    /// Where each token or group starts, without looking inside the groups.
    pub fn atoms(&self, span: Span) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(span.start), |at| Some(self.after(*at)))
            .take_while(move |at| *at < span.end)
    }

    pub fn find(&self, span: Span, text: &str) -> Option<usize> {
        self.atoms(span).find(|at| self.text(*at) == text)
    }

    pub fn split(&self, span: Span, separators: &[&str]) -> Vec<Span> {
        let mut start = span.start;
        let ends = self.atoms(span.clone()).filter(|at| separators.contains(&self.text(*at)));
        let ends = ends.chain((!span.is_empty()).then_some(span.end));
        ends.map(|end| std::mem::replace(&mut start, end + 1)..end).collect()
    }

    /// The elements of the comma-separated list that opens here.
    pub fn list(&self, open: usize) -> Vec<Span> {
        self.split(self.inside(open), &[","])
    }

    pub fn occurrences(&self, name: &str) -> &[usize] {
        self.occurrences.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn occurrences_in(&self, name: &str, span: Span) -> &[usize] {
        let all = self.occurrences(name);
        &all[all.partition_point(|at| *at < span.start)
            ..all.partition_point(|at| *at < span.end.max(span.start))]
    }

    pub fn mentions(&self, span: Span, name: &str) -> bool {
        !self.occurrences_in(name, span).is_empty()
    }

    pub fn copy(&self, span: Span) -> Vec<Token> {
        self.tokens.get(span).unwrap_or_default().to_vec()
    }

    /// The name that a parameter, of a function or of a template, declares.
    pub fn parameter_name(&self, parameter: Span) -> Option<usize> {
        let end = self.find(parameter.clone(), "=").unwrap_or(parameter.end);
        let last = self.atoms(parameter.start..end).filter(|at| self.text(*at) != "[").last()?;
        (last > parameter.start && self.could_declare(last)).then_some(last)
    }

    /// Whether the name here follows what looks like a type.
    pub fn could_declare(&self, at: usize) -> bool {
        let Some(previous) = at.checked_sub(1).filter(|_| self.is_name(at)) else { return false };
        match self.text(previous) {
            "*" | "&" | "&&" | "..." => true,
            ">" => self.partner(previous) < previous,
            "]" => self.text(self.partner(previous) + 1) == "[",
            ")" => words::takes_operand(self.before(self.partner(previous))),
            word => self.is_name(previous) || is_builtin_type(word) || words::precedes_name(word),
        }
    }

    /// The name here with all that qualifies it: `typename a::b<c>::name`, or `a.f()->name`.
    pub fn qualified(&self, name: usize) -> Span {
        let mut start = name;
        loop {
            start -= usize::from(self.before(start) == "template");
            if !["::", ".", "->"].contains(&self.before(start)) {
                break;
            }
            start -= 1;
            while start > 0 && self.partner(start - 1) < start - 1 && self.text(start - 1) != "}" {
                start = self.partner(start - 1);
            }
            start -=
                usize::from(self.is_name(start.wrapping_sub(1)) || self.before(start) == "this");
        }
        start - usize::from(self.before(start) == "typename")..name + 1
    }

    pub fn name_of(&self, item: &Item) -> Option<&'a str> {
        item.names.first().map(|at| self.text(*at))
    }

    /// Where the item's own name starts, after any qualifier: at the name, its `~`, or `operator`.
    pub fn declarator(&self, item: &Item) -> Option<usize> {
        match item.names.first() {
            Some(&name) => Some(name - usize::from(self.before(name) == "~")),
            None => (item.span.start..item.parameters?).rfind(|at| self.text(*at) == "operator"),
        }
    }

    pub fn parent(&self, item: &Item) -> Option<&Item> {
        item.parent.map(|parent| &self.items[parent])
    }

    pub fn children(&self, item: &Item) -> impl Iterator<Item = &Item> {
        item.children.iter().map(|child| &self.items[*child])
    }

    /// The innermost item that holds this token.
    pub fn item_at(&self, at: usize) -> Option<&Item> {
        let last = self.items[..self.items.partition_point(|item| item.span.start <= at)].last();
        std::iter::successors(last, |item| self.parent(item)).find(|item| item.span.contains(&at))
    }

    pub fn of_kind(&self, kind: ItemKind) -> impl DoubleEndedIterator<Item = &Item> {
        self.items.iter().filter(move |item| item.kind == kind)
    }

    /// Where the item's names can be used.
    pub fn reach(&self, item: &Item) -> Span {
        match self.parent(item) {
            Some(parent) if item.is_local => item.span.start..parent.span.end,
            _ => 0..self.tokens.len(),
        }
    }

    /// Whether the item's declaration has this attribute, as GNU C writes one.
    pub fn has_attribute(&self, item: &Item, name: &str) -> bool {
        let head = item.span.start..item.body.or(item.equals).unwrap_or(item.span.end);
        self.occurrences_in(name, head).iter().any(|at| {
            ["(", ","].contains(&self.before(*at)) && [")", ","].contains(&self.text(at + 1))
        })
    }

    /// The item and those around it, the innermost first.
    pub fn enclosing<'s>(&'s self, item: &'s Item) -> impl Iterator<Item = &'s Item> {
        std::iter::successors(Some(item), |item| self.parent(item))
    }

    /// Whether it is a template or part of one. An explicit specialization is not.
    pub fn is_templated(&self, item: &Item) -> bool {
        self.enclosing(item)
            .filter_map(|item| item.template)
            .any(|open| !self.inside(open).is_empty())
    }

    /// Whether the item, or a member of it, is emitted although nothing refers to it.
    pub fn is_marked_used(&self, item: &Item) -> bool {
        let is_attribute = |at: &usize| {
            self.text(at.wrapping_sub(3)) == "__attribute__" && !self.tokens[*at].is_system
        };
        item.kind != ItemKind::Namespace
            && self.occurrences_in("used", item.span.clone()).iter().any(is_attribute)
    }

    pub fn is_kernel(&self, item: &Item) -> bool {
        let Some(open) = item.parameters.filter(|_| item.kind == ItemKind::Function) else {
            return false;
        };
        (item.span.start..open).any(|at| match self.text(at) {
            "kernel" | "__kernel" | "__global__" => true,
            word => word == "global" && self.before(at) == "(",
        })
    }
}
