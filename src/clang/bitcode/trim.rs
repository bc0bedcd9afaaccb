//! Drops the functions that a device library does not need.
//!
//! Instructions refer to values by number, so a constant takes each dropped symbol's place, and all the
//! rest stays bit for bit. The constants point at the first dropped function, which stays as a declaration.
//! So a use of any of them shows in the linked module.

use super::calls::Calls;
use super::{
    ALIAS, CONSTANTS_BLOCK, FUNCTION, IS_PROTOTYPE, MAGIC, MODULE_BLOCK, Module, SET_TYPE, Symbol,
    VALUE_SYMTAB_BLOCK, VALUE_SYMTAB_OFFSET,
};
use crate::clang::bitstream::{Block, Entry, TOP_LEVEL_WIDTH, Writer};

/// For linkers only.
const SYMTAB_BLOCK: u64 = 25;
/// Its position among a function's operands.
const LINKAGE: usize = 5;
const OPAQUE_POINTER: u64 = 25;
const CAST: u64 = 11;
const BITCAST: u64 = 11;

pub struct Trimmed<'a> {
    pub bytes: Vec<u8>,
    /// The functions that the kept ones need from another library.
    pub imports: Vec<&'a [u8]>,
    /// The definitions that were dropped. If a module that was linked with this library names none of
    /// them, the whole library would have given the same.
    pub dropped: Vec<&'a [u8]>,
}

/// Keeps the roots and what they call. `None` if that is all, or the library has a form that we do not know.
pub fn trim(library: &[u8], is_root: impl Fn(&[u8]) -> bool) -> Option<Trimmed<'_>> {
    let module = Module::read(library)?;
    // A constant before a symbol would shift its number.
    let is_constants =
        |it: &(_, Entry)| matches!(&it.1, Entry::Block(it) if it.id == CONSTANTS_BLOCK);
    (!module.entries[..module.symbols.last()?.record].iter().any(is_constants)).then_some(())?;
    let is_reached = Calls::new(&module).reached_from(is_root);
    let symbols = || module.symbols.iter().zip(is_reached.iter().copied());
    let code = |symbol: &Symbol| module.record(symbol).code();
    let first = symbols().position(|(it, is_reached)| !is_reached && it.body.is_some())?;

    let mut fates = vec![Fate::Kept; module.entries.len()];
    let (mut imports, mut dropped) = (Vec::new(), Vec::new());
    for (number, (symbol, is_reached)) in symbols().enumerate() {
        let is_defined = symbol.body.is_some() || code(symbol) == Some(ALIAS);
        if is_reached {
            imports.extend((!is_defined).then_some(symbol.name));
        } else if number >= first && matches!(code(symbol), Some(FUNCTION | ALIAS)) {
            fates[symbol.record] = if number == first { Fate::Declared } else { Fate::Replaced };
            symbol.body.into_iter().for_each(|body| fates[body] = Fate::Dropped);
            dropped.extend(is_defined.then_some(symbol.name));
        }
    }
    let body = write_module(library, &module, &fates, first as u64)?;
    let mut file = Writer::new(TOP_LEVEL_WIDTH);
    for block in Block::top_level(library).filter(|it| it.id != SYMTAB_BLOCK) {
        let body = if block.id == MODULE_BLOCK { &body } else { block.body() };
        file.block(block.id, block.width(), body);
    }
    Some(Trimmed { bytes: [MAGIC, &file.into_top_level()].concat(), imports, dropped })
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Kept,
    Declared,
    /// By a constant.
    Replaced,
    Dropped,
}

