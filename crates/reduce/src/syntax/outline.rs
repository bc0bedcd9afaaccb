//! Splits a source into declarations and statements, nested as they are, and finds their names.

use super::words::{introduces_record, takes_operand};
use super::{Span, Syntax, TokenKind};

/// Deeper nesting is left to the passes that need no outline.
const DEEPEST: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ItemKind {
    /// Also `extern "C" { ... }`.
    Namespace,
    /// A struct, class, union or enum.
    Record,
    Function,
    Alias,
    Variable,
    /// A block, or an `if`, a loop or a `switch`, whose children are its statements.
    Control,
    Directive,
    /// A statement, a label, or a declaration that names nothing.
    #[default]
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct Item {
    pub span: Span,
    pub kind: ItemKind,
    /// The positions of the names that it declares. An operator has none.
    pub names: Vec<usize>,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    /// Whether it is inside a function.
    pub is_local: bool,
    /// The `<` after `template`.
    pub template: Option<usize>,
    /// A function's `(`.
    pub parameters: Option<usize>,
    /// The `{` of a function, a record or a namespace.
    pub body: Option<usize>,
    /// The first `=`.
    pub equals: Option<usize>,
}

pub fn outline(syntax: &Syntax) -> Vec<Item> {
    let mut outliner = Outliner { syntax, items: Vec::new(), depth: 0 };
    outliner.scope(0..syntax.tokens.len(), None, false);
    outliner.items
}

struct Outliner<'a> {
    syntax: &'a Syntax<'a>,
    items: Vec<Item>,
    depth: usize,
}

impl Outliner<'_> {
    fn scope(&mut self, mut span: Span, parent: Option<usize>, is_local: bool) {
        while !span.is_empty() {
            span.start = self.item(span.clone(), parent, is_local);
        }
    }

    /// Reads the item that `span` starts with, and returns its end.
    fn item(&mut self, span: Span, parent: Option<usize>, is_local: bool) -> usize {
        if span.is_empty() || self.depth > DEEPEST {
            return span.end;
        }
        let syntax = self.syntax;
        let index = self.items.len();
        self.items.push(Item { parent, is_local, ..Item::default() });
        if let Some(parent) = &parent {
            self.items[*parent].children.push(index);
        }
        self.depth += 1;
        let is_label = syntax.text(span.start + 1) == ":" || syntax.text(span.start) == "case";
        let (kind, end) = match syntax.text(span.start) {
            _ if syntax.tokens[span.start].kind == TokenKind::Line => {
                (ItemKind::Directive, span.start + 1)
            }
            "{" | "if" | "for" | "while" | "switch" | "do" => {
                (ItemKind::Control, self.control(span.clone(), index))
            }
            _ if is_label && !introduces_record(syntax.text(span.start)) => (
                ItemKind::Other,
                syntax.find(span.clone(), ":").map_or(span.end, |colon| colon + 1),
            ),
            _ => {
                let end = Head::read(syntax, span.clone(), &mut self.items[index]);
                self.nested_scopes(span.start..end, index);
                (self.items[index].kind, end)
            }
        };
        self.depth -= 1;
        let end = end.clamp(span.start + 1, span.end);
        (self.items[index].kind, self.items[index].span) = (kind, span.start..end);
        end
    }

    fn control(&mut self, span: Span, index: usize) -> usize {
        let syntax = self.syntax;
        let keyword = syntax.text(span.start);
        if keyword == "{" {
            self.scope(syntax.inside(span.start), Some(index), true);
            return syntax.after(span.start);
        }
        let condition = span.start + 1 + usize::from(syntax.text(span.start + 1) == "constexpr");
        let body = if keyword == "do" { span.start + 1 } else { syntax.after(condition) };
        let end = self.item(body..span.end, Some(index), true);
        match (keyword, syntax.text(end)) {
            ("if", "else") => self.item(end + 1..span.end, Some(index), true),
            ("do", "while") => syntax.after(end + 1) + 1,
            _ => end,
        }
    }

    /// The item's own body, and those of the lambdas in it.
    fn nested_scopes(&mut self, span: Span, index: usize) {
        let syntax = self.syntax;
        let Item { body, kind, .. } = self.items[index];
        let mut at = span.start;
        while at < span.end {
            let is_body = body == Some(at) && (span.start..at).all(|at| syntax.text(at) != "enum");
            let is_statements = || {
                [";", "}"].contains(&syntax.before(syntax.partner(at)))
                    && syntax.inside(at).any(|at| syntax.text(at) == ";")
            };
            if syntax.opens(at, "{") && (is_body || is_statements()) {
                self.scope(syntax.inside(at), Some(index), !is_body || kind == ItemKind::Function);
                at = syntax.partner(at);
            }
            at += 1;
        }
    }
}

