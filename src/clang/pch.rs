//! Reads the clang version of a precompiled header.

use super::bitstream::Block;
use crate::job::Record;
use crate::util::Digest;

const MAGIC: &[u8] = b"CPCH";
const CONTROL_BLOCK: u64 = 15;
const METADATA: u64 = 1;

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
    }
}
