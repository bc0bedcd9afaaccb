//! The passes for IR.

use std::collections::HashMap;

use super::{bodies, description, function, line, outside_functions};
use crate::edit::{Edit, halving, runs};
use crate::passes::Pass;
use crate::syntax::{Span, Syntax, Token};

pub const FOR_IR: &[Pass] = &[
    functions,
    all_annotations,
    globals,
    instructions,
    forwarding,
    branches,
    arguments,
    annotations,
    attributes,
];

/// Each tells something about a value or a function that its meaning does not depend on.
const HINTS: [&str; 32] = [
    "nsw",
    "nuw",
    "nusw",
    "exact",
    "nneg",
    "disjoint",
    "samesign",
    "inbounds",
    "tail",
    "contract",
    "fast",
    "nnan",
    "ninf",
    "nsz",
    "arcp",
    "afn",
    "reassoc",
    "noundef",
    "nonnull",
    "noalias",
    "nocapture",
    "readonly",
    "readnone",
    "writeonly",
    "immarg",
    "dso_local",
    "hidden",
    "protected",
    "unnamed_addr",
    "local_unnamed_addr",
    "comdat",
    "linkonce_odr",
];
const HINTS_WITH_VALUES: [&str; 6] =
    ["dereferenceable(", "captures(", "range(", "initializes(", "nofpclass(", "comdat("];

fn rewritten(at: usize, text: &str) -> Edit {
    Edit::replace(at..at + 1, vec![Token::line(text)])
}

fn functions(syntax: &Syntax) -> Vec<Edit> {
    let bodies = bodies(syntax.tokens).into_iter().filter(|body| !body.is_empty());
    halving(&Vec::from_iter(bodies.map(Edit::delete)))
}

/// Variables that nothing names, named metadata, module assembly and the target's description.
fn globals(syntax: &Syntax) -> Vec<Edit> {
    let mut mentions = HashMap::<&str, usize>::new();
    for text in syntax.tokens.iter().map(|token| &*token.text) {
        line::symbols(text).for_each(|span| *mentions.entry(&text[span]).or_default() += 1);
    }
    let is_free = |at: &usize| match syntax.text(*at) {
        text if text.starts_with('@') => line::global(text).is_none_or(|name| mentions[name] == 1),
        text => description(text).is_none(),
    };
    let free = outside_functions(syntax.tokens).into_iter().filter(is_free);
    halving(&Vec::from_iter(free.map(|at| Edit::delete(at..at + 1))))
}

/// Labels and terminators too, which merges and removes blocks.
fn instructions(syntax: &Syntax) -> Vec<Edit> {
    let of_body =
        |body: Span| runs(body.len()).map(move |run| body.start + run.start..body.start + run.end);
    let mut all = Vec::from_iter(bodies(syntax.tokens).into_iter().flat_map(of_body));
    all.sort_by_key(|run| std::cmp::Reverse(run.len()));
    all.into_iter().map(Edit::delete).collect()
}

/// Replaces a value by one of its operands, which shortens the way from the fault to a store.
fn forwarding(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for body in bodies(syntax.tokens) {
        let mut uses = HashMap::<&str, Vec<(usize, Span)>>::new();
        for (at, text) in body.clone().map(|at| (at, syntax.text(at))) {
            let operands = line::locals(text).filter(|span| span.start > 0);
            operands.for_each(|span| uses.entry(&text[span.clone()]).or_default().push((at, span)));
        }
        for (at, text) in body.rev().map(|at| (at, syntax.text(at))) {
            let Some((name, uses)) = line::result(text).and_then(|it| uses.get_key_value(it))
            else {
                continue;
            };
            let kind = line::type_of_operand(syntax.text(uses[0].0), &uses[0].1);
            let is_alike =
                |span: &Span| span.start > 0 && line::type_of_operand(text, span) == kind;
            for operand in line::locals(text).filter(is_alike).map(|span| &text[span]) {
                let forwarded = |(user, _): &(usize, Span)| {
                    let text = syntax.text(*user);
                    let new = |span: Span| (&text[span] == *name).then(|| operand.into());
                    rewritten(*user, &line::substituted(text, new))
                };
                edits.push(Edit::delete(at..at + 1).and(uses.iter().map(forwarded).collect()));
            }
        }
    }
    edits
}

/// Makes a conditional branch or a switch go one way.
fn branches(syntax: &Syntax) -> Vec<Edit> {
    let ways = |at: usize| {
        let text = syntax.text(at);
        line::targets(text).map(move |span| rewritten(at, &format!("br label {}", &text[span])))
    };
    bodies(syntax.tokens).into_iter().flatten().flat_map(ways).collect()
}

