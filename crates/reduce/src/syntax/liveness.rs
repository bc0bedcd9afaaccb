//! Name-based liveness: every declaration of a used name is kept.

use std::collections::{HashMap, HashSet};

use super::overloads::Classes;
use super::{Item, ItemKind, Span, Syntax};

/// A name and the scope of its use. `a.apply()` does not keep a free function `apply`, and the
/// user's `transform` does not keep `std::transform`, which would keep much of the library.
type Name<'a> = (&'a str, Reach);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub enum Reach {
    Members,
    Globals,
    SystemNamespaces,
}

/// What a `<<<` calls without naming it.
const LAUNCH_FUNCTIONS: [&str; 2] = ["__hipPushCallConfiguration", "hipConfigureCall"];

pub struct Liveness<'a> {
    syntax: &'a Syntax<'a>,
    is_root: &'a dyn Fn(&Item) -> bool,
    /// Of a name that nothing qualifies.
    plain_reach: Reach,
    namespaces: HashSet<&'a str>,
    classes: Classes<'a>,
    is_live: Vec<bool>,
    used: HashSet<Name<'a>>,
    /// The items of live parents, under each name whose use would bring them in.
    waiting: HashMap<Name<'a>, Vec<usize>>,
    /// Those to look at, or to look at again.
    pending: Vec<usize>,
}

