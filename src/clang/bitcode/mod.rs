//! Lists the symbols of a bitcode module, and compares two modules.

mod calls;
mod trim;

use std::ops::Range;

use super::bitstream::{Block, Entry, Record};
pub use trim::{Trimmed, trim};

const MAGIC: &[u8] = b"BC\xc0\xde";

const MODULE_BLOCK: u64 = 8;
const CONSTANTS_BLOCK: u64 = 11;
const FUNCTION_BLOCK: u64 = 12;
/// It holds the functions' offsets, and a reader can do without.
const VALUE_SYMTAB_BLOCK: u64 = 14;
const TYPE_BLOCK: u64 = 17;
const STRTAB_BLOCK: u64 = 23;

const GLOBAL_VARIABLE: u64 = 7;
const FUNCTION: u64 = 8;
const VALUE_SYMTAB_OFFSET: u64 = 13;
const ALIAS: u64 = 14;
const IFUNC: u64 = 15;
const SOURCE_FILENAME: u64 = 16;
/// Its position among a function's operands.
const IS_PROTOTYPE: usize = 4;

const TYPE_COUNT: u64 = 1;
const STRUCT_NAME: u64 = 19;
const SET_TYPE: u64 = 1;

/// clang makes up the rest of this name in each compile.
const UNIT_ID: &[u8] = b"__hip_cuid_";

struct Module<'a> {
    /// Each with its range of bits.
    entries: Vec<(Range<u64>, Entry<'a>)>,
    /// In the order of their value numbers.
    symbols: Vec<Symbol<'a>>,
    width: u64,
}

struct Symbol<'a> {
    name: &'a [u8],
    /// Positions in [`Module::entries`].
    record: usize,
    body: Option<usize>,
}

impl<'a> Module<'a> {
    fn read(file: &'a [u8]) -> Option<Self> {
        file.starts_with(MAGIC).then_some(())?;
        let names = file.get(Block::find(file, STRTAB_BLOCK)?.next()?.blob?)?;
        let mut block = Block::find(file, MODULE_BLOCK)?;
        let (mut entries, mut symbols) = (Vec::new(), Vec::new());
        let (mut defined, mut bodies) = (Vec::new(), Vec::new());
        while let (start, Some(entry)) = (block.position(), block.entry()) {
            match &entry {
                Entry::Record(it)
                    if matches!(it.code()?, GLOBAL_VARIABLE | FUNCTION | ALIAS | IFUNC) =>
                {
                    let [start, length] = it.operands().first_chunk()?.map(|it| it as usize);
                    let has_body = it.code()? == FUNCTION && *it.operands().get(IS_PROTOTYPE)? == 0;
                    defined.extend(has_body.then_some(symbols.len()));
                    let name = names.get(start..)?.get(..length)?;
                    symbols.push(Symbol { name, record: entries.len(), body: None });
                }
                Entry::Block(it) if it.id == FUNCTION_BLOCK => bodies.push(entries.len()),
                _ => {}
            }
            entries.push((start..block.position(), entry));
        }
        (block.is_at_end() && defined.len() == bodies.len()).then_some(())?;
        defined.into_iter().zip(bodies).for_each(|(at, body)| symbols[at].body = Some(body));
        Some(Self { entries, symbols, width: block.width() })
    }

    fn record(&self, symbol: &Symbol) -> &Record {
        match &self.entries[symbol.record].1 {
            Entry::Record(record) => record,
            _ => unreachable!("a symbol is made from a record"),
        }
    }

    fn blocks(&self) -> impl Iterator<Item = &Block<'a>> {
        self.entries.iter().filter_map(|(_, entry)| match entry {
            Entry::Block(block) => Some(block),
            _ => None,
        })
    }

    /// In the order of their numbers.
    fn types(&self) -> Vec<Record> {
        let records = self.blocks().find(|it| it.id == TYPE_BLOCK).cloned().into_iter().flatten();
        records.filter(|it| !matches!(it.code(), Some(TYPE_COUNT | STRUCT_NAME))).collect()
    }
}

/// Without the unit's ID.
pub fn symbols(file: &[u8]) -> Option<Vec<&[u8]>> {
    let names = Module::read(file)?.symbols.into_iter().map(|it| it.name);
    Some(names.filter(|name| !name.starts_with(UNIT_ID)).collect())
}

/// Whether two modules differ at most in their source's path and their unit's ID.
pub fn are_same(one: &[u8], other: &[u8]) -> bool {
    let parts = |file| {
        let (mut records, mut blocks) = (Vec::new(), Vec::new());
        for (_, entry) in Module::read(file)?.entries {
            match entry {
                Entry::Block(it) if it.id != VALUE_SYMTAB_BLOCK => blocks.push((it.id, it.body())),
                Entry::Record(it)
                    if !matches!(it.code()?, SOURCE_FILENAME | VALUE_SYMTAB_OFFSET) =>
                {
                    records.push((it.code(), it.operands().to_vec()));
                }
                _ => {}
            }
        }
        Some((symbols(file)?, records, blocks))
    };
    parts(one).is_some_and(|it| Some(it) == parts(other))
}