/// Reads a declaration or a simple statement from left to right, stepping over brackets.
struct Head<'a> {
    syntax: &'a Syntax<'a>,
    item: &'a mut Item,
    /// Whether a name here could still be the one that is declared.
    wants_name: bool,
}

impl<'a> Head<'a> {
    /// Fills in the item, and returns its end.
    fn read(syntax: &'a Syntax, span: Span, item: &'a mut Item) -> usize {
        let mut head = Self { syntax, item, wants_name: true };
        for at in syntax.atoms(span.clone()) {
            if syntax.text(at) == ";" || head.step(at, span.start) {
                return syntax.after(at);
            }
        }
        span.end
    }

    /// Returns whether the item ends with this token or group.
    fn step(&mut self, at: usize, start: usize) -> bool {
        let syntax = self.syntax;
        let kind = self.item.kind;
        let is_open = self.wants_name && kind == ItemKind::Other;
        match syntax.text(at) {
            "<" if syntax.before(at) == "template" && is_open => self.item.template = Some(at),
            "namespace" if syntax.before(at) == "using" => {
                (self.item.kind, self.wants_name) = (ItemKind::Other, false)
            }
            "namespace" if syntax.text(at + 2) == "=" => self.item.kind = ItemKind::Alias,
            "namespace" => self.item.kind = ItemKind::Namespace,
            "typedef" | "using" => self.item.kind = ItemKind::Alias,
            "operator" if self.wants_name && !self.item.is_local => self.operator(at),
            "return" | "goto" | "throw" | "new" | "delete" | "." | "->" | "asm" | "__asm__"
            | "static_assert" => self.wants_name = false,
            "=" if syntax.before(at) != "operator" => {
                self.item.equals.get_or_insert(at);
                self.wants_name = false;
            }
            "," => self.wants_name = matches!(kind, ItemKind::Variable | ItemKind::Alias),
            "{" => return self.braces(at, start),
            "(" if self.wants_name && !takes_operand(syntax.before(at)) => self.parentheses(at),
            _ if self.wants_name && syntax.is_name(at) => self.name(at, start),
            _ => {}
        }
        false
    }

    fn operator(&mut self, at: usize) {
        let open = self.syntax.find(at + 2..self.syntax.tokens.len(), "(");
        (self.item.kind, self.item.parameters, self.wants_name) = (ItemKind::Function, open, false);
    }

    /// `(*name)` in a pointer to a function or to an array.
    fn parentheses(&mut self, open: usize) {
        let syntax = self.syntax;
        if ["*", "&"].contains(&syntax.text(open + 1))
            && ["(", "["].contains(&syntax.text(syntax.after(open)))
        {
            self.item.names.extend(syntax.inside(open).rfind(|at| syntax.is_name(*at)));
            self.default_to(ItemKind::Variable);
        }
        self.wants_name = false;
    }

    fn name(&mut self, at: usize, start: usize) {
        let syntax = self.syntax;
        let item = &mut *self.item;
        let mut next = if syntax.opens(at + 1, "<") { syntax.after(at + 1) } else { at + 1 };
        while ["__attribute__", "__asm__"].contains(&syntax.text(next)) {
            next = syntax.after(next + 1);
        }
        let qualified = syntax.qualified(at).start;
        let follows_type = qualified > start && syntax.could_declare(qualified);
        let is_declared = follows_type || item.kind != ItemKind::Other;
        let is_attribute =
            |at: &usize| ["(", "["].contains(&syntax.text(*at)) || takes_operand(syntax.text(*at));
        let keyword = || syntax.atoms(start..qualified).filter(|at| !is_attribute(at)).last();
        let is_record = || keyword().is_some_and(|word| introduces_record(syntax.text(word)));
        let kind = match syntax.text(next) {
            "{" | ":" | ";" | "final" if is_record() && item.body.is_none() => ItemKind::Record,
            "(" if ["*", "&"].contains(&syntax.text(next + 1)) && !follows_type => return,
            "(" if !item.is_local => {
                item.parameters = Some(next);
                ItemKind::Function
            }
            "=" | ";" | "," | "[" | "(" | "{" | ":" if is_declared => ItemKind::Variable,
            _ => return,
        };
        item.names.push(at);
        self.wants_name = false;
        self.default_to(kind);
    }

