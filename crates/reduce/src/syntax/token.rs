//! Splits source text into tokens. Any text can be split, and comments are dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::words::is_keyword;

/// `>>` is not among them, since it may close two templates. It is two tokens with no space between.
const LONG_PUNCTUATORS: [&str; 25] = [
    "<<<", "<<=", "<=>", "->*", "...", "::", "->", "++", "--", "<<", "<=", ">=", "==", "!=", "&&",
    "||", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "##",
];
const LITERAL_PREFIXES: [&str; 9] = ["u8", "u", "U", "L", "R", "u8R", "uR", "UR", "LR"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenKind {
    Name,
    Keyword,
    Number,
    /// A string or a character.
    Literal,
    Punctuator,
    /// A whole line: a preprocessor directive, or a line of assembly or IR.
    Line,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub text: Arc<str>,
    pub kind: TokenKind,
    /// Stays with the token through every edit around it.
    pub id: u64,
    /// Whether white space came before it.
    pub is_spaced: bool,
    /// Whether it came from a header that is not the user's.
    pub is_system: bool,
}

impl Token {
    fn new(text: &str, kind: TokenKind, is_spaced: bool) -> Self {
        Self { text: text.into(), kind, id: 0, is_spaced, is_system: false }.renewed()
    }

    pub(crate) fn line(text: &str) -> Self {
        Self::new(text, TokenKind::Line, true)
    }

    /// A token like this one, with an identity of its own.
    pub fn renewed(&self) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), ..self.clone() }
    }

    pub fn is_name(&self) -> bool {
        self.kind == TokenKind::Name
    }

    /// The name that it is, or those in its line.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let text =
            if matches!(self.kind, TokenKind::Name | TokenKind::Line) { &*self.text } else { "" };
        text.split(|c| !is_word_part(c)).filter(|word| !word.is_empty())
    }
}

fn is_word_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || (!c.is_ascii() && !c.is_whitespace())
}

/// One token for each line that is not blank.
pub fn lines(text: &str) -> Vec<Token> {
    let lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty());
    lines.map(Token::line).collect()
}

/// The size reported to users, in which a line token counts as the tokens in it.
pub fn count_tokens(tokens: &[Token]) -> usize {
    let size = |token: &Token| match token.kind {
        TokenKind::Line => lex(&format!("; {}", token.text)).len() - 1,
        _ => 1,
    };
    tokens.iter().map(size).sum()
}

pub fn lex(text: &str) -> Vec<Token> {
    let text = text.replace("\r\n", "\n").replace("\\\n", "");
    let mut rest = &*text;
    let mut tokens = Vec::new();
    let mut is_spaced = true;
    let mut starts_line = true;
    while let Some(first) = rest.chars().next() {
        let blank = if first.is_whitespace() { first.len_utf8() } else { comment_length(rest) };
        if blank > 0 {
            (rest, is_spaced, starts_line) = (&rest[blank..], true, starts_line || first == '\n');
            continue;
        }
        let (length, kind) = if starts_line && first == '#' {
            (directive_length(rest), TokenKind::Line)
        } else {
            first_token(rest)
        };
        tokens.push(Token::new(rest[..length].trim_end(), kind, is_spaced));
        (rest, is_spaced, starts_line) = (&rest[length..], false, false);
    }
    tokens
}

fn line_length(text: &str) -> usize {
    text.find('\n').unwrap_or(text.len())
}

fn comment_length(text: &str) -> usize {
    match text.as_bytes() {
        [b'/', b'/', ..] => line_length(text),
        [b'/', b'*', ..] => text[2..].find("*/").map_or(text.len(), |end| end + 4),
        _ => 0,
    }
}

/// Ends before a comment that runs to the end of the line or past it.
fn directive_length(text: &str) -> usize {
    let line = line_length(text);
    let mut at = 0;
    while at < line {
        match comment_length(&text[at..]) {
            0 => at += first_token(&text[at..line]).0,
            length if text[at + length..line.max(at + length)].trim().is_empty() => break,
            length => at += length,
        }
    }
    at
}

/// The length and the kind of the token that the text, which is not empty, starts with.
pub(super) fn first_token(text: &str) -> (usize, TokenKind) {
    let word_length = |text: &str| text.find(|c| !is_word_part(c)).unwrap_or(text.len());
    let word = word_length(text);
    match text.as_bytes() {
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (number_length(text), TokenKind::Number),
        _ if text[word..].starts_with(['"', '\''])
            && (word == 0 || LITERAL_PREFIXES.contains(&&text[..word])) =>
        {
            let end = word + literal_length(&text[word..], text[..word].ends_with('R'));
            (end + word_length(&text[end..]), TokenKind::Literal)
        }
        _ if word > 0 => {
            (word, if is_keyword(&text[..word]) { TokenKind::Keyword } else { TokenKind::Name })
        }
        _ => {
            let long = LONG_PUNCTUATORS.iter().find(|punctuator| text.starts_with(**punctuator));
            let one = text.chars().next().map_or(1, char::len_utf8);
            (long.map_or(one, |long| long.len()), TokenKind::Punctuator)
        }
    }
}

fn number_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let continues = |at: &usize| match bytes[*at] {
        b'+' | b'-' => b"eEpP".contains(&bytes[at - 1]),
        b'\'' => bytes.get(at + 1).is_some_and(u8::is_ascii_alphanumeric),
        byte => byte.is_ascii_alphanumeric() || byte == b'.' || byte == b'_',
    };
    1 + (1..bytes.len()).take_while(continues).count()
}

/// One that is not closed ends with its line.
fn literal_length(text: &str, is_raw: bool) -> usize {
    let line = line_length(text);
    if is_raw && let Some(open) = text[..line].find('(') {
        let closer = format!("){}\"", &text[1..open]);
        return text[open..].find(&closer).map_or(line, |end| open + end + closer.len());
    }
    let bytes = text.as_bytes();
    let mut at = 1;
    while at < line && bytes[at] != bytes[0] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    (at + 1).min(line)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn texts(text: &str) -> Vec<String> {
        lex(text).iter().map(|token| token.text.to_string()).collect()
    }

    #[test]
    fn the_hard_tokens() {
        let text = "a+++1'0e-3f/*x*/u8\"\\\"//\"_s R\"x()\")x\" '\\''// y\n #define A \\\r\n \"/*\" /* z\n*/ k<<<b>>>é";
        let expected = [
            "a",
            "++",
            "+",
            "1'0e-3f",
            "u8\"\\\"//\"_s",
            "R\"x()\")x\"",
            "'\\''",
            "#define A  \"/*\"",
            "k",
            "<<<",
            "b",
            ">",
            ">",
            ">",
            "é",
        ];
        assert_eq!(texts(text), expected);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nothing_but_white_space_is_lost(text in "[a-zR0-9é .'\"#(){}<>=+*\\-\n\t]*") {
            let visible = |text: &str| text.split_whitespace().collect::<String>();
            prop_assert_eq!(visible(&texts(&text).concat()), visible(&text));
        }

        #[test]
        fn any_text_gives_tokens_with_distinct_identities(text in "(\\PC|[/*\\\\\"'#\r\n]|R\")*") {
            let tokens = lex(&text);
            prop_assert!(tokens.iter().all(|token| !token.text.is_empty()));
            prop_assert!(tokens.windows(2).all(|pair| pair[0].id < pair[1].id));
        }
    }
}
