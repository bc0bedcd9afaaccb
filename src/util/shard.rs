//! A stable share of some work.

use std::str::FromStr;

use derive_more::Display;

use super::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Display)]
#[display("{index}/{count}")]
pub struct Shard {
    /// From 1.
    pub index: u32,
    pub count: u32,
}

impl Shard {
    /// The one of `count` shards that the work with this digest is in.
    pub fn of(work: Digest, count: u32) -> Self {
        Self { index: (work.number() % u64::from(count)) as u32 + 1, count }
    }

    pub fn holds(self, work: Digest) -> bool {
        Self::of(work, self.count) == self
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let shard = numbers
            .filter(|(index, count)| (1..=*count).contains(index))
            .map(|(index, count)| Self { index, count });
        shard.ok_or("expected I/N with I from 1 to N, such as 1/4")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn just_one_shard_holds_each_piece(work: Vec<u8>, count in 1..40_u32) {
            let shards = (0..=count + 1).filter_map(|index| format!("{index}/{count}").parse::<Shard>().ok());
            prop_assert_eq!(shards.filter(|shard| shard.holds(Digest::of(&work))).count(), 1);
        }
    }
}
