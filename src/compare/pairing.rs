//! Finds each old kernel among the new ones.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::Arc;

use bstr::ByteSlice;

use super::Pair;
use super::finding::{Finding, Subject};
use crate::clang::code_object::{Kernel, Usage, demangle};

pub struct Listed {
    pub subject: Arc<Subject>,
    /// Demangled, since clang's releases mangle some templates differently.
    pub name: String,
    pub usage: Usage,
}

impl Listed {
    pub fn new(subject: &Arc<Subject>, kernel: &Kernel) -> Self {
        // With -fgpu-rdc, a static kernel's name ends in a hash of the command.
        let symbol = kernel.name.split_once(".intern.").map_or(&*kernel.name, |(name, _)| name);
        Self { subject: subject.clone(), name: demangle(symbol), usage: kernel.usage }
    }

    /// All that names it but the target. A library's version is left out.
    fn place(&self) -> (&[u8], Option<&str>, &str) {
        let Subject { source, args, .. } = &*self.subject;
        let source = source.rfind(".so.").map_or(&source[..], |at| &source[..at + ".so".len()]);
        (source, args.as_deref(), &self.name)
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

    /// The same, for keys that no other kernel of either side has. One of MIOpen's kernels with other
    /// options is for another problem, and so is left out.
    fn pair_unique_by<K: Hash + Eq>(&mut self, key: impl Fn(&'a Listed) -> K) {
        let counts = self.kernels.map(|kernels| {
            let mut counts = HashMap::<K, usize>::new();
            kernels.iter().for_each(|kernel| *counts.entry(key(kernel)).or_default() += 1);
            counts
        });
        let is_unique =
            |key: &K| counts.old.get(key) == Some(&1) && counts.new.get(key) == Some(&1);
        self.pair_by(|it| Some(key(it)).filter(|key| it.subject.args.is_none() && is_unique(key)));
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
    // Files are renamed, and caches name them by a hash.
    matcher.pair_unique_by(|it| (&it.name, &it.subject.arch));
    matcher.pair_unique_by(|it| (&it.name, &it.subject.arch.processor));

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
        assert_eq!(verdicts(&[("a", "-DA", "k", 0)], &[("a", "-DB", "k", 1)]), [Added, Removed]);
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
