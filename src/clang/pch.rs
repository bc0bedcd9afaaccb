//! Reads the clang version of a precompiled header, and patches the ones that we create.

use std::collections::HashMap;

use super::bitstream::{Block, Unabbreviated, overwrite};
use crate::job::Record;
use crate::util::Digest;

const MAGIC: &[u8] = b"CPCH";
const AST_BLOCK: u64 = 8;
const CONTROL_BLOCK: u64 = 15;
const METADATA: u64 = 1;
const EAGERLY_DESERIALIZED_DECLS: u64 = 6;
const DECLS_TO_CHECK_FOR_DEFERRED_DIAGS: u64 = 64;

pub fn is_precompiled_header(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// The major version of the clang that wrote this header. comgr never checks, and may crash on a
/// foreign one.
pub fn clang_major(bytes: &[u8]) -> Option<u32> {
    is_precompiled_header(bytes).then_some(())?;
    // The record is: its code, the format's major and minor version, then clang's.
    match Block::find(bytes, CONTROL_BLOCK)?.next()?.fields[..] {
        [METADATA, _, _, major, ..] => major.try_into().ok(),
        _ => None,
    }
}

impl Record {
    /// Returns an explanation if the job's precompiled header was written by another clang version.
    pub fn foreign_header(&self, read: impl Fn(Digest) -> Option<Vec<u8>>) -> Option<String> {
        let header = self.job.precompiled_header()?;
        let writer = clang_major(&read(header.content)?)?;
        let reader = self.compiler.clang.major;
        (writer != reader).then(|| {
            format!(
                "the precompiled header {} was made by clang {writer}, but this comgr has clang {reader} \
                 and does not check; make it again with clang {reader}, or leave it out",
                header.name
            )
        })
    }
}

/// Patches one of our headers before clang reads it.
pub fn prepare(bytes: &mut [u8]) {
    let records = Block::find(bytes, AST_BLOCK).into_iter().flatten();
    let mut lists: HashMap<u64, Unabbreviated> =
        records.filter_map(|it| Some((*it.fields.first()?, it.unabbreviated?))).collect();
    let Some(functions) = lists.remove(&DECLS_TO_CHECK_FOR_DEFERRED_DIAGS) else { return };
    if let Some(emitted) = lists.get(&EAGERLY_DESERIALIZED_DECLS) {
        overwrite(
            bytes,
            emitted.values_position,
            &in_source_order(&emitted.values, &functions.values),
        );
    }
    // For HIP, clang deserializes every function in the header to check for deferred errors. That
    // takes a third of a small compile, and our headers are verified to have none. Giving the list
    // an unknown record code of the same length makes clang skip it.
    overwrite(bytes, functions.code_position, &[DECLS_TO_CHECK_FOR_DEFERRED_DIAGS + 512]);
}

/// A header lists its eagerly emitted declarations in lookup table order, which would reorder the
/// object's functions compared with a compile from text. `functions` is in source order.
fn in_source_order(emitted: &[u64], functions: &[u64]) -> Vec<u64> {
    let places: HashMap<u64, usize> = functions.iter().copied().zip(0..).collect();
    let mut sorted: Vec<u64> =
        emitted.iter().copied().filter(|id| places.contains_key(id)).collect();
    sorted.sort_by_key(|id| places[id]);
    let mut sorted = sorted.into_iter();
    let replace = |id: &u64| places.get(id).and_then(|_| sorted.next()).unwrap_or(*id);
    emitted.iter().map(replace).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// A control block that holds one abbreviation and one METADATA record, as (value, width).
    fn header(major: u16) -> Vec<u8> {
        let mut fields =
            vec![(1, 2), (15, 8), (5, 4), (0, 18), (9, 32), (2, 5), (4, 5), (1, 1), (1, 8)];
        // Three fixed fields of 16 bits; 16 takes two 5-bit chunks.
        fields.extend([(0, 1), (1, 3), (16, 5), (1, 5)].repeat(3));
        fields.extend([(4, 5), (25, 16), (0, 16), (major.into(), 16)]);
        let bits = fields
            .iter()
            .flat_map(|&(value, width): &(u64, u32)| (0..width).map(move |n| value >> n & 1));
        let bits: Vec<u64> = bits.collect();
        let bytes =
            bits.chunks(8).map(|byte| byte.iter().rev().fold(0, |sum, bit| sum << 1 | *bit as u8));
        MAGIC.iter().copied().chain(bytes).collect()
    }

    #[test]
    fn functions_take_the_order_of_the_text_and_variables_keep_their_places() {
        assert_eq!(in_source_order(&[30, 7, 10, 8, 20], &[10, 15, 20, 30]), [10, 7, 20, 8, 30]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_version_is_read_from_a_whole_header_only(major: u16, cut in 0..24_usize) {
            let bytes = header(major);
            prop_assert_eq!(clang_major(&bytes), Some(major.into()));
            prop_assert_eq!(clang_major(&bytes[..cut]), None);
        }

        #[test]
        fn a_header_with_no_ast_is_left_unchanged(at in 0..24_usize, noise: Vec<u8>) {
            let damaged = [&header(15)[..at], &noise].concat();
            let mut prepared = damaged.clone();
            prepare(&mut prepared);
            prop_assert_eq!(prepared, damaged);
        }
    }
}
