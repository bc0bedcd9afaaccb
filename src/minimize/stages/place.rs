//! Finds the line of the user's files that the reduced source came from.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use reduce::syntax::{TokenKind, lex};

use crate::clang::code_object::demangle;
use crate::minimize::command::file_name;
use crate::minimize::findings::Place;
use crate::minimize::preprocessed::line_marker;

/// A longer source says less about the place than the name of the failing function does.
const MAX_REDUCED: usize = 4_000;

fn words(line: &str) -> HashSet<Arc<str>> {
    // A macro's definition is one token otherwise.
    let tokens = lex(line.trim_start().trim_start_matches('#')).into_iter();
    tokens
        .filter(|token| token.kind != TokenKind::Number && !"(){}[];,*=".contains(&*token.text))
        .map(|token| token.text)
        .collect()
}

/// Where the front end was when it crashed, if its stack dump names one of the user's files.
pub fn printed(files: &[(PathBuf, Vec<u8>)], log: &[u8]) -> Option<Place> {
    let place = |line: &str| {
        let mut parts = line.split_once(".\t")?.1.split(':');
        let (file, line) = (Path::new(parts.next()?).file_name()?, parts.next()?.parse().ok()?);
        let is_users = files.iter().any(|(path, _)| path.file_name() == Some(file));
        is_users.then(|| Place { file: file.to_string_lossy().into(), line })
    };
    String::from_utf8_lossy(log).lines().find_map(place)
}

/// Edits leave no positions, so this is the line that has most of what is left inside functions. A word
/// or an operator counts for more the rarer it is.
pub fn find(
    files: &[(PathBuf, Vec<u8>)],
    reduced: Option<&str>,
    function: Option<&str>,
) -> Option<Place> {
    let reduced = reduced.filter(|text| text.len() <= MAX_REDUCED);
    let is_reduced = reduced.is_some();
    let wanted = match reduced {
        Some(text) => {
            let inside = Vec::from_iter(text.lines().filter(|line| line.starts_with(' ')));
            words(&if inside.is_empty() { text.into() } else { inside.join("\n") })
        }
        None => words(demangle(function?).split(['(', '<']).next()?.rsplit([' ', ':']).next()?),
    };
    let lines =
        Vec::from_iter(files.iter().flat_map(|(path, bytes)| lines_with(&wanted, path, bytes)));
    let mut counts = HashMap::<&str, u32>::new();
    lines.iter().flat_map(|(_, words)| words).for_each(|it| *counts.entry(it).or_default() += 1);
    let score = |words: &[Arc<str>]| words.iter().map(|it| (1 << 20) / counts[&**it]).sum::<u32>();
    // Of two alike, a function's name comes first, and a statement after the declarations that it uses.
    let rank = |(at, (_, words)): &(usize, &(Place, Vec<Arc<str>>))| {
        (score(words), if is_reduced { *at } else { !*at })
    };
    lines.iter().enumerate().max_by_key(rank).map(|(_, (place, _))| place.clone())
}

/// A file may be preprocessed, as the one beside clang's crash script is.
fn lines_with(
    wanted: &HashSet<Arc<str>>,
    path: &Path,
    bytes: &[u8],
) -> Vec<(Place, Vec<Arc<str>>)> {
    let name = |path: &str| file_name(path).to_owned();
    let mut found = Vec::new();
    let (mut place, mut is_system) =
        (Place { file: name(&path.to_string_lossy()), line: 0 }, false);
    for line in String::from_utf8_lossy(bytes).lines() {
        place.line += 1;
        if let Some((file, flags)) = line_marker(line) {
            let number: usize =
                line[2..].split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(1);
            (place, is_system) =
                (Place { file: name(file), line: number.saturating_sub(1) }, flags.contains('3'));
        } else if !is_system
            && !line.starts_with("declare ")
            && wanted.iter().any(|it| line.contains(&**it))
        {
            let shared = Vec::from_iter(words(line).intersection(wanted).cloned());
            found.extend((!shared.is_empty()).then(|| (place.clone(), shared)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rarest_words_decide_and_line_markers_count() {
        let source = "# 1 \"v.h\" 1 3\nint rare;\n# 7 \"src/k.hip\" 2\nvoid k(int *v) {\n  *v = 1;\n  rare(v);\n}\n";
        let files = [("k-1.cu".into(), source.into())];
        let found = |reduced, function| find(&files, reduced, function).map(|it| it.to_string());
        assert_eq!(found(Some("void k(int *v) {\n  rare(v);\n}"), None).unwrap(), "k.hip:9");
        assert_eq!(found(None, Some("_Z1kPi")).unwrap(), "k.hip:7");
        assert_eq!(found(Some("other"), None), None);
    }
}
