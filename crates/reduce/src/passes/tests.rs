use proptest::prelude::*;

use super::super::syntax::{lines, render};
use super::*;

fn spelled(tokens: &[Token]) -> String {
    tokens.iter().map(|token| &*token.text).collect::<Vec<_>>().join(" ")
}

fn proposals(pass: Pass, tokens: &[Token]) -> Vec<Vec<Token>> {
    let edits = pass(&Syntax::of(tokens));
    edits.iter().map(|edit| edit.applied_to(tokens, 0..tokens.len())).collect()
}

#[test]
fn each_pass_proposes_what_it_is_for() {
    let cases: [(Pass, &str, &str); 18] = [
        (calls::launches, "void f() { k<int><<<g(2), 3>>>(a); }", "void f() { k<int>; }"),
        (
            declarations::unneeded,
            "int a(); int b(); kernel void k() { a(); }",
            "int a(); kernel void k() { a(); }",
        ),
        (
            declarations::all_kernels_but_one,
            "int a(); kernel void j() { a(); } kernel void k() {}",
            "kernel void k() {}",
        ),
        (declarations::namespaces, "namespace n { int a; } int b = n::a;", "int a; int b = a;"),
        (declarations::bodies, "int f() { return 1; }", "int f();"),
        (
            statements::runs_of_statements,
            "void f() { int a; g(); h(a); }",
            "void f() { int a; h(a); }",
        ),
        (statements::unwrapping, "void f() { if (a) b(); else c(); }", "void f() { c(); }"),
        (statements::initializers, "void f() { int a = g(1); }", "void f() { int a; }"),
        (tokens::specifiers, "const int a; const int b;", "int a; int b;"),
        (aliases::types_and_constants, "using T = long; T a;", "long a;"),
        (aliases::variables, "void f() { int a = b; g(a); }", "void f() { g(b); }"),
        (
            templates::parameters,
            "template <class T> struct S { T a; }; S<long> s;",
            "struct S { long a; }; S s;",
        ),
        (
            calls::inlining,
            "int f(int x) { return x % 3; } int g() { return f(y); }",
            "int g() { return (y % 3); }",
        ),
        (expressions::operands, "void f() { a = b + c * d; }", "void f() { a = c * d; }"),
        (
            lists::parameters,
            "void f(int a, int b) {} void g() { f(1, 2); }",
            "void f(int a) {} void g() { f(1); }",
        ),
        (lists::elements, "int a[] = {1, 2, 3};", "int a[] = {1, 3};"),
        (macros::expansion, "#define N 4\nint a[N];", "int a[4];"),
        (tokens::brackets, "int a = (b);", "int a = b;"),
    ];
    for (pass, before, after) in cases {
        let proposed: Vec<_> = proposals(pass, &lex(before)).iter().map(|it| spelled(it)).collect();
        assert!(proposed.contains(&spelled(&lex(after))), "{before} gave {proposed:#?}");
    }
}

#[test]
fn a_block_of_assembly_goes_whole() {
    let proposed = proposals(lines::blocks, &lines("a\n.macro m\nb\n.endm\nc\n"));
    assert!(proposed.iter().any(|tokens| render(tokens) == "a\nc\n"));
}

const SOUP: &str = "((if|else|for|struct|template|typename|operator|namespace|using|typedef|return|\
    kernel|int|a|b|T|1|<<<|>>>|::|->|\n#define a\\(b\\) b\n|\n#if\n) |[(){}\\[\\]<>;:,=.*?])*";

proptest! {
    #![proptest_config(ProptestConfig { cases: 2_000, ..crate::seeded() })]

    /// Reducing makes code that no person would write.
    #[test]
    fn any_soup_of_tokens_gives_edits_within_it(text in SOUP) {
        check_edits(&text, usize::MAX);
    }
}
