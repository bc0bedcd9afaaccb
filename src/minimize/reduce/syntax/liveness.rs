//! Which declarations are needed, going by names alone: all that bear a used name are kept.

use std::collections::{HashMap, HashSet};

use super::{Item, ItemKind, Span, Syntax};

pub struct Liveness<'a> {
    syntax: &'a Syntax<'a>,
    is_root: &'a dyn Fn(&Item) -> bool,
    is_live: Vec<bool>,
    used: HashSet<&'a str>,
    /// The items of live parents, under each name whose use would bring them in.
    waiting: HashMap<&'a str, Vec<usize>>,
    pending: Vec<usize>,
}

impl<'a> Liveness<'a> {
    /// The outermost items that are not needed. An item is needed if its parent is, and either it
    /// is a root or a needed item uses its name. An operator outside a class goes by the names in
    /// its parameters.
    pub fn unneeded(syntax: &'a Syntax, is_root: &'a dyn Fn(&Item) -> bool) -> Vec<Span> {
        let (is_live, used, waiting) =
            (vec![false; syntax.items.len()], HashSet::new(), HashMap::new());
        let mut liveness = Self { syntax, is_root, is_live, used, waiting, pending: Vec::new() };
        (0..syntax.items.len())
            .filter(|index| syntax.items[*index].parent.is_none())
            .for_each(|index| liveness.offer(index));
        while let Some(index) = liveness.pending.pop() {
            liveness.mark(index);
        }
        liveness.drop_empty_namespaces();
        let is_live = &liveness.is_live;
        let is_outermost_dead = |(item, live): &(&Item, &bool)| {
            !**live && item.parent.is_none_or(|parent| is_live[parent])
        };
        syntax
            .items
            .iter()
            .zip(is_live)
            .filter(is_outermost_dead)
            .map(|(item, _)| item.span.clone())
            .collect()
    }

    fn offer(&mut self, index: usize) {
        let syntax = self.syntax;
        let item = &syntax.items[index];
        let mut names: Vec<&str> = item.names.iter().map(|at| syntax.text(*at)).collect();
        if let Some(open) = item.parameters.filter(|_| names.is_empty()) {
            let is_type = |at: &usize| {
                syntax.is_name(*at)
                    && syntax.text(at + 1) != "::"
                    && ![",", ")"].contains(&syntax.text(at + 1))
            };
            let is_own = |at: &usize| {
                item.template
                    .is_some_and(|open| syntax.mentions(syntax.inside(open), syntax.text(*at)))
            };
            names.extend(
                syntax
                    .inside(open)
                    .filter(|at| is_type(at) && !is_own(at))
                    .take(1)
                    .map(|at| syntax.text(at)),
            );
        }
        if item.kind == ItemKind::Namespace
            || (self.is_root)(item)
            || names.iter().any(|name| self.used.contains(name))
        {
            self.pending.push(index);
        } else {
            names.into_iter().for_each(|name| self.waiting.entry(name).or_default().push(index));
        }
    }

    fn mark(&mut self, index: usize) {
        if std::mem::replace(&mut self.is_live[index], true) {
            return;
        }
        let syntax = self.syntax;
        let item = &syntax.items[index];
        let mut start = item.span.start;
        for child in syntax
            .children(item)
            .map(|child| child.span.clone())
            .chain(std::iter::once(item.span.end..item.span.end))
        {
            let own = (start..child.start).filter(|at| !item.names.contains(at));
            for name in own.flat_map(|at| syntax.tokens[at].names()) {
                if self.used.insert(name) {
                    self.pending.extend(self.waiting.remove(name).unwrap_or_default());
                }
            }
            start = child.end;
        }
        item.children.iter().for_each(|child| self.offer(*child));
    }

    /// One that is `inline` stays, since it says so for all of its name that follow.
    fn drop_empty_namespaces(&mut self) {
        let mut is_declared = HashSet::new();
        for (index, item) in self
            .syntax
            .items
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, item)| item.kind == ItemKind::Namespace)
        {
            let name = self.syntax.name_of(item).unwrap_or_default();
            let is_empty = !item.children.iter().any(|child| self.is_live[*child]);
            let is_inline =
                self.syntax.text(item.span.start) == "inline" && is_declared.contains(name);
            let is_first_of_a_used_name = self.used.contains(name)
                && item.names.first() == self.syntax.occurrences(name).first();
            self.is_live[index] &= !is_empty || is_inline || is_first_of_a_used_name;
            if self.is_live[index] {
                is_declared.insert(name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{lex, render};
    use super::*;

    #[test]
    fn what_a_root_reaches_is_kept() {
        let tokens = lex("namespace n { int a; } struct V {}; struct W {}; V operator+(V x, V y); W operator-(W x);
            int unused() { return n::a; } V make(); void root() { make(); }");
        let syntax = Syntax::of(&tokens);
        let unneeded = Liveness::unneeded(&syntax, &|item| {
            item.is_local || syntax.name_of(item) == Some("root")
        });
        let first_lines: Vec<String> = unneeded
            .into_iter()
            .map(|span| render(&tokens[span]).lines().next().unwrap().into())
            .collect();
        assert_eq!(
            first_lines,
            ["namespace n {", "struct W {};", "W operator-(W x);", "int unused() {"]
        );
    }
}
