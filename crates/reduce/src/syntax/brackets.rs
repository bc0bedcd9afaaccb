//! Pairs brackets, and the angles of templates.

use std::collections::HashSet;

use super::Token;

/// For each token, its partner's position or its own. Pairs always nest.
pub fn pair(tokens: &[Token]) -> Vec<usize> {
    let text = |at: usize| tokens.get(at).map_or("", |token| &*token.text);
    let mut partners: Vec<usize> = (0..tokens.len()).collect();
    let names_class = |pair: &&[Token]| ["struct", "class"].contains(&&*pair[0].text);
    let classes: HashSet<&str> =
        tokens.windows(2).filter(names_class).map(|pair| &*pair[1].text).collect();
    let mut open: Vec<usize> = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        let opener = match &*token.text {
            "(" | "[" | "{" => {
                open.push(at);
                continue;
            }
            "<" if at > 0
                && (may_open_template(&tokens[at - 1], token)
                    || classes.contains(text(at - 1))) =>
            {
                open.push(at);
                continue;
            }
            ">" => "<",
            ")" => "(",
            "]" => "[",
            "}" => "{",
            ";" => ";",
            _ => continue,
        };
        // An angle that is still open here was a comparison.
        while opener != "<" && open.pop_if(|last| text(*last) == "<").is_some() {}
        if let Some(start) = open.pop_if(|last| text(*last) == opener) {
            (partners[start], partners[at]) = (at, start);
        }
    }
    partners
}

/// People put a space before a comparison, and none before a template's arguments.
fn may_open_template(previous: &Token, angle: &Token) -> bool {
    &*previous.text == "template"
        || previous.text.ends_with("_cast")
        || (!angle.is_spaced && (previous.is_name() || &*previous.text == "]"))
}

#[cfg(test)]
mod tests {
    use super::super::lex;
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn angles_pair_in_templates_and_not_in_comparisons() {
        assert_eq!(pair(&lex("a<b<(c > d)>> e")), [0, 10, 2, 9, 8, 5, 6, 7, 4, 3, 1, 11]);
        assert_eq!(pair(&lex("(i<n) > 1")), [4, 1, 2, 3, 0, 5, 6]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn pairs_are_mutual_and_nest(text in "[a(){}\\[\\]<>; ]*") {
            let partners = pair(&lex(&text));
            for (at, &partner) in partners.iter().enumerate() {
                prop_assert_eq!(partners[partner], at);
                prop_assert!((at + 1..partner).all(|inner| (at + 1..partner).contains(&partners[inner])));
            }
        }
    }
}