/// Drops those that are unused: all, and then each.
fn arguments(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for body in bodies(syntax.tokens).into_iter().filter(|body| !body.is_empty()) {
        let (at, head) = (body.start - 1, syntax.text(body.start - 1));
        let Some(list) = line::parameters(head) else { continue };
        let parameters = line::split(&head[list.clone()], b',');
        let is_used = |name: &str| {
            let mut lines = body.clone().map(|at| syntax.text(at));
            lines.any(|text| line::locals(text).any(|span| &text[span] == name))
        };
        let unused = parameters.iter().filter(|it| !function::name_of(it).is_some_and(is_used));
        let unused = Vec::from_iter(unused);
        for run in runs(unused.len()) {
            let kept = parameters.iter().filter(|it| !unused[run.clone()].contains(it));
            let kept = Vec::from_iter(kept.copied()).join(", ");
            edits.push(rewritten(at, &[&head[..list.start], &kept, &head[list.end..]].concat()));
        }
    }
    edits
}

#[derive(Clone, Copy)]
enum Annotation {
    Metadata,
    AttributeGroups,
    Hints,
    Alignment,
}

impl Annotation {
    const ALL: [Self; 4] = [Self::Metadata, Self::AttributeGroups, Self::Hints, Self::Alignment];

    /// For each line that has one, the edit that removes it.
    fn removals(self, syntax: &Syntax) -> Vec<Edit> {
        let removal = |(at, token): (usize, &Token)| {
            let text = &*token.text;
            let is_debug_info = text.starts_with("#dbg_") || text.contains("call void @llvm.dbg.");
            if is_debug_info && matches!(self, Self::Metadata) {
                return Some(Edit::delete(at..at + 1));
            }
            let is_code = !text.starts_with(['!', '$']) && !text.starts_with("attributes ");
            let bare = is_code.then(|| self.removed_from(text))?;
            (bare.len() < text.len()).then(|| rewritten(at, &bare))
        };
        syntax.tokens.iter().enumerate().filter_map(removal).collect()
    }

    fn removed_from(self, text: &str) -> String {
        let words = line::split(text, b' ');
        let (mut kept, mut at) = (String::new(), 0);
        while let Some(word) = words.get(at) {
            let count = self.length(word.trim_end_matches(','), words.get(at + 1).copied());
            at += count.max(1);
            if count == 0 {
                kept += " ";
                // The arguments of a call or a function have annotations of their own.
                kept += &line::parameters(word).map_or((*word).into(), |list| {
                    let inside = self.removed_from(&word[list.clone()]);
                    [&word[..list.start], &inside, &word[list.end..]].concat()
                });
            } else if words[at - 1].ends_with(',') && !kept.ends_with(',') {
                kept += ",";
            }
        }
        kept.trim_start().trim_end_matches(',').into()
    }

    /// How many words the annotation has that begins with this one.
    fn length(self, word: &str, next: Option<&str>) -> usize {
        let is_numbered = |word: &str, sigil: &str| {
            word.strip_prefix(sigil).is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()))
        };
        let has_value = |sigil| 2 * usize::from(next.is_some_and(|it| is_numbered(it, sigil)));
        match self {
            Self::Metadata if word.starts_with('!') => has_value("!"),
            Self::Alignment if word == "align" => has_value(""),
            Self::AttributeGroups => is_numbered(word, "#").into(),
            Self::Hints => (HINTS.contains(&word)
                || HINTS_WITH_VALUES.iter().any(|it| word.starts_with(it)))
            .into(),
            _ => 0,
        }
    }
}

fn all_annotations(syntax: &Syntax) -> Vec<Edit> {
    Annotation::ALL.map(|kind| Edit::from_iter(kind.removals(syntax))).into()
}

fn annotations(syntax: &Syntax) -> Vec<Edit> {
    Annotation::ALL.iter().flat_map(|kind| halving(&kind.removals(syntax))).collect()
}

/// Those in a group that the bug needs.
fn attributes(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (at, token) in
        syntax.tokens.iter().enumerate().filter(|it| it.1.text.starts_with("attributes "))
    {
        let Some((start, group)) = token.text.split_once('{') else { continue };
        let all = line::split(group.trim_end_matches('}'), b' ');
        edits.extend(runs(all.len()).filter(|run| run.len() < all.len()).map(|run| {
            let kept = [&all[..run.start], &all[run.end..]].concat().join(" ");
            rewritten(at, &format!("{start}{{ {kept} }}"))
        }));
    }
    edits
}
