//! What MIOpen has learned by benchmarking. Of two results for one key the later wins, so that any
//! sets of them can be merged in any order.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::blobs;
use super::events::now;
use crate::util::container::Format;

const FORMAT: Format = Format { magic: "comgr-sandbox find-db ", version: 1 };
const MAX_RESULTS: usize = 100_000;
const MAX_UNPACKED: u64 = 512 << 20;

/// By the name of MIOpen's file, which tells the GPU, its compute units and MIOpen's version; and then
/// by the key in that file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FindResults(BTreeMap<String, BTreeMap<String, Dated>>);

/// Milliseconds since 1970, and a value.
type Dated = (i64, String);

impl FindResults {
    pub fn insert(&mut self, file: &str, key: String, value: String) {
        self.0.entry(file.into()).or_default().insert(key, (now(), value));
    }

    pub fn get(&self, file: &str, key: &str) -> Option<&str> {
        Some(&self.0.get(file)?.get(key)?.1)
    }

    pub fn count(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    /// Each file's name, with its keys and values.
    pub fn files(&self) -> impl Iterator<Item = (&str, impl Iterator<Item = (&str, &str)>)> {
        self.0
            .iter()
            .map(|(file, all)| (&**file, all.iter().map(|(key, (_, value))| (&**key, &**value))))
    }

    /// Past a limit, the oldest results are dropped.
    pub fn merge(&mut self, other: Self) {
        for (file, results) in other.0 {
            let own = self.0.entry(file).or_default();
            for (key, new) in results {
                own.entry(key)
                    .and_modify(|old| *old = new.clone().max(std::mem::take(old)))
                    .or_insert(new);
            }
        }
        if let Some(excess @ 1..) = self.count().checked_sub(MAX_RESULTS) {
            let mut times =
                Vec::from_iter(self.0.values().flat_map(|it| it.values().map(|it| it.0)));
            let oldest_kept = *times.select_nth_unstable(excess).1;
            self.0.values_mut().for_each(|it| it.retain(|_, (time, _)| *time >= oldest_kept));
            self.0.retain(|_, results| !results.is_empty());
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("results are plain data");
        [FORMAT.header(), blobs::compress_with_checksum(&json)].concat()
    }

    /// `None` if they are damaged, or in a newer format.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let json = blobs::unpack(bytes.strip_prefix(&FORMAT.header()[..])?, MAX_UNPACKED)?;
        serde_json::from_slice(&json).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::btree_map;
    use proptest::prelude::*;

    fn results() -> impl Strategy<Value = FindResults> {
        btree_map("[ab]", btree_map("[kl]", (0..3_i64, "[xy]"), 1..3), 0..3).prop_map(FindResults)
    }

    fn merged(mut one: FindResults, other: &FindResults) -> FindResults {
        one.merge(other.clone());
        one
    }

    #[test]
    fn the_later_result_wins_and_the_oldest_go_past_the_limit() {
        let of = |results: Vec<(String, Dated)>| {
            FindResults([("f".into(), results.into_iter().collect())].into())
        };
        let full =
            of((0..MAX_RESULTS as i64).map(|it| (it.to_string(), (it, "z".into()))).collect());
        let new = of(vec![("5".into(), (6, "a".into())), ("new".into(), (9, "b".into()))]);
        let all = merged(full, &new);
        assert_eq!(
            ["0", "1", "5", "new"].map(|key| all.get("f", key)),
            [None, Some("z"), Some("a"), Some("b")]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_order_of_merging_does_not_matter(a in results(), b in results(), c in results()) {
            let all = merged(merged(a.clone(), &b), &c);
            prop_assert_eq!(&merged(merged(c, &a), &b), &all);
            prop_assert_eq!(merged(all.clone(), &a), all);
        }

        #[test]
        fn damage_never_gives_other_results(all in results(), place: prop::sample::Index, change in 1..=255_u8) {
            let mut bytes = all.to_bytes();
            prop_assert_eq!(FindResults::from_bytes(&bytes), Some(all.clone()));
            *place.get_mut(&mut bytes) ^= change;
            prop_assert!(FindResults::from_bytes(&bytes).is_none_or(|it| it == all));
        }
    }
}
