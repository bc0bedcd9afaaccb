//! Reads and edits LLVM's bitstream, as far as precompiled headers and device libraries need.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

const END_BLOCK: u64 = 0;
const ENTER_SUBBLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const UNABBREVIATED_RECORD: u64 = 3;
const FIRST_ABBREVIATION: u64 = 4;
pub const TOP_LEVEL_WIDTH: u64 = 2;
const BLOCK_INFO: u64 = 0;
const SET_BLOCK_ID: u64 = 1;

#[derive(Clone, Copy)]
enum Operand {
    Literal(u64),
    Fixed(u64),
    Variable(u64),
    Array,
    Blob,
}

pub struct Record {
    /// Its code, then its operands.
    pub fields: Vec<u64>,
    pub unabbreviated: Option<Unabbreviated>,
    /// A range of the file's bytes.
    pub blob: Option<Range<usize>>,
}

pub enum Entry<'a> {
    Record(Record),
    Abbreviation,
    Block(Block<'a>),
}

/// The bit offsets within a record that has no abbreviation.
pub struct Unabbreviated {
    pub code_position: u64,
    pub values_position: u64,
}

impl Record {
    pub fn code(&self) -> Option<u64> {
        self.fields.first().copied()
    }

    pub fn operands(&self) -> &[u64] {
        self.fields.get(1..).unwrap_or_default()
    }
}

fn bits_at(bytes: &[u8], position: u64, width: u64) -> Option<u64> {
    (width <= 32 && position + width <= 8 * bytes.len() as u64).then_some(())?;
    let rest = &bytes[position as usize / 8..];
    let short = || rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
    let word = rest.first_chunk().map_or_else(short, |word| u64::from_le_bytes(*word));
    Some(word >> (position % 8) & ((1 << width) - 1))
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
#[derive(Clone)]
pub struct Block<'a> {
    pub id: u64,
    /// The file, up to the end of this block.
    bytes: &'a [u8],
    position: u64,
    width: u64,
    abbreviations: Vec<Abbreviation>,
}

type Abbreviation = Rc<[Operand]>;

/// The abbreviations that all blocks of an ID have.
pub struct BlockInfo(HashMap<u64, Vec<Abbreviation>>);

impl BlockInfo {
    pub fn among<'a>(blocks: impl Iterator<Item = &'a Block<'a>>) -> Self {
        let mut all: HashMap<u64, Vec<_>> = HashMap::new();
        for mut info in blocks.filter(|it| it.id == BLOCK_INFO).cloned() {
            let mut id = None;
            while let Some(entry) = info.entry() {
                match (entry, id) {
                    (Entry::Record(it), _) if it.code() == Some(SET_BLOCK_ID) => {
                        id = it.operands().first().copied();
                    }
                    (Entry::Abbreviation, Some(id)) => {
                        all.entry(id).or_default().extend(info.abbreviations.pop());
                    }
                    _ => {}
                }
            }
        }
        Self(all)
    }

    /// For a block of which no entry has been read.
    pub fn open<'a>(&self, block: &Block<'a>) -> Block<'a> {
        Block { abbreviations: self.0.get(&block.id).cloned().unwrap_or_default(), ..*block }
    }
}

impl<'a> Block<'a> {
    /// The blocks that follow the file's four-byte magic.
    pub fn top_level(bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        let abbreviations = Vec::new();
        let mut file = Self { id: 0, bytes, position: 32, width: TOP_LEVEL_WIDTH, abbreviations };
        std::iter::from_fn(move || match file.entry()? {
            Entry::Block(block) => Some(block),
            _ => None,
        })
    }

    pub fn find(bytes: &'a [u8], id: u64) -> Option<Self> {
        Self::top_level(bytes).find(|block| block.id == id)
    }

    /// The bit offset of the next entry.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Of its entries' IDs.
    pub fn width(&self) -> u64 {
        self.width
    }

