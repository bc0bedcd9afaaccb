//! The blocks that are left of a function, and which of them dominate which.

use std::collections::HashMap;

use super::line;

#[derive(Default)]
pub struct Block<'a> {
    /// With its sigil.
    pub name: String,
    pub instructions: Vec<&'a str>,
    pub terminator: String,
    /// One for each edge.
    pub predecessors: Vec<usize>,
    successors: Vec<usize>,
}

pub struct Flow<'a> {
    pub blocks: Vec<Block<'a>>,
    /// For each block that can be reached, its immediate dominator and its place in postorder.
    dominators: Vec<Option<(usize, usize)>>,
}

impl<'a> Flow<'a> {
    /// A block that lost its terminator or a target goes on to the next block, so that later code stays
    /// reachable. The last one ends with `exit`.
    pub fn of(body: &[&'a str], exit: &str) -> Self {
        let mut blocks: Vec<Block> = Vec::new();
        for text in body {
            let label = line::label(text);
            if label.is_some() || blocks.is_empty() {
                // No block of LLVM's own has this number.
                let name = format!("%{}", label.unwrap_or("00"));
                blocks.push(Block { name, ..Block::default() });
            }
            match blocks.last_mut().filter(|_| label.is_none()) {
                Some(block) if line::is_terminator(text) => block.terminator = (*text).into(),
                Some(block) => block.instructions.push(text),
                None => {}
            }
        }
        // Nothing may branch to the entry.
        let numbers: HashMap<String, usize> =
            blocks.iter().map(|block| block.name.clone()).zip(0..).skip(1).collect();
        for at in 0..blocks.len() {
            let next = blocks.get(at + 1).map(|next| next.name.as_str());
            let terminator =
                redirected(&blocks[at].terminator, &numbers, next).unwrap_or(exit.into());
            for target in line::targets(&terminator).map(|span| numbers[&terminator[span]]) {
                blocks[target].predecessors.push(at);
                blocks[at].successors.push(target);
            }
            blocks[at].terminator = terminator;
        }
        Self { dominators: dominators(&blocks), blocks }
    }

    /// Whether the values of one block can be used in another.
    pub fn dominates(&self, block: usize, mut other: usize) -> bool {
        while other != block {
            match self.dominators[other] {
                None => return true,
                Some(_) if other == 0 => return false,
                Some((dominator, _)) => other = dominator,
            }
        }
        true
    }
}

fn redirected(
    terminator: &str,
    blocks: &HashMap<String, usize>,
    next: Option<&str>,
) -> Option<String> {
    let targets = Vec::from_iter(line::targets(terminator).map(|span| &terminator[span]));
    let is_gone = |name: &str| targets.contains(&name) && !blocks.contains_key(name);
    if !terminator.is_empty() && !targets.iter().any(|name| is_gone(name)) {
        return Some(terminator.into());
    }
    let left = Vec::from_iter(targets.iter().copied().filter(|name| !is_gone(name)));
    let other = next.or(left.first().copied())?;
    Some(match left.iter().all(|name| *name == other) {
        true => format!("br label {other}"),
        false => line::substituted(terminator, |at| is_gone(&terminator[at]).then(|| other.into())),
    })
}

/// The iterative algorithm of Cooper, Harvey and Kennedy.
fn dominators(blocks: &[Block]) -> Vec<Option<(usize, usize)>> {
    let mut postorder = Vec::new();
    let mut is_seen = vec![false; blocks.len()];
    let mut path = Vec::from_iter(blocks.first().map(|entry| (0, entry.successors.iter())));
    while let Some((block, successors)) = path.last_mut() {
        match successors.find(|next| !std::mem::replace(&mut is_seen[**next], true)) {
            Some(next) => path.push((*next, blocks[*next].successors.iter())),
            None => {
                postorder.push(*block);
                path.pop();
            }
        }
    }
    let mut found = vec![None; blocks.len()];
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (place, block) in postorder.iter().copied().enumerate().rev() {
            let common = |mut one: usize, mut other: usize| {
                while let (Some((above_one, a)), Some((above_other, b))) =
                    (found[one], found[other])
                    && one != other
                {
                    if a < b { one = above_one } else { other = above_other }
                }
                one
            };
            let known =
                blocks[block].predecessors.iter().copied().filter(|it| found[*it].is_some());
            let new = Some((known.reduce(common).unwrap_or(0), place));
            has_changed |= std::mem::replace(&mut found[block], new) != new;
        }
    }
    found
}
