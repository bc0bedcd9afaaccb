//! Splits a command into words, whether it stands in a script, a table, a program or a sentence.

/// No value of the driver's has one of these, so they need not be balanced.
const SEPARATORS: [char; 15] =
    [',', '"', '\'', '\\', '“', '”', '‘', '’', '(', ')', '[', ']', '*', '=', '^'];
const ENDS: [char; 6] = ['|', ';', '&', '`', '<', '>'];

pub fn is_option(word: &str) -> bool {
    word.starts_with('-') && word.trim_start_matches('-').starts_with(|c: char| !c.is_ascii_digit())
}

/// Of a shell, of `cmd.exe` or of a format string.
pub fn is_variable(word: &str) -> bool {
    !is_option(word) && (word.contains('$') || word.starts_with(['{', '%']))
}

/// Without a shell's or Python's comment at its end.
pub fn uncommented(line: &str) -> &str {
    line.split_once(" # ").filter(|(code, _)| !code.ends_with('`')).map_or(line, |(code, _)| code)
}

/// Each word that a number follows, whatever else stands around the two.
pub fn before_numbers(text: &str) -> Vec<&str> {
    let is_part = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let parts = Vec::from_iter(text.split(|c| !is_part(c)).filter(|it| !it.is_empty()));
    parts.windows(2).filter(|it| it[1].parse::<u32>().is_ok()).map(|it| it[0]).collect()
}

/// Up to whatever a shell or a table puts after the command.
pub fn words(text: &str) -> Vec<String> {
    // A word processor makes these of hyphens.
    let text = text.replace(['–', '−', '—'], "-");
    let mut words = Vec::new();
    let mut tokens = text.split_whitespace();
    while let Some(token) = tokens.next() {
        // Some options are named by a shell's own characters, as `-&` and `-#` are.
        let short = token.replace(['"', '\'', '\\', ','], "");
        if short.len() == 2 && short != "->" && is_option(&short) {
            words.push(short);
            continue;
        } else if token.starts_with('#') {
            break;
        }
        let (own, rest) = token.split_at(token.find(ENDS).unwrap_or(token.len()));
        let is_list = own.contains(',') && own.split(',').all(|it| it.parse::<f64>().is_ok());
        if is_list {
            words.push(own.into());
        } else if !(own == "2" && rest.starts_with('>')) {
            words.extend(own.split(SEPARATORS).filter(|it| !it.is_empty()).map(String::from));
        }
        match rest {
            "" => {}
            ">" | ">>" => _ = tokens.next(),
            _ if rest.starts_with('>') && !rest.contains(['|', ';']) => {}
            _ => break,
        }
    }
    words
}