    fn default_to(&mut self, kind: ItemKind) {
        if self.item.kind == ItemKind::Other {
            self.item.kind = kind;
        }
    }

    /// `requires (A) {` starts a function's body, unless it is itself an operand of a constraint.
    fn holds_requirements(&self, open: usize) -> bool {
        let syntax = self.syntax;
        let start = if syntax.before(open) == ")" { syntax.partner(open - 1) } else { open };
        syntax.before(start) == "requires"
            && ["requires", "&&", "||"].contains(&syntax.before(start - 1))
    }

    fn braces(&mut self, open: usize, start: usize) -> bool {
        let syntax = self.syntax;
        let head = || syntax.atoms(start..open).map(|at| syntax.text(at));
        if self.item.kind == ItemKind::Namespace
            || (open == start + 2 && syntax.text(start) == "extern")
        {
            (self.item.kind, self.item.body) = (ItemKind::Namespace, Some(open));
            return true;
        }
        if self.item.kind == ItemKind::Function {
            // Braces that initialize a member, or hold requirements, come before the body.
            let is_body = ![",", "{"].contains(&syntax.text(syntax.after(open)))
                && !self.holds_requirements(open);
            self.item.body = is_body.then_some(open);
            return is_body;
        }
        if self.item.body.is_none() && self.item.equals.is_none() && head().any(introduces_record) {
            if head().any(|word| word == "enum") {
                let enumerators = syntax.list(open).into_iter().map(|enumerator| enumerator.start);
                self.item.names.extend(enumerators.filter(|at| syntax.is_name(*at)));
            }
            (self.item.body, self.wants_name) = (Some(open), true);
            self.default_to(ItemKind::Record);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::super::lex;
    use super::*;
    use proptest::prelude::*;

    fn sketch(text: &str) -> String {
        let tokens = lex(text);
        let syntax = Syntax::of(&tokens);
        let describe = |item: &Item| {
            format!(
                "{:?}{:?}",
                item.kind,
                item.names.iter().map(|at| syntax.text(*at)).collect::<Vec<_>>()
            )
        };
        syntax.items.iter().map(describe).collect::<Vec<_>>().join(" ").replace('"', "")
    }

    #[test]
    fn declarations_are_named() {
        for (text, expected) in [
            (
                "template <class T> __attribute__((device)) A<T> ns::f(T x = 1) const;",
                "Function[f]",
            ),
            (
                "typedef struct { int a; } B, *C; typedef void (*D)(int);",
                "Alias[B, C] Variable[a] Alias[D]",
            ),
            (
                "enum class E : int { F, G = 2 }; using H = I<J>; using ::k;",
                "Record[E, F, G] Alias[H] Alias[k]",
            ),
            (
                "struct __attribute__((aligned(8))) L : M { L() : a{1}, b(2) {} int operator()(int); };",
                "Record[L] Function[L] Function[]",
            ),
            (
                "namespace n { extern \"C\" { const int a = b(c), d[2]; } }",
                "Namespace[n] Namespace[] Variable[a, d]",
            ),
            ("namespace m = n::o;", "Alias[m]"),
            (
                "void f() requires A && requires (T x) { x; }; void g() requires (B) { int c; }",
                "Function[f] Other[] Function[g] Variable[c]",
            ),
        ] {
            assert_eq!(sketch(text), expected);
        }
    }

    #[test]
    fn statements_nest() {
        let text =
            "void f() { P<T> p(m); g(p); if (a) b = 1; else { auto l = [&] { return c; }; } }";
        assert_eq!(
            sketch(text),
            "Function[f] Variable[p] Other[] Control[] Other[] Control[] Variable[l] Other[]"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn items_lie_in_order_inside_their_parents(text in "((if|else|do|while|struct|enum|operator|namespace|a|int) |[(){}<>;:,=])*") {
            let tokens = lex(&text);
            let syntax = Syntax::of(&tokens);
            prop_assert!(syntax.items.is_sorted_by_key(|item| item.span.start));
            for item in &syntax.items {
                let outer = syntax.parent(item).map_or(0..tokens.len(), |parent| parent.span.clone());
                prop_assert!(!item.span.is_empty() && outer.start <= item.span.start && item.span.end <= outer.end);
            }
        }
    }
}
