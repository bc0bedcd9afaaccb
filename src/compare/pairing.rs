//! Finds each old kernel among the new ones.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::sync::Arc;

use bstr::ByteSlice;

use super::Pair;
use super::finding::{Finding, Subject};
use crate::clang::code_object::{Kernel, Usage, demangle};
use crate::util::Digest;

pub struct Listed {
    pub subject: Arc<Subject>,
    /// Demangled, since clang's releases mangle some templates differently.
    pub name: String,
    pub usage: Usage,
    /// Whether its file is all of one side, so that the file's name does not matter.
    pub is_alone: bool,
}

impl Listed {
    pub fn new(subject: &Arc<Subject>, kernel: &Kernel) -> Self {
        // With -fgpu-rdc, a static kernel's name ends in a hash of the command.
        let symbol = kernel.name.split_once(".intern.").map_or(&*kernel.name, |(name, _)| name);
        let (subject, name) = (subject.clone(), demangle(symbol));
        Self { subject, name, usage: kernel.usage, is_alone: false }
    }

    /// All that names it but the target. A library's version is left out.
    fn place(&self) -> (&[u8], Option<&str>, &str) {
        let Subject { source, args, .. } = &*self.subject;
        let source = source.rfind(".so.").map_or(&source[..], |at| &source[..at + ".so".len()]);
        (if self.is_alone { &[] } else { source }, args.as_deref(), &self.name)
    }

    /// MIOpen's options, each after its name.
    fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        let words = self.subject.args.iter().flat_map(|args| args.split_whitespace());
        words.map(|word| (word.split_once('=').map_or(word, |(name, _)| name), word))
    }

    /// The name without the numbers among its template arguments.
    fn template(&self) -> String {
        let (start, rest) = self.name.split_at(self.name.find('<').unwrap_or(self.name.len()));
        let words = rest.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
        let is_number = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
        [start].into_iter().chain(words.filter(|word| !is_number(word))).collect()
    }
}

