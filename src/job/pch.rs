//! Which clang wrote a precompiled header. comgr never checks, and may crash on a foreign one.
//!
//! The file is an LLVM bitstream whose control block holds a METADATA record.

const MAGIC: &[u8] = b"CPCH";
const CONTROL_BLOCK: u64 = 15;
const METADATA: u64 = 1;
const ENTER_SUBBLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const UNABBREVIATED_RECORD: u64 = 3;
const FIRST_ABBREVIATION: u64 = 4;

pub fn is_precompiled_header(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// The major version of the clang that wrote this header.
pub fn clang_major(bytes: &[u8]) -> Option<u32> {
    let mut bits = Bits { bytes: bytes.strip_prefix(MAGIC)?, position: 0 };
    while bits.fixed(2)? == ENTER_SUBBLOCK {
        let (block, width, length) = bits.block_header()?;
        if block == CONTROL_BLOCK {
            // The record is: its code, the format's major and minor version, then clang's.
            return bits.metadata(width)?.get(3).and_then(|major| u32::try_from(*major).ok());
        }
        bits.position += length;
    }
    None
}

enum Operand {
    Literal(u64),
    Fixed(u64),
    Variable(u64),
    /// An array, a character or a blob; the fields that we need come before any.
    Other,
}

struct Bits<'a> {
    bytes: &'a [u8],
    position: u64,
}

impl Bits<'_> {
    fn fixed(&mut self, width: u64) -> Option<u64> {
        (width <= 32).then_some(())?;
        (0..width).try_fold(0, |value, shift| {
            let byte = self.bytes.get(usize::try_from(self.position / 8).ok()?)?;
            let bit = u64::from(byte >> (self.position % 8) & 1);
            self.position += 1;
            Some(value | bit << shift)
        })
    }

    fn variable(&mut self, width: u64) -> Option<u64> {
        (width >= 2).then_some(())?;
        let mut value = 0;
        for shift in (0..64).step_by(width as usize - 1) {
            let chunk = self.fixed(width)?;
            let more = 1 << (width - 1);
            value |= (chunk & (more - 1)) << shift;
            if chunk & more == 0 {
                return Some(value);
            }
        }
        None
    }

    /// The block's ID, the width of its entries' IDs, and its length in bits.
    fn block_header(&mut self) -> Option<(u64, u64, u64)> {
        let (block, width) = (self.variable(8)?, self.variable(4)?);
        self.position = self.position.next_multiple_of(32);
        Some((block, width, self.fixed(32)? * 32))
    }

    fn abbreviation(&mut self) -> Option<Vec<Operand>> {
        let operand = |bits: &mut Self| match bits.fixed(1)? {
            1 => bits.variable(8).map(Operand::Literal),
            _ => match bits.fixed(3)? {
                1 => bits.variable(5).map(Operand::Fixed),
                2 => bits.variable(5).map(Operand::Variable),
                _ => Some(Operand::Other),
            },
        };
        (0..self.variable(5)?).map(|_| operand(self)).collect()
    }

    /// The leading fields of the block's first record, if that is METADATA.
    fn metadata(&mut self, width: u64) -> Option<Vec<u64>> {
        let mut abbreviations = Vec::new();
        loop {
            match self.fixed(width)? {
                DEFINE_ABBREVIATION => abbreviations.push(self.abbreviation()?),
                ..=UNABBREVIATED_RECORD => return None,
                id => {
                    let operands = abbreviations.get((id - FIRST_ABBREVIATION) as usize)?;
                    let field = |operand: &Operand| match *operand {
                        Operand::Literal(value) => Some(value),
                        Operand::Fixed(width) => self.fixed(width),
                        Operand::Variable(width) => self.variable(width),
                        Operand::Other => None,
                    };
                    let fields: Vec<u64> = operands.iter().map_while(field).collect();
                    return (fields.first() == Some(&METADATA)).then_some(fields);
                }
            }
        }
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