impl<'a> Liveness<'a> {
    /// The outermost items that are not needed. An item is needed if its parent is, and either it
    /// is a root or a needed item uses its name. An operator goes by the types of its parameters.
    pub fn unneeded(
        syntax: &'a Syntax,
        plain_reach: Reach,
        is_root: &'a dyn Fn(&Item) -> bool,
    ) -> Vec<Span> {
        let is_live = vec![false; syntax.items.len()];
        let used = HashSet::new();
        let waiting = HashMap::new();
        let names_a_namespace = |item: &&Item| {
            item.kind == ItemKind::Namespace || syntax.text(item.span.start) == "namespace"
        };
        let namespaces = syntax
            .items
            .iter()
            .filter(names_a_namespace)
            .filter_map(|it| syntax.name_of(it))
            .collect();
        let mut liveness = Self {
            syntax,
            is_root,
            plain_reach,
            namespaces,
            classes: Classes::of(syntax),
            is_live,
            used,
            waiting,
            pending: Vec::new(),
        };
        liveness
            .pending
            .extend((0..syntax.items.len()).filter(|index| syntax.items[*index].parent.is_none()));
        while let Some(index) = liveness.pending.pop() {
            if !liveness.is_live[index] {
                liveness.offer(index);
            }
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

    fn is_in_system_namespace(&self, item: &Item) -> bool {
        let mut enclosing =
            std::iter::successors(self.syntax.parent(item), |item| self.syntax.parent(item));
        self.syntax.tokens[item.span.start].is_system
            && enclosing.any(|item| item.kind == ItemKind::Namespace && !item.names.is_empty())
    }

    /// Those whose use makes the item needed.
    fn names(&self, item: &Item) -> Vec<&'a str> {
        let syntax = self.syntax;
        let declared = syntax.declarator(item);
        let is_type = |at: &usize| {
            let is_nested = syntax.before(*at) == "::"
                && !self.namespaces.contains(syntax.text(at.wrapping_sub(2)));
            syntax.is_name(*at) && !is_nested && !self.namespaces.contains(syntax.text(*at))
        };
        match (declared, item.parameters) {
            // A member that is defined outside its class goes with the class.
            (Some(name), _) if item.kind != ItemKind::Alias && syntax.before(name) == "::" => {
                let class =
                    syntax.atoms(syntax.qualified(name)).find(|at| is_type(at) && *at != name);
                vec![syntax.text(class.unwrap_or(name))]
            }
            (Some(operator), Some(open))
                if item.names.is_empty() && !syntax.text(operator + 1).starts_with('"') =>
            {
                let is_own = |at: &usize| {
                    item.template
                        .is_some_and(|open| syntax.mentions(syntax.inside(open), syntax.text(*at)))
                };
                let names: Vec<usize> = syntax
                    .list(open)
                    .into_iter()
                    .filter_map(|it| syntax.parameter_name(it))
                    .collect();
                let types = syntax.inside(open).filter(|at| {
                    is_type(at)
                        && !is_own(at)
                        && (!names.contains(at) || syntax.before(*at) == "const")
                });
                types.map(|at| syntax.text(at)).collect()
            }
            _ => item.names.iter().map(|at| syntax.text(*at)).collect(),
        }
    }

    /// How far a use must reach to name the item.
    fn reach_of(&self, item: &Item) -> Reach {
        match self.syntax.parent(item) {
            Some(parent) if parent.kind != ItemKind::Namespace => Reach::Members,
            _ if self.is_in_system_namespace(item) => Reach::SystemNamespaces,
            _ => Reach::Globals,
        }
    }

    fn offer(&mut self, index: usize) {
        let item = &self.syntax.items[index];
        let reach = self.reach_of(item);
        let names: Vec<Name> = self.names(item).into_iter().map(|name| (name, reach)).collect();
        let awaited = if item.names.is_empty() {
            // An operator is of use only if all its types are.
            Vec::from_iter(names.iter().copied().find(|name| !self.used.contains(name)))
        } else if names.iter().any(|name| self.used.contains(name)) {
            let classes = self.classes.required_by(self.syntax, item).into_iter();
            let classes = classes.map(|(name, class)| (name, self.reach_of(class)));
            let outside = item.names.first().filter(|at| {
                self.syntax.tokens[**at].is_system && self.syntax.before(**at) == "::"
            });
            let member = outside.map(|at| (self.syntax.text(*at), Reach::Members));
            Vec::from_iter(classes.chain(member).find(|name| !self.used.contains(name)))
        } else {
            names.clone()
        };
        let is_needed = awaited.is_empty() && !names.is_empty();
        awaited.into_iter().for_each(|name| self.waiting.entry(name).or_default().push(index));
        if is_needed || item.kind == ItemKind::Namespace || (self.is_root)(item) {
            self.mark(index);
        }
    }

    fn mark(&mut self, index: usize) {
        if std::mem::replace(&mut self.is_live[index], true) {
            return;
        }
        let syntax = self.syntax;
        let item = &syntax.items[index];
        let plain_reach = if self.is_in_system_namespace(item) {
            Reach::SystemNamespaces
        } else {
            self.plain_reach
        };
        let mut start = item.span.start;
        for child in syntax
            .children(item)
            .map(|child| child.span.clone())
            .chain(std::iter::once(item.span.end..item.span.end))
        {
            // `using std::sin` and `friend void f<>()` declare a name and use it too.
            for at in (start..child.start).filter(|at| {
                !item.names.contains(at) || syntax.before(*at) == "::" || syntax.opens(at + 1, "<")
            }) {
                let qualifier = at.wrapping_sub(2);
                let reach = match syntax.before(at) {
                    "::" if self.namespaces.contains(syntax.text(qualifier)) => {
                        Reach::SystemNamespaces
                    }
                    "::" if syntax.is_name(qualifier) || syntax.text(qualifier) == ">" => {
                        Reach::Members
                    }
                    "." => Reach::Members,
                    _ => plain_reach,
                };
                let within = [Reach::Members, Reach::Globals, Reach::SystemNamespaces]
                    .into_iter()
                    .filter(|it| *it <= reach);
                let implied = LAUNCH_FUNCTIONS.into_iter().filter(|_| syntax.text(at) == "<<<");
                let names = within.flat_map(|reach| {
                    syntax.tokens[at].names().chain(implied.clone()).map(move |name| (name, reach))
                });
                for name in names.filter(|name| self.used.insert(*name)) {
                    self.pending.extend(self.waiting.remove(&name).unwrap_or_default());
                }
            }
            start = child.end;
        }
        self.pending.extend(&item.children);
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
            let is_first_of_a_used_name = self.used.contains(&(name, Reach::Members))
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
        let unneeded = Liveness::unneeded(&syntax, Reach::Globals, &|item| {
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

    #[test]
    fn namespace_aliases_and_befriended_templates_are_uses() {
        for needed in [
            "namespace n { int a; } namespace m = n; void root() { m::a; }",
            "namespace n { int a; } void root() { namespace m = n; m::a; }",
            "template <class T> void f(T); struct root { friend void f<>(root); };",
        ] {
            let mut tokens = lex(&format!("{needed} int spare;"));
            tokens.iter_mut().for_each(|token| token.is_system = true);
            let syntax = Syntax::of(&tokens);
            let is_root = |item: &Item| {
                syntax.enclosing(item).any(|item| syntax.name_of(item) == Some("root"))
            };
            let unneeded = Liveness::unneeded(&syntax, Reach::Globals, &is_root);
            let texts = Vec::from_iter(unneeded.into_iter().map(|span| render(&tokens[span])));
            assert_eq!(texts, ["int spare;\n"], "{needed}");
        }
    }
}