struct Matcher<'a> {
    kernels: Pair<&'a [Listed]>,
    /// For each new kernel, its position among the old.
    partners: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl<'a> Matcher<'a> {
    /// Pairs the remaining kernels that have the same key, in their order.
    fn pair_by<K: Hash + Eq>(&mut self, key: impl Fn(&'a Listed) -> Option<K>) {
        let mut free = HashMap::<K, VecDeque<usize>>::new();
        for (at, kernel) in self.kernels.old.iter().enumerate().filter(|it| !self.is_taken[it.0]) {
            if let Some(key) = key(kernel) {
                free.entry(key).or_default().push_back(at);
            }
        }
        for (partner, kernel) in self.partners.iter_mut().zip(self.kernels.new) {
            if partner.is_none()
                && let Some(at) = key(kernel).and_then(|key| free.get_mut(&key)?.pop_front())
            {
                (*partner, self.is_taken[at]) = (Some(at), true);
            }
        }
    }

    /// The same, for keys that no other kernel of either side has.
    fn pair_unique_by<K: Hash + Eq>(&mut self, key: impl Fn(&'a Listed) -> K) {
        let counts = self.kernels.map(|kernels| {
            let mut counts = HashMap::<K, usize>::new();
            kernels.iter().for_each(|kernel| *counts.entry(key(kernel)).or_default() += 1);
            counts
        });
        let is_unique =
            |key: &K| counts.old.get(key) == Some(&1) && counts.new.get(key) == Some(&1);
        self.pair_by(|it| Some(key(it)).filter(|key| is_unique(key)));
    }

    /// Files are renamed, and caches name them by a hash.
    fn pair_renamed(&mut self) {
        // Another release of MIOpen adds and drops options, but another value means another problem.
        let known = self.kernels.map(|side| {
            let names = side.iter().flat_map(|it| it.options().map(|(name, _)| (&it.name, name)));
            HashSet::<_>::from_iter(names)
        });
        let shared_options = |it: &Listed| {
            let is_shared =
                |name| [&known.old, &known.new].iter().all(|side| side.contains(&(&it.name, name)));
            let shared = it.options().filter(|(name, _)| is_shared(name)).map(|(_, word)| word);
            Digest::of_value(&BTreeSet::from_iter(shared))
        };
        self.pair_unique_by(|it| (&it.name, &it.subject.arch, shared_options(it)));
        self.pair_unique_by(|it| (&it.name, &it.subject.arch.processor, shared_options(it)));
        // In one source, a macro or the compiler may choose a size.
        if self.kernels.new.first().is_some_and(|it| it.subject.compiles.new.is_some()) {
            self.pair_unique_by(Listed::template);
        }
    }
}

pub fn pair_up(kernels: Pair<Vec<Listed>>) -> impl Iterator<Item = Finding> {
    let mut matcher = Matcher {
        kernels: kernels.as_ref().map(Vec::as_slice),
        partners: vec![None; kernels.new.len()],
        is_taken: vec![false; kernels.old.len()],
    };
    // A library may have one name several times, and in another order than before.
    matcher.pair_by(|it| Some((it.place(), &it.subject.arch, it.usage)));
    matcher.pair_by(|it| Some((it.place(), &it.subject.arch)));
    matcher.pair_by(|it| Some((it.place(), &it.subject.arch.processor)));
    if matcher.is_taken.contains(&false) {
        matcher.pair_renamed();
    }

    let Matcher { partners, is_taken, .. } = matcher;
    let before = Vec::from_iter(partners.iter().map(|at| at.map(|at| kernels.old[at].usage)));
    let removed = kernels.old.into_iter().zip(is_taken).filter(|(_, is_taken)| !is_taken);
    let removed = removed.map(|(it, _)| (Pair { old: Some(it.usage), new: None }, it));
    let others = kernels.new.into_iter().zip(before);
    let others = others.map(|(it, old)| (Pair { old, new: Some(it.usage) }, it));
    others.chain(removed).map(|(usage, it)| Finding::of_kernel(it.subject, it.name, usage))
}

#[cfg(test)]
mod tests {
    use super::super::Verdict;
    use super::*;
    use crate::job::Target;
    use proptest::prelude::*;

    /// Each is a source, MIOpen's options, a symbol and its spills.
    fn verdicts(old: &[(&str, &str, &str, u64)], new: &[(&str, &str, &str, u64)]) -> Vec<Verdict> {
        let list = |&(source, args, name, vgpr_spills): &(&str, &str, &str, u64)| {
            let (source, args) = (source.into(), Some(args.to_owned()).filter(|it| !it.is_empty()));
            let subject =
                Subject { source, args, arch: Target::fallback(), compiles: Pair::default() };
            let usage = Usage { vgpr_spills, ..Usage::default() };
            Listed::new(&subject.into(), &Kernel { name: name.into(), usage })
        };
        let kernels = Pair { old, new }.map(|side| side.iter().map(list).collect());
        pair_up(kernels).map(|it| it.verdict).collect()
    }

    #[test]
    fn a_kernel_is_followed_only_where_its_name_leaves_no_doubt() {
        use Verdict::*;
        assert_eq!(verdicts(&[("a", "", "k", 0)], &[("b", "", "k", 1)]), [Worse]);
        assert_eq!(
            verdicts(&[("a", "-DA=1", "k", 0)], &[("a", "-DA=2", "k", 1)]),
            [Added, Removed]
        );
        let old = [("a.cl", "-DA=1", "k", 0), ("a.cl", "-DA=2", "k", 1)];
        let new = [("a.cpp", "-DB -DA=2", "k", 1), ("a.cpp", "-DB -DA=1", "k", 2)];
        assert_eq!(verdicts(&old, &new), [Same, Worse]);
        let twice = |one, other| [(one, "", "k", 0), (other, "", "k", 1)];
        assert_eq!(verdicts(&twice("a", "b"), &twice("a", "c")), [Same, Added, Removed]);
        assert_eq!(verdicts(&twice("x.so.1", "x.so.1"), &twice("x.so.2", "x.so.2")), [Same; 2]);
        for (old, new) in
            [("_Z1tILi3EEvPf", "_Z1tITnDaLi3EEvPf"), ("_ZL1kv.intern.1f", "_ZL1kv.intern.c0")]
        {
            assert_eq!(verdicts(&[("a", "", old, 0)], &[("a", "", new, 0)]), [Same]);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn kernels_in_another_order_are_the_same(
            (old, new) in prop::collection::vec(("[ab]", "[xy]?", "[kl]", 0..3_u64), 0..12)
                .prop_flat_map(|old| (Just(old.clone()), Just(old).prop_shuffle())),
        ) {
            let [old, new] = [&old, &new].map(|side| {
                Vec::from_iter(side.iter().map(|it| (&*it.0, &*it.1, &*it.2, it.3)))
            });
            prop_assert_eq!(verdicts(&old, &new), vec![Verdict::Same; old.len()]);
        }
    }
}
