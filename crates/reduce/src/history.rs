//! Uses the results of earlier tests to skip edits that cannot succeed.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::edit::{Edit, Patch, Positions};
use super::syntax::Token;

#[derive(Default)]
pub struct EditHistory {
    tried: HashSet<u64>,
    /// Edits that removed the crash. They will not work later either.
    cures: HashSet<u64>,
    /// The deletions among those: some token in each is needed for the crash.
    needed: Vec<Patch>,
    /// Those deletions, in the current tokens.
    needed_now: Vec<Edit>,
}

/// Hashes the ends of each part, so that an edit keeps its identity when the code inside shrinks.
pub fn identity(edit: &Edit, tokens: &[Token]) -> u64 {
    let mut hasher = DefaultHasher::new();
    edit.spans()
        .for_each(|span| (tokens[span.start].id, tokens[span.end - 1].id).hash(&mut hasher));
    edit.inserted().for_each(|token| token.text.hash(&mut hasher));
    hasher.finish()
}

impl EditHistory {
    pub fn has_tried(&self, identity: u64) -> bool {
        self.tried.contains(&identity)
    }

    /// Also notes the edit as tried.
    pub fn is_worth_trying(&mut self, edit: &Edit, identity: u64) -> bool {
        let is_within = |needed: &Edit| {
            needed.spans().all(|span| {
                edit.spans().any(|ours| ours.start <= span.start && span.end <= ours.end)
            })
        };
        self.tried.insert(identity)
            && (edit.inserted().next().is_some() || !self.needed_now.iter().any(is_within))
    }

    pub fn note_cure(&mut self, identity: u64, deletion: Option<Patch>, positions: &Positions) {
        self.cures.insert(identity);
        self.needed_now.extend(deletion.iter().filter_map(|deletion| deletion.rebased(positions)));
        self.needed.extend(deletion);
    }

    pub fn follow(&mut self, positions: &Positions) {
        self.needed_now =
            self.needed.iter().filter_map(|deletion| deletion.rebased(positions)).collect();
    }

    /// Forgets failures: an edit that broke the source may be valid now, and an inference may be
    /// wrong.
    pub fn doubt(&mut self) {
        *self = Self {
            tried: self.cures.clone(),
            cures: std::mem::take(&mut self.cures),
            ..Self::default()
        };
    }
}
