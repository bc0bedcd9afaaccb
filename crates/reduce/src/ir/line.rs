//! The parts of one line of IR.

use crate::syntax::Span;

const TERMINATORS: [&str; 5] = ["ret", "br", "switch", "unreachable", "indirectbr"];
const NAMED_TYPES: [&str; 6] = ["ptr", "half", "bfloat", "float", "double", "fp128"];

/// Each byte outside a string, with its position and its depth in brackets. A bracket itself counts
/// as outside. IR escapes every quote within a string.
fn bytes(line: &str) -> impl Iterator<Item = (usize, u8, i32)> {
    let (mut is_quoted, mut depth) = (false, 0);
    line.bytes().enumerate().filter_map(move |(at, byte)| {
        is_quoted ^= byte == b'"';
        if is_quoted || byte == b'"' {
            return None;
        }
        let opens = i32::from(b"([{<".contains(&byte));
        depth += opens - i32::from(b")]}>".contains(&byte));
        Some((at, byte, depth - opens))
    })
}

pub fn without_comment(line: &str) -> &str {
    line[..bytes(line).find(|(_, byte, _)| *byte == b';').map_or(line.len(), |it| it.0)].trim()
}

/// Whether the next line belongs to this one, as the cases of a `switch` do.
pub fn is_continued(line: &str) -> bool {
    (line.starts_with("switch ") && !bytes(line).any(|(_, byte, depth)| (byte, depth) == (b']', 0)))
        || (line.starts_with("define ") && !line.ends_with('{'))
}

/// The names of values, labels, types, globals, comdats, metadata and attribute groups, with their sigils.
pub fn symbols(line: &str) -> impl Iterator<Item = Span> {
    let mut end = 0;
    bytes(line).filter_map(move |(at, byte, _)| {
        if at < end || !b"%@$!#".contains(&byte) {
            return None;
        }
        let rest = &line[at + 1..];
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-$._".contains(byte);
        let length = match rest.strip_prefix('"') {
            Some(quoted) => quoted.find('"')? + 2,
            None => rest.bytes().take_while(is_in_name).count(),
        };
        end = at + 1 + length;
        (length > 0).then_some(at..end)
    })
}

pub fn locals(line: &str) -> impl Iterator<Item = Span> {
    symbols(line).filter(|span| line.as_bytes()[span.start] == b'%')
}

pub fn is_number(name: &str) -> bool {
    name[1..].starts_with(|c: char| c.is_ascii_digit())
}

/// A value follows its type or another operand, and ends an operand.
pub fn stands_for_type(line: &str, name: &Span) -> bool {
    const BEFORE_TYPES: [&str; 11] = [
        "(",
        "{ ",
        " x ",
        " to ",
        "alloca ",
        "load ",
        "volatile ",
        "getelementptr ",
        "inbounds ",
        "nuw ",
        "nusw ",
    ];
    const AFTER_VALUES: [&str; 12] = [
        ",",
        ")",
        "(",
        " ]",
        " = ",
        " to ",
        " syncscope",
        " unordered",
        " monotonic",
        " acq",
        " release",
        " seq_cst",
    ];
    let after = &line[name.end..];
    BEFORE_TYPES.iter().any(|it| line[..name.start].ends_with(it))
        || !(after.is_empty() || AFTER_VALUES.iter().any(|it| after.starts_with(it)))
}

/// The first global that it names.
pub fn global(line: &str) -> Option<&str> {
    symbols(line).map(|span| &line[span]).find(|name| name.starts_with('@'))
}

/// With each local name for which `new` has another.
pub fn substituted(line: &str, mut new: impl FnMut(Span) -> Option<String>) -> String {
    let (mut text, mut at) = (String::new(), 0);
    for span in locals(line) {
        if let Some(new) = new(span.clone()) {
            text.extend([&line[at..span.start], &new]);
            at = span.end;
        }
    }
    text + &line[at..]
}

/// The value or the type that it defines.
pub fn result(line: &str) -> Option<&str> {
    let span = locals(line).next().filter(|span| span.start == 0)?;
    Some(&line[span])
}

/// Without its sigil.
pub fn label(line: &str) -> Option<&str> {
    line.strip_suffix(':')
}

/// The instruction after the name of its result.
pub fn operation(line: &str) -> &str {
    line[result(line).map_or(0, str::len)..].trim_start_matches([' ', '='])
}

pub fn opcode(line: &str) -> &str {
    operation(line).split([' ', ',']).next().unwrap_or_default()
}

pub fn is_terminator(line: &str) -> bool {
    TERMINATORS.contains(&opcode(line))
}

/// The labels that a terminator names.
pub fn targets(line: &str) -> impl Iterator<Item = Span> {
    locals(line).filter(|span| line[..span.start].ends_with("label "))
}

/// Splits at this byte, outside brackets and strings.
pub fn split(text: &str, separator: u8) -> Vec<&str> {
    let cuts = bytes(text).filter(|(_, byte, depth)| (*byte, *depth) == (separator, 0));
    let mut start = 0;
    let piece = |end| text[std::mem::replace(&mut start, end + 1)..end].trim();
    cuts.map(|it| it.0).chain([text.len()]).map(piece).filter(|it| !it.is_empty()).collect()
}

/// What is inside the parentheses after the name of a function.
pub fn parameters(head: &str) -> Option<Span> {
    let start = symbols(head).find(|span| head.as_bytes()[span.start] == b'@')?.end;
    let rest = Some(&head[start..]).filter(|rest| rest.starts_with('('))?;
    let (end, ..) = bytes(rest).find(|(_, byte, depth)| (*byte, *depth) == (b')', 0))?;
    Some(start + 1..start + end)
}

/// The first type among keywords and attributes. A name counts as one, so `text` must have no value.
pub fn first_type(text: &str) -> Option<String> {
    let is_type = |word: &&str| {
        let word = word.trim_end_matches('*');
        word.starts_with(['<', '[', '{', '%'])
            || NAMED_TYPES.contains(&word)
            || word.strip_prefix('i').is_some_and(|width| width.parse::<u32>().is_ok())
    };
    let mut words = split(text, b' ').into_iter().skip_while(|word| !is_type(word));
    let first = words.next()?;
    let spaces = words.take_while(|word| word.starts_with("addrspace("));
    Some(Vec::from_iter([first].into_iter().chain(spaces)).join(" "))
}

/// The type of the operand at this position: its own, or else that of the operand before.
pub fn type_of_operand(line: &str, operand: &Span) -> Option<String> {
    if line[operand.end..].starts_with('(') {
        return Some("ptr".into());
    }
    let before = operation(line.get(..operand.start)?);
    // Where the operand begins, at each depth that is still open.
    let mut starts = vec![0];
    for (at, byte, _) in bytes(before) {
        match byte {
            b'(' | b'[' | b'{' | b'<' => starts.push(at + 1),
            b')' | b']' | b'}' | b'>' => _ = starts.pop(),
            b',' => *starts.last_mut()? = at + 1,
            _ => {}
        }
    }
    first_type(&before[*starts.last()?..]).or_else(|| first_type(before))
}
