//! What we read in a precompiled header, and the one thing that we change in our own.

use super::bitstream::Block;

const MAGIC: &[u8] = b"CPCH";
const AST_BLOCK: u64 = 8;
const CONTROL_BLOCK: u64 = 15;
const METADATA: u64 = 1;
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

/// For HIP, clang loads every function of the header to look for errors that it had put off. That
/// is a third of a small compile, and can find none: a header does not keep such errors. So the
/// list of those functions gets a code that no clang knows, and is skipped.
pub fn hide_deferred_checks(bytes: &mut [u8]) {
    let mut records = Block::find(bytes, AST_BLOCK).into_iter().flatten();
    let list = records.find(|record| record.fields == [DECLS_TO_CHECK_FOR_DEFERRED_DIAGS]);
    if let Some(code) = list.and_then(|list| list.code_position) {
        // The code has two chunks of six bits, and this one is worth 512.
        let bit = code + 10;
        bytes[(bit / 8) as usize] |= 1 << (bit % 8);
    }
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

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_version_is_read_from_a_whole_header_only(major: u16, cut in 0..24_usize) {
            let bytes = header(major);
            prop_assert_eq!(clang_major(&bytes), Some(major.into()));
            prop_assert_eq!(clang_major(&bytes[..cut]), None);
        }

        #[test]
        fn damage_is_survived(at in 0..24_usize, noise: Vec<u8>) {
            let bytes = [&header(15)[..at], &noise].concat();
            prop_assert!(clang_major(&bytes).is_none() || is_precompiled_header(&bytes));
        }
    }
}
