//! Edits: replacements of ranges in a token list that is itself never changed.

use std::collections::HashMap;

use super::syntax::{Span, Token, lex};

#[derive(Clone, Debug, Default)]
pub struct Edit {
    /// Sorted, disjoint and non-empty.
    parts: Vec<(Span, Vec<Token>)>,
}

impl Edit {
    pub fn delete(span: Span) -> Self {
        Self::replace(span, Vec::new())
    }

    pub fn replace(span: Span, tokens: Vec<Token>) -> Self {
        Self { parts: if span.is_empty() { Vec::new() } else { vec![(span, tokens)] } }
    }

    pub fn rewrite(span: Span, text: &str) -> Self {
        Self::replace(span, lex(text))
    }

    /// Deletes all of `outer` but `inner`.
    pub fn keep(outer: Span, inner: Span) -> Self {
        Self::delete(outer.start..inner.start).and(Self::delete(inner.end..outer.end))
    }

    pub fn and(self, other: Self) -> Self {
        [self, other].into_iter().collect()
    }

    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.parts.iter().map(|(span, _)| span)
    }

    pub fn inserted(&self) -> impl Iterator<Item = &Token> {
        self.parts.iter().flat_map(|(_, tokens)| tokens)
    }

    pub fn removes(&self, at: usize) -> bool {
        let part = self.parts.partition_point(|(span, _)| span.end <= at);
        self.parts.get(part).is_some_and(|(span, _)| span.contains(&at))
    }

    /// `tokens[span]` as it would be after this edit.
    pub fn applied_to(&self, tokens: &[Token], span: Span) -> Vec<Token> {
        let mut result = Vec::with_capacity(span.len());
        let mut at = span.start;
        let mut owes_space = false;
        let mut push =
            |new: &mut dyn Iterator<Item = Token>, owes_space: &mut bool, is_exact: bool| {
                if let Some(first) = new.next() {
                    let is_spaced = std::mem::take(owes_space) || (first.is_spaced && !is_exact);
                    result.push(Token { is_spaced, ..first });
                    result.extend(new);
                }
            };
        for (part, new) in
            self.parts.iter().filter(|(part, _)| span.start <= part.start && part.end <= span.end)
        {
            push(&mut tokens[at..part.start].iter().cloned(), &mut owes_space, false);
            // A replacement inherits the spacing of the tokens that it replaces.
            owes_space |= tokens[part.start].is_spaced;
            push(&mut new.iter().map(Token::renewed), &mut owes_space, true);
            at = part.end;
        }
        push(&mut tokens[at..span.end.max(at)].iter().cloned(), &mut owes_space, false);
        result
    }

    pub fn anchored(&self, tokens: &[Token]) -> Patch {
        let ids = |span: &Span| tokens[span.clone()].iter().map(|token| token.id).collect();
        Patch { parts: self.parts.iter().map(|(span, new)| (ids(span), new.clone())).collect() }
    }
}

/// All the edits at once. Deletions that overlap become one; otherwise the outer or earlier part wins.
impl FromIterator<Edit> for Edit {
    fn from_iter<I: IntoIterator<Item = Edit>>(edits: I) -> Self {
        let mut all: Vec<_> = edits.into_iter().flat_map(|edit| edit.parts).collect();
        all.sort_by_key(|(span, _)| (span.start, std::cmp::Reverse(span.end)));
        let mut parts: Vec<(Span, Vec<Token>)> = Vec::with_capacity(all.len());
        for (span, new) in all {
            match parts.last_mut() {
                Some((last, old)) if span.start <= last.end && old.is_empty() && new.is_empty() => {
                    last.end = last.end.max(span.end)
                }
                Some((last, _)) if span.start < last.end => {}
                _ => parts.push((span, new)),
            }
        }
        Self { parts }
    }
}

/// An edit that refers to tokens by ID, so that it stays valid after other edits.
#[derive(Clone, Debug)]
pub struct Patch {
    parts: Vec<(Vec<u64>, Vec<Token>)>,
}

/// Where each token is now.
pub struct Positions(HashMap<u64, usize>);

impl Positions {
    pub fn of(tokens: &[Token]) -> Self {
        Self(tokens.iter().enumerate().map(|(at, token)| (token.id, at)).collect())
    }
}

