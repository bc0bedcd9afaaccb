//! Finds the classes that an overload or specialization requires. Without them it is unusable,
//! however often its name appears. `swap` and `hash` would otherwise keep the whole standard
//! library.

use std::collections::HashMap;

use super::{Item, ItemKind, Syntax};

/// The classes of the system's headers and their aliases, each with its first declaration.
pub struct Classes<'a>(HashMap<&'a str, &'a Item>);

impl<'a> Classes<'a> {
    pub fn of(syntax: &'a Syntax) -> Self {
        let mut classes = HashMap::new();
        for item in syntax.items.iter().filter(|item| is_systems_own(syntax, item)) {
            let is_class = match item.kind {
                ItemKind::Record => true,
                ItemKind::Alias if item.template.is_none() => {
                    item.span.clone().any(|at| classes.contains_key(syntax.text(at)))
                }
                _ => false,
            };
            if let Some(name) = syntax.name_of(item).filter(|_| is_class) {
                classes.entry(name).or_insert(item);
            }
        }
        Self(classes)
    }

    /// Those that an argument must have: not a trait's, whose member is what is meant, nor a default's.
    pub fn required_by(&self, syntax: &'a Syntax, item: &Item) -> Vec<(&'a str, &'a Item)> {
        let Some(&name) = item.names.first().filter(|_| is_systems_own(syntax, item)) else {
            return Vec::new();
        };
        let arguments = syntax.opens(name + 1, "<").then_some(name + 1);
        let elements =
            arguments.into_iter().chain(item.parameters).flat_map(|open| syntax.list(open));
        let atoms = elements
            .filter(|it| syntax.find(it.clone(), "=").is_none())
            .flat_map(|it| syntax.atoms(it));
        let is_whole_type = |at: &usize| {
            let next = if syntax.opens(at + 1, "<") { syntax.after(at + 1) } else { at + 1 };
            syntax.text(next) != "::" && syntax.text(*at) != syntax.text(name)
        };
        let classes =
            atoms.filter(is_whole_type).filter_map(|at| self.0.get_key_value(syntax.text(at)));
        classes.map(|(name, class)| (*name, *class)).collect()
    }
}

fn is_systems_own(syntax: &Syntax, item: &Item) -> bool {
    syntax.tokens[item.span.start].is_system
        && syntax.parent(item).is_none_or(|parent| parent.kind == ItemKind::Namespace)
}
