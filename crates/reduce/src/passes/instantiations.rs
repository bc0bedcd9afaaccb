//! Asks clang which templates it instantiates, and removes the others.
//!
//! Each template gets a statement that draws a warning when it is instantiated. That works with any
//! clang, and also if the compiler crashes afterwards.

use std::collections::HashSet;

use super::super::edit::Edit;
use super::super::syntax::{Item, ItemKind, Syntax, Token, lex};

/// With these, a warning is followed by the name of one specialization, and by its depth.
pub const OPTIONS: &str =
    "-Wno-everything -ftemplate-backtrace-limit=1 -fno-caret-diagnostics -ferror-limit=0";
const PRELUDE: &str = "#pragma clang diagnostic warning \"-Wdeprecated-declarations\"
    template <class> struct __probe { static const bool __reached __attribute__((deprecated)) = true; };";

#[derive(Debug, PartialEq)]
pub struct Instantiation {
    /// The template's position among the items.
    pub item: usize,
    /// As clang spells it, with its arguments.
    pub name: String,
    /// How many instantiations it is nested in.
    pub depth: usize,
}

/// clang does not warn of one deprecated thing inside another, so a probe there says nothing.
fn is_deprecated(syntax: &Syntax, item: &Item) -> bool {
    syntax.enclosing(item).any(|item| {
        let body = item.body.map(|open| syntax.group(open)).unwrap_or_default();
        ["deprecated", "__deprecated__"]
            .iter()
            .flat_map(|word| syntax.occurrences_in(word, item.span.clone()))
            .any(|at| !body.contains(at))
    })
}

fn templates<'a>(syntax: &'a Syntax) -> impl Iterator<Item = (usize, &'a Item, usize)> {
    syntax.items.iter().enumerate().filter_map(|(index, item)| {
        let body = item.body.filter(|_| !item.is_local && syntax.is_templated(item))?;
        let is_class = item.kind == ItemKind::Record
            && item.names.first().is_some_and(|name| *name < body)
            && syntax.find(item.span.start..body, "enum").is_none();
        let can_be_probed = is_class || item.kind == ItemKind::Function;
        (can_be_probed && !is_deprecated(syntax, item)).then_some((index, item, body))
    })
}

/// The source with its probes. A probe's line number tells its item.
pub fn with_probes(syntax: &Syntax) -> Vec<Token> {
    let probe = |(index, _, body): (usize, &Item, usize)| {
        let line = index + 1;
        // A class that is declared in a template depends on its parameters, whatever those are.
        let text = format!(
            "{{ struct __{line};\n#line {line}\nstatic_assert(__probe<__{line}>::__reached, \"\");"
        );
        Edit::rewrite(body..body + 1, &text)
    };
    let probes: Edit = templates(syntax).map(probe).collect();
    [lex(PRELUDE), probes.applied_to(syntax.tokens, 0..syntax.tokens.len())].concat()
}

/// In clang's order, in which each comes before those that it needs.
pub fn parse(diagnostics: &str) -> Vec<Instantiation> {
    let mut found: Vec<Instantiation> = Vec::new();
    let mut is_probe = false;
    for line in diagnostics.lines() {
        if let Some((place, message)) =
            line.split_once(": warning: ").or(line.split_once(": error: "))
        {
            let item = place
                .rsplit(':')
                .nth(1)
                .and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
            let item = item.filter(|_| message.starts_with("'__reached'"));
            is_probe = item.is_some();
            found.extend(item.map(|item| Instantiation { item, name: String::new(), depth: 0 }));
        } else if let (Some(last), Some((_, note)), true) =
            (found.last_mut(), line.split_once(": note: "), is_probe)
        {
            if let Some(count) = note.strip_prefix("(skipping ") {
                last.depth = count.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0);
            } else if let Some((_, name)) =
                note.strip_suffix("' requested here").and_then(|it| it.split_once('\''))
            {
                last.name = name.into();
            }
        }
    }
    found
}

