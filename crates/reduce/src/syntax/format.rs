//! Writes tokens as readable source. What the compiler tests is this very text.

use super::token::first_token;
use super::{Token, TokenKind, brackets};

const WIDTH: usize = 100;
const DEEPEST_INDENT: usize = 20;

/// A statement to a line, indented by block; within a line, spaced as the user had it.
pub fn render(tokens: &[Token]) -> String {
    let partners = brackets::pair(tokens);
    let text = |at: usize| tokens.get(at).map_or("", |token| &*token.text);
    let mut statements_before = vec![0];
    for token in tokens {
        let ends_statement = &*token.text == ";" || token.kind == TokenKind::Line;
        statements_before
            .push(statements_before[statements_before.len() - 1] + usize::from(ends_statement));
    }
    let is_block = |open: usize| {
        text(open) == "{" && statements_before[partners[open]] > statements_before[open]
    };

    let mut page = Page::default();
    let mut enclosing = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        let partner = partners[at];
        if partner < at {
            enclosing.pop();
            if is_block(partner) {
                page.depth -= 1;
                page.end_line();
            }
        }
        if token.kind == TokenKind::Line {
            page.end_line();
            page.text += &token.text;
            page.end_line();
            continue;
        }
        page.put(token, at.checked_sub(1).map(|previous| &tokens[previous]));
        if partner > at {
            enclosing.push(at);
            page.depth += usize::from(is_block(at));
        }
        let among_statements = enclosing.last().is_none_or(|open| is_block(*open));
        let goes_on = ["else", "while", "catch"].contains(&text(at + 1))
            || tokens.get(at + 1).is_some_and(|next| next.kind == TokenKind::Punctuator);
        let ends_line = match &*token.text {
            "{" => is_block(at),
            ";" => among_statements,
            "}" => among_statements && !goes_on,
            ":" => ["public", "private", "protected"].contains(&text(at.wrapping_sub(1))),
            _ => false,
        };
        if ends_line {
            page.end_line();
        }
    }
    page.end_line();
    page.text
}

#[derive(Default)]
struct Page {
    text: String,
    line_start: usize,
    depth: usize,
}

impl Page {
    fn end_line(&mut self) {
        if self.text.len() > self.line_start {
            self.text.push('\n');
            self.line_start = self.text.len();
        }
    }

    fn put(&mut self, token: &Token, previous: Option<&Token>) {
        let column = self.text.len() - self.line_start;
        let mut indent = 2 * self.depth.min(DEEPEST_INDENT);
        match previous.filter(|_| column > 0) {
            Some(previous) if !needs_space(previous, token) => indent = 0,
            // A `#` that starts a line would be a directive.
            Some(_) if column + token.text.len() < WIDTH || token.text.starts_with('#') => {
                indent = 1
            }
            Some(_) => {
                self.end_line();
                indent += 4;
            }
            None => {}
        }
        self.text.extend(std::iter::repeat_n(' ', indent));
        self.text += &token.text;
    }
}

fn needs_space(left: &Token, right: &Token) -> bool {
    let for_looks = match (&*left.text, &*right.text) {
        ("(" | "[" | "{", _) | (_, ")" | "]" | "}" | "," | ";") => false,
        ("," | ";" | "=", _) | (_, "=") | (")", "{") => true,
        _ => right.is_spaced,
    };
    for_looks || would_join(&left.text, &right.text)
}

fn would_join(left: &str, right: &str) -> bool {
    let joined = format!("{left}{right}");
    // Two dots do not join until a third comes.
    first_token(&joined).0 != left.len()
        || ["//", "/*", ".."].iter().any(|start| joined.starts_with(start) && left.len() == 1)
}

#[cfg(test)]
mod tests {
    use super::super::lex;
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn blocks_are_indented_and_initializers_are_not() {
        let text = "struct A{ int a[2]={1,2}; void f(){} };\n#pragma x\nvoid g( ){for(;;){if (a>>1){b;}else c;}}";
        let expected = "struct A{\n  int a[2] = {1, 2};\n  void f() {}\n};\n#pragma x\n\
            void g() {\n  for(;;) {\n    if (a>>1) {\n      b;\n    }else c;\n  }\n}\n";
        assert_eq!(render(&lex(text)), expected);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_tokens_read_back_the_same(
            words in prop::collection::vec(("[aLR]|1e?|\"s\"|'c'|[-+*/<>=.:;,&(){}]|<<|->|::|\\.\\.\\.", any::<bool>()), 0..200)
        ) {
            let token = |(word, is_spaced): &(String, bool)| Token { is_spaced: *is_spaced, ..lex(word).remove(0) };
            let tokens: Vec<Token> = words.iter().map(token).collect();
            let texts = |tokens: &[Token]| tokens.iter().map(|token| token.text.clone()).collect::<Vec<_>>();
            prop_assert_eq!(texts(&lex(&render(&tokens))), texts(&tokens));
        }
    }
}