fn write_module(library: &[u8], module: &Module, fates: &[Fate], declared: u64) -> Option<Vec<u8>> {
    let types = module.types();
    let pointer = types.iter().position(|it| it.fields == [OPAQUE_POINTER, 0])? as u64;
    let mut out = Writer::new(module.width);
    let mut entries = module.entries.iter().zip(fates).peekable();
    while let Some(((bits, entry), fate)) = entries.next() {
        match (fate, entry) {
            (Fate::Dropped, _) => {}
            (Fate::Replaced, _) => {
                let mut constants = Writer::new(TOP_LEVEL_WIDTH);
                constants.record(SET_TYPE, &[pointer]);
                let more = std::iter::from_fn(|| entries.next_if(|it| *it.1 == Fate::Replaced));
                (0..=more.count())
                    .for_each(|_| constants.record(CAST, &[BITCAST, pointer, declared]));
                out.block(CONSTANTS_BLOCK, TOP_LEVEL_WIDTH, &constants.into_block_body());
            }
            (Fate::Declared, Entry::Record(record)) => {
                let mut operands = record.operands().to_vec();
                operands.get_mut(IS_PROTOTYPE..=LINKAGE)?.copy_from_slice(&[1, 0]);
                out.record(FUNCTION, &operands);
            }
            (_, Entry::Block(it)) if it.id == VALUE_SYMTAB_BLOCK => {}
            (_, Entry::Block(it)) => out.block(it.id, it.width(), it.body()),
            (_, Entry::Record(it)) if it.code() == Some(VALUE_SYMTAB_OFFSET) => {}
            (_, Entry::Record(it)) if it.blob.is_some() => return None,
            _ => out.copy(library, bits.clone()),
        }
    }
    Some(out.into_block_body())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::{FUNCTION_BLOCK, STRTAB_BLOCK, TYPE_BLOCK, are_same, symbols};
    use super::*;

    /// A function that calls the one of this number, among `count` that return nothing.
    fn body(callee: usize, count: usize) -> Vec<u8> {
        let mut body = Writer::new(4);
        body.record(34, &[0, 0, 2, (count - callee) as u64]);
        body.into_block_body()
    }

    /// Its functions are named a, b and so on.
    fn library(callees: &[usize]) -> Vec<u8> {
        let count = callees.len();
        let mut types = Writer::new(4);
        for (code, operands) in [(OPAQUE_POINTER, &[0][..]), (2, &[]), (21, &[0, 1])] {
            types.record(code, operands);
        }
        let mut module = Writer::new(3);
        module.block(TYPE_BLOCK, 4, &types.into_block_body());
        (0..count as u64).for_each(|at| module.record(FUNCTION, &[at, 1, 2, 0, 0, 19]));
        callees.iter().for_each(|it| module.block(FUNCTION_BLOCK, 4, &body(*it, count)));
        // An abbreviation of code 1 and a blob, and the start of a record that uses it.
        let start = 2 | 2 << 3 | 1 << 8 | 1 << 9 | 5 << 18 | 4 << 21 | (count as u32) << 24;
        let mut names = Vec::from_iter(start.to_le_bytes().into_iter().chain((b'a'..).take(count)));
        names.resize(names.len().next_multiple_of(4) + 4, 0);
        let mut file = Writer::new(TOP_LEVEL_WIDTH);
        file.block(MODULE_BLOCK, 3, &module.into_block_body());
        file.block(STRTAB_BLOCK, 3, &names);
        [MAGIC, &file.into_top_level()].concat()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_a_root_reaches_keeps_its_number_and_its_body(
            callees in prop::collection::vec(0..11_usize, 12),
            root in 0..11_usize,
        ) {
            let reached = Vec::from_iter(std::iter::successors(Some(root), |at| Some(callees[*at])).take(12));
            let is_kept = Vec::from_iter((0..12).map(|at| reached.contains(&at)));
            let whole = library(&callees);
            let trimmed = trim(&whole, |name| name == [b'a' + root as u8]).unwrap();
            let letters = (b'a'..).zip(&is_kept).filter(|(_, is_kept)| !**is_kept).map(|(it, _)| it);
            prop_assert_eq!(trimmed.dropped.concat(), Vec::from_iter(letters));
            prop_assert!(are_same(&whole, &whole) && !are_same(&whole, &trimmed.bytes));

            let (mut values, mut bodies) = (Vec::new(), Vec::new());
            for (_, entry) in Module::read(&trimmed.bytes).unwrap().entries {
                match entry {
                    Entry::Record(it) => values.push(it.operands()[IS_PROTOTYPE] == 0),
                    Entry::Block(it) if it.id == CONSTANTS_BLOCK => values.extend(it.skip(1).map(|_| false)),
                    Entry::Block(it) if it.id == FUNCTION_BLOCK => bodies.push(it.body().to_vec()),
                    _ => {}
                }
            }
            prop_assert_eq!(&values, &is_kept);
            prop_assert_eq!(bodies, Vec::from_iter((0..12).filter(|at| is_kept[*at]).map(|at| body(callees[at], 12))));
        }

        #[test]
        fn a_damaged_library_causes_no_panic(length in 0..100_usize, at in 0..100_usize, byte: u8) {
            let mut library = library(&[1, 2, 0, 3, 3, 3]);
            prop_assert!(trim(&library[..length], |_| false).is_none() && symbols(&library[..length]).is_none());
            library[at] = byte;
            let _ = trim(&library, |name| name == b"a");
        }
    }
}
