//! Finds the functions that a library's functions call. A mistake here gives no wrong result: a use of a
//! function that was dropped shows in the linked module.

use super::{ALIAS, CONSTANTS_BLOCK, Module, SET_TYPE, Symbol};
use crate::clang::bitstream::{Block, BlockInfo, Entry, Record};

const VOID_TYPE: u64 = 2;
const CALL: u64 = 34;
/// The records of a function that have no value: the count of blocks, terminators, debug locations and
/// records, fences, stores and operand bundles.
const WITHOUT_VALUE: [u64; 17] =
    [1, 10, 11, 12, 15, 33, 35, 36, 44, 45, 55, 60, 61, 62, 63, 64, 65];
/// A bit of a call's second operand.
const HAS_MATH_FLAGS: u64 = 1 << 17;
/// Positions among a symbol's operands.
const TYPE: usize = 2;
const ALIASEE: usize = 4;

pub struct Calls<'a> {
    module: &'a Module<'a>,
    info: BlockInfo,
    types: Vec<Record>,
    /// The symbols and the module's constants.
    global_values: u64,
}

impl<'a> Calls<'a> {
    pub fn new(module: &'a Module<'a>) -> Self {
        let info = BlockInfo::among(module.blocks());
        let constants = module.blocks().filter(|it| it.id == CONSTANTS_BLOCK);
        let constants: u64 = constants.map(|it| count_constants(&info, it)).sum();
        let global_values = module.symbols.len() as u64 + constants;
        Self { module, info, types: module.types(), global_values }
    }

    /// For each symbol, whether it is a root or is called from one.
    pub fn reached_from(&self, is_root: impl Fn(&[u8]) -> bool) -> Vec<bool> {
        let symbols = &self.module.symbols;
        let mut is_reached = Vec::from_iter(symbols.iter().map(|it| is_root(it.name)));
        let mut pending = Vec::from_iter((0..symbols.len()).filter(|at| is_reached[*at]));
        while let Some(at) = pending.pop() {
            for callee in self.callees(&symbols[at]).unwrap_or_default() {
                if let Some(mark @ false) = is_reached.get_mut(callee as usize) {
                    *mark = true;
                    pending.push(callee as usize);
                }
            }
        }
        is_reached
    }

    fn callees(&self, symbol: &Symbol) -> Option<Vec<u64>> {
        let record = self.module.record(symbol);
        if record.code()? == ALIAS {
            return Some(vec![*record.operands().get(ALIASEE)?]);
        }
        let Entry::Block(body) = &self.module.entries[symbol.body?].1 else { return None };
        let mut body = self.info.open(body);
        // A call names its callee by the distance from its own number.
        let (_, parameters) = self.signature(*record.operands().get(TYPE)?)?;
        let mut next_value = self.global_values + parameters.len() as u64;
        let mut callees = Vec::new();
        while let Some(entry) = body.entry() {
            next_value += match entry {
                Entry::Block(it) if it.id == CONSTANTS_BLOCK => count_constants(&self.info, &it),
                Entry::Record(it) if it.code()? == CALL => {
                    let skipped = 2 + usize::from(it.operands().get(1)? & HAS_MATH_FLAGS != 0);
                    let [signature, distance] = *it.operands().get(skipped..)?.first_chunk()?;
                    callees.extend(next_value.checked_sub(distance));
                    let (result, _) = self.signature(signature)?;
                    u64::from(self.types.get(*result as usize)?.code()? != VOID_TYPE)
                }
                Entry::Record(it) => u64::from(!WITHOUT_VALUE.contains(&it.code()?)),
                _ => 0,
            };
        }
        Some(callees)
    }

    /// The types of the result and of the parameters.
    fn signature(&self, number: u64) -> Option<(&u64, &[u64])> {
        self.types.get(number as usize)?.operands().get(1..)?.split_first()
    }
}

fn count_constants(info: &BlockInfo, block: &Block) -> u64 {
    info.open(block).filter(|it| it.code() != Some(SET_TYPE)).count() as u64
}