    /// All its bytes, if no entry has been read yet.
    pub fn body(&self) -> &'a [u8] {
        self.bytes.get(self.position as usize / 8..).unwrap_or_default()
    }

    /// After the last entry, whether that was the block's proper end.
    pub fn is_at_end(&self) -> bool {
        self.position.next_multiple_of(32) == 8 * self.bytes.len() as u64
    }

    /// `None` at the end of the block, or at corrupt data.
    pub fn entry(&mut self) -> Option<Entry<'a>> {
        Some(match self.fixed(self.width)? {
            END_BLOCK => return None,
            ENTER_SUBBLOCK => {
                let (id, width, length) = self.header()?;
                let position = self.position;
                self.position += length;
                let bytes = self.bytes.get(..self.position as usize / 8).unwrap_or(self.bytes);
                Entry::Block(Self { id, bytes, position, width, abbreviations: Vec::new() })
            }
            DEFINE_ABBREVIATION => {
                let operands =
                    (0..self.variable(5)?).map(|_| self.operand()).collect::<Option<_>>()?;
                self.abbreviations.push(operands);
                Entry::Abbreviation
            }
            UNABBREVIATED_RECORD => Entry::Record(self.unabbreviated()?),
            id => Entry::Record(self.abbreviated(id)?),
        })
    }

    fn fixed(&mut self, width: u64) -> Option<u64> {
        let value = bits_at(self.bytes, self.position, width)?;
        self.position += width;
        Some(value)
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

    fn list(&mut self, length: u64, element: Operand, fields: &mut Vec<u64>) -> Option<()> {
        // An element of no bits would let a short file ask for much memory.
        matches!(element, Operand::Fixed(1..) | Operand::Variable(_)).then_some(())?;
        for _ in 0..length {
            fields.push(self.scalar(element)?);
        }
        Some(())
    }

    fn unabbreviated(&mut self) -> Option<Record> {
        let code_position = self.position;
        let code = self.variable(6)?;
        let length = self.length()?;
        let values_position = self.position;
        let mut fields = Vec::with_capacity(1 + length.min(32) as usize);
        fields.push(code);
        self.list(length, Operand::Variable(6), &mut fields)?;
        let unabbreviated = Some(Unabbreviated { code_position, values_position });
        Some(Record { fields, unabbreviated, blob: None })
    }

    fn abbreviated(&mut self, id: u64) -> Option<Record> {
        let abbreviation = self.abbreviations.get((id - FIRST_ABBREVIATION) as usize)?.clone();
        let mut operands = abbreviation.iter().copied();
        let (mut fields, mut blob) = (Vec::new(), None);
        while let Some(operand) = operands.next() {
            match operand {
                Operand::Array => {
                    let length = self.length()?;
                    self.list(length, operands.next()?, &mut fields)?;
                }
                Operand::Blob => {
                    let length =
                        self.variable(6).filter(|length| *length <= self.bytes.len() as u64)?;
                    let start = self.position.next_multiple_of(32);
                    blob = Some(start as usize / 8..(start / 8 + length) as usize);
                    self.position = start + (8 * length).next_multiple_of(32);
                }
                scalar => fields.push(self.scalar(scalar)?),
            }
        }
        Some(Record { fields, unabbreviated: None, blob })
    }
}

/// Stops at the end of the block, or at corrupt data.
impl Iterator for Block<'_> {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        loop {
            if let Entry::Record(record) = self.entry()? {
                return Some(record);
            }
        }
    }
}

/// Writes the entries of one block, or of the top level.
pub struct Writer {
    bytes: Vec<u8>,
    /// The bits that do not fill a word yet, and their count.
    pending: (u64, u64),
    width: u64,
}

impl Writer {
    pub fn new(width: u64) -> Self {
        Self { bytes: Vec::new(), pending: (0, 0), width }
    }

    fn fixed(&mut self, value: u64, width: u64) {
        let (bits, count) = (self.pending.0 | value << self.pending.1, self.pending.1 + width);
        self.pending = (bits, count);
        if count >= 32 {
            self.bytes.extend((bits as u32).to_le_bytes());
            self.pending = (bits >> 32, count - 32);
        }
    }

    fn variable(&mut self, mut value: u64, width: u64) {
        let more = 1 << (width - 1);
        while value >= more {
            self.fixed(value & (more - 1) | more, width);
            value >>= width - 1;
        }
        self.fixed(value, width);
    }

    fn align(&mut self) {
        self.fixed(0, (32 - self.pending.1) % 32);
    }

    /// Not for a block or a blob, which are aligned. The range must be within the file.
    pub fn copy(&mut self, file: &[u8], bits: Range<u64>) {
        for start in bits.clone().step_by(32) {
            let width = (bits.end - start).min(32);
            self.fixed(bits_at(file, start, width).unwrap_or_default(), width);
        }
    }

    pub fn record(&mut self, code: u64, operands: &[u64]) {
        self.fixed(UNABBREVIATED_RECORD, self.width);
        let values = [code, operands.len() as u64].into_iter().chain(operands.iter().copied());
        values.for_each(|value| self.variable(value, 6));
    }

    pub fn block(&mut self, id: u64, width: u64, body: &[u8]) {
        self.fixed(ENTER_SUBBLOCK, self.width);
        self.variable(id, 8);
        self.variable(width, 4);
        self.align();
        self.fixed(body.len() as u64 / 4, 32);
        self.bytes.extend_from_slice(body);
    }

    pub fn into_block_body(mut self) -> Vec<u8> {
        self.fixed(END_BLOCK, self.width);
        self.align();
        self.bytes
    }

    pub fn into_top_level(self) -> Vec<u8> {
        self.bytes
    }
}