impl Patch {
    /// The same edit on a later token list, or `None` if it is obsolete or would undo part of
    /// another.
    pub fn rebased(&self, positions: &Positions) -> Option<Edit> {
        let mut edits = Vec::new();
        for (ids, new) in &self.parts {
            let position = |id| positions.0.get(id).copied();
            match (ids.iter().find_map(position), ids.iter().rev().find_map(position)) {
                (Some(first), Some(last)) if new.is_empty() => {
                    edits.push(Edit::delete(first..last + 1))
                }
                (Some(first), Some(last)) if ids.iter().all(|id| position(id).is_some()) => {
                    edits.push(Edit::replace(first..last + 1, new.clone()));
                }
                (Some(_), _) => return None,
                _ => {}
            }
        }
        (!edits.is_empty()).then(|| edits.into_iter().collect())
    }
}

/// Runs of these edits, each as one: all, then halves, and so on down to each alone, later ones first.
pub fn halving(edits: &[Edit]) -> Vec<Edit> {
    runs(edits.len()).map(|run| edits[run].iter().cloned().collect()).collect()
}

pub fn runs(count: usize) -> impl Iterator<Item = Span> {
    // Smaller runs are reached as the larger ones shorten the list.
    const MAX_RUNS_OF_A_LENGTH: usize = 2_048;
    let lengths =
        std::iter::successors(Some(count), |length| (*length > 1).then(|| length.div_ceil(2)));
    let lengths =
        lengths.filter(move |length| *length > 0 && count / length <= MAX_RUNS_OF_A_LENGTH);
    lengths.flat_map(move |length| {
        (1..=count).rev().step_by(length).map(move |end| end.saturating_sub(length)..end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const LENGTH: usize = 24;

    fn numbers() -> Vec<Token> {
        lex(&(0..LENGTH).map(|number| format!("{number} ")).collect::<String>())
    }

    fn texts(tokens: &[Token]) -> Vec<&str> {
        tokens.iter().map(|token| &*token.text).collect()
    }

    fn apply(edit: &Edit, tokens: &[Token]) -> Vec<Token> {
        edit.applied_to(tokens, 0..tokens.len())
    }

    fn any_edit(replacement: &'static str) -> impl Strategy<Value = Edit> {
        let part = (0..LENGTH, 0..5_usize, replacement);
        let edit = |(start, length, text): (usize, usize, String)| {
            Edit::rewrite(start..(start + length).min(LENGTH), &text)
        };
        prop::collection::vec(part.prop_map(edit), 1..4).prop_map(Edit::from_iter)
    }

    proptest! {
            #![proptest_config(crate::seeded())]

            #[test]
            fn merged_deletions_remove_just_what_either_does(one in any_edit(""), other in any_edit("")) {
                let tokens = numbers();
                let kept = (0..LENGTH).filter(|at| !one.removes(*at) && !other.removes(*at));
                let expected: Vec<&str> = kept.map(|at| &*tokens[at].text).collect();
                let at_once = apply(&one.clone().and(other.clone()), &tokens);
                prop_assert_eq!(&texts(&at_once), &expected);

                let first = apply(&one, &tokens);
                let in_turn = apply(&other.anchored(&tokens).rebased(&Positions::of(&first)).unwrap_or_default(), &first);
                prop_assert_eq!(texts(&in_turn), expected);
            }

            #[test]
            fn edits_that_are_apart_merge_in_either_order(one in any_edit("[a-c ]{0,3}"), other in any_edit("[x-z ]{0,3}")) {
                let tokens = numbers();
                let in_turn = |first: &Edit, second: &Edit| {
                    let edited = apply(first, &tokens);
                    apply(&second.anchored(&tokens).rebased(&Positions::of(&edited)).unwrap_or_default(), &edited)
                };
                let at_once = apply(&one.clone().and(other.clone()), &tokens);
                if (0..LENGTH).all(|at| !(one.removes(at) && other.removes(at))) {
                    let forward = in_turn(&one, &other);
    let backward = in_turn(&other, &one);
                    prop_assert_eq!(texts(&forward), texts(&at_once));
                    prop_assert_eq!(texts(&backward), texts(&at_once));
                }
                // Even where they clash, no token comes back, moves or doubles.
                let survivors: Vec<usize> = in_turn(&one, &other).iter().filter_map(|token| token.text.parse().ok()).collect();
                prop_assert!(survivors.is_sorted_by(|a, b| a < b) && !survivors.iter().any(|at| one.removes(*at)));
            }

            #[test]
            fn runs_begin_with_all_and_end_with_each(count in 1..100_usize) {
                let runs: Vec<Span> = runs(count).collect();
                prop_assert_eq!(&runs[0], &(0..count));
                prop_assert!((0..count).all(|at| runs.contains(&(at..at + 1))));
            }
        }
}
