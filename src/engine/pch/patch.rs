//! Edits the serialized AST of a header that we precompiled.

use std::collections::HashMap;

use crate::clang::bitstream::{Block, Unabbreviated, overwrite};

const AST_BLOCK: u64 = 8;
const EAGERLY_DESERIALIZED_DECLS: u64 = 6;
const PENDING_IMPLICIT_INSTANTIATIONS: u64 = 26;
const DECLS_TO_CHECK_FOR_DEFERRED_DIAGS: u64 = 64;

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
    // takes a third of a small compile, and a precompiled header has lost them anyway. Giving the list
    // an unknown record code of the same length makes clang skip it.
    overwrite(bytes, place.code_position, &[DECLS_TO_CHECK_FOR_DEFERRED_DIAGS + 512]);
}

/// Also keeps clang from instantiating the templates that only the header uses, which would read much of
/// the header. The result is not for generating code.
pub fn prepare_for_listing(bytes: &mut [u8]) {
    prepare(bytes);
    let mut records = Block::find(bytes, AST_BLOCK).into_iter().flatten();
    let pending = records.find(|it| it.code() == Some(PENDING_IMPLICIT_INSTANTIATIONS));
    if let Some(place) = pending.and_then(|it| it.unabbreviated) {
        overwrite(bytes, place.code_position, &[0]);
    }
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