/// Removes each template that was not instantiated. Where `is_named` says that other code needs its
/// name, its declaration stays.
pub fn without_unused(
    syntax: &Syntax,
    found: &[Instantiation],
    is_named: impl Fn(&str) -> bool,
) -> Edit {
    let reached = HashSet::<usize>::from_iter(found.iter().map(|it| it.item));
    let class_name = |(_, item, _): (usize, &Item, usize)| {
        syntax.name_of(item).filter(|_| item.kind == ItemKind::Record)
    };
    let live = HashSet::<&str>::from_iter(
        templates(syntax).filter(|it| reached.contains(&it.0)).filter_map(class_name),
    );
    let dead = HashSet::<&str>::from_iter(
        templates(syntax).filter_map(class_name).filter(|name| !live.contains(name)),
    );

    // clang's error for one of these does not name the template that it lacks.
    let specializes = |item: &&Item| {
        item.template.is_none_or(|open| syntax.inside(open).is_empty())
            && ["template", "friend"].iter().any(|word| {
                syntax.find(item.span.start..item.parameters.unwrap_or(0), word).is_some()
            })
    };
    let function_name = |item: &Item| syntax.name_of(item).unwrap_or("operator");
    let specialized = HashSet::<&str>::from_iter(
        syntax.of_kind(ItemKind::Function).filter(specializes).map(function_name),
    );

    let remove = |(_, item, body): (usize, &Item, usize)| {
        let name = item.names.first().copied();
        let is_out_of_line = syntax.declarator(item).is_some_and(|at| syntax.before(at) == "::");
        let stays_declared = item.kind == ItemKind::Record
            || specialized.contains(function_name(item))
            || is_named(function_name(item));
        if is_out_of_line || !stays_declared {
            return Edit::delete(item.span.clone());
        }
        // A friend with a default template argument must be a definition.
        if syntax.find(item.span.start..body, "friend").is_some() {
            return Edit::default();
        }
        let head_start = item.parameters.map(|open| syntax.after(open)).or(name).unwrap_or(body);
        let end_of_head =
            syntax.atoms(head_start..body).find(|at| [":", "final"].contains(&syntax.text(*at)));
        Edit::rewrite(end_of_head.unwrap_or(body)..item.span.end, ";")
    };
    // A class with no body can have no member that is defined outside it.
    let is_orphan = |item: &&Item| {
        let qualifiers = syntax.declarator(item).map(|at| syntax.qualified(at).start..at);
        item.template.is_some()
            && item.kind != ItemKind::Alias
            && qualifiers
                .is_some_and(|span| syntax.atoms(span).any(|at| dead.contains(syntax.text(at))))
    };
    let orphans = syntax.items.iter().filter(is_orphan).map(|item| Edit::delete(item.span.clone()));
    templates(syntax).filter(|it| !reached.contains(&it.0)).map(remove).chain(orphans).collect()
}

#[cfg(test)]
mod tests {
    use super::super::super::syntax::render;
    use super::*;

    #[test]
    fn a_warning_names_its_template_and_the_others_go() {
        let tokens = lex("template <class T> struct A : T { void f() {} void g() {} }; template <class T> struct B : T { static int n; };
            template <class T> int B<T>::n; template <class T> void h(T) {}");
        let syntax = Syntax::of(&tokens);
        let found = parse("k:1:1: warning: '__reached' is deprecated\nk:9:9: note: in instantiation of template class 'A<C>' requested here
            k:2:1: warning: '__reached' is deprecated\nk:9:9: note: in instantiation of member function 'A<C>::f' requested here
            k:9:9: note: (skipping 3 contexts in backtrace)\nk:3:1: warning: 'other' is deprecated\nk:1:1: note: in instantiation of 'x' requested here");
        assert_eq!(found[1..], [Instantiation { item: 1, name: "A<C>::f".into(), depth: 3 }]);
        let left = without_unused(&syntax, &found, |name| name == "h")
            .applied_to(&tokens, 0..tokens.len());
        let expected = lex(
            "template <class T> struct A : T { void f() {} }; template <class T> struct B; template <class T> void h(T);",
        );
        assert!(left.iter().map(|it| &it.text).eq(expected.iter().map(|it| &it.text)));
    }

    #[test]
    fn what_is_left_of_unused_templates_still_compiles() {
        let friend = "struct A { template <class = void> friend void f(A) {} };";
        let deprecated = "template <class T> struct A { void g() {} } __attribute__((deprecated));";
        for (before, after) in [
            (
                "template <class T> struct A { ~A(); int operator()(); };
                template <class T> A<T>::~A() {} template <class T> int A<T>::operator()() {}",
                "template <class T> struct A;",
            ),
            (
                "template <class T> void operator<<(S, T) {} extern template void operator<<(S, int);",
                "template <class T> void operator<<(S, T); extern template void operator<<(S, int);",
            ),
            (
                "template <class T> void g(T) {} struct A { friend void g<>(A); };",
                "template <class T> void g(T); struct A { friend void g<>(A); };",
            ),
            (friend, friend),
            (deprecated, deprecated),
        ] {
            let tokens = lex(before);
            let left = without_unused(&Syntax::of(&tokens), &[], |name| name == "f")
                .applied_to(&tokens, 0..tokens.len());
            assert_eq!(render(&left), render(&lex(after)));
        }
    }
}
