//! Reads and edits LLVM's bitstream, as far as precompiled headers need.

const END_BLOCK: u64 = 0;
const ENTER_SUBBLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const UNABBREVIATED_RECORD: u64 = 3;
const FIRST_ABBREVIATION: u64 = 4;
const TOP_LEVEL_WIDTH: u64 = 2;

#[derive(Clone, Copy)]
enum Operand {
    Literal(u64),
    Fixed(u64),
    Variable(u64),
    Array,
    Blob,
}

pub struct Record {
    /// Its code, then its fields up to any array or blob.
    pub fields: Vec<u64>,
    pub unabbreviated: Option<Unabbreviated>,
}

/// A record without an abbreviation: its code, then a list of numbers.
pub struct Unabbreviated {
    /// A bit offset, like `values_position`.
    pub code_position: u64,
    pub values_position: u64,
    pub values: Vec<u64>,
}

/// Overwrites values in an unabbreviated record. The old values must take at least as many bits.
pub fn overwrite(bytes: &mut [u8], mut position: u64, values: &[u64]) {
    for mut value in values.iter().copied() {
        loop {
            let chunk = value & 0x1f | u64::from(value > 0x1f) << 5;
            for shift in 0..6 {
                let byte = &mut bytes[(position / 8) as usize];
                let bit = position % 8;
                *byte = *byte & !(1 << bit) | ((chunk >> shift & 1) as u8) << bit;
                position += 1;
            }
            value >>= 5;
            if value == 0 {
                break;
            }
        }
    }
}

/// The records of one block, without those of the blocks inside it.
pub struct Block<'a> {
    bytes: &'a [u8],
    position: u64,
    width: u64,
    abbreviations: Vec<Vec<Operand>>,
}

impl<'a> Block<'a> {
    /// The first block with this ID that follows the file's four-byte magic.
    pub fn find(bytes: &'a [u8], id: u64) -> Option<Self> {
        let mut block =
            Self { bytes, position: 32, width: TOP_LEVEL_WIDTH, abbreviations: Vec::new() };
        while block.fixed(TOP_LEVEL_WIDTH)? == ENTER_SUBBLOCK {
            let (found, width, length) = block.header()?;
            if found == id {
                return Some(Self { width, ..block });
            }
            block.position += length;
        }
        None
    }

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

    /// A block's ID, the width of its entries' IDs, and its length in bits.
    fn header(&mut self) -> Option<(u64, u64, u64)> {
        let block = self.variable(8)?;
        let width = self.variable(4)?;
        self.position = self.position.next_multiple_of(32);
        Some((block, width, self.fixed(32)? * 32))
    }

    fn operand(&mut self) -> Option<Operand> {
        match self.fixed(1)? {
            1 => self.variable(8).map(Operand::Literal),
            _ => match self.fixed(3)? {
                1 => self.variable(5).map(Operand::Fixed),
                2 => self.variable(5).map(Operand::Variable),
                3 => Some(Operand::Array),
                4 => Some(Operand::Fixed(6)),
                5 => Some(Operand::Blob),
                _ => None,
            },
        }
    }

    fn scalar(&mut self, operand: Operand) -> Option<u64> {
        match operand {
            Operand::Literal(value) => Some(value),
            Operand::Fixed(width) => self.fixed(width),
            Operand::Variable(width) => self.variable(width),
            Operand::Array | Operand::Blob => None,
        }
    }

    /// Reads a list's length, which cannot exceed the file's.
    fn length(&mut self) -> Option<u64> {
        self.variable(6).filter(|length| *length <= 8 * self.bytes.len() as u64)
    }

    fn skip_list(&mut self, element: Operand) -> Option<()> {
        (0..self.length()?).try_for_each(|_| self.scalar(element).map(drop))
    }

    fn unabbreviated(&mut self) -> Option<Record> {
        let code_position = self.position;
        let code = self.variable(6)?;
        let length = self.length()?;
        let values_position = self.position;
        let values = (0..length).map(|_| self.variable(6)).collect::<Option<_>>()?;
        let unabbreviated = Some(Unabbreviated { code_position, values_position, values });
        Some(Record { fields: vec![code], unabbreviated })
    }

    fn abbreviated(&mut self, id: u64) -> Option<Vec<u64>> {
        let mut operands =
            self.abbreviations.get((id - FIRST_ABBREVIATION) as usize)?.clone().into_iter();
        let mut fields = Vec::new();
        while let Some(operand) = operands.next() {
            match operand {
                Operand::Array => self.skip_list(operands.next()?)?,
                Operand::Blob => {
                    let length =
                        self.variable(6).filter(|length| *length <= self.bytes.len() as u64)?;
                    self.position =
                        self.position.next_multiple_of(32) + (8 * length).next_multiple_of(32);
                }
                scalar => fields.push(self.scalar(scalar)?),
            }
        }
        Some(fields)
    }
}

/// Stops at the end of the block, or at corrupt data.
impl Iterator for Block<'_> {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        loop {
            match self.fixed(self.width)? {
                END_BLOCK => return None,
                ENTER_SUBBLOCK => {
                    let (.., length) = self.header()?;
                    self.position += length;
                }
                DEFINE_ABBREVIATION => {
                    let operands =
                        (0..self.variable(5)?).map(|_| self.operand()).collect::<Option<_>>()?;
                    self.abbreviations.push(operands);
                }
                UNABBREVIATED_RECORD => return self.unabbreviated(),
                id => return Some(Record { fields: self.abbreviated(id)?, unabbreviated: None }),
            }
        }
    }
}
