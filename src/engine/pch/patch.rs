//! Edits the serialized AST of a header that we precompiled.

use std::collections::HashMap;

use crate::clang::bitstream::{Block, Unabbreviated, overwrite};

const AST_BLOCK: u64 = 8;
const EAGERLY_DESERIALIZED_DECLS: u64 = 6;
const DECLS_TO_CHECK_FOR_DEFERRED_DIAGS: u64 = 64;
/// What clang works through at the end of a file: the uses of vtables, pending instantiations, delegating
/// constructors, undefined functions and `delete` expressions.
const END_OF_FILE_LISTS: [u64; 5] = [19, 26, 37, 49, 54];

/// Patches one of our headers before clang reads it.
pub fn prepare(bytes: &mut [u8]) {
    let records = Block::find(bytes, AST_BLOCK).into_iter().flatten();
    let mut lists: HashMap<u64, (Vec<u64>, Unabbreviated)> = records
        .filter_map(|it| Some((it.code()?, (it.operands().into(), it.unabbreviated?))))
        .collect();
    let Some((functions, place)) = lists.remove(&DECLS_TO_CHECK_FOR_DEFERRED_DIAGS) else { return };
    if let Some((emitted, place)) = lists.get(&EAGERLY_DESERIALIZED_DECLS) {
        overwrite(bytes, place.values_position, &in_source_order(emitted, &functions));
    }
    // For HIP, clang deserializes every function in the header to check for deferred errors. That
    // takes a third of a small compile, and a precompiled header has lost them anyway.
    hide(bytes, DECLS_TO_CHECK_FOR_DEFERRED_DIAGS, &place);
}

/// Also keeps clang from finishing what only the header has begun, which would read much of the header. The
/// result is not for generating code.
pub fn prepare_for_listing(bytes: &mut [u8]) {
    prepare(bytes);
    let records = Block::find(bytes, AST_BLOCK).into_iter().flatten();
    let lists = Vec::from_iter(records.filter_map(|it| it.code().zip(it.unabbreviated)));
    for (code, place) in lists.iter().filter(|(code, _)| END_OF_FILE_LISTS.contains(code)) {
        hide(bytes, *code, place);
    }
}

/// Gives a record an unknown code of the same length, so that clang skips it.
fn hide(bytes: &mut [u8], code: u64, place: &Unabbreviated) {
    overwrite(bytes, place.code_position, &[if code < 32 { 0 } else { code + 512 }]);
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

    #[test]
    fn functions_take_the_order_of_the_text_and_variables_keep_their_places() {
        assert_eq!(in_source_order(&[30, 7, 10, 8, 20], &[10, 15, 20, 30]), [10, 7, 20, 8, 30]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_header_with_no_ast_is_left_unchanged(noise: Vec<u8>) {
            let damaged = [b"CPCH", &noise[..]].concat();
            let mut prepared = damaged.clone();
            prepare(&mut prepared);
            prop_assert_eq!(prepared, damaged);
        }
    }
}
