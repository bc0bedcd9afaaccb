use proptest::prelude::*;

use super::*;
use crate::syntax::Syntax;

const MODULE: &str = r#"; ModuleID = 'k'
%pair = type { i32, float }
$helper = comdat any
@table = constant [3 x i8] c"%1;"

define linkonce_odr i32 @helper(i32 noundef, ptr addrspace(1) %p) #0 comdat {
  ret i32 %0
}

define void @k(ptr addrspace(1) %0, i32 %1) {
  %3 = load <2 x i32>, ptr addrspace(1) %0, align 8, !range !0
  %4 = extractelement <2 x i32> %3, i32 0
  switch i32 %4, label %7 [
    i32 1, label %5
  ]

5:                                ; preds = %2
  %6 = tail call noundef i32 @helper(i32 noundef %4, ptr addrspace(1) %0) #0
  br label %7

7:
  %8 = phi i32 [ %1, %2 ], [ %6, %5 ]
  %9 = getelementptr inbounds %pair, ptr addrspace(1) %0, i32 %8
  store i32 %4, ptr addrspace(1) %9
  ret void
}

attributes #0 = { nounwind }
!0 = !{i32 0, i32 4}
"#;

fn without(lines: &[&str]) -> String {
    let mut tokens = lex(MODULE);
    tokens.retain(|token| !lines.iter().any(|line| token.text.starts_with(line)));
    render(&only_function(&tokens, "k"))
}

#[test]
fn a_module_keeps_its_meaning() {
    let words = |text: &str| String::from_iter(text.split_whitespace());
    let explicit = MODULE.replace("noundef,", "noundef %0,").replace("; preds = %2", "");
    assert_eq!(words(&render(&lex(MODULE))), words(explicit.split_once('\n').unwrap().1));
}

#[test]
fn other_functions_are_declared_or_dropped() {
    assert!(without(&[]).contains("define linkonce_odr i32 @helper("));
    assert!(
        without(&["1:", "ret i32"])
            .contains("\ndeclare i32 @helper(i32 noundef, ptr addrspace(1))\n")
    );
    let uncalled = without(&["%6"]);
    assert!(!uncalled.contains("helper") && !uncalled.contains("attributes"), "{uncalled}");
}

#[test]
fn each_body_is_in_one_part() {
    let module =
        String::from_iter((0..7).map(|it| format!("define void @f{it}() {{\nret void\n}}\n")));
    let counts =
        parts(&lex(&module), 3).into_iter().map(|it| render(&it).matches("define").count());
    assert_eq!(Vec::from_iter(counts), [3, 2, 2]);
}

#[test]
fn a_deleted_value_becomes_an_argument_and_a_deleted_block_is_skipped() {
    assert_eq!(
        without(&["@table", "%3", "5:", "%6", "br ", "%9"]),
        "define void @k(ptr addrspace(1) %0, i32 %1, <2 x i32> %2, ptr addrspace(1) %3) {
  %5 = extractelement <2 x i32> %2, i32 0
  br label %6
6:
  %7 = phi i32 [ %1, %4 ]
  store i32 %5, ptr addrspace(1) %3
  ret void
}
"
    );
}

#[test]
fn a_value_that_no_longer_dominates_its_use_is_replaced() {
    let text = "define void @f(i1 %c) {\nbr i1 %c, label %a, label %gone\na:\n%x = add i8 1, 2\n\
        br label %b\nb:\n%y = mul i8 3, %x\nret void\n}";
    assert!(render(&lex(text)).contains("mul i8 3, %x\n"));
    let around = render(&lex(&text.replace("%a, label %gone", "%b, label %gone")));
    assert!(around.contains("(i1 %c, i8 %x.in)") && around.contains("3, %x.in\n"), "{around}");
}

#[test]
fn a_numbered_type_is_not_taken_for_a_value() {
    let text = "%0 = type { i8 }\ndefine void @f() {\nentry:\n%1 = load %0, %0* %0\nret void\n}";
    assert!(
        render(&lex(text)).contains("(%type.0* %0) {\nentry:\n  %1 = load %type.0, %type.0* %0\n")
    );
}

#[test]
fn annotations_go_from_instructions_and_their_arguments() {
    let mut tokens = lex(MODULE);
    for kind in 0..4 {
        let edit = &FOR_IR[1](&Syntax::of(&tokens))[kind];
        tokens = edit.applied_to(&tokens, 0..tokens.len());
    }
    let text = render(&tokens);
    assert!(text.contains("load <2 x i32>, ptr addrspace(1) %0\n"), "{text}");
    assert!(text.contains("= call i32 @helper(i32 %4, ptr addrspace(1) %0)\n"), "{text}");
    assert!(!text.contains(['#', '!', '$']), "{text}");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn whatever_is_deleted_each_name_is_defined(kept in prop::collection::vec(any::<bool>(), 30)) {
        let tokens = lex(MODULE);
        let deleted = bodies(&tokens).into_iter().flatten().filter(|at| !kept[*at]);
        let edit = crate::Edit::from_iter(deleted.map(|at| crate::Edit::delete(at..at + 1)));
        let text = render(&edit.applied_to(&tokens, 0..tokens.len()));
        // A second rendering would add an argument for any that is not.
        prop_assert_eq!(render(&lex(&text)), text);
    }

    #[test]
    fn damaged_text_is_no_reason_to_panic(at in 0..MODULE.len(), cut in 0..40_usize, noise in "[\"%@(),;:{}\\[\\]é\n ]{0,4}") {
        let tokens = lex(&[&MODULE[..at], &noise, &MODULE[(at + cut).min(MODULE.len())..]].concat());
        let edits = FOR_IR.iter().flat_map(|pass| pass(&Syntax::of(&tokens)).into_iter().take(3));
        for edit in edits {
            let text = render(&edit.applied_to(&tokens, 0..tokens.len()));
            prop_assert!(text.is_empty() || text.ends_with('\n'));
        }
    }
}
